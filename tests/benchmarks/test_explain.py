"""The measurements that explain the confirmation."""

import math
from types import SimpleNamespace

import confirm
import explain
import pytest
import torch

from carom.engine.flat import FlatModel
from carom.records.selection import Candidate


class Batches(list):
    @property
    def labels(self):
        return [label for _, labels in self for label in labels]


def test_middles_and_walls_are_averaged_apart_and_without_the_target():
    path = enumerate([0.9, 0.8, 0.3, 0.6, 0.1])
    candidates = [Candidate("path", step, {"a": score, "b": 0.0}) for step, score in path]
    found = explain.along_path(SimpleNamespace(candidates=candidates, test_domain="b"))
    assert found == pytest.approx((0.9, 0.7, 0.2))


def test_a_small_domain_has_the_same_say_in_the_loss_as_a_large_one():
    flat = FlatModel(torch.nn.Linear(1, 2, bias=False))
    # At this point, an input of 1 has the probabilities 3/4 and 1/4.
    point = torch.tensor([math.log(3), 0.0])
    large = Batches([(torch.ones(2, 1), [0, 0]), (torch.ones(1, 1), [0])])
    small = Batches([(torch.ones(1, 1), [1])])
    assert explain.mean_loss(flat, point, [large, small]) == pytest.approx(math.log(4 / 3 * 4) / 2)


@pytest.mark.slow
def test_the_last_wall_is_measured_apart_from_the_start(learnable, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    small = [*learnable, "arch=tiny", "experiment=smoke", "trainer.accelerator=cpu", "output_dir=runs"]
    found = explain.measured(confirm.job("folder/b", 1, [*small, "delta_loss=0.1"]))
    assert found["ℓ: last wall"] - found["ℓ: θ₀"] == pytest.approx(0.1, abs=0.005)
    assert found["Validation loss: last wall"] != pytest.approx(found["Validation loss: θ₀"], abs=1e-3)
