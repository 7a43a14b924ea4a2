"""What a billiard is asked to do. Free of torch, so that a sweep can check it before any job starts."""

from dataclasses import dataclass

from carom.errors import require_choice, require_integer, require_positive

# A relative error in the Hessian products beyond this earns a warning.
TOLERABLE_ERROR = 0.2


@dataclass(frozen=True)
class BilliardSettings:
    """The arguments of `carom.explore`, which documents them."""

    K: int
    delta_loss: float
    h: float
    bounces: int
    search: str
    hvp: str
    epsilon: float

    def __post_init__(self) -> None:
        require_integer("K", self.K, least=1)
        require_positive("delta_loss", self.delta_loss)
        require_positive("h", self.h)
        require_integer("bounces", self.bounces, least=0)
        require_choice("search", self.search, ("interpolate", "golden"))
        require_choice("hvp", self.hvp, ("finite_difference", "exact"))
        require_positive("epsilon", self.epsilon)
