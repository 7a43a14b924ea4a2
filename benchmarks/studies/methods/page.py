"""The tables of docs/results/methods.md. Their intervals are those of `carom report`."""

from collections.abc import Sequence

from carom.report.held_out.paired import difference
from carom.report.scores import Estimate, mean_of
from studies.images import DOMAINS
from studies.ledger import Line
from studies.methods.plan import DATASETS, PUBLISHED, every_key
from studies.tables import coverage, markdown, mean, number, runs, where


def tables(lines: Sequence[Line]) -> dict[str, str]:
    table, search, weights = (where(lines, "part", [part]) for part in ("table", "search", "weights"))
    chosen = [
        [
            f"`{row}`",
            f"{PUBLISHED[row]:g}" if row in PUBLISHED else "",
            *(mean(weights, (row, name), form) for name, form in _WEIGHT_COLUMNS),
        ]
        for row in ("erm", *PUBLISHED)
        if where(weights, "row", [row])
    ]
    return {
        "table": _ranked(table, {"ERM": (table, "erm"), "`fit`": (table, "fit")}),
        "search": _ranked(
            search, {"its defaults": (table, None), "ERM's search": (search, "erm"), "`fit`": (table, "fit")}
        ),
        "weights": markdown(["Method", "Published", "Source accuracy", "Chosen", "Source accuracy"], chosen),
        "coverage": coverage(lines, every_key()),
    }


_WEIGHT_COLUMNS = (("at_published", ".1f"), ("value", "g"), ("sources", ".1f"))


def _estimate(lines: Sequence[Line], row: str, datasets: Sequence[str] = DATASETS) -> Estimate:
    """A row's mean over the targets, for each seed that has them all."""
    found = runs(lines, (row, "source_val"))
    drawn = any(line["part"] == "search" for line in lines)
    one_image = {run[:2]: 1 / images for run, images in runs(lines, (row, "images")).items()}
    return mean_of(
        [
            Estimate(
                {int(run[2]): found[run] / 100 for run in found if run[:2] == (name, target)},
                one_image=one_image.get((name, target), 0.0),
                drawn=drawn,
            )
            for name in datasets
            for target in DOMAINS[name]
        ]
    )


def _ranked(lines: Sequence[Line], baselines: dict[str, tuple[Sequence[Line], str | None]]) -> str:
    """The rows from best to worst. A baseline is a row of some lines, and None stands for the same row."""
    names = {line["row"] for line in lines}
    rows = {row: own for row in names if (own := _estimate(lines, row)).by_seed}
    body, count = [], max(1, len(rows) - 1)
    for row, own in sorted(rows.items(), key=lambda item: (-item[1].mean, item[0])):
        whole = where(lines, "seed", map(str, own.by_seed))
        body.append(
            [
                f"`{row}`",
                *(number(100 * _estimate(whole, row, [name]).mean, ".1f") for name in DATASETS),
                number(100 * own.mean, ".1f"),
                *(
                    ""
                    if (among, other) == (lines, row)
                    else _less(own, _estimate(among, other or row), count)
                    for among, other in baselines.values()
                ),
                mean(whole, (row, "sources")),
                mean(whole, (row, "compute"), ",.0f"),
                str(len(own.by_seed)),
            ]
        )
    heading = [
        "Method",
        *DATASETS,
        "Mean",
        *(f"Less {name}" for name in baselines),
        "Sources",
        "Compute",
        "Seeds",
    ]
    return markdown(heading, body)


def _less(own: Estimate, baseline: Estimate, comparisons: int) -> str:
    found = difference(own, baseline, comparisons)
    if not found.estimate.by_seed:
        return ""
    text = number(100 * found.estimate.mean, "+.1f")
    if found.interval:
        text += f" ± {50 * (found.interval[1] - found.interval[0]):.1f}"
    return f"**{text}**" if found.sign else text
