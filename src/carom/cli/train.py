"""`carom train`."""

from collections.abc import Sequence

from omegaconf import DictConfig

from carom.cli.hydra_app import is_alone
from carom.cli.job import prepare, resolved_text, run_jobs, working
from carom.records.result import Result
from carom.report.summary import summarise


def main(arguments: Sequence[str]) -> None:
    run_jobs("train", train, arguments)


def train(config: DictConfig) -> Result | None:
    if (settings := prepare(config)) is None:
        return None
    with working():
        from carom.api.run import run

        result = run(settings, resolved_text(config, settings))
    if is_alone():
        print(f"\n{summarise([result])}")
    return result


def conclude(results: Sequence[Result]) -> None:
    """The end of a sweep."""
    print(f"\n{summarise(results)}")
    print("`carom report OUTPUT_DIR` chooses among settings, and averages over seeds.")
