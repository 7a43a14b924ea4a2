"""`carom theory`: what a random subspace captures of a gradient."""

import argparse
from collections.abc import Sequence

from carom.api.theory import theory
from carom.report.formats.terminal import table


def main(arguments: Sequence[str]) -> None:
    options = (parser := _parser()).parse_args(arguments)
    if (options.start is not None and options.N is None) or (options.arch and options.N is not None):
        parser.error("--start goes with -N, and --arch without it")
    rows = theory(options.n, options.N, start=options.start, archs=options.arch)
    if options.N is None:
        print(f"What a random subspace of {options.n} dimensions adds to the cosine, at most on average.\n")
    print(table(rows))


def _whole(text: str) -> int:
    """Parses a whole number, which may be written as 1e9 or 95,751."""
    try:
        if (number := float(text.replace(",", ""))).is_integer():
            return int(number)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a whole number")


def _parser() -> argparse.ArgumentParser:
    about = "What a random subspace captures of a gradient: for the five benchmarks' models, or for any -N."
    parser = argparse.ArgumentParser(prog="carom theory", description=about)
    add = parser.add_argument
    add("-n", type=_whole, default=10, help="the subspace's dimension (default: 10)")
    add("-N", type=_whole, help="the number of trainable parameters")
    about = "with -N: the subspace contains a direction that has this cosine with the gradient"
    add("--start", type=float, metavar="COSINE", help=about)
    add("--arch", action="append", help="a backbone for the table, in place of CLIP's three; may be repeated")
    return parser
