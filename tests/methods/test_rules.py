"""Each update rule against its formula, written anew on a NumPy model with complex-step derivatives."""

import itertools

import numpy as np
import pytest
import torch
from support.configs import architecture
from torch import nn

from carom.engine.devices import Runtime
from carom.engine.flat import FlatModel, Passes
from carom.engine.micro_batches import MicroBatcher
from carom.engine.minibatch import Minibatch
from carom.methods.coral import CORAL
from carom.methods.disam import DISAM
from carom.methods.erm import ERM
from carom.methods.gsam import GSAM
from carom.methods.sagm import SAGM
from carom.methods.sam import SAM
from carom.models.backbones.build import build_backbone
from carom.models.classifier import Classifier
from carom.models.settings import Tuning

CPU = torch.device("cpu")
DOMAINS, EACH, WIDTH = 3, 6, 4
RANDOM = np.random.RandomState(0)
INPUTS = RANDOM.randn(DOMAINS, EACH, 5) * [[[1]], [[2]], [[0.5]]] + RANDOM.randn(DOMAINS, 1, 5)
LABELS = RANDOM.randint(3, size=(DOMAINS, EACH))
START = RANDOM.randn(WIDTH * 5 + 3 * WIDTH)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.head = nn.Linear(5, WIDTH, bias=False), nn.Linear(WIDTH, 3, bias=False)

    def forward(self, inputs, with_features):
        features = self.body(inputs).tanh()
        return self.head(features), features


def features(theta):
    return np.tanh(INPUTS @ theta[:20].reshape(WIDTH, 5).T)


def domain_losses(theta):
    logits = features(theta) @ theta[20:].reshape(3, WIDTH).T
    right = np.take_along_axis(logits, LABELS[..., None], axis=2)[..., 0]
    return (np.log(np.exp(logits).sum(axis=2)) - right).mean(axis=1)


def loss(theta):
    return domain_losses(theta).mean()


def derivative(function, theta):
    return np.array([function(theta + 1e-30j * axis).imag / 1e-30 for axis in np.eye(len(theta))])


def coral_objective(theta, gamma=1.5):
    means = features(theta).mean(axis=1)
    covariances = [
        sum(np.outer(row - mean, row - mean) for row in rows) / (EACH - 1)
        for rows, mean in zip(features(theta), means, strict=True)
    ]
    gaps = [
        ((means[i] - means[j]) ** 2).sum() / WIDTH + ((covariances[i] - covariances[j]) ** 2).sum() / WIDTH**2
        for i, j in itertools.permutations(range(DOMAINS), 2)
    ]
    return loss(theta) + gamma * np.mean(gaps)


def disam_objective(theta, weight=0.7):
    losses = domain_losses(theta)
    return loss(theta) - weight * sum((a - b) ** 2 for a in losses for b in losses) / (2 * DOMAINS**2)


G = derivative(loss, START)
U = derivative(disam_objective, START)
G_P = derivative(loss, START + 0.3 * G / np.linalg.norm(G))
FORMULAS = {
    ERM(): G,
    CORAL(1.5): derivative(coral_objective, START),
    SAM(0.3): G_P,
    GSAM(0.3, 0.4): G_P - 0.4 * (G - G_P * (G @ G_P) / (G_P @ G_P)),
    SAGM(0.3, 0.1): (G + derivative(loss, START + (0.3 / np.linalg.norm(G) - 0.1) * G)) / 2,
    DISAM(0.3, 0.7): derivative(loss, START + 0.3 * U / np.linalg.norm(U)),
}


def step(method, micro_batch=100, dtype=torch.float64, bf16=False, domains=DOMAINS, passes=None):
    inputs, labels = (
        torch.tensor(INPUTS, dtype=dtype).view(domains, -1, 5),
        torch.tensor(LABELS).view(domains, -1),
    )
    model = FlatModel(Model().to(dtype))
    batch = Minibatch(
        model, inputs, labels, Runtime(CPU, MicroBatcher(micro_batch), bf16=bf16), passes or Passes()
    )
    return method.gradient(batch, torch.tensor(START, dtype=dtype))


@pytest.mark.parametrize("micro_batch", [1, 7, 100])
@pytest.mark.parametrize("method", FORMULAS, ids=lambda method: type(method).__name__)
def test_a_step_is_its_formula_however_the_batch_is_cut(method, micro_batch):
    value, vector = step(method, micro_batch)
    assert float(value) == pytest.approx(loss(START), abs=1e-13)
    np.testing.assert_allclose(vector, FORMULAS[method], atol=1e-13, rtol=0)


@pytest.mark.parametrize("micro_batch", [7, 100])
@pytest.mark.parametrize("method", FORMULAS, ids=lambda method: type(method).__name__)
def test_in_bf16_a_step_is_nearer_its_own_formula_than_any_other(method, micro_batch):
    _, vector = step(method, micro_batch, torch.float32, bf16=True)
    errors = {other: np.linalg.norm(vector.numpy() - formula) for other, formula in FORMULAS.items()}
    assert 1e-4 < errors[method] / np.linalg.norm(G) < 0.03, "bf16 is on, and costs only its rounding"
    assert errors[method] == min(errors.values())


@pytest.mark.parametrize(
    ("limit", "simpler"),
    [
        (GSAM(0.3, 0.0), SAM(0.3)),
        (DISAM(0.3, 0.0), SAM(0.3)),
        (SAM(0.0), ERM()),
        (SAGM(0.0, 0.0), ERM()),
        (CORAL(0.0), ERM()),
    ],
    ids=lambda method: type(method).__name__,
)
def test_limiting_cases(limit, simpler):
    torch.testing.assert_close(step(limit, 7), step(simpler, 7), atol=1e-14, rtol=0)


@pytest.mark.parametrize("micro_batch", [7, 100])
@pytest.mark.parametrize(
    ("method", "simpler"),
    [(CORAL(1.0), ERM()), (DISAM(0.3, 0.7), SAM(0.3))],
    ids=lambda method: type(method).__name__,
)
def test_one_source_leaves_no_domains_to_compare(method, simpler, micro_batch):
    torch.testing.assert_close(step(method, micro_batch, domains=1), step(simpler), atol=1e-14, rtol=0)


@pytest.mark.parametrize(
    ("method", "micro_batch", "expected"),
    [(ERM(), 7, (0, 1)), (SAM(0.3), 7, (0, 2)), (CORAL(1.0), 100, (0, 1)), (DISAM(0.3, 0.1), 7, (1, 2))],
)
def test_only_a_penalty_over_micro_batches_costs_a_further_pass(method, micro_batch, expected):
    step(method, micro_batch, passes=(passes := Passes()))
    assert (passes.loss, passes.gradient) == expected


@pytest.mark.parametrize(
    ("name", "changes", "tuning"),
    [("tiny", {}, Tuning("deep", 2)), ("resnet18", {"options": {"channels": [4] * 4}}, Tuning("full"))],
)
def test_micro_batches_change_nothing_on_real_backbones(name, changes, tuning):
    torch.manual_seed(0)
    model = Classifier(build_backbone(architecture(name, **changes), None), tuning, 3).double().train()
    model.head.reset_parameters()
    flat, images, labels = FlatModel(model), torch.randint(256, (3, 3, 3, 28, 28)), torch.randint(3, (3, 3))
    for method in (CORAL(1.0), DISAM(0.05, 0.1)):
        whole, cut = (
            method.gradient(
                Minibatch(flat, images, labels, Runtime(CPU, MicroBatcher(n)), Passes()), flat.point()
            )
            for n in (9, 2)
        )
        torch.testing.assert_close(cut, whole, atol=1e-10, rtol=1e-10)
