"""The selection rules: which of a run's candidates gets its target accuracy reported."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

RULES = ("source_val", "target_last", "target_best")


@dataclass
class Candidate:
    """A model that a rule may choose. Only chosen ones are scored on the target's in split."""

    stage: str
    step: int
    out_accuracy: dict[str, float]
    target_in_accuracy: float | None = None

    def source_accuracy(self, test_domain: str) -> float:
        return fmean(value for domain, value in self.out_accuracy.items() if domain != test_domain)


def select(rule: str, candidates: Sequence[Candidate], test_domain: str) -> int:
    """The position of the rule's choice among one run's candidates. Ties go to the earliest."""
    if rule == "target_last":
        return len(candidates) - 1
    score = {
        "source_val": lambda candidate: candidate.source_accuracy(test_domain),
        "target_best": lambda candidate: candidate.out_accuracy[test_domain],
    }[rule]
    # Rounded, because means of different fractions can be equal and yet differ in their last bit.
    return max(range(len(candidates)), key=lambda place: round(score(candidates[place]), 12))
