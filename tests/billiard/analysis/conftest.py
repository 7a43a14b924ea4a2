import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn


class Dense:
    """A small classifier on a source and a shifted target, with its derivatives as NumPy arrays."""

    def __init__(self, dtype=torch.float64):
        torch.manual_seed(0)
        self.model = nn.Sequential(nn.Linear(5, 7), nn.Tanh(), nn.Linear(7, 3)).double()
        teacher = torch.randn(5, 3).double()
        self.source, self.target = (
            (x := torch.randn(n, 5).double() + shift, (x @ teacher + 2 * torch.randn(n, 3)).argmax(1))
            for n, shift in ((160, 0.0), (101, 0.7))
        )
        optimizer = torch.optim.SGD(self.model.parameters(), lr=0.5)
        for _ in range(60):
            optimizer.zero_grad()
            F.cross_entropy(self.model(self.source[0]), self.source[1]).backward()
            optimizer.step()
        self.start = nn.utils.parameters_to_vector(self.model.parameters()).detach()
        self.hessian = torch.autograd.functional.hessian(
            lambda p: self.loss(p, self.source), self.start
        ).numpy()
        self.model.to(dtype)
        self.batches, self.target_batches = (
            list(zip(x.to(dtype).split(size), y.split(size), strict=True))
            for (x, y), size in ((self.source, 12), (self.target, 30))
        )

    def logits(self, point, x):
        w1, b1, w2, b2 = torch.as_tensor(point).split([35, 7, 21, 3])
        return torch.tanh(x @ w1.view(7, 5).T + b1) @ w2.view(3, 7).T + b2

    def loss(self, point, data):
        return F.cross_entropy(self.logits(point, data[0]), data[1])

    def reading(self, point):
        return {
            f"{name}_{what}": float(value)
            for name, (x, y) in (("train", self.source), ("target", self.target))
            for what, value in (
                ("loss", self.loss(point, (x, y))),
                ("accuracy", (self.logits(point, x).argmax(1) == y).double().mean()),
            )
        }

    def gradient(self, data):
        return torch.func.grad(self.loss)(self.start, data).numpy()

    def powers(self, K):
        return [np.linalg.matrix_power(self.hessian, k) @ self.gradient(self.source) for k in range(K)]

    @property
    def arguments(self):
        return self.model, F.cross_entropy, self.batches, self.target_batches


@pytest.fixture
def dense():
    return Dense


@pytest.fixture
def small():
    return Dense()
