"""`carom dashboard`: a W&B workspace for runs and analyses."""

import argparse
import os
from collections.abc import Sequence

from carom.api.dashboard import dashboard


def main(arguments: Sequence[str]) -> None:
    options = _parser().parse_args(arguments)
    answer = dashboard(options.project, entity=options.entity, name=options.name, dry_run=options.dry_run)
    print(f"{answer}\n\nNothing was sent." if options.dry_run else f"Saved the workspace: {answer}")


def _parser() -> argparse.ArgumentParser:
    about = (
        "Creates a W&B workspace for runs and analyses with logger=wandb. Each call adds a new saved view."
    )
    parser = argparse.ArgumentParser(prog="carom dashboard", description=about)
    add = parser.add_argument
    add("--project", default="carom", help="as logger.project (default: carom)")
    add("--entity", default=os.environ.get("WANDB_ENTITY"), help="the team; by default, the account's")
    add("--name", default="carom", help="the view's name (default: carom)")
    add("--dry-run", action="store_true", help="list the panels and their keys, with no account or network")
    return parser
