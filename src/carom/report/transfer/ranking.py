"""How well a weighting ranks the sources, against the test accuracy from each source alone."""

from functools import partial

from carom.records.transfer import Transfer
from carom.report.scores import Estimate
from carom.report.transfer.comparisons import Comparison, Row, sources_of

# Any order of two is either right or wrong.
_LEAST_SOURCES = 3


def ranking_rows(comparison: Comparison) -> list[Row]:
    """Returns the rows that rank sources which were also tried alone."""
    return [
        row
        for row in comparison.rows
        if any(
            found.sources[0].affinity is not None and alone(comparison, found)
            for found in row.transfers
            if found.sources
        )
    ]


def alone(comparison: Comparison, transfer: Transfer) -> dict[str, float]:
    """The test accuracy from each of its sources, if weighting=best_single has run on the same ones."""

    def place(found: Transfer) -> tuple[object, ...]:
        return found.target, found.seed, found.data["content"], sources_of(found)

    for row in comparison.rows:
        for other in row.transfers if row.weighting == "best_single" else ():
            if place(other) == place(transfer) and len(other.sources) >= _LEAST_SOURCES:
                return {s.name: s.test_accuracy for s in other.sources if s.test_accuracy is not None}
    return {}


def correlations(comparison: Comparison, row: Row, tasks: list[str]) -> list[Estimate]:
    return [row.estimate(task, partial(_spearman, comparison)) for task in tasks]


def _spearman(comparison: Comparison, transfer: Transfer) -> float | None:
    """The rank correlation between a transfer's scores of its sources and their accuracies alone.

    A weighting that ties all sources scores 0. If the accuracies all tie, there is nothing to rank.
    """
    truth = alone(comparison, transfer)
    pairs = [(share.affinity, truth[share.name]) for share in transfer.sources if share.name in truth]
    if len({accuracy for _, accuracy in pairs}) < 2:
        return None
    if len({affinity for affinity, _ in pairs}) < 2:
        return 0.0
    # It takes a second to load, which most reports can do without.
    from scipy.stats import spearmanr

    return float(spearmanr(*zip(*pairs, strict=True)).statistic)
