import errno
import sys

import pytest
import torch
from support.disk import room_for
from support.samples import write

from carom.engine.checkpoints import Checkpoints
from carom.engine.memory import cgroup_limits, peak_memory, reset_peak_memory

CPU = torch.device("cpu")


@pytest.mark.parametrize(
    ("files", "limits"),
    [
        (
            {"proc/self/cgroup": "0::/job/step\n", "job/step/memory.max": "max", "job/memory.max": "8000\n"},
            [8000],
        ),
        ({"proc/self/cgroup": "5:cpu:/a\n4:memory:/docker/x\n", "memory/memory.limit_in_bytes": "7"}, [7]),
        ({}, []),
    ],
)
def test_limits_of_containers_and_schedulers(tmp_path, files, limits):
    write(
        tmp_path, {name if "proc" in name else f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    )
    assert cgroup_limits(tmp_path) == limits


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's peak counter")
def test_a_jobs_peak_memory_is_not_an_earlier_jobs():
    reset_peak_memory(CPU)
    before = peak_memory(CPU)
    torch.ones(50_000_000)
    assert peak_memory(CPU) > before + 150e6
    reset_peak_memory(CPU)
    assert peak_memory(CPU) < before + 50e6


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on file sizes")
def test_a_full_disk_is_reported_as_one_and_keeps_the_last_checkpoint(tmp_path):
    Checkpoints().save_checkpoint({"step": 1}, path := tmp_path / "a.ckpt")
    with room_for(100_000), pytest.raises(OSError, match=rf"Errno {errno.EFBIG}"):
        Checkpoints().save_checkpoint({"step": 2, "weights": torch.ones(100_000)}, path)
    assert Checkpoints().load_checkpoint(path)["step"] == 1
