"""How much of a fixed vector a random subspace captures: Theorem B.8 and Corollary B.9 of BOA's supplement.

A uniformly random n-dimensional subspace of R^N holds a share Y ~ Beta(n/2, (N−n)/2) of a unit vector's
squared length, and the cosine between the vector and its projection is √Y.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

from scipy import integrate, special

from carom.checks import PositiveInt, check
from carom.errors import InputError

# log(Γ(x+½) / (Γ(x)·√x)) ≈ Σ c/x^k, as {k: c}. From _LARGE on, the next term is below float64's rounding.
_SERIES = {1: -1 / 8, 3: 1 / 192, 5: -1 / 640, 7: 17 / 14336, 9: -31 / 18432}
_LARGE = 30
_MOST = 10**15


def random_subspace_gain(n: int, N: int) -> float:
    """The most by which a random subspace that contains the training gradient raises a cosine, on average.

    It is Γ(n/2)·Γ((N−1)/2) / (Γ((n−1)/2)·Γ(N/2)) for n of N dimensions, and 0 at n = 1.
    """
    _require_dimensions(n, N)
    return 0.0 if n == 1 else RandomCosine(n - 1, N - 1).mean


@dataclass(frozen=True)
class RandomCosine:
    """The law of the cosine between a vector in R^N and its projection onto a random n-dimensional subspace.

    With `start`, the subspace contains a given direction, whose cosine with the vector is ±`start`.
    """

    n: int
    N: int
    start: float | None = None

    def __post_init__(self) -> None:
        _require_dimensions(self.n, self.N)
        if self.start is not None and not -1 <= self.start <= 1:
            raise InputError(f"start is a cosine, from -1 to 1, and cannot be {self.start!r}.")

    @property
    def mean(self) -> float:
        a, b = self._shape
        if self._certain or self._floor:
            return self._floor + self._expected(lambda rise: rise)
        return math.sqrt(a / (a + b)) * math.exp(_log_correction(a, b))

    @property
    def variance(self) -> float:
        """The cosine's variance.

        The printed formula subtracts two nearly equal numbers, and would lose every digit for large n.
        """
        a, b = self._shape
        if self._certain or self._floor:
            centre = self._expected(lambda rise: rise)
            return self._expected(lambda rise: (rise - centre) ** 2)
        return -a / (a + b) * math.expm1(2 * _log_correction(a, b))

    def tail(self, cosine: float) -> float:
        """The probability of this cosine or a greater one."""
        if self._certain:
            return float(cosine <= self.mean)
        floor = self._floor
        share = (max(cosine, floor) - floor) * (cosine + floor) / (1 - floor**2)
        return float(special.betaincc(*self._shape, min(share, 1.0)))

    def quantile(self, probability: float) -> float:
        """The cosine that is not exceeded with this probability."""
        if not 0 <= probability <= 1:
            raise InputError(f"A probability lies from 0 to 1, and cannot be {probability!r}.")
        return self._floor + self._rise(probability)

    @property
    def _floor(self) -> float:
        return abs(self.start or 0.0)

    @property
    def _shape(self) -> tuple[float, float]:
        """The Beta law of the share that is left to chance."""
        return (self.n - (self.start is not None)) / 2, (self.N - self.n) / 2

    @property
    def _certain(self) -> bool:
        return 0 in self._shape or self._floor == 1

    def _rise(self, probability: float) -> float:
        """The quantile less the floor, without subtracting them."""
        (a, b), floor = self._shape, self._floor
        share = 1.0 if b == 0 else 0.0 if a == 0 else float(special.betaincinv(a, b, probability))
        gained = (1 - floor**2) * share
        return gained / (math.sqrt(floor**2 + gained) + floor) if gained else 0.0

    def _expected(self, of_rise: Callable[[float], float]) -> float:
        if self._certain:
            return of_rise(self._rise(0.5))
        # Over quantiles, since the density is too narrow a peak for quadrature to find.
        return float(
            integrate.quad(lambda p: of_rise(self._rise(p)), 0, 1, epsabs=0, epsrel=1e-7, full_output=True)[0]
        )


def _require_dimensions(n: int, N: int) -> None:
    check("n", n, PositiveInt)
    check("N", N, PositiveInt)
    if N > _MOST:
        raise InputError(f"N must be at most {_MOST:.0e}, beyond which the quantiles lose their digits.")
    if n > N:
        raise InputError(f"A subspace of n={n} dimensions does not fit in N={N}.")


def _log_correction(a: float, b: float) -> float:
    """f(a) − f(a + b) for f(x) = log(Γ(x+½) / (Γ(x)·√x)). Log-gammas near 1e10 would keep six digits."""
    if a >= _LARGE:
        return sum(-c * a**-k * math.expm1(-k * math.log1p(b / a)) for k, c in _SERIES.items())

    def f(x: float) -> float:
        if x >= _LARGE:
            return sum(c * x**-k for k, c in _SERIES.items())
        return math.log(math.gamma(x + 0.5) / math.gamma(x) / math.sqrt(x))

    return f(a) - f(a + b)
