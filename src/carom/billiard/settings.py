"""What a billiard is asked to do. Free of torch, so that a sweep can check it before any job starts."""

from dataclasses import dataclass
from typing import Annotated

from carom.checks import NonNegativeInt, PositiveFloat, PositiveInt, check_fields, one_of


@dataclass(frozen=True)
class BilliardSettings:
    """The arguments of `carom.explore`, which documents them."""

    K: PositiveInt
    delta_loss: PositiveFloat
    h: PositiveFloat
    bounces: NonNegativeInt
    search: Annotated[str, one_of(["interpolate", "golden"])]
    hvp: Annotated[str, one_of(["finite_difference", "exact"])]
    epsilon: PositiveFloat

    def __post_init__(self) -> None:
        check_fields(self)
