"""Connectivity, barriers and landscapes, against the loss written out by hand."""

from itertools import pairwise

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import carom
from carom.billiard.analysis.connectivity import barrier

PLAY = {"K": 4, "bounces": 4, "delta_loss": 0.1, "hvp": "exact"}


def walls_of(small, **changes):
    trajectory = carom.explore(*small.arguments[:3], **PLAY | changes)
    return [small.start, *map(trajectory.parameters, range(len(trajectory)))]


def test_readings_along_the_chords_are_the_models_own(small):
    walls = walls_of(small)
    found = carom.analyze(*small.arguments, parts="connectivity", chord_points=2, grid=5, **PLAY)[
        "connectivity"
    ]
    points = [walls[0]] + [p for a, b in pairwise(walls) for p in ((a + b) / 2, b)]
    travelled = np.cumsum([0, *np.linalg.norm(np.diff(points, axis=0), axis=1)])
    for place, (row, point) in enumerate(zip(found.tables["trajectory"], points, strict=True)):
        assert row == pytest.approx(
            {"bounce": place / 2, "travelled": travelled[place], **small.reading(point)}
        )
    middle = small.reading((walls[0] + walls[-1]) / 2)
    assert found.tables["line"][2] == pytest.approx({"fraction": 0.5, **middle})
    assert torch.equal(nn.utils.parameters_to_vector(small.model.parameters()), small.start)


def test_a_barrier_is_measured_from_the_mix_of_the_ends():
    def probe(point):
        x = float(point)
        return {"train_loss": (x**2 - 1) ** 2 + 5 * x, "target_loss": x**2, "target_accuracy": x**2 / 4}

    found = barrier(probe, torch.tensor([-1.0]), torch.tensor([1.0]), 5).summary
    heights = {"train_loss_barrier": 1, "target_loss_barrier": 0, "target_accuracy_barrier": 0.25}
    assert found == {"distance": 2, **heights}


@pytest.mark.parametrize("plane", ["bounce", "path", "target"])
def test_a_landscape_is_the_loss_over_its_plane_and_frames_the_wall(small, plane):
    """With K=2 the plane is the subspace, so two walls' coordinates give its axes."""
    found = carom.analyze(*small.arguments, parts="landscape", grid=6, plane=plane, **PLAY | {"K": 2})[
        "landscape"
    ]
    path = np.array([(row["x"], row["y"]) for row in found.tables["path"]])
    moves = (torch.stack(walls_of(small, K=2)) - small.start).numpy()
    axes = np.linalg.solve(path[1:3], moves[1:3])
    assert axes @ axes.T == pytest.approx(np.eye(2), abs=1e-9)
    assert path @ axes == pytest.approx(moves, abs=1e-9)
    for row in found.tables["grid"]:
        point = small.start.numpy() + (row["x"], row["y"]) @ axes
        assert row == pytest.approx({"x": row["x"], "y": row["y"], **small.reading(point)})
    inside = (
        np.array([row["train_loss"] for row in found.tables["grid"]]).reshape(6, 6)
        < found.summary["threshold"]
    )
    assert inside[1:-1, 1:-1].sum() == inside.sum() >= 6


def test_the_first_two_chords_lie_in_the_default_plane_and_the_rest_say_how_far_off(small):
    path = carom.analyze(*small.arguments, parts="landscape", grid=4, **PLAY)["landscape"].tables["path"]
    assert [row["off_plane"] > 0 for row in path] == [False, False, False, True, True]
    distances = [float((wall - small.start).norm()) for wall in walls_of(small)]
    assert [np.linalg.norm([row["x"], row["y"], row["off_plane"]]) for row in path] == pytest.approx(
        distances
    )


def test_a_regression_with_inputs_in_a_dict_has_losses_and_no_accuracy(tmp_path):
    class Regression(nn.Linear):
        def forward(self, inputs):
            return super().forward(inputs["x"])

    torch.manual_seed(0)
    source, target = ([({"x": torch.randn(20, 4)}, torch.randn(20, 1))] for _ in range(2))
    found = carom.analyze(
        Regression(4, 1), F.mse_loss, source, target, K=3, bounces=2, grid=4, figures=tmp_path
    )
    assert found["connectivity"].summary["target_accuracy_barrier"] is None
    assert found["connectivity"].summary["train_loss_barrier"] == 0
    assert [row["minibatch"] is None for row in found["alignment"].tables["curves"]] == [False, True, True]
    names = ("alignment", "directions", "spectrum", "connectivity", "landscape")
    assert {path.name for path in tmp_path.glob("[!.]*")} == {
        f"{n}.{e}" for n in names for e in ("png", "pdf", "csv")
    }


def test_parts_with_nothing_to_measure_are_left_out_with_the_reason(small):
    with pytest.warns(UserWarning, match="bounces=0|is a line") as caught:
        assert list(carom.analyze(*small.arguments, K=1, bounces=0)) == ["alignment"]
    assert len(caught) == 2


@pytest.mark.parametrize(
    "wrong", [{"parts": "curves"}, {"parts": []}, {"grid": 3}, {"grid": 10**6}, {"plane": "xy"}]
)
def test_bad_settings_are_refused_by_name(small, wrong):
    with pytest.raises(carom.InputError, match=next(iter(wrong))):
        carom.analyze(*small.arguments, **wrong)
