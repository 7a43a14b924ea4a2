"""A comparison's tables."""

from collections.abc import Sequence
from statistics import fmean

from carom.records.transfer import Transfer
from carom.report.document import Table
from carom.report.scores import NONE, Estimate, duration, mean_of, number, percent
from carom.report.transfer.comparisons import Comparison, Row
from carom.report.transfer.experiments import BASELINES, Experiment, accuracies, margin_over
from carom.report.transfer.ranking import correlations

_LARGEST = 3


def accuracy_table(
    comparison: Comparison, experiment: Experiment, group: str, domainbed_error: bool
) -> Table:
    tasks = comparison.groups[group]
    baselines = {name: row for name in BASELINES if (row := comparison.usual_row(name))}
    table = [
        [
            group,
            *tasks,
            "mean",
            *(f"minus {name}" for name in baselines),
            "validation mean",
        ]
    ]
    for label, row in experiment.rows.items():
        if not row.cells.keys() & {*tasks}:
            continue
        tests = accuracies(row, tasks, "test")
        table.append(
            [
                label,
                *(percent(estimate, domainbed_error) for estimate in (*tests, mean_of(tests))),
                *(
                    percent(margin_over(row, other, tasks), domainbed_error, True)
                    for other in baselines.values()
                ),
                percent(mean_of(accuracies(row, tasks, "val")), domainbed_error),
            ]
        )
    return Table(table)


def ranking_table(comparison: Comparison, rows: Sequence[Row], group: str) -> Table:
    def cell(estimate: Estimate) -> str:
        return f"{estimate.mean:+z.2f}" if estimate.by_seed else NONE

    tasks = comparison.groups[group]
    found = {row.label: correlations(comparison, row, tasks) for row in rows if row.cells.keys() & {*tasks}}
    lines = [[label, *map(cell, (*own, mean_of(own)))] for label, own in found.items()]
    return Table([[group, *tasks, "mean"], *lines])


def mixing_table(comparison: Comparison, rows: Sequence[Row]) -> Table:
    scores = ("predicted", "mixed", "uniform", "best_single")
    table = [
        [
            "H-score",
            "mixed features",
            "mixed prompt",
            "uniform mix",
            "best source",
            "mixing hurt",
            "largest weights",
        ]
    ]
    for row in rows:
        for task in filter(row.cells.__contains__, comparison.tasks):
            seeds = list(row.cells[task].values())
            mixings = [found.mixing for found in seeds if found.mixing]
            hurt = sum(mixing.hurt for mixing in mixings)
            table.append(
                [
                    f"{row.label}: {task}",
                    *(f"{fmean(getattr(mixing, name) for mixing in mixings):z.3f}" for name in scores),
                    f"{hurt} of {len(seeds)}" if len(seeds) > 1 else "yes" if hurt else "no",
                    _largest_weights(seeds),
                ]
            )
    return Table(table)


def cost_table(rows: Sequence[Row]) -> Table:
    table = [["cost", "transfers", "passes to choose", "tuning", "device"]]
    for row in rows:
        cost = mean_costs(row)
        table.append(
            [
                row.label,
                f"{len(row.transfers):,}",
                f"{cost['gradient_passes']:.3g} + {cost['forward_passes']:.3g}",
                duration(cost["tuning_seconds"]),
                ", ".join(sorted({found.cost["device"] for found in row.transfers})),
            ]
        )
    return Table(table)


def mean_costs(row: Row) -> dict[str, float]:
    names = ("gradient_passes", "forward_passes", "tuning_seconds")
    return {name: fmean(found.cost[name] for found in row.transfers) for name in names}


def source_table(transfer: Transfer) -> Table:
    """Tabulates a transfer's sources, with the columns that its weighting measured."""
    columns = {
        "weight": ("weight", 1, ".3f"),
        "affinity": ("similarity", 1, "z.3f"),
        "h_score": ("H-score alone", 1, "z.3f"),
        "val_accuracy": ("validation alone", 100, ".1f"),
        "test_accuracy": ("test alone", 100, ".1f"),
    }
    values = {name: [getattr(share, name) for share in transfer.sources] for name in columns}
    if values["affinity"] == values["weight"]:
        del values["affinity"]
    cells = [
        [title, *(number(scale * value, form) for value in values[name])]
        for name, (title, scale, form) in columns.items()
        if None not in values.get(name, [None])
    ]
    names = ["source", *(share.name for share in transfer.sources)]
    return Table([list(line) for line in zip(names, *cells, strict=True)])


def _largest_weights(seeds: Sequence[Transfer]) -> str:
    weights: dict[str, float] = {}
    for share in (share for found in seeds for share in found.sources):
        weights[share.name] = weights.get(share.name, 0) + share.weight / len(seeds)
    if len({round(weight, 6) for weight in weights.values()}) == 1 < len(weights):
        return "all alike"
    top = sorted(weights, key=lambda name: -weights[name])[:_LARGEST]
    return ", ".join(f"{name} {weights[name]:.2f}" for name in top if weights[name] > 0)
