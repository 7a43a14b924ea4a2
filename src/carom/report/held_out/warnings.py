"""Signs that a row's runs are undertrained, do worse than the untrained model, or ran different code."""

import math
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

from carom.data.names import some
from carom.records.folder import RunFolder
from carom.report.choose import Choice
from carom.report.held_out.standings import DatasetStandings, Standings
from carom.report.runs import Run

# In accuracy. A smaller change is not worth a warning, however sure it is.
_LEAST_CHANGE = 0.01
_FAR_BEHIND = 0.1
_CHANCE_MARGIN = 1.2
_MOST_NAMES = 8

_CHANCE = "undertrained, with a source accuracy near chance"
_UNMOVED = "undertrained, with no step better on the sources than the start"
_SATURATED = "the untrained start, which leaves nothing to gain on the sources"
_RISING = "undertrained, with the source accuracy still rising at the end"
_BEHIND = "perhaps undertrained, with a source accuracy far below the best method's"
_EDITED = "a mix of runs from before and after an edit to its code"
_BELOW_ZERO_SHOT = "below zero-shot"
_BELOW_START = "below its text head's zero-shot start, on the target's out split"


class RowWarning(NamedTuple):
    """What is wrong with a row on one dataset, and by how much."""

    label: str
    what: str
    detail: str

    def sentence(self) -> str:
        return f"{self.label} is {self.what} ({self.detail})."


def warnings_of(found: DatasetStandings) -> Iterator[RowWarning]:
    """`found` must be under `source_val`."""
    zero_shot = next((label for label in found.scores if label.partition(" ")[0] == "zero_shot"), None)
    for label in found.scores:
        choices = found.choices(label)
        if choices and choices[0].run.method["method"] != "zero_shot":
            signs = [
                _edited(found.dataset.rows[label]),
                _undertrained(found, label, choices),
                _below_zero_shot(found, label, zero_shot),
            ]
            yield from (RowWarning(label, *sign) for sign in signs if sign)


def warning_lines(found: Standings) -> Iterator[str]:
    """A line for each kind of warning, which names the rows and their datasets."""
    kinds: dict[str, dict[str, list[str]]] = {}
    for each in found.datasets:
        for label, what, detail in warnings_of(each):
            where = f"{each.title}: " if len(found.datasets) > 1 else ""
            kinds.setdefault(what, {}).setdefault(label, []).append(where + detail)
    for what, rows in kinds.items():
        named = (f"{label} ({'; '.join(details)})" for label, details in rows.items())
        yield f"{what[0].upper()}{what[1:]}: {some(named, _MOST_NAMES)}."


def _edited(runs: Sequence[Run]) -> tuple[str, str] | None:
    # One run shows that a method is carom's own, whose files change with each upgrade.
    if RunFolder(runs[0].path).outside_code() is None:
        return None
    versions = {RunFolder(run.path).outside_code() for run in runs} - {None}
    return (_EDITED, f"{len(versions)} versions") if len(versions) > 1 else None


def _undertrained(found: DatasetStandings, label: str, choices: Sequence[Choice]) -> tuple[str, str] | None:
    runs = [choice.run for choice in choices]
    # Among many runs, noise alone makes a few seem to rise or to stand still.
    several = len(runs) / 3
    signs = (
        (_CHANCE, _is_near_chance, 1),
        (_RISING, _is_rising, several),
        (_UNMOVED, _is_unmoved, several),
        (_SATURATED, _keeps_start, several),
    )
    for what, shows, least in signs:
        if (count := sum(map(shows, runs))) >= least:
            return what, f"{count} of {len(runs)} runs" if len(runs) > 1 else "its one run"
    source = found.mean.source
    if (
        label in source
        and (gap := max(each.mean for each in source.values()) - source[label].mean) > _FAR_BEHIND
    ):
        return _BEHIND, f"by {100 * gap:.1f} points"
    return None


def _is_near_chance(run: Run) -> bool:
    return bool(run.classes) and run.source_accuracy <= _CHANCE_MARGIN / len(run.classes)


def _is_unmoved(run: Run) -> bool:
    """Whether `source_val` kept step 0, although there was room to improve."""
    return _keeps_start(run) and run.source_accuracy < 1 - _LEAST_CHANGE


def _keeps_start(run: Run) -> bool:
    start, *later = (each.source_accuracy(*run.held_out) for each in run.tuning)
    return bool(later) and run.tuning[0].step == 0 and round(run.source_accuracy - start, 12) <= 0


def _is_rising(run: Run) -> bool:
    """Whether the last third of the steps added more than two standard errors on the sources."""
    last = run.tuning[-1]
    earlier = [each for each in run.tuning if each.step <= last.step * 2 / 3]
    if not any(each.step for each in earlier):
        return False
    rise = last.source_accuracy(*run.held_out) - max(each.source_accuracy(*run.held_out) for each in earlier)
    sources = {name: value for name, value in last.out_accuracy.items() if name not in run.held_out}
    variance = sum(p * (1 - p) / (run.images(name, "selected_on") or math.inf) for name, p in sources.items())
    return rise > max(_LEAST_CHANGE, 2 * math.sqrt(variance) / len(sources))


def _below_zero_shot(found: DatasetStandings, label: str, zero_shot: str | None) -> tuple[str, str] | None:
    """Warns of a mean below zero-shot, or else of a domain that is clearly below it in every seed."""
    what = _BELOW_ZERO_SHOT
    gaps = {
        column.title: list(by_seed.values())
        for column in found.domains
        if zero_shot and (by_seed := column.minus(label, zero_shot).estimate.by_seed)
    }
    if not gaps and (run := found.dataset.rows[label][0]).method.get("head_init") == "text":
        # Step 0 is rarely scored on the target's in split, but every candidate is on its out split.
        what, choices = _BELOW_START, found.scores[label].choices if run.tuning[0].step == 0 else {}
        gaps = {domain: list(map(_gain_since_start, own.values())) for domain, own in choices.items() if own}
    if not gaps:
        return None
    if round(100 * (gap := fmean(map(fmean, gaps.values()))), 1) < 0:
        return what, f"by {-100 * gap:.1f} points"
    worse = [f"{name} by {-100 * fmean(own):.1f}" for name, own in gaps.items() if max(own) < -_LEAST_CHANGE]
    return (what, f"on {some(worse, 3)} points") if worse else None


def _gain_since_start(choice: Choice) -> float:
    run = choice.run
    return run.at(choice.step).out_accuracy[run.test_domain] - run.tuning[0].out_accuracy[run.test_domain]
