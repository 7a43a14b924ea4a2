import pytest
import torch
from support.surfaces import Network

from carom.geometry.flat import FlatModel
from carom.methods.erm import ERM
from carom.methods.sam import SAM
from carom.training.tuning import CrossEntropy


@pytest.mark.parametrize("micro_batch", [7, 50])
@pytest.mark.parametrize(("method", "rho"), [(ERM(), 0.0), (SAM(0.0), 0.0), (SAM(0.3), 0.3)])
def test_the_step_is_the_gradient_at_a_distance_rho_uphill(method, rho, micro_batch):
    network = Network(0)
    batch = CrossEntropy(FlatModel(network.model), network.inputs, network.labels, micro_batch)
    uphill = network.gradient(network.start)
    expected = network.loss(network.start), network.gradient(network.start + rho * uphill / uphill.norm())
    torch.testing.assert_close(method.gradient(batch, network.start), expected)
