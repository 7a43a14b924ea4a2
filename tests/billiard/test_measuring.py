import pytest
import torch

from carom.engine.flat import measuring

MATMUL = torch.backends.cuda.matmul


@pytest.mark.parametrize(
    "turn_on",
    [lambda: torch.set_float32_matmul_precision("high"), lambda: setattr(MATMUL, "fp32_precision", "tf32")],
    ids=["PyTorch's older switch", "its newer one"],
)
def test_tf32_is_off_by_both_switches_and_then_put_back(turn_on):
    turn_on()
    try:
        with measuring(torch.nn.Identity(), torch.device("cpu")):
            assert (MATMUL.allow_tf32, MATMUL.fp32_precision) == (False, "ieee")
            assert torch.backends.cudnn.conv.fp32_precision == "ieee"
        assert MATMUL.fp32_precision == torch.backends.cudnn.conv.fp32_precision == "tf32"
    finally:
        torch.set_float32_matmul_precision("highest")
