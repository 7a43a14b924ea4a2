"""Turning the hardware that was asked for into a device that is there."""

import torch

from carom.data.cores import usable_cores
from carom.errors import InputError
from carom.training.settings import Hardware


def choose_device(hardware: Hardware) -> torch.device:
    """`auto` never takes Apple's MPS, which lacks the float64 that the objective sums in."""
    gpus, devices = torch.cuda.device_count() if torch.cuda.is_available() else 0, hardware.devices
    numbered = isinstance(devices, list)
    if hardware.accelerator == "cpu" and numbered:
        raise InputError(f"trainer.devices={devices} names a GPU, but trainer.accelerator=cpu. Drop one.")
    on_gpu = hardware.accelerator != "cpu" and (hardware.accelerator != "auto" or numbered or gpus > 0)
    indices = devices if isinstance(devices, list) else range(devices)
    if on_gpu and gpus == 0:
        raise InputError(
            "A CUDA GPU was asked for, but PyTorch finds none here. Check the driver and "
            "CUDA_VISIBLE_DEVICES, or pass trainer.accelerator=cpu trainer.devices=1."
        )
    if len(indices) > 1:
        raise InputError(
            f"trainer.devices={devices} asks for several devices, but a run uses one. Pass "
            "trainer.devices=1, or trainer.devices=[N] for the GPU numbered N."
        )
    if on_gpu and indices[0] >= gpus:
        raise InputError(f"There is no GPU {indices[0]}: this machine has {gpus}, numbered from 0.")
    return torch.device("cuda", indices[0]) if on_gpu else torch.device("cpu")


def choose_workers(hardware: Hardware, device: torch.device) -> int:
    """On a CPU the model already uses every core, so loading in other processes would only compete."""
    if hardware.workers is not None:
        return hardware.workers
    return 0 if device.type == "cpu" else min(8, usable_cores() - 1)
