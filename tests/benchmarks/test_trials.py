"""The trial variants of the billiard, on losses whose answers are known, and as a whole."""

import math
from types import SimpleNamespace

import pytest
import torch
import trial
from support.surfaces import ONE_BATCH, Surface, bowl
from trials.arena import Arena
from trials.ideas import restyle
from trials.paths import Path, play, walled
from trials.steering import information_loss
from trials.tables import WorstDomain, block_basis, levelled

from carom.geometry.explore import launch
from carom.geometry.objective import Objective
from carom.geometry.settings import BilliardSettings


def test_the_centre_is_the_mean_of_the_points_along_the_path():
    corners = torch.tensor([[0.0, 0], [3, 0], [3, 1]])
    # Three units of length about (1.5, 0), and one about (3, 0.5).
    torch.testing.assert_close(Path(list(corners), 0).centre, torch.tensor([1.875, 0.125]))
    assert Path([corners[1]], 0).centre.tolist() == [3, 0]


def test_a_block_basis_spans_each_start_and_its_products():
    hessian, one = bowl(range(1, 13), seed=0)
    other = bowl(range(1, 13), seed=1)[1]
    basis = block_basis(lambda vector: hessian @ vector, [one, other], K=5)
    dense = torch.stack([one, other, hessian @ one, hessian @ other, hessian @ hessian @ one], dim=1)
    vectors = basis.vectors
    torch.testing.assert_close(vectors.T @ vectors, dense @ torch.linalg.pinv(dense))
    torch.testing.assert_close(vectors[0], one / one.norm())
    torch.testing.assert_close(basis.curvature, vectors @ hessian @ vectors.T)


def test_no_domain_pays_for_another():
    hessian, start = bowl([1, 2, 5], seed=0)
    floors = torch.tensor([[1.0, 0, 0], [0, 1, 0]], dtype=torch.float64)
    losses = [lambda x, floor=floor: (x - floor) @ hessian @ (x - floor) / 2 for floor in floors]

    def objective(function):
        return Objective(Surface(function, start), lambda output, _: output, ONE_BATCH)

    def worst_rises(trajectory):
        assert len(trajectory) == 6
        return [max(float(f(wall) - f(start)) for f in losses) for wall in Path.of(trajectory).walls]

    arena = SimpleNamespace(billiard=BilliardSettings(3, 0.1, 0.5, 6, "interpolate", "exact", 1e-3))
    mean = objective(lambda x: (losses[0](x) + losses[1](x)) / 2)
    first = launch(mean, arena.billiard)
    worst = WorstDomain([objective(loss) for loss in losses], start)
    assert all(0.095 <= rise <= 0.1 for rise in worst_rises(play(arena, walled(levelled(first), 0.1), worst)))
    assert max(worst_rises(play(arena, first, mean))) > 0.2


def test_information_is_greatest_for_sure_and_balanced_answers():
    assert information_loss(50 * torch.eye(4)) == pytest.approx(-math.log(4), abs=1e-6)
    assert information_loss(50 * torch.eye(4)[[0, 0, 0]]) == pytest.approx(0, abs=1e-6)
    assert information_loss(torch.zeros(3, 4)) == pytest.approx(0, abs=1e-6)


def test_restyling_changes_colours_and_keeps_edges_in_place():
    images = torch.full((20, 3, 12, 12), 40, dtype=torch.uint8)
    images[..., 6:] = 200
    restyled = restyle(images, torch.Generator().manual_seed(0))
    # The widest kernel reaches two pixels from the edge.
    for side in (restyled[..., :4], restyled[..., 8:]):
        assert (side.int() - side[..., :1, :1]).abs().max() <= 1
    assert len(restyled[..., 0, 0].unique(dim=0)) == 20
    assert (restyled[..., 0, 0] != restyled[..., 0, -1]).any(dim=1).all()


class Changed:
    def __init__(self, split, change):
        self.batches = [change(*batch) for batch in split]
        self.labels = torch.cat([labels for _, labels in self.batches]).tolist()

    def __iter__(self):
        return iter(self.batches)


@pytest.mark.slow
def test_each_row_uses_no_more_of_the_target_than_it_says(learnable, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    small = [*learnable, "arch=tiny", "experiment=smoke", "trainer.accelerator=cpu", "test_domain=b"]

    def rows(name, change):
        def arena(overrides):
            made = Arena(overrides)
            made.splits["b"] = Changed(made.splits["b"], change)
            return made

        monkeypatch.setattr(trial, "Arena", arena)
        return trial.rows_of([*small, f"output_dir={name}"], list(trial.TRIALS))

    def moved(after):
        return {one.uses for one, other in zip(before, after, strict=True) if one != other}

    before = rows("before", lambda images, labels: (images, labels))
    assert moved(rows("labels", lambda images, labels: (images, (labels + 1) % 3))) == {"labels"}
    assert moved(rows("images", lambda images, labels: (images // 2, labels))) == {"images", "labels"}
