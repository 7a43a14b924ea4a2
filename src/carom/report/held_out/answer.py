"""The sentences that open a report: what is best, whether its lead is beyond noise, and what to export."""

from collections.abc import Iterator, Sequence

from carom.data.names import counted, some
from carom.records.result import Result
from carom.report.document import Block, Bullets, Paragraph
from carom.report.held_out.exports import export_blocks, leader
from carom.report.held_out.paired import FEWEST_SEEDS, Difference
from carom.report.held_out.standings import Column, Standings
from carom.report.held_out.warnings import warnings_of

_MOST_NAMES = 5


def answer_blocks(found: Standings, final_models: Sequence[Result], brief: bool = False) -> Iterator[Block]:
    """Answers for one backbone, from standings under `source_val`. `brief` leaves out the long commands."""
    if not found.labels:
        return
    overall = found.overall
    if overall.ranking:
        sentences = [_best(found), *_noise(overall), *_against_baseline(found), *_unranked(found)]
        yield Paragraph(" ".join(sentences))
    else:
        yield Paragraph("No method has a seed with every held-out domain, so none is best over all of them.")
    ranked = [each for each in found.datasets if len(each.mean.ranking) > 1]
    if len(found.datasets) > 1 and ranked:
        yield Bullets([_on_dataset(each.mean) for each in ranked])
    doubts = [
        f"On {each.title}, {warning.sentence()}"
        for each in found.datasets
        for warning in warnings_of(each)
        if warning.label == leader(each)
    ]
    if doubts:
        more = f" Other warnings like these: {len(doubts) - 2}." if len(doubts) > 2 else ""
        yield Paragraph(f"Take care. {' '.join(doubts[:2])}{more}")
    yield from export_blocks(found, final_models, brief)


def _best(found: Standings) -> str:
    overall, first = found.overall, found.datasets[0]
    best = overall.ranking[0]
    if len(found.datasets) > 1:
        where = f"the held-out domains of {len(found.datasets)} datasets"
    elif len(first.domains) == 1:
        where = f"the held-out domain {first.domains[0].title} of {first.title}"
    else:
        count = f"the {len(first.domains)}" if first.whole else str(len(first.domains))
        where = f"{count} held-out domains of {first.title}"
    accuracy = overall.accuracy[best]
    figure = f"{accuracy.mean:.1%} on {where}, with {counted(len(accuracy.by_seed), 'seed')}"
    if not overall.leads:
        return f"Under source_val, {best} reaches {figure}. There is nothing to compare it with."
    return f"Under source_val, the best of {len(overall.ranking)} methods is {best}: {figure}."


def _noise(column: Column) -> Iterator[str]:
    if not column.leads:
        return
    (second, lead), leads = next(iter(column.leads.items())), column.leads
    gaps = {other: column.accuracy[column.ranking[0]].mean - column.accuracy[other].mean for other in leads}
    shared = len(lead.estimate.by_seed)
    if lead.interval is None:
        why = f"with {counted(shared, 'seed')} in common: that takes {FEWEST_SEEDS}"
        if shared >= FEWEST_SEEDS:
            why = "since the seeds do not vary"
        if tied := [other for other, gap in gaps.items() if gap <= 1e-12]:
            yield f"It ties with {some(tied, _MOST_NAMES)}."
        else:
            yield f"It is {100 * gaps[second]:.1f} points ahead of {second}."
        yield f"Whether a lead is beyond noise cannot be told {why}."
        return
    if behind := [other for other, each in leads.items() if each.sign < 0]:
        yield f"But in the seeds that they share, it is behind {some(behind, _MOST_NAMES)} beyond noise."
        return
    seeds = {*column.accuracy[column.ranking[0]].by_seed, *column.accuracy[second].by_seed}
    where = f" in the {shared} seeds that they share" if len(seeds) > shared else ""
    yield f"Its lead over {second}{where}, {_points(lead)}, is {'beyond' if lead.sign else 'within'} noise."
    others = list(leads)[1:]
    beaten = [other for other in others if leads[other].sign > 0]
    untold = [other for other in others if leads[other].interval is None]
    close = [other for other in others if other not in (*beaten, *untold)]
    if others and len(beaten) == len(others):
        rest = others[0] if len(others) == 1 else f"the other {len(others)}"
        yield f"It is ahead of {rest} beyond noise."
    if close:
        start = "But it cannot" if lead.sign else "Nor can it"
        yield f"{start} be told apart from {some(close, _MOST_NAMES)}."
    if untold:
        yield f"There are too few seeds to compare it with {some(untold, _MOST_NAMES)}."


def _against_baseline(found: Standings) -> Iterator[str]:
    overall, baseline = found.overall, found.baseline
    if baseline not in overall.accuracy or baseline is None or len(overall.ranking) < 3:
        return
    # The lead says it all if the baseline is the best.
    others = [label for label in overall.ranking if label != baseline and baseline != overall.ranking[0]]
    differences = {label: overall.minus(label, baseline) for label in others}
    if ahead := [label for label, each in differences.items() if each.sign > 0]:
        yield f"Ahead of the baseline, {baseline}, beyond noise: {some(ahead, _MOST_NAMES)}."
    elif any(each.interval for each in differences.values()):
        yield f"None is shown to beat the baseline, {baseline} ({overall.accuracy[baseline].mean:.1%})."


def _unranked(found: Standings) -> Iterator[str]:
    if left := [label for label in found.section.labels if label not in found.overall.accuracy]:
        yield f"Not ranked, for lack of runs: {some(left, _MOST_NAMES)}."


def _on_dataset(column: Column) -> str:
    best, leads = column.ranking[0], column.leads
    close = [other for other, lead in leads.items() if lead.sign <= 0 and lead.interval]
    if column.winner:
        verdict = "ahead of all others beyond noise"
    elif behind := [other for other, lead in leads.items() if lead.sign < 0]:
        verdict = f"but behind {some(behind, 2)} in the seeds that they share"
    elif close and next(iter(leads.values())).interval:
        verdict = f"within noise of {some(close, 2)}"
    else:
        verdict = "with too few seeds to tell its lead from noise"
    return f"On {column.title}: {best}, {column.accuracy[best].mean:.1%}, {verdict}."


def _points(lead: Difference) -> str:
    assert lead.interval is not None
    low, high = (100 * end for end in lead.interval)
    return f"{100 * lead.estimate.mean:z.1f} points (95% interval {low:+.1f} to {high:+.1f})"
