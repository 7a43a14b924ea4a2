"""What a job is told about the hardware that it gets."""

import pytest
import torch
from support.configs import planned

from carom.engine.devices import Runtime, claimed_devices


@pytest.mark.parametrize(
    ("precision", "capabilities", "warned"),
    [
        ("bf16-mixed", {"avx2": True, "avx512_bf16": False, "amx_bf16": False}, True),
        ("bf16-mixed", {"avx512_bf16": True, "amx_bf16": False}, False),
        ("bf16-mixed", {"neon": True, "bf16": False}, True),
        ("bf16-mixed", {}, False),
        ("32-true", {"avx512_bf16": False}, False),
    ],
)
def test_bf16_on_a_cpu_that_would_emulate_it_earns_a_warning(
    monkeypatch, caplog, precision, capabilities, warned
):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities, raising=False)
    settings = planned("experiment=smoke", "trainer.accelerator=cpu", f"trainer.precision={precision}")
    with claimed_devices(settings.hardware, settings.output_dir):
        assert ("no bf16 instructions" in caplog.text) == warned


@pytest.mark.parametrize(("capability", "warned"), [((7, 0), True), ((7, 5), True), ((8, 0), False)])
def test_so_does_bf16_on_a_gpu_before_ampere(monkeypatch, caplog, tmp_path, capability, warned):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    with claimed_devices(planned("experiment=smoke", "trainer=gpu").hardware, tmp_path):
        assert ("This GPU has no bf16 instructions" in caplog.text) == warned


@pytest.mark.parametrize(
    ("device", "capabilities", "bf16"),
    [
        ("cpu", {"avx512_bf16": True}, True),
        ("cpu", {"avx512_bf16": False, "amx_bf16": False}, False),
        ("cpu", {}, False),
        ("cuda:0", (7, 5), False),
        ("cuda:0", (9, 0), True),
    ],
)
def test_auto_takes_bf16_only_where_it_is_known_to_be_fast(monkeypatch, device, capabilities, bf16):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities, raising=False)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capabilities)
    monkeypatch.setattr(torch.cuda, "set_device", lambda _: None)
    hardware = planned("experiment=smoke", "trainer.precision=auto").hardware
    assert Runtime.on(torch.device(device), hardware).bf16 == bf16
