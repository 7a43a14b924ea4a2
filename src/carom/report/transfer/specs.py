"""A comparison's figures, each as rows of data."""

from collections.abc import Iterator
from statistics import fmean
from typing import Any

from carom.records.folder import path_part
from carom.records.identity import digest
from carom.records.measurement import Table
from carom.report.document import FigureSpec
from carom.report.transfer.comparisons import Comparison, Row
from carom.report.transfer.experiments import accuracies, by_count, by_lambda, experiments
from carom.report.transfer.ranking import alone, ranking_rows

_ACCURACY = "Test accuracy of the epoch that was best on validation, with the standard error over seeds, "
_CAPTIONS = {
    "ablation": _ACCURACY + "with each of HGPrompt's terms.",
    "lambda": _ACCURACY + "against the weight of the alignment term.",
    "source_count": _ACCURACY + "against the number of sources.",
    "weights": "Bars: the test accuracy from each source alone. Marks: each method's weights.",
}


def specs_of(comparison: Comparison) -> dict[str, FigureSpec]:
    """Describes the figures for which a comparison has data, by their experiments' names."""
    ablation = next((each.rows for each in experiments(comparison) if each.name == "ablation"), {})
    counted = by_count(comparison)
    tables = {
        "ablation": _points(comparison, [({"terms": label}, row) for label, row in ablation.items()]),
        "lambda": _points(comparison, [({"lambda": x}, row) for x, row in by_lambda(comparison).items()]),
        "source_count": _points(comparison, [({}, row) for row in counted]),
        "weights": list(_weights(comparison)),
    }
    for name in ("lambda", "source_count"):
        if tables[name] and (scratch := comparison.usual_row("scratch")):
            tables[name] += _points(comparison, [({}, scratch)])
    stem = f"transfer-{path_part(comparison.shared['arch'])}-{digest(comparison.shared)[:6]}"
    return {
        name: FigureSpec(
            f"{stem}-{name}",
            f"{comparison.title}: {_CAPTIONS[name]}",
            rows,
            f"transfer.draw.{name}_figure",
            rows,
        )
        for name, rows in tables.items()
        if rows
    }


def _points(comparison: Comparison, rows: list[tuple[dict[str, Any], Row]]) -> Table:
    return [
        {
            "task": task,
            "weighting": row.weighting,
            **place,
            "sources": max(len(found.sources) for found in row.cells[task].values()),
            "test_accuracy": estimate.mean,
            "standard_error": estimate.error(domainbed=False),
            "seeds": len(estimate.by_seed),
        }
        for task in comparison.tasks
        for place, row in rows
        for estimate in accuracies(row, [task], "test")
        if estimate.by_seed
    ]


def _weights(comparison: Comparison) -> Iterator[dict[str, Any]]:
    rows = [row for row in ranking_rows(comparison) if not row.unusual]
    # The two ablations would crowd the panels.
    rows = [row for row in rows if not row.weighting.endswith("_only")] or rows
    for task in comparison.tasks:
        for row in rows:
            seen: dict[str, list[tuple[float, float, float]]] = {}
            for found in row.cells.get(task, {}).values():
                truth = alone(comparison, found)
                for share in (share for share in found.sources if share.name in truth):
                    seen.setdefault(share.name, []).append(
                        (truth[share.name], share.weight, share.affinity or 0)
                    )
            for source, seeds in seen.items():
                means = zip(
                    ("accuracy_alone", "weight", "affinity"),
                    map(fmean, zip(*seeds, strict=True)),
                    strict=True,
                )
                yield {
                    "task": task,
                    "weighting": row.weighting,
                    "source": source,
                    **dict(means),
                    "seeds": len(seeds),
                }
