"""The forecast may only save passes: every wall must stand up to a plain objective."""

from dataclasses import dataclass

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from carom.billiard.geometry.indexed import IndexedObjective
from carom.billiard.geometry.objective import Objective
from carom.billiard.geometry.play import advance, launch
from carom.billiard.geometry.table import Status
from carom.billiard.settings import BilliardSettings
from carom.engine.micro_batches import MicroBatcher
from carom.engine.ranks import ALONE


@dataclass
class Rows:
    inputs: torch.Tensor
    labels: torch.Tensor

    def __iter__(self):
        return zip(self.inputs.split(50), self.labels.split(50), strict=True)

    def select(self, places):
        return [self.inputs[places]]


def problem(seed, hidden=True):
    torch.manual_seed(seed)
    model = (
        nn.Sequential(nn.Linear(6, 12), nn.Tanh(), nn.Linear(12, 4)) if hidden else nn.Linear(6, 4)
    ).double()
    inputs = torch.randn(160, 6).double()
    rows = Rows(inputs, (inputs[:, :4] + 0.4 * torch.randn(160, 4)).argmax(1))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.1)
    for _ in range(25):
        optimizer.zero_grad()
        F.cross_entropy(model(inputs), rows.labels).backward()
        optimizer.step()
    plain = Objective(model, F.cross_entropy, rows)
    return IndexedObjective(model, F.cross_entropy, rows, rows.labels, ALONE, MicroBatcher(32)), plain


def played(objective, h=5.0, delta_loss=0.2):
    settings = BilliardSettings(5, delta_loss, h, 12, "interpolate", "exact", 1e-3)
    trajectory = launch(objective, settings)
    while trajectory.status is Status.ROLLING:
        trajectory = advance(trajectory, objective, settings)
    return trajectory


def assert_true_walls(trajectory, plain):
    assert len(trajectory) == 12
    table, before = trajectory.table, trajectory.table.start
    for i, wall in enumerate(trajectory.walls):
        loss, gradient = plain.loss_and_gradient(point := trajectory.parameters(i))
        assert loss == pytest.approx(wall.ball.loss, abs=1e-12)
        assert table.threshold - table.tolerance <= loss <= table.threshold
        assert gradient @ (point - before) > 0
        torch.testing.assert_close(wall.ball.gradient, table.basis.project(gradient))
        before = point


@pytest.mark.parametrize(
    ("seed", "h", "delta_loss"), [(0, 5.0, 0.2), (1, 1e-5, 0.05), (2, 0.5, 3), (3, 99, 1e-4)]
)
def test_forecast_walls_are_true_walls(seed, h, delta_loss):
    indexed, plain = problem(seed)
    assert_true_walls(played(indexed, h, delta_loss), plain)


def test_passes_are_counted_by_the_samples_that_ran_and_are_fewer():
    indexed, plain = problem(0)
    searched, samples = played(plain), []
    indexed.model.model.register_forward_hook(lambda _, __, outputs: samples.append(len(outputs)))
    forecast = played(indexed)
    assert sum(samples) / 160 == pytest.approx(forecast.loss_passes + forecast.gradient_passes)
    assert (
        forecast.loss_passes + 2 * forecast.gradient_passes
        < searched.loss_passes + 2 * searched.gradient_passes
    )


def test_a_linear_models_outputs_are_forecast_exactly():
    walls = played(problem(0, hidden=False)[0], h=50).walls
    # One partial pass confirms the line through a trial. After a far trial, the next whole pass does.
    assert {(wall.loss_passes, wall.gradient_passes) for wall in walls} == {(1.125, 1), (2, 1)}


@pytest.mark.parametrize("factor", [0.0, 3.0, torch.nan])
def test_a_wrong_forecast_costs_passes_and_no_wall(factor):
    indexed, plain = problem(0)
    latest = indexed.latest_outputs
    indexed.latest_outputs = lambda: factor * latest()
    assert_true_walls(played(indexed), plain)
