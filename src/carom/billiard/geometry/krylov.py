"""An orthonormal basis of span{g, Hg, …, H^(K−1)g}, and the paper's first direction in it."""

import math
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

Product = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Basis:
    """An orthonormal basis Q of the Krylov subspace, and the Hessian restricted to it.

    `vectors` is Qᵀ, shape (k, N), beside the model. `hessian` is QᵀHQ as measured, (k, k) on the CPU.
    """

    vectors: Tensor
    hessian: Tensor

    def __len__(self) -> int:
        return len(self.vectors)

    @property
    def curvature(self) -> Tensor:
        """T, the symmetric part of QᵀHQ. Its eigenvalues are the Ritz values."""
        return (self.hessian + self.hessian.T) / 2

    @property
    def asymmetry(self) -> float:
        """The relative asymmetry of QᵀHQ, which estimates the products' error: a true Hessian has none."""
        size = float(self.hessian.norm())
        return float((self.hessian - self.hessian.T).norm()) / size if size else 0.0

    def first(self, k: int) -> "Basis":
        """The basis of the first k vectors.

        It is a copy, since a checkpoint would store all of a tensor that it has a view of.
        """
        return Basis(self.vectors[:k].clone(), self.hessian[:k, :k].clone())

    def project(self, vector: Tensor) -> Tensor:
        """Qᵀv, as k float64 coordinates on the CPU."""
        vector = vector.double()
        return torch.stack([row.double() @ vector for row in self.vectors]).cpu()

    def lift(self, coordinates: Tensor) -> Tensor:
        """Qz in float64. Row by row, which needs no float64 copy of Q and is out of TF32's reach."""
        total = self.vectors.new_zeros(self.vectors.shape[1], dtype=torch.float64)
        for row, weight in zip(self.vectors, coordinates.tolist(), strict=True):
            total.add_(row, alpha=weight)
        return total


def lanczos(product: Product, start: Tensor, K: int, known: Basis | None = None) -> Basis:
    """Builds a basis of at most K vectors from K products with H, stored in `start`'s dtype.

    `known` is a basis from the same products and start. The result is the same with it, only sooner.
    """
    if known is not None and len(known) >= K:
        return Basis(known.vectors[:K].to(start.device, copy=True), known.hessian[:K, :K].clone())
    return deque(lanczos_steps(product, start, K, known), maxlen=1)[0][0]


def lanczos_steps(
    product: Product, start: Tensor, K: int, known: Basis | None = None
) -> Iterator[tuple[Basis, float]]:
    """Yields, after each product, the basis so far and the length of the product's part outside it.

    Raw powers H^k g overflow and lose rank, so each product is orthogonalised against every earlier vector.
    The basis stops short when a product adds nothing but rounding: the subspace is then invariant.
    """
    K = min(K, len(start))
    epsilon = torch.finfo(start.dtype).eps
    vectors = start.new_zeros(K, len(start))
    hessian = torch.zeros(K, K, dtype=torch.float64)
    vectors[0] = start.double() / start.double().norm()
    done = 0
    if known is not None:
        # Its last product is made again, because a basis does not keep the part that lay outside it.
        done = len(known) - 1
        vectors[: done + 1], hessian[: done + 1, :done] = known.vectors, known.hessian[:, :done]
    for j in range(done, K):
        basis = Basis(vectors[: j + 1], hessian[: j + 1, : j + 1])
        residual = product(vectors[j]).double()
        length = float(residual.norm())
        if not residual.isfinite().all():
            warnings.warn(f"A Hessian product is not finite, so the basis ends at K={j + 1}.", stacklevel=2)
            yield basis, math.inf
            return
        # One sweep leaves an error in proportion to what it cancelled; the second removes that.
        for _ in range(2):
            overlap = basis.project(residual)
            residual = residual - basis.lift(overlap)
            hessian[: j + 1, j] += overlap
        new = float(residual.norm())
        yield basis, new
        largest = max(length, float(hessian.norm(dim=0).max()))
        if j + 1 == K or new <= max(epsilon**0.5 * length, 10 * epsilon * largest):
            return
        hessian[j + 1, j] = new
        vectors[j + 1] = residual / new


def first_direction(curvature: Tensor, K: int) -> Tensor:
    """The coordinates of p₀ = −normalize(Σ_{k<K} H^k g), which are those of −Σ T^k e₁.

    Horner's rule, rescaled at each step so that no power overflows. Where the terms cancel, p₀ = −g/‖g‖.
    """
    first = torch.zeros(len(curvature), dtype=torch.float64)
    first[0] = 1.0
    total, scale = first, 1.0
    for _ in range(K - 1):
        total = curvature @ total + scale * first
        size = max(float(total.abs().max()), scale)
        total, scale = total / size, scale / size
    return -total / total.norm() if total.any() else -first
