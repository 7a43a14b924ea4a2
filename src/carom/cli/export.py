"""`carom export`."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from carom.cli.arguments import add_weights, user_path
from carom.errors import InputError
from carom.records.folder import RunFolder
from carom.records.result import read_result
from carom.records.selection import RULES
from carom.records.transfer import TransferFolder


def main(arguments: Sequence[str]) -> None:
    options = _parser().parse_args(arguments)
    folder = _run_in(options.run)
    output = options.output or folder.path / f"model-{options.rule}.safetensors"
    if (
        output.suffix != ".safetensors"
        or output.parent.resolve() == folder.selected(options.rule).parent.resolve()
    ):
        raise InputError(
            f"--output must end in .safetensors and lie outside the run's selected/, unlike {output}."
        )
    result = read_result(folder.result)

    from carom.api.export import export

    export(folder, result, options.rule, output, options.weights)
    accuracy = 100 * result.target_accuracy[options.rule]
    print(f"Wrote {output}: {result.method}, {accuracy:.1f}% on {result.test_domain} under {options.rule}.")


def _run_in(path: Path) -> RunFolder:
    """A folder above a run will do, if it holds no other."""
    path = path.parent if path.name == "result.json" else path
    if not path.is_dir():
        raise InputError(f"There is no folder {path}. Give a run's folder, as `carom train` prints it.")
    runs = [found.parent for found in sorted(path.rglob("result.json"))]
    if (transfer := TransferFolder(path)).result.is_file():
        raise InputError(f"A transfer needs no export: {transfer.model} already has that format.")
    if not runs:
        raise InputError(f"{path} holds no finished run. Run its `carom train` command to the end first.")
    if len(runs) > 1:
        listing = "".join(f"\n  {run}" for run in runs[:10])
        raise InputError(f"{path} holds {len(runs):,} runs. Give one of them, such as:{listing}")
    return RunFolder(runs[0])


def _parser() -> argparse.ArgumentParser:
    about = "Write a run's selected model as one safetensors file, for `carom predict` and carom.load_model."
    parser = argparse.ArgumentParser(prog="carom export", description=about)
    add = parser.add_argument
    add("run", type=user_path, metavar="RUN", help="a finished run's folder")
    add("-o", "--output", type=user_path, metavar="FILE", help="default: RUN/model-RULE.safetensors")
    add("--rule", choices=RULES, default="source_val", help="whose choice to export (default: source_val)")
    add_weights(parser)
    return parser
