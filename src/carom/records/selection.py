"""The selection rules: which of a run's candidates gets its target accuracy reported."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean

# The rules that one run can apply. leave_one_out needs its paired runs too.
RULES = ("source_val", "target_last", "target_best")
# The values of `protocol`. Under the second, a run has no target: its `test_domain` is None.
HELD_OUT, ALL_DOMAINS = "held_out", "all_domains"


@dataclass
class Candidate:
    """A model that a rule may choose. Only chosen ones need be scored on the target's in split."""

    stage: str
    step: int
    out_accuracy: dict[str, float]
    target_in_accuracy: float | None = None
    val_in_accuracy: float | None = None

    def source_accuracy(self, *held_out: str | None) -> float:
        return fmean(value for domain, value in self.out_accuracy.items() if domain not in held_out)


def rules_of(test_domain: str | None) -> tuple[str, ...]:
    """The rules that choose in a run. `target_last` takes the last candidate, so it needs no target."""
    return tuple(rule for rule in RULES if test_domain is not None or rule != "target_best")


def select(
    rule: str, candidates: Sequence[Candidate], test_domain: str | None, val_domain: str | None = None
) -> int:
    """The position of the rule's choice among one run's candidates."""
    if rule == "target_last":
        return len(candidates) - 1
    return best([validation(rule, candidate, test_domain, val_domain) for candidate in candidates])


def validation(
    rule: str, candidate: Candidate, test_domain: str | None, val_domain: str | None = None
) -> float:
    """What the rule compares candidates and settings by."""
    if rule == "source_val":
        return candidate.source_accuracy(test_domain, val_domain)
    assert test_domain is not None
    return candidate.out_accuracy[test_domain]


def trained_on(
    rule: str, domains: Iterable[str], test_domain: str | None, val_domain: str | None
) -> list[str]:
    """The domains whose labels shaped the rule's choice."""
    unseen = (val_domain, None if rule == "target_best" else test_domain)
    return [domain for domain in domains if domain not in unseen]


def best(scores: Sequence[float]) -> int:
    """The position of the highest, and the earliest of a tie."""
    # Rounded, because means of different fractions can be equal and yet differ in their last bit.
    return max(range(len(scores)), key=lambda place: round(scores[place], 12))
