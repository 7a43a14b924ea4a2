import pytest
import torch
from support.surfaces import Network, bowl

from carom.billiard.geometry.krylov import first_direction, lanczos


def powers(hessian, gradient, K):
    return torch.stack([torch.linalg.matrix_power(hessian, k) @ gradient for k in range(K)], dim=1)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("hvp", "dtype", "epsilon", "error"),
    [
        ("exact", torch.float64, 1e-3, 1e-9),
        ("finite_difference", torch.float64, 1e-7, 1e-5),
        ("exact", torch.float32, 1e-3, 1e-4),
        ("finite_difference", torch.float32, 1e-3, 1e-2),
    ],
)
def test_the_basis_is_that_of_the_dense_hessian(seed, hvp, dtype, epsilon, error):
    network = Network(seed, dtype)
    hessian, gradient = network.hessian(), network.gradient(network.start)
    trajectory = network.explore(K=5, bounces=0, hvp=hvp, epsilon=epsilon)
    basis = trajectory.table.basis
    Q, R = torch.linalg.qr(powers(hessian, gradient, 5))
    Q = Q * R.diagonal().sign()

    torch.testing.assert_close(basis.vectors.double().T, Q, atol=error, rtol=0)
    torch.testing.assert_close(basis.curvature, Q.T @ hessian @ Q, atol=error, rtol=0)
    assert basis.asymmetry < error
    total = powers(hessian, gradient, 5).sum(1)
    torch.testing.assert_close(
        basis.lift(trajectory.ball.direction), -total / total.norm(), atol=error, rtol=0
    )


def test_the_basis_stays_orthonormal_where_raw_powers_lose_rank():
    matrix, start = bowl(torch.logspace(-1, 3, 60), seed=0)
    assert torch.linalg.matrix_rank(powers(matrix, start, 40)) < 20
    vectors = lanczos(lambda v: matrix.float() @ v, start.float(), 40).vectors
    torch.testing.assert_close(vectors @ vectors.T, torch.eye(40), atol=1e-6, rtol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_basis_stops_at_an_invariant_subspace(dtype):
    matrix, start = bowl([1.0] * 5 + [2.0] * 5 + [-7.0] * 5, seed=0)
    basis = lanczos(lambda v: matrix.to(dtype) @ v, start.to(dtype), 10)
    assert torch.linalg.eigvalsh(basis.curvature).tolist() == pytest.approx([-7, 1, 2], abs=1e-4)


def test_the_basis_is_no_larger_than_the_model():
    matrix, start = bowl([1.0, 2.0, 3.0], seed=0)
    assert len(lanczos(lambda v: matrix @ v, start, 10**9)) == 3


def test_a_product_that_is_not_finite_ends_the_basis_with_a_warning():
    matrix, start = bowl([1.0, 2.0, 3.0, 4.0], seed=0)
    scales = iter([1.0, torch.nan])
    with pytest.warns(UserWarning, match="not finite"):
        basis = lanczos(lambda v: next(scales) * matrix @ v, start, 4)
    assert len(basis) == 2
    assert basis.hessian.isfinite().all()


def test_the_first_direction_survives_powers_that_overflow():
    curvature = torch.tensor([[2e30, 1e30], [1e30, 2e30]], dtype=torch.float64)
    assert first_direction(curvature, 200).tolist() == pytest.approx([-(0.5**0.5)] * 2)


def test_the_first_direction_is_downhill_where_the_powers_cancel():
    assert first_direction(-torch.ones(1, 1, dtype=torch.float64), 2).tolist() == [-1.0]
