"""Cutting a batch, which may be any nesting of tensors, into pieces that fit in memory."""

import gc
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from carom.errors import InputError

T = TypeVar("T")

# Only PyTorch's GPU allocator has a type of its own. These are the CPU's on Linux and on Windows, CUDA's,
# cuBLAS's and cuDNN's.
_OUT_OF_MEMORY = ("can't allocate memory", "not enough memory", "out of memory", "ALLOC_FAILED")


@dataclass
class MicroBatcher:
    """Holds how many samples go through the model at once, and halves that when memory runs out."""

    samples: int

    def fit(self, work: Callable[[], T]) -> T:
        """Repeats `work` with half the samples until it fits. It must not talk to other ranks."""
        while True:
            try:
                return work()
            except RuntimeError as error:
                known = any(words in str(error) for words in _OUT_OF_MEMORY)
                if not known and not isinstance(error, torch.OutOfMemoryError):
                    raise
                if self.samples == 1:
                    raise InputError(
                        "Memory ran out with one image at a time. Use a smaller arch or arch.image_size, "
                        "or a device with more free memory."
                    ) from error
            # Only outside the handler has the traceback let go of the failed pass's tensors.
            gc.collect()
            torch.cuda.empty_cache()
            self.samples //= 2
            warnings.warn(f"Memory ran out, so the micro-batch is now {self.samples}.", stacklevel=2)


def batch_size(inputs: Any, targets: Any) -> int:
    for part in (targets, inputs):
        for leaf in tree_leaves(dict(part) if isinstance(part, Mapping) else part):
            if isinstance(leaf, Tensor) and leaf.ndim > 0:
                return len(leaf)
    raise InputError("A batch holds no tensor with a sample dimension, so its size is unknown.")


def moved(batch: Any, device: torch.device) -> Any:
    """The batch on the device. A copy to a GPU is not waited for."""
    return tree_map_only(Tensor, lambda tensor: tensor.to(device, non_blocking=device.type == "cuda"), batch)


def rows(batch: Any, which: slice | Tensor, size: int) -> Any:
    """Some samples of a batch of `size`. What has no sample dimension stays whole."""

    def cut(leaf: Any) -> Any:
        if isinstance(leaf, Mapping):
            return {key: rows(value, which, size) for key, value in leaf.items()}
        return leaf[which] if isinstance(leaf, Tensor) and leaf.shape[:1] == (size,) else leaf

    return tree_map(cut, batch)


def pieces(batch: tuple[Any, Any], batcher: MicroBatcher | None) -> Iterator[tuple[Any, Any, int]]:
    """Inputs, targets and size, for as many samples at a time as have room. An empty batch has none."""
    size = batch_size(*batch)
    if size <= (most := batcher.samples if batcher else size):
        if size:
            yield *batch, size
        return
    for first in range(0, size, most):
        inputs, targets = rows(batch, slice(first, first + most), size)
        yield inputs, targets, min(most, size - first)
