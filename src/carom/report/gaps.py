"""The runs that a table lacks, judged by the seeds, domains and settings that its other runs have."""

from collections.abc import Iterator
from itertools import combinations

from carom.data.names import some
from carom.report.choose import choose
from carom.report.grouping import Dataset, Section, differences
from carom.report.runs import Run


def gaps(section: Section) -> Iterator[str]:
    """Yields a line for each row of the section that lacks runs."""
    for dataset in section.datasets:
        for label in section.labels:
            lacks = _lacks(dataset, dataset.rows[label]) if label in dataset.rows else ["every run"]
            if lacks:
                yield f"Missing: {label} on {dataset.title} ({section.title}) lacks {'; '.join(lacks)}"


def setting_name(run: Run, row: list[Run]) -> str:
    """Names a run's setting by what sets it apart within its row."""
    settings = list({other.rank: other.setting for other in row}.values())
    # A key is left out of a run's settings while it has its default, as Adam is.
    return differences(run.setting, settings) or ("the defaults" if len(settings) > 1 else "")


def _lacks(dataset: Dataset, runs: list[Run]) -> list[str]:
    seeds = sorted({run.seed for run in dataset.runs})
    settings = {run.rank: run for run in runs}
    present = {(run.held_out, run.seed, run.rank) for run in runs}
    paired = any(run.val_domain is not None for run in runs)
    expected: list[tuple[str, ...]] = [(name,) for name in dataset.domains]
    if paired:
        expected += combinations(dataset.domains, 2)
    lacks = []
    for held_out in expected:
        seeds_by_gap: dict[str, list[int]] = {}
        for seed in seeds:
            absent = [
                run for rank, run in settings.items() if (frozenset(held_out), seed, rank) not in present
            ]
            if len(absent) == len(settings):
                seeds_by_gap.setdefault("", []).append(seed)
            elif absent:
                seeds_by_gap.setdefault(
                    f" at {some((setting_name(run, runs) for run in absent), 4)}", []
                ).append(seed)
            elif (
                paired and len(held_out) == 1 and _unscored(held_out[0], [r for r in runs if r.seed == seed])
            ):
                seeds_by_gap.setdefault(" with leave_one_out=true", []).append(seed)
        lacks += [
            f"{' + '.join(held_out)}{gap} (seed {some(found, 20)})" for gap, found in seeds_by_gap.items()
        ]
    return lacks


def _unscored(domain: str, runs: list[Run]) -> bool:
    partial = any(not run.fully_scored for run in runs if run.held_out == {domain})
    return partial and choose("leave_one_out", domain, runs) is None
