"""What a report says of prompt transfers."""

from collections.abc import Iterator, Sequence

from carom.records.transfer import Transfer
from carom.report.document import Block, Bullets, Heading, Paragraph, Table
from carom.report.grouping import value_text
from carom.report.transfer.comparisons import SHARED_LABELS, Comparison, comparisons
from carom.report.transfer.experiments import experiments
from carom.report.transfer.ranking import ranking_rows
from carom.report.transfer.specs import specs_of
from carom.report.transfer.tables import accuracy_table, cost_table, mixing_table, ranking_table, source_table

_CELLS = (
    "A cell is the test accuracy (%) of the epoch that was best on the validation split: the mean over "
    "seeds ± its error (number of seeds). Choose among rows by the validation mean, and not by the test."
)
_APART = "Tasks whose labels a source already knows stand apart, since that flatters transfer."
_RANKING = (
    "Spearman's correlation with the test accuracy from each source alone: of HGPrompt's weights, and of the "
    "similarities of SPoT and PANDA. There is none where those accuracies all tie."
)
_MIXING = (
    "H-scores on the training split, before tuning. HGPrompt chooses weights by the mixed features, but "
    "tunes the mixed prompt. Mixing has hurt if that scores below the best source alone."
)
_COST = (
    "Passes over the training split that choosing the start needs: with gradients + without. Training the "
    "sources is not counted."
)


def transfer_blocks(transfers: Sequence[Transfer], domainbed_error: bool = False) -> Iterator[Block]:
    """Yields the tables and figures of each comparison among the transfers."""
    for comparison in comparisons(transfers):
        yield Heading(2, f"Prompt transfer: {comparison.title}")
        yield Paragraph(f"{_CELLS} {_APART}" if SHARED_LABELS in comparison.groups else _CELLS)
        if usual := [
            f"{key}={value_text(value)}" for key, value in comparison.usual.items() if value is not None
        ]:
            yield Paragraph(f"Unless a row says otherwise: {', '.join(usual)}.")
        notes = {note: None for row in comparison.rows for t in row.transfers for note in t.data["notes"]}
        if notes:
            yield Bullets(list(notes))
        pictures = {name: spec.picture for name, spec in specs_of(comparison).items()}
        for name, (title, text, tables) in topics(comparison, domainbed_error).items():
            yield Heading(3, title)
            if text:
                yield Paragraph(text)
            yield from tables
            if name in pictures:
                yield pictures[name]


def topics(comparison: Comparison, domainbed_error: bool = False) -> dict[str, tuple[str, str, list[Table]]]:
    """Returns the title, explanation and tables of each part of a comparison, by its name."""
    found = {
        each.name: (
            each.title,
            "",
            [accuracy_table(comparison, each, g, domainbed_error) for g in comparison.groups],
        )
        for each in experiments(comparison)
    }
    if ranking := ranking_rows(comparison):
        tables = [ranking_table(comparison, ranking, group) for group in comparison.groups]
        found["weights"] = ("Weights against single sources", _RANKING, tables)
    usual = [row for row in comparison.rows if not row.unusual] or comparison.rows
    if mixed := [row for row in usual if all(each.mixing for each in row.transfers)]:
        found["mixing"] = ("Did mixing hurt?", _MIXING, [mixing_table(comparison, mixed)])
    found["cost"] = ("Cost", _COST, [cost_table(usual)])
    return {name: (title, text, [t for t in own if t.rows[1:]]) for name, (title, text, own) in found.items()}


def summary_blocks(transfer: Transfer) -> Iterator[Block]:
    """Yields the summary that is printed at the end of one transfer."""
    if transfer.sources:
        yield source_table(transfer)
    if mixing := transfer.mixing:
        scores = (
            f"The mixed prompt's H-score is {mixing.mixed:z.3f}, against {mixing.uniform:z.3f} for the "
            f"uniform mix and {mixing.best_single:z.3f} for the best source alone."
        )
        if mixing.hurt:
            scores += " Mixing has hurt: compare with weighting=best_single."
        yield Paragraph(scores)
    if known := [share.name for share in transfer.sources if share.shares_labels]:
        yield Paragraph(
            f"These sources have the target's class names, which flatters transfer: {', '.join(known)}."
        )
    yield Paragraph(
        f"{transfer.weighting} on {transfer.target}: {transfer.test_accuracy:.1%} on the test split, from "
        f"epoch {transfer.epoch}, which was best on the validation split ({transfer.val_accuracy:.1%})."
    )
