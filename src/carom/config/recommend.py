"""The overrides that suit this machine and a dataset's size. Free of torch, which is slow to load."""

import os
import shutil
import subprocess
from collections.abc import Sequence
from typing import NamedTuple

from carom.data.names import counted
from carom.data.scan import usable_cores

# Beyond this many images a core, filling the store alone would take over half an hour in float32.
_IMAGES_A_CORE = 6000


class Recommendation(NamedTuple):
    machine: str
    overrides: list[str]


def recommend(sizes: Sequence[int]) -> Recommendation:
    """Chooses the short recipe's backbone, and on a CPU a limit for large domains of these sizes."""
    if gpus := _count_gpus():
        side_by_side = ["hydra/launcher=gpus"] if gpus > 1 else []
        return Recommendation(counted(gpus, "GPU"), ["experiment=laptop", "arch=vit_b16", *side_by_side])
    cores, overrides = usable_cores(), ["experiment=laptop", "arch=vit_b32"]
    if sum(sizes) > cores * _IMAGES_A_CORE:
        overrides.append(f"max_images={max(100, cores * _IMAGES_A_CORE // len(sizes) // 100 * 100)}")
    return Recommendation(f"{counted(cores, 'core')}, no GPU", overrides)


def _count_gpus() -> int:
    if not (program := shutil.which("nvidia-smi")):
        return 0
    try:
        listing = subprocess.run([program, "--list-gpus"], capture_output=True, timeout=10, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return 0
    present = sum(line.startswith(b"GPU ") for line in listing.splitlines())
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return present
    return min(present, sum(name.strip() not in ("", "-1") for name in visible.split(",")))
