"""A weighting as its config describes it. Free of torch, so that a sweep can check it before any job."""

from dataclasses import dataclass
from typing import Any

from carom.errors import require_choice, require_flag, require_positive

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
    """`balance` is λ."""

    name: str
    balance: float
    h_score: str
    alignment: str
    match_tokens: bool
    distillation: float

    def __post_init__(self) -> None:
        require_choice("weighting", self.name, WEIGHTINGS)
        require_positive("lambda", self.balance, or_zero=True)
        require_choice("h_score", self.h_score, H_SCORES)
        require_choice("alignment", self.alignment, ALIGNMENTS)
        require_flag("match_tokens", self.match_tokens)
        require_positive("distillation", self.distillation, or_zero=True)

    @property
    def uses_sources(self) -> bool:
        return self.name not in ("linear_probe", "scratch")

    def identity(self) -> dict[str, Any]:
        values = vars(self) | {"lambda": self.balance}
        return {"weighting": self.name, **{key: values[key] for key in WEIGHTINGS[self.name]}}
