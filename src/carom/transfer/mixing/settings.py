"""A weighting as its config describes it. Free of torch, so that a sweep can check it before any job."""

from dataclasses import dataclass
from typing import Annotated, Any

from carom.checks import Flag, NonNegativeFloat, check, check_choice, check_fields, one_of

H_SCORES = ("loo", "plain")
ALIGNMENTS = ("deviation", "variance")
# The config's defaults, which a report's rows do not repeat.
USUAL: dict[str, Any] = {
    "lambda": 1.0,
    "h_score": "loo",
    "alignment": "deviation",
    "match_tokens": False,
    "distillation": 1.0,
}

# In the order of a report's rows, each with the keys that its result depends on.
WEIGHTINGS = {
    "linear_probe": (),
    "scratch": (),
    "best_single": (),
    "spot": ("match_tokens",),
    "panda": ("distillation",),
    "uniform": ("match_tokens",),
    "h_only": ("h_score", "match_tokens"),
    "alignment_only": ("alignment", "match_tokens"),
    "hgprompt": ("lambda", "h_score", "alignment", "match_tokens"),
}


@dataclass(frozen=True)
class Weighting:
    """A way to weigh the sources, with its options. `balance` is λ."""

    name: str
    balance: float
    h_score: Annotated[str, one_of(H_SCORES)]
    alignment: Annotated[str, one_of(ALIGNMENTS)]
    match_tokens: Flag
    distillation: NonNegativeFloat

    def __post_init__(self) -> None:
        check_choice("weighting", self.name, WEIGHTINGS)
        check("lambda", self.balance, NonNegativeFloat)
        check_fields(self)

    @property
    def uses_sources(self) -> bool:
        return self.name not in ("linear_probe", "scratch")

    def identity(self) -> dict[str, Any]:
        values = vars(self) | {"lambda": self.balance}
        return {"weighting": self.name, **{key: values[key] for key in WEIGHTINGS[self.name]}}
