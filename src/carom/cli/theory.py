"""`carom theory`."""

import argparse
from collections.abc import Sequence

from carom.billiard.theory import RandomCosine, random_subspace_gain
from carom.data.benchmarks import BENCHMARKS
from carom.report.formats.terminal import table

_DATASETS = ("vlcs", "pacs", "office_home", "terra_incognita", "domain_net")
_CLIP = ("vit_b32", "vit_b16", "vit_l14")


def main(arguments: Sequence[str]) -> None:
    options = (parser := _parser()).parse_args(arguments)
    if (options.start is not None and options.N is None) or (options.arch and options.N is not None):
        parser.error("--start goes with -N, and --arch without it")
    if options.N is not None:
        print(table(_law(options.n, options.N, options.start)))
        return
    rows = _table_1(options.n, options.arch or _CLIP)
    print(f"What a random subspace of {options.n} dimensions adds to the cosine, at most on average.\n")
    print(table(rows))


def _law(n: int, N: int, start: float | None) -> list[list[str]]:
    law = RandomCosine(n, N, start)
    figures = {
        "mean": law.mean,
        "variance": law.variance,
        **{f"{100 * level:g}% quantile": law.quantile(level) for level in (0.005, 0.5, 0.995)},
        **({} if start is None else {"bound on the mean": min(1, abs(start) + random_subspace_gain(n, N))}),
    }
    return [[f"n={n:,} of N={N:,}", "cosine"], *([name, f"{value:.6g}"] for name, value in figures.items())]


def _table_1(n: int, names: Sequence[str]) -> list[list[str]]:
    """The supplement's Table 1, with N counted in the models that `carom train` builds."""
    from carom.config.presets import preset_model
    from carom.models.classifier import count_trainable

    models = [preset_model(name) for name in names]
    rows = [["dataset", "classes", *(cell for name in names for cell in (f"N, {name}", "gain"))]]
    for dataset in _DATASETS:
        classes = len(BENCHMARKS[dataset].classes)
        counts = [count_trainable(arch, tuning, classes) for arch, tuning in models]
        cells = [cell for N in counts for cell in (f"{N:,}", f"{random_subspace_gain(n, N):.2e}")]
        rows.append([dataset, str(classes), *cells])
    return rows


def _whole(text: str) -> int:
    """Also takes 1e9 and 95,751."""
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
