"""Losses whose geometry is known: any function of a vector, and a small network with a dense Hessian."""

import torch
import torch.nn.functional as F
from torch import nn

import carom

ONE_BATCH = [(torch.zeros(1), torch.zeros(1))]


class Surface(nn.Module):
    """A model whose output is `function` of its one parameter."""

    def __init__(self, function, start):
        super().__init__()
        self.function = function
        self.theta = nn.Parameter(torch.as_tensor(start, dtype=torch.float64).clone())

    def forward(self, _):
        return self.function(self.theta)


def explore_surface(function, start, **settings):
    return carom.explore(Surface(function, start), lambda output, _: output, ONE_BATCH, **settings)


def bowl(curvatures, seed):
    """A symmetric matrix with these eigenvalues along random axes, and a random start."""
    generator = torch.Generator().manual_seed(seed)
    size = len(curvatures)
    axes, _ = torch.linalg.qr(torch.randn(size, size, generator=generator, dtype=torch.float64))
    matrix = axes @ torch.diag(torch.as_tensor(curvatures, dtype=torch.float64)) @ axes.T
    return matrix, 0.2 * torch.randn(size, generator=generator, dtype=torch.float64)


class Network:
    """A 4-6-3 tanh classifier on 50 samples in uneven batches, and its loss written out by hand."""

    def __init__(self, seed, dtype=torch.float64):
        torch.manual_seed(seed)
        self.model = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 3)).to(dtype)
        self.inputs, self.labels = torch.randn(50, 4).to(dtype), torch.randint(3, (50,))
        self.batches = list(zip(self.inputs.split(16), self.labels.split(16), strict=True))
        self.start = nn.utils.parameters_to_vector(self.model.parameters()).detach().double()

    def loss(self, point):
        w1, b1, w2, b2 = point.double().split([24, 6, 18, 3])
        hidden = torch.tanh(self.inputs.double() @ w1.view(6, 4).T + b1)
        return F.cross_entropy(hidden @ w2.view(3, 6).T + b2, self.labels)

    def gradient(self, point):
        return torch.autograd.functional.jacobian(self.loss, point.double())

    def hessian(self):
        return torch.autograd.functional.hessian(self.loss, self.start)

    def explore(self, **settings):
        return carom.explore(self.model, F.cross_entropy, self.batches, **settings)
