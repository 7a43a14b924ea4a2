"""What must hold on any loss, checked on seeded random ones against gradients computed apart."""

import pytest
import torch
from support.surfaces import Network, explore_surface

pytestmark = pytest.mark.parametrize("search", ["interpolate", "golden"])


def assert_billiard(trajectory, loss, delta_loss):
    Q = trajectory.table.basis.vectors.double().T
    point = start = trajectory.table.start.double()
    leaving = None
    for i, wall in enumerate(trajectory.walls):
        previous, point = point, trajectory.parameters(i).double()
        arriving = (point - previous) / (point - previous).norm()
        if leaving is not None:
            torch.testing.assert_close(arriving, leaving, atol=1e-6, rtol=0)
        leaving = Q @ wall.ball.direction
        gradient = torch.autograd.functional.jacobian(loss, point)

        assert float(leaving.norm()) == pytest.approx(1, abs=1e-9), "unit speed"
        assert (point - start - Q @ Q.T @ (point - start)).norm() < 1e-9 * (1 + point.norm()), (
            "in the subspace"
        )
        assert trajectory.losses[i] == pytest.approx(float(loss(point)), abs=1e-10)
        assert trajectory.threshold - 0.05 * delta_loss <= trajectory.losses[i] <= trajectory.threshold
        assert gradient @ arriving > 0, "strikes the wall from inside"
        assert float(gradient @ leaving) == pytest.approx(-float(gradient @ arriving), rel=1e-4), "turns back"
        assert wall.slope == pytest.approx(float(gradient @ arriving), rel=1e-4)


@pytest.mark.parametrize("seed", range(8))
def test_on_a_network(search, seed):
    network = Network(seed)
    K, delta_loss, h = (1, 2, 5, 12)[seed % 4], (0.002, 0.05, 0.5)[seed % 3], 10.0 ** (seed - 5)
    trajectory = network.explore(K=K, delta_loss=delta_loss, h=h, bounces=8, search=search)
    assert (trajectory.status, len(trajectory)) == ("complete", 8)
    assert_billiard(trajectory, network.loss, delta_loss)


@pytest.mark.parametrize("seed", range(20))
def test_on_a_table_that_is_not_convex(search, seed):
    generator = torch.Generator().manual_seed(seed)
    waves = 6 * torch.randn(8, 5, generator=generator, dtype=torch.float64)

    def loss(x):
        return x @ x / 2 + 0.1 * torch.sin(waves @ x + 1).sum()

    start = 0.3 * torch.randn(5, generator=generator)
    trajectory = explore_surface(loss, start, K=4, delta_loss=0.2, bounces=12, search=search)
    assert (trajectory.status, len(trajectory)) == ("complete", 12)
    assert_billiard(trajectory, loss, 0.2)


@pytest.mark.parametrize("outside", [torch.nan, torch.inf, -torch.inf])
def test_a_loss_that_is_not_finite_beyond_the_wall_counts_as_outside(search, outside):
    def loss(x):
        bowl = x[0] ** 2 + 3 * x[1] ** 2
        return torch.where(bowl < 0.2, bowl, outside)

    trajectory = explore_surface(loss, [0.2, 0.1], h=50.0, bounces=6, search=search)
    assert len(trajectory) == 6
    assert_billiard(trajectory, loss, 0.05)


@pytest.mark.parametrize(
    ("loss", "status"),
    [
        pytest.param(lambda x: torch.tensor(1.0), "zero_gradient", id="constant"),
        pytest.param(lambda x: ((x - 1) ** 2).sum(), "zero_gradient", id="at the minimum"),
        pytest.param(lambda x: x.sum(), "no_wall", id="endless slope"),
        pytest.param(lambda x: x.sum().relu(), "no_wall", id="slope, then flat"),
        pytest.param(lambda x: torch.where(x.sum() > 0, x.sum(), 9.0), "cliff", id="jump"),
        pytest.param(lambda x: torch.where(x.sum() > 0, x.sum(), torch.nan), "cliff", id="hole"),
        pytest.param(lambda x: torch.where(x.sum() > 0, x.sum(), 2.049), "zero_gradient", id="flat wall"),
        pytest.param(
            lambda x: torch.where(x.sum() > 0, x.sum(), 2.049 + x[0] - x[1]), "no_normal", id="sideways wall"
        ),
    ],
)
def test_a_ball_that_finds_no_wall_stops_and_says_why(search, loss, status):
    trajectory = explore_surface(loss, [1.0, 1.0], search=search)
    assert (trajectory.status, len(trajectory)) == (status, 0)
    assert trajectory.loss_passes < 200
    with pytest.raises(IndexError, match="no wall 0"):
        trajectory.parameters(0)


def test_a_ball_that_runs_along_the_wall_stops_as_grazing(search, monkeypatch):
    monkeypatch.setattr("carom.billiard.geometry.play.first_direction", lambda *_: -torch.eye(2).double()[0])

    def loss(x):
        return torch.where(x[0] > -0.01, x[0] + x[0] * x[1], 0.049 + x[1])

    assert explore_surface(loss, [0.0, 0.0], K=2, hvp="exact", search=search).status == "grazing"
