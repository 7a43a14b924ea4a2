"""The processes that share each pass over the data. Most often there is one."""

from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

T = TypeVar("T")


@dataclass(frozen=True)
class Ranks:
    """Every rank must make the same calls in the same order, so code may branch only on what they return."""

    rank: int = 0
    size: int = 1

    @property
    def is_main(self) -> bool:
        """Only the leader writes files."""
        return self.rank == 0

    def share(self, count: int) -> slice:
        """This rank's part of `count` samples. None is repeated, so parts may be uneven or empty."""
        return slice(count * self.rank // self.size, count * (self.rank + 1) // self.size)

    def sum(self, *tensors: Tensor) -> list[Tensor]:
        """Each tensor's sum over the ranks, taken in float64 and in one exchange."""
        if self.size == 1:
            return list(tensors)
        flat = torch.cat([tensor.double().reshape(-1) for tensor in tensors]).cpu()
        dist.all_reduce(flat)
        pieces = flat.split([tensor.numel() for tensor in tensors])
        return [piece.view(tensor.shape).to(tensor) for piece, tensor in zip(pieces, tensors, strict=True)]

    def all_gather(self, parts: list[T]) -> list[T]:
        """All the ranks' lists, end to end. Tensors in them must be on the CPU."""
        if self.size == 1:
            return parts
        lists: list[Any] = [None] * self.size
        dist.all_gather_object(lists, parts)
        return [part for own in lists for part in own]

    def broadcast(self, value: T, by: int = 0) -> T:
        """One rank's value, for which the others wait. Tensors in it must be on the CPU."""
        box = [value]
        if self.size > 1:
            dist.broadcast_object_list(box, src=by)
        return box[0]


ALONE = Ranks()
