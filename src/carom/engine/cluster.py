"""Recognising a process that torchrun or srun started as one rank of a run. Needs no torch."""

import os
from typing import NamedTuple

from carom.engine.settings import Hardware
from carom.errors import InputError


class Placement(NamedTuple):
    """A process's place in its run. `local_rank` and `local_size` count within its machine."""

    launcher: str
    rank: int
    size: int
    local_rank: int
    local_size: int


def placement(hardware: Hardware) -> Placement | None:
    """Where this process stands in its run, or None if no launcher has made it one of several."""
    found = under_torchrun() or _under_srun(hardware)
    nodes = found.size // found.local_size if found else 1
    if hardware.num_nodes not in (1, nodes):
        raise InputError(
            f"trainer.num_nodes={hardware.num_nodes}, but this command was started on {nodes}. Start it on "
            f"each machine with `torchrun --nnodes={hardware.num_nodes} ...`, or with srun."
        )
    if found and hardware.processes not in (1, found.local_size):
        raise InputError(
            f"trainer.devices={hardware.devices}, but {found.launcher} started {found.local_size} on each "
            "machine. Start a process for each device."
        )
    return found


def is_main_process(hardware: Hardware) -> bool:
    """Whether this process speaks for its run."""
    found = placement(hardware)
    return found is None or found.rank == 0


def under_torchrun() -> Placement | None:
    if "TORCHELASTIC_RUN_ID" not in os.environ or os.environ["WORLD_SIZE"] == "1":
        return None
    names = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
    return Placement("torchrun", *(int(os.environ[name]) for name in names))


def _under_srun(hardware: Hardware) -> Placement | None:
    """This task's place, if the settings ask for as many ranks. Otherwise the tasks are separate jobs."""
    # A batch script has SLURM_NTASKS too, though nothing started that many.
    tasks = int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))
    if hardware.num_nodes > 1:
        tasks = int(os.environ.get("SLURM_STEP_NUM_TASKS", os.environ.get("SLURM_NTASKS", 1)))
    if tasks == 1 or (hardware.num_nodes == 1 and tasks != hardware.processes):
        return None
    nodes = int(os.environ.get("SLURM_STEP_NUM_NODES", os.environ.get("SLURM_NNODES", hardware.num_nodes)))
    rank, local_rank = (int(os.environ[name]) for name in ("SLURM_PROCID", "SLURM_LOCALID"))
    return Placement("srun", rank, tasks, local_rank, max(1, tasks // nodes))
