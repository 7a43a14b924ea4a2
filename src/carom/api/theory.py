"""Tabulating what a random subspace captures of a gradient."""

from collections.abc import Sequence

from carom.billiard.theory import RandomCosine, random_subspace_gain
from carom.data.benchmarks import BENCHMARKS

_DATASETS = ("vlcs", "pacs", "office_home", "terra_incognita", "domain_net")
_CLIP = ("vit_b32", "vit_b16", "vit_l14")


def theory(
    n: int, N: int | None = None, *, start: float | None = None, archs: Sequence[str] | None = None
) -> list[list[str]]:
    """Tabulates the cosine between a gradient and a random subspace of `n` dimensions, header first.

    With `N` parameters it describes the cosine's distribution, where the subspace may contain a direction
    whose cosine is `start`. Without, it bounds the mean gain for `archs` on each of the five benchmarks.
    """
    if N is not None:
        return _distribution(n, N, start)
    return _benchmark_gains(n, archs or _CLIP)


def _distribution(n: int, N: int, start: float | None) -> list[list[str]]:
    law = RandomCosine(n, N, start)
    figures = {
        "mean": law.mean,
        "variance": law.variance,
        **{f"{100 * level:g}% quantile": law.quantile(level) for level in (0.005, 0.5, 0.995)},
    }
    if start is not None:
        figures["bound on the mean"] = min(1, abs(start) + random_subspace_gain(n, N))
    return [[f"n={n:,} of N={N:,}", "cosine"], *([name, f"{value:.6g}"] for name, value in figures.items())]


def _benchmark_gains(n: int, names: Sequence[str]) -> list[list[str]]:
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
