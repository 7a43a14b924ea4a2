"""`carom export`: a run's selected model as one file."""

import argparse
from collections.abc import Sequence

from carom.api.export import export
from carom.cli.arguments import add_weights, user_path
from carom.records.selection import RULES


def main(arguments: Sequence[str]) -> None:
    options = _parser().parse_args(arguments)
    output, result = export(options.run, options.output, rule=options.rule, weights=options.weights)
    accuracy = 100 * result.target_accuracy[options.rule]
    print(f"Wrote {output}: {result.method}, {accuracy:.1f}% on {result.test_domain} under {options.rule}.")


def _parser() -> argparse.ArgumentParser:
    about = "Write a run's selected model as one safetensors file, for `carom predict` and carom.load_model."
    parser = argparse.ArgumentParser(prog="carom export", description=about)
    add = parser.add_argument
    add("run", type=user_path, metavar="RUN", help="a finished run's folder")
    add("-o", "--output", type=user_path, metavar="FILE", help="default: RUN/model-RULE.safetensors")
    add("--rule", choices=RULES, default="source_val", help="whose choice to export (default: source_val)")
    add_weights(parser)
    return parser
