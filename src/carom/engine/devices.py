"""Turning the hardware that was asked for into devices that are there."""

import itertools
import logging
import os
import socket
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import torch
from filelock import FileLock, Timeout

from carom.data.loaders import Loading
from carom.data.scan import usable_cores
from carom.engine.settings import Hardware, JobSettings
from carom.errors import InputError
from carom.records.identity import digest

log = logging.getLogger(__name__)


@contextmanager
def claimed_devices(settings: JobSettings, most: int | None = None) -> Iterator[list[torch.device]]:
    """One for each of the job's processes. `auto` never takes Apple's MPS, which lacks float64."""
    hardware, gpus = settings.hardware, _usable_gpus(settings.hardware)
    if most is not None and hardware.processes > most:
        log.info(f"This job uses {most} of the {hardware.processes} devices.")
    count = min(hardware.processes, most or hardware.processes)
    with ExitStack() as locks:
        if not gpus:
            _warn_of_emulation(hardware)
            yield [torch.device("cpu")] * count
        elif isinstance(hardware.devices, list):
            yield [torch.device("cuda", index) for index in hardware.devices[:count]]
        else:
            yield [
                torch.device("cuda", index) for index in _least_used(gpus, count, settings.output_dir, locks)
            ]


def choose_loading(hardware: Hardware, devices: list[torch.device]) -> Loading:
    """On a CPU the model already uses every core, so loading in other processes would only compete."""
    on_gpu = devices[0].type == "cuda"
    spare = min(8, max(0, usable_cores() // len(devices) - 1)) if on_gpu else 0
    return Loading(spare if hardware.workers is None else hardware.workers, pinned=on_gpu)


def _warn_of_emulation(hardware: Hardware) -> None:
    # Older versions of torch do not tell.
    capabilities: Mapping[str, object] = getattr(torch.cpu, "get_capabilities", dict)()
    native = [present for name, present in capabilities.items() if "bf16" in name]
    if hardware.precision == "bf16-mixed" and native and not any(native):
        log.warning(
            "This CPU has no bf16 instructions, so bf16-mixed will be several times slower than "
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
    if (last := max(devices) if isinstance(devices, list) else devices - 1) >= gpus:
        raise InputError(f"There is no GPU {last}: this machine has {gpus}, numbered from 0.")
    return gpus


def _least_used(gpus: int, count: int, output_dir: Path, locks: ExitStack) -> list[int]:
    """Parallel jobs spread out by locking seats: each GPU's first, then each one's second, and so on."""
    (seats := output_dir / ".gpus").mkdir(parents=True, exist_ok=True)
    machine = digest({"host": socket.gethostname(), "visible": os.environ.get("CUDA_VISIBLE_DEVICES")})
    taken: list[int] = []
    for seat in itertools.count():
        for index in range(gpus):
            if index not in taken and len(taken) < count:
                with suppress(Timeout):
                    locks.enter_context(FileLock(seats / f"{machine}-{index}-{seat}.lock", timeout=0))
                    taken.append(index)
        if len(taken) == count:
            break
    return taken
