"""Applying the selection rules to every setting that was tried for one seed and held-out domain."""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from carom.records.selection import Candidate, best, is_rated, select, validation
from carom.report.runs import Run

RULES = {
    "source_val": "Chosen by the source domains' validation splits. It needs nothing from the target.",
    "leave_one_out": "Chosen by runs that hold out each source in turn. It needs nothing from the target.",
    "target_images": (
        "Adaptation: chosen by the target's unlabelled images, and none of its labels. They are other images "
        "than those it is scored on. With fewer than 20 of them, this is source_val's choice."
    ),
    "target_last": "An oracle: each setting's last model, with the setting chosen by the target's labels.",
    "target_best": "An oracle: the best of all candidates by the target's labels, as in the BOA paper.",
}


class Choice(NamedTuple):
    """The model that a rule chose, with its accuracy on the target.

    `settings` counts those that could compete, and `queries` the models scored on the target.
    """

    accuracy: float
    run: Run
    step: int
    settings: int
    queries: int


def choose(rule: str, domain: str, runs: Sequence[Run], warmup: bool = False) -> Choice | None:
    """Chooses a model for the held-out `domain` by `rule`, or returns None if no run allows it.

    `runs` are one method's for one seed, whatever they hold out. `warmup` chooses among their warm-ups.
    """
    finalists = []
    for run in sorted(
        (run for run in runs if run.held_out == {domain}), key=lambda run: run.rank, reverse=True
    ):
        candidates = _candidates(run, warmup)
        if rule == "leave_one_out":
            scored = _by_paired_runs(run, runs, warmup)
            if scored:
                finalists.append((*scored[best([score for score, _ in scored])], run))
        elif rule == "target_images":
            if is_rated(candidates):
                reference = next(each for each in candidates if each.expected_gain is not None)
                finalists.append(
                    (reference.source_accuracy(domain), candidates[select(rule, candidates, domain)], run)
                )
        elif candidates:
            candidate = candidates[select(rule, candidates, domain)]
            finalists.append((validation(rule, candidate, domain), candidate, run))
    if not finalists:
        return None
    if rule == "target_images":
        # Gains by different teachers cannot be compared, so they only decide between equally good references.
        finalists.sort(key=lambda finalist: finalist[1].expected_gain or 0, reverse=True)
    _, candidate, run = finalists[best([score for score, *_ in finalists])]
    if candidate.target_in_accuracy is None:
        return None
    queries = {
        "target_last": len(finalists),
        "target_best": sum(len(_candidates(r, warmup)) for *_, r in finalists),
    }
    return Choice(candidate.target_in_accuracy, run, candidate.step, len(finalists), queries.get(rule, 0))


def _candidates(run: Run, warmup: bool) -> list[Candidate]:
    return run.warmup_candidates if warmup else run.candidates


def _by_paired_runs(run: Run, runs: Sequence[Run], warmup: bool) -> list[tuple[float, Candidate]]:
    """Scores each candidate by the paired runs' mean accuracy on their other held-out domain.

    A candidate is left out unless all the paired runs have its step.
    """
    by_step: dict[int, list[float]] = {}
    for paired in runs:
        if paired.rank == run.rank and paired.held_out > run.held_out:
            for other in _candidates(paired, warmup):
                mirrored = paired.test_domain != run.test_domain
                if (accuracy := other.target_in_accuracy if mirrored else other.val_in_accuracy) is not None:
                    by_step.setdefault(other.step, []).append(accuracy)
    return [
        (fmean(by_step[candidate.step]), candidate)
        for candidate in _candidates(run, warmup)
        if len(by_step.get(candidate.step, ())) == len(run.domains) - 1
    ]
