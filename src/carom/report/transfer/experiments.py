"""Which rows of a comparison make each of its tables."""

from collections.abc import Iterator
from dataclasses import dataclass

from carom.records.selection import best
from carom.records.transfer import Transfer
from carom.report.scores import Estimate, mean_of
from carom.report.transfer.comparisons import COUNT, Comparison, Row

ABLATION = {
    "uniform": "neither term",
    "h_only": "H alone",
    "alignment_only": "alignment alone",
    "hgprompt": "both",
}
BASELINES = ("uniform", "scratch")


@dataclass(frozen=True)
class Experiment:
    """The rows of one table, by their labels. `name` is safe in a file's name and a W&B key."""

    name: str
    title: str
    rows: dict[str, Row]


def experiments(comparison: Comparison) -> Iterator[Experiment]:
    """Yields a comparison's experiments. Every row is in at least one."""
    rows, usual = comparison.rows, [row for row in comparison.rows if not row.unusual]
    terms = {label: row for name, label in ABLATION.items() if (row := comparison.usual_row(name))}
    one_term = [row for row in usual if row.weighting in ("h_only", "alignment_only")]
    if methods := [row for row in usual if row not in one_term]:
        yield Experiment("methods", "Methods", {row.label: row for row in methods})
    if one_term:
        yield Experiment("ablation", "Ablation of the two terms", terms)
    if lambdas := by_lambda(comparison):
        swept = {f"lambda={value:g}": row for value, row in lambdas.items()}
        chosen = {"chosen on validation": _chosen(list(lambdas.values()), comparison)}
        yield Experiment("lambda", "The weight of the alignment term", swept | chosen)
    if counted := by_count(comparison):
        yield Experiment("source_count", "The number of sources", {row.label: row for row in counted})
    if rest := [row for row in rows if row.unusual and row not in [*lambdas.values(), *counted]]:
        beside = [row for row in rows if row in rest or (row in usual and _among(row, rest))]
        yield Experiment("other_settings", "Other settings", {row.label: row for row in beside})


def by_lambda(comparison: Comparison) -> dict[float, Row]:
    """Returns HGPrompt's rows by their λ, if several values were tried."""
    rows = [row for row in comparison.rows if row.weighting == "hgprompt" and {*row.unusual} <= {"lambda"}]
    values = {row.unusual.get("lambda", comparison.usual["lambda"]): row for row in rows}
    return {value: values[value] for value in sorted(values)} if len(values) > 1 else {}


def by_count(comparison: Comparison) -> list[Row]:
    """Returns the rows that vary only the number of sources, in order of weighting and number."""
    fewer = [row for row in comparison.rows if {*row.unusual} == {COUNT}]
    rows = [row for row in comparison.rows if {*row.unusual} <= {COUNT} and _among(row, fewer)]
    order = [row.weighting for row in rows]
    return sorted(rows, key=lambda row: (order.index(row.weighting), len(row.transfers[0].sources)))


def accuracies(row: Row, tasks: list[str], split: str) -> list[Estimate]:
    return [row.estimate(task, lambda found: getattr(found, f"{split}_accuracy")) for task in tasks]


def margin_over(row: Row, baseline: Row | None, tasks: list[str]) -> Estimate:
    """The row's mean test accuracy minus the baseline's, within each seed that both have for every task."""
    if baseline is None or baseline is row:
        return Estimate({})
    own, other = (mean_of(accuracies(each, tasks, "test")).by_seed for each in (row, baseline))
    return Estimate({seed: own[seed] - other[seed] for seed in own if seed in other})


def _among(row: Row, others: list[Row]) -> bool:
    return any(other.weighting == row.weighting for other in others)


def _chosen(rows: list[Row], comparison: Comparison) -> Row:
    """Makes a row of the transfers that were best on validation, wherever every value was tried."""
    cells: dict[str, dict[int, Transfer]] = {}
    for task in comparison.tasks:
        for seed in sorted(set.intersection(*({*row.cells.get(task, ())} for row in rows))):
            tried = [row.cells[task][seed] for row in rows]
            cells.setdefault(task, {})[seed] = tried[best([found.val_accuracy for found in tried])]
    return Row("hgprompt", {"lambda": "chosen on validation"}, cells)
