"""Exchanges between the processes that share a run. Most often there is one, and they do nothing."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from carom.errors import InputError

T = TypeVar("T")


class LostRank(InputError):
    """Another process of the run has ended. The cause is in its own output."""


@dataclass(frozen=True)
class Ranks:
    """This process's place in the default process group.

    Every rank must make the same calls in the same order, so code may branch only on what they return.
    """

    rank: int = 0
    size: int = 1

    @property
    def is_main(self) -> bool:
        """Whether this is the rank that writes files."""
        return self.rank == 0

    def share(self, count: int) -> slice:
        """This rank's part of `count` samples. None is repeated, so parts may be uneven or empty."""
        return slice(count * self.rank // self.size, count * (self.rank + 1) // self.size)

    def sum(self, *tensors: Tensor) -> list[Tensor]:
        """Each tensor's sum over the ranks, taken in float64 and in one exchange."""
        if self.size == 1:
            return list(tensors)
        flat = torch.cat([tensor.double().reshape(-1) for tensor in tensors])
        with _exchange():
            if not flat.is_cpu:
                # NCCL can wait for ever on a dead rank. Gloo, which carries CPU tensors, notices at once.
                dist.all_reduce(torch.zeros(1))
            dist.all_reduce(flat)
        pieces = flat.split([tensor.numel() for tensor in tensors])
        return [piece.view(tensor.shape).to(tensor) for piece, tensor in zip(pieces, tensors, strict=True)]

    def all_gather(self, parts: list[T]) -> list[T]:
        """All the ranks' lists, end to end. Tensors in them must be on the CPU."""
        if self.size == 1:
            return parts
        lists: list[Any] = [None] * self.size
        with _exchange():
            dist.all_gather_object(lists, parts)
        return [part for own in lists for part in own]

    def broadcast(self, value: T, source: int = 0) -> T:
        """One rank's value, for which the others wait. Tensors in it must be on the CPU."""
        box = [value]
        if self.size > 1:
            with _exchange():
                dist.broadcast_object_list(box, src=source)
        return box[0]


ALONE = Ranks()


@contextmanager
def _exchange() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        # Gloo raises no type of its own for a closed connection.
        if not isinstance(error, dist.DistError) and "gloo" not in str(error).lower():
            raise
        raise LostRank(
            "Another process of this run has ended, or cannot be reached. Its own output has the cause. "
            "Run the same command to go on."
        ) from error
