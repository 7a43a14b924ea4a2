"""Measures what the confirmation's billiards did to their own sample, and to source images outside it.

    python benchmarks/explain.py [KEY=VALUE ...] [--targets DATASET/DOMAIN ...] [--seeds N ...]

It takes the runs that confirm.py left, and makes any that are missing. The last two columns are oracles.
"""

from collections.abc import Iterable, Sequence
from statistics import fmean

import torch
import torch.nn.functional as F
from confirm import job, parser_of_jobs
from setting import planned, warmed_up
from tqdm import tqdm

from carom.api.run import run
from carom.cli.job import working
from carom.data.loaders import FixedBatches
from carom.engine.flat import FlatModel, measuring
from carom.engine.selected import selected_point
from carom.records.result import Result

# Each column's format.
_COLUMNS = {
    "ℓ: θ₀": ".2f",
    "ℓ: last wall": ".2f",
    "Validation loss: θ₀": ".2f",
    "Validation loss: last wall": ".2f",
    "Validation: θ₀": ".1%",
    "Validation: middles": ".1%",
    "Validation: walls": ".1%",
    "`target_best`: warm-up": ".1%",
    "`target_best`: BOA": ".1%",
}


def along_path(carom: Result) -> tuple[float, float, float]:
    """Source validation at θ₀, and its means over the middles and the walls, which alternate."""
    start, *points = (candidate.source_accuracy(carom.test_domain) for candidate in carom.candidates)
    return start, fmean(points[::2]), fmean(points[1::2])


@torch.no_grad()
def mean_loss(flat: FlatModel, point: torch.Tensor, domains: Iterable[FixedBatches]) -> float:
    """Each domain has the same say, as in ℓ."""
    losses = []
    for batches in domains:
        logits = torch.cat([flat(point, images.to(flat.device)) for images, _ in batches]).cpu()
        losses.append(F.cross_entropy(logits, torch.tensor(batches.labels)).item())
    return fmean(losses)


def measured(overrides: list[str]) -> dict[str, float]:
    with working():
        carom, boa = (run(planned([*overrides, f"method={name}"]), "") for name in ("carom", "boa"))
    assert boa.billiard is not None
    assert boa.warmup_accuracy is not None
    if not boa.billiard["walls"]:
        raise SystemExit(f"The ball found no wall with {boa.test_domain} held out, so there is no path.")
    settings, model, data = warmed_up([*overrides, "method=boa"])
    flat = FlatModel(model)
    last_wall = selected_point(settings.folder, "target_last", flat).to(flat.device)
    with measuring(model, flat.device):
        losses = [mean_loss(flat, point, data.source_splits.values()) for point in (flat.point(), last_wall)]
    on_sample = boa.billiard["start_loss"], boa.billiard["walls"][-1]["loss"]
    oracles = boa.warmup_accuracy["target_best"], boa.target_accuracy["target_best"]
    return dict(zip(_COLUMNS, (*on_sample, *losses, *along_path(carom), *oracles), strict=True))


def row(title: str, runs: Sequence[dict[str, float]]) -> str:
    cells = (format(fmean(found[name] for found in runs), form) for name, form in _COLUMNS.items())
    return f"| {' | '.join([title, *cells])} |"


def main() -> None:
    asked = parser_of_jobs(__doc__).parse_args()
    runs = {
        target: [measured(job(target, seed, asked.overrides)) for seed in asked.seeds]
        for target in tqdm(asked.targets, unit="target")
    }
    runs["Mean"] = [found for seeds in runs.values() for found in seeds]
    print(f"| Held out | {' | '.join(_COLUMNS)} |", "|---|" + "--:|" * len(_COLUMNS), sep="\n")
    print(*(row(*entry) for entry in runs.items()), sep="\n")


if __name__ == "__main__":
    main()
