"""The results of transfers, as rows of a report's CSV."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from carom.records.transfer import TRANSFER, Transfer
from carom.report.scores import Estimate, mean_of
from carom.report.transfer.comparisons import Comparison, Row, comparisons
from carom.report.transfer.experiments import BASELINES, accuracies, experiments, margin_over
from carom.report.transfer.ranking import correlations, ranking_rows
from carom.report.transfer.tables import mean_costs


def transfer_rows(transfers: Sequence[Transfer], domainbed_error: bool) -> Iterator[dict[str, Any]]:
    for comparison in comparisons(transfers):
        ranking = ranking_rows(comparison)
        shown = {row.label: row for each in experiments(comparison) for row in each.rows.values()}
        for label, row in shown.items():
            lines = [*_estimates(comparison, row, row in ranking, domainbed_error)]
            if row in comparison.rows:
                lines += _measured(row)
            place = {"backbone": comparison.title, "dataset": TRANSFER, "method": label, "rule": "val"}
            yield from (place | line | {"quantity": f"{TRANSFER}/{line['quantity']}"} for line in lines)


def _estimates(
    comparison: Comparison, row: Row, ranks: bool, domainbed_error: bool
) -> Iterator[dict[str, Any]]:
    for group, tasks in comparison.groups.items():
        by_task = {f"{split}_accuracy": accuracies(row, tasks, split) for split in ("test", "val")}
        if ranks:
            by_task["spearman"] = correlations(comparison, row, tasks)
        found: list[tuple[str, str | None, Estimate]] = [
            (quantity, task, estimate)
            for quantity, own in by_task.items()
            for task, estimate in [*zip(tasks, own, strict=True), (None, mean_of(own))]
        ]
        found += [
            (f"minus_{name}", None, margin_over(row, comparison.usual_row(name), tasks)) for name in BASELINES
        ]
        for quantity, task, estimate in found:
            if estimate.by_seed:
                place = {"quantity": quantity, "domain": task, "note": group}
                yield place | estimate.cells(domainbed_error)


def _measured(row: Row) -> Iterator[dict[str, Any]]:
    for task, seeds in row.cells.items():
        for seed, found in seeds.items():
            place = {"domain": task, "seed": seed}
            for share in found.sources:
                yield place | {"quantity": "weight", "value": share.weight, "note": share.name}
            scores = asdict(found.mixing) if found.mixing else {"form": None}
            form = scores.pop("form")
            yield from (
                place | {"quantity": f"h_{name}", "value": scores[name], "note": form} for name in scores
            )
    yield from ({"quantity": name, "value": value} for name, value in mean_costs(row).items())
