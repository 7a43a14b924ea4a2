"""Turning the hardware that was asked for into devices that are there."""

import itertools
import logging
import os
import socket
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import torch

from carom.data.loaders import Loading
from carom.data.scan import usable_cores
from carom.engine.cluster import Placement
from carom.engine.micro_batches import MicroBatcher
from carom.engine.ranks import ALONE, Ranks
from carom.engine.settings import Hardware
from carom.errors import InputError
from carom.records.identity import digest
from carom.records.locks import Busy, locked

log = logging.getLogger(__name__)

# Ampere. Earlier GPUs, such as the T4 and the V100, accept bf16 and emulate it.
_FIRST_WITH_BF16 = (8, 0)


@dataclass(frozen=True)
class Runtime:
    """Where and how this process runs the model. With `bf16`, minibatch steps and the store use it."""

    device: torch.device
    batcher: MicroBatcher
    ranks: Ranks = ALONE
    loading: Loading = field(default_factory=Loading)
    bf16: bool = False

    @classmethod
    def on(cls, device: torch.device, hardware: Hardware, ranks: Ranks = ALONE) -> "Runtime":
        if on_gpu := device.type == "cuda":
            # Pinning memory would otherwise open a context on the first GPU.
            torch.cuda.set_device(device)
        # On a CPU the model already uses every core, so loading in other processes would only compete.
        neighbours = max(1, ranks.size // hardware.num_nodes)
        spare = min(8, max(0, usable_cores() // neighbours - 1)) if on_gpu else 0
        loading = Loading(spare if hardware.workers is None else hardware.workers, pinned=on_gpu)
        bf16 = hardware.bf16 or (hardware.precision == "auto" and bf16_is_fast(device))
        return cls(device, MicroBatcher(hardware.micro_batch), ranks, loading, bf16)

    @property
    def device_name(self) -> str:
        return torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else "cpu"


@contextmanager
def claimed_devices(hardware: Hardware, output_dir: Path) -> Iterator[list[torch.device]]:
    """A device for each of the job's processes. `auto` never takes Apple's MPS, which lacks float64."""
    gpus = _usable_gpus(hardware)
    with ExitStack() as locks:
        if not gpus:
            devices = [torch.device("cpu")] * hardware.processes
        elif isinstance(hardware.devices, list):
            _require_gpu(max(hardware.devices), gpus)
            devices = [torch.device("cuda", index) for index in hardware.devices]
        else:
            _require_gpu(hardware.devices - 1, gpus)
            devices = [
                torch.device("cuda", i) for i in _least_used(gpus, hardware.devices, output_dir, locks)
            ]
        if hardware.bf16:
            _warn_of_emulation(devices)
        yield devices


@contextmanager
def one_device(hardware: Hardware, output_dir: Path) -> Iterator[Runtime]:
    """Claims a device for a job that cannot be shared among several."""
    if (asked := hardware.processes * hardware.num_nodes) > 1:
        log.info(f"This job uses 1 of the {asked} devices.")
    with claimed_devices(single := hardware.first_device(), output_dir) as [device]:
        yield Runtime.on(device, single)


def device_of_rank(hardware: Hardware, place: Placement) -> torch.device:
    """The device of a process that torchrun or srun started."""
    device = torch.device("cpu")
    if gpus := _usable_gpus(hardware):
        index = hardware.devices[place.local_rank] if isinstance(hardware.devices, list) else place.local_rank
        # With --gpus-per-task=1, each task sees only its own.
        index = 0 if place.launcher == "srun" and gpus == 1 else index
        _require_gpu(index, gpus)
        device = torch.device("cuda", index)
    if hardware.bf16:
        _warn_of_emulation([device])
    return device


def bf16_is_fast(device: torch.device) -> bool:
    """Whether the device is known to multiply faster in bf16."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= _FIRST_WITH_BF16
    return any(map(_cpu_capabilities().get, ("amx_bf16", "avx512_bf16")))


def _cpu_capabilities() -> Mapping[str, object]:
    # Older versions of torch do not tell.
    return getattr(torch.cpu, "get_capabilities", dict)()


def _warn_of_emulation(devices: list[torch.device]) -> None:
    if devices[0].type == "cuda":
        kind, native = "GPU", all(map(bf16_is_fast, devices))
    else:
        flags = [present for name, present in _cpu_capabilities().items() if "bf16" in name]
        kind, native = "CPU", any(flags) or not flags
    if not native:
        log.warning(
            f"This {kind} has no bf16 instructions, so bf16-mixed is emulated, and slower than "
            "trainer.precision=32-true."
        )


def _usable_gpus(hardware: Hardware) -> int:
    """How many the machine has, or 0 for a job on the CPU."""
    gpus, devices = torch.cuda.device_count() if torch.cuda.is_available() else 0, hardware.devices
    numbered = isinstance(devices, list)
    if hardware.accelerator == "cpu" and numbered:
        raise InputError(f"trainer.devices={devices} names a GPU, but trainer.accelerator=cpu. Drop one.")
    if hardware.accelerator == "cpu" or (hardware.accelerator == "auto" and not numbered and not gpus):
        return 0
    if gpus == 0:
        raise InputError(
            "A CUDA GPU was asked for, but PyTorch finds none here. Check the driver and "
            "CUDA_VISIBLE_DEVICES, or pass trainer.accelerator=cpu trainer.devices=1."
        )
    return gpus


def _require_gpu(index: int, gpus: int) -> None:
    if index >= gpus:
        raise InputError(f"There is no GPU {index}: this machine has {gpus}, numbered from 0.")


def _least_used(gpus: int, count: int, output_dir: Path, locks: ExitStack) -> list[int]:
    """Spreads parallel jobs out by locking slots: each GPU's first, then each one's second, and so on."""
    (slots := output_dir / ".gpus").mkdir(parents=True, exist_ok=True)
    machine = digest({"host": socket.gethostname(), "visible": os.environ.get("CUDA_VISIBLE_DEVICES")})
    taken: list[int] = []
    for slot in itertools.count():
        for index in range(gpus):
            if index not in taken and len(taken) < count:
                with suppress(Busy):
                    locks.enter_context(locked(slots / f"{machine}-{index}-{slot}.lock", refusal="taken"))
                    taken.append(index)
        if len(taken) == count:
            break
    return taken
