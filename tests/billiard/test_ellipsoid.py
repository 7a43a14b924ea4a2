"""On a quadratic loss the table is an ellipsoid, and every chord and reflection has a closed form."""

import numpy as np
import pytest
import torch
from support.surfaces import bowl, explore_surface

SEARCHES = ["interpolate", "golden"]


def closed_form(matrix, start, K, delta_loss, bounces):
    """The whole algorithm in NumPy, from raw powers of the Hessian and the quadratic formula."""
    powers = np.stack([np.linalg.matrix_power(matrix, k) @ matrix @ start for k in range(K)], axis=1)
    projector = powers @ np.linalg.pinv(powers)
    direction = -powers.sum(1) / np.linalg.norm(powers.sum(1))
    point, level, walls = start, start @ matrix @ start + 2 * delta_loss, []
    for _ in range(bounces):
        a, b, c = direction @ matrix @ direction, point @ matrix @ direction, point @ matrix @ point - level
        point = point + (-b + np.sqrt(b * b - a * c)) / a * direction
        normal = projector @ matrix @ point
        direction = direction - 2 * (direction @ normal) / (normal @ normal) * normal
        walls.append(point)
    return walls


@pytest.mark.parametrize("hvp", ["exact", "finite_difference"])
@pytest.mark.parametrize("search", SEARCHES)
@pytest.mark.parametrize("K", [1, 3, 6])
def test_with_a_thin_wall_the_path_is_the_closed_form(monkeypatch, K, search, hvp):
    monkeypatch.setattr("carom.billiard.geometry.play.WALL_TOLERANCE", 1e-9)
    matrix, start = bowl([0.3, 0.6, 1.0, 1.5, 2.2, 3.0], seed=K)
    trajectory = explore_surface(
        lambda x: x @ matrix @ x / 2, start, K=K, delta_loss=0.1, bounces=12, search=search, hvp=hvp
    )
    expected = closed_form(matrix.numpy(), start.numpy(), K, 0.1, 12)
    assert trajectory.status == "complete"
    np.testing.assert_allclose([trajectory.parameters(i) for i in range(12)], expected, atol=1e-5)


@pytest.mark.parametrize("h", [1e-4, 0.5, 300.0])
@pytest.mark.parametrize("search", SEARCHES)
def test_each_chord_ends_between_the_far_roots_of_the_bands_two_edges(search, h):
    matrix, start = bowl([0.1, 0.5, 1.0, 4.0, 9.0, 30.0], seed=0)
    trajectory = explore_surface(lambda x: x @ matrix @ x / 2, start, K=6, h=h, bounces=25, search=search)
    assert len(trajectory) == 25
    assert trajectory.threshold == pytest.approx(float(start @ matrix @ start) / 2 + 0.05)

    point = start
    for i in range(25):
        chord = trajectory.parameters(i) - point
        direction = chord / chord.norm()
        a, b, c = direction @ matrix @ direction, point @ matrix @ direction, point @ matrix @ point
        near, far = (
            (-b + (b * b - a * (c - 2 * level)).clamp_min(0).sqrt()) / a
            for level in (trajectory.threshold - 0.05 * 0.05, trajectory.threshold)
        )
        assert near - 1e-12 <= chord.norm() <= far + 1e-12
        point = trajectory.parameters(i)


def test_a_parabola_costs_the_default_search_one_pass_a_wall():
    matrix, start = bowl([1.0, 2.0, 4.0, 8.0], seed=1)
    trajectory = explore_surface(lambda x: x @ matrix @ x / 2, start, K=4, h=5.0, bounces=10)
    assert [(wall.loss_passes, wall.gradient_passes) for wall in trajectory.walls] == [(1, 1)] * 10
    # Besides the walls: the check that two passes agree, the first gradient, and K products.
    assert (trajectory.loss_passes, trajectory.gradient_passes) == (1 + 10, 1 + 4 + 10)


def test_in_a_sphere_the_subspace_is_one_line_and_the_ball_runs_along_a_diameter():
    trajectory = explore_surface(lambda x: x @ x / 2, [0.3, 0.4, 0.0], K=3, delta_loss=0.375, bounces=4)
    assert len(trajectory.table.basis) == 1
    for i, side in enumerate([-1, 1, -1, 1]):
        expected = side * torch.tensor([0.6, 0.8, 0.0], dtype=torch.float64)
        torch.testing.assert_close(trajectory.parameters(i), expected, atol=0.02, rtol=0)
