"""A run on several devices: the command's process leads, and a helper process on each other device follows.

Lightning would start its processes anew for each stage, and for each would run the whole sweep again or
lose the module's state. These last for the run. They write no files and ignore signals, so the leader alone
decides what is stored and when to stop, as it does on one device.
"""

import os
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

from carom.config.settings import RunSettings
from carom.engine.ranks import Ranks
from carom.errors import InputError

READY = b"\0"


@dataclass(frozen=True)
class Orders:
    """What a helper is sent. `meeting` is a file through which the processes find each other."""

    settings: RunSettings
    devices: list[torch.device]
    ranks: Ranks
    threads: int
    meeting: Path


@contextmanager
def crew(settings: RunSettings, devices: list[torch.device]) -> Iterator[None]:
    if len(devices) == 1:
        yield
        return
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="carom-")))
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        threads = max(1, torch.get_num_threads() // len(devices))
        own, *others = (
            Orders(settings, devices, Ranks(rank, len(devices)), threads, folder / "meeting")
            for rank in range(len(devices))
        )
        # The group goes last: its end would wait for a helper that is in mid-exchange.
        stack.callback(lambda: dist.destroy_process_group() if dist.is_initialized() else None)
        helpers = [stack.enter_context(_helper(orders)) for orders in others]
        for helper in helpers:
            assert helper.stdout is not None
            # Waiting here can be interrupted, and ends if the helper does. Waiting in `meet` does neither.
            if (first := helper.stdout.read(1)) != READY:
                raise _failure(helper, first)
        meet(own)
        try:
            yield
        except RuntimeError as error:
            # A helper's end reaches the leader as a broken connection, a moment before its exit status.
            time.sleep(1)
            if failed := [helper for helper in helpers if helper.poll()]:
                raise _failure(failed[0]) from error
            raise


def meet(orders: Orders) -> None:
    """Gloo also for GPUs: with prompts an exchange is tiny, and unlike NCCL it notices a dead process."""
    torch.set_num_threads(orders.threads)
    if sys.platform == "linux":
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    rank, size = orders.ranks.rank, orders.ranks.size
    # The leader may wait as long as another job takes over a stage that they share.
    patience, store = timedelta(days=14), dist.FileStore(str(orders.meeting), size)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=size, timeout=patience)


@contextmanager
def _helper(orders: Orders) -> Iterator["subprocess.Popen[bytes]"]:
    """It ends when its input closes, so also when the leader is killed."""
    with subprocess.Popen(
        [sys.executable, "-m", "carom.engine.helper"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        start_new_session=True,
        bufsize=0,
    ) as helper:
        try:
            (path := orders.meeting.with_name(f"orders-{orders.ranks.rank}")).write_bytes(
                pickle.dumps(orders)
            )
            assert helper.stdin is not None
            with suppress(BrokenPipeError):
                helper.stdin.write(os.fsencode(path))
            yield helper
        finally:
            helper.kill()


def _failure(helper: "subprocess.Popen[bytes]", said: bytes = b"") -> InputError:
    assert helper.stdout is not None
    cause = (said + helper.stdout.read(2**16)).decode(errors="replace").strip()
    return InputError(cause or f"A helper process ended with status {helper.wait()}. Did memory run out?")
