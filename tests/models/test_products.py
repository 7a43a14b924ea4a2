import pytest
import torch
import torch.nn.functional as F

from carom.models.tunings import products

pytestmark = pytest.mark.skipif(
    not hasattr(torch.ops.mkldnn, "_linear_pointwise"), reason="This PyTorch has no oneDNN"
)


@pytest.fixture
def layer(monkeypatch):
    """Some rows of a large frozen layer, on a machine that prefers oneDNN."""
    monkeypatch.setattr(products, "onednn_is_faster", lambda: True)
    torch.manual_seed(0)
    return (torch.randn(400, 256) / 16)[100:], torch.randn(400)[100:]


def derivatives(linear, x, weight, bias):
    x = x.detach().requires_grad_()
    y = linear(x[:, :3], weight, bias)
    [first] = torch.autograd.grad(y.sin().sum(), x, create_graph=True)
    return y, first, torch.autograd.grad(first.square().sum(), x)[0]


def test_values_and_two_derivatives_are_those_of_float64(layer):
    x = torch.randn(4, 5, 256)
    ours = derivatives(products.linear, x, *layer)
    assert "OneDNN" in ours[0].grad_fn.name()
    exact = derivatives(F.linear, x.double(), *(tensor.double() for tensor in layer))
    torch.testing.assert_close(ours, exact, atol=5e-5, rtol=1e-4, check_dtype=False)


def test_a_weight_that_is_trained_gets_its_gradient(layer):
    x, weight = torch.randn(4, 256), layer[0].clone().requires_grad_()
    products.linear(x, weight).sum().backward()
    torch.testing.assert_close(weight.grad, x.sum(0).expand(300, -1))


def test_autocast_empty_inputs_and_transforms_work_as_with_any_layer(layer):
    x = torch.randn(4, 256)
    with torch.autocast("cpu"):
        assert products.linear(x, *layer).dtype == torch.bfloat16
    assert products.linear(x[:0], *layer).shape == (0, 300)
    jacobians = torch.func.vmap(torch.func.jacfwd(lambda row: products.linear(row, *layer)))(x)
    torch.testing.assert_close(jacobians, layer[0].expand(4, -1, -1))
