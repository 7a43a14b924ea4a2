"""Random convolutions (Xu et al., 2021), in their mixing form and without the consistency loss."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from carom.checks import NonNegativeInt
from carom.methods.interface import Batch, Method, Task


@dataclass
class RandConv(Method):
    """Mixes each image with a random convolution of it, which keeps shapes and changes colour and texture.

    A kernel reaches from 0 to `radius` pixels to each side.
    """

    radius: NonNegativeInt
    needs_pixels = True

    def setup(self, model: nn.Module, task: Task) -> None:
        self.task = task

    def prepare(self, batch: Batch, step: int) -> Batch:
        images = batch.images.flatten(0, 1).to(self.task.dtype) / 127.5 - 1
        restyled = torch.stack([self._restyled(image) for image in images])
        return batch.replace(images=127.5 * (restyled.view(batch.images.shape) + 1))

    def _restyled(self, image: Tensor) -> Tensor:
        """Restyles an image of values from −1 to 1. It draws on the CPU, the same for every device."""
        reach = int(torch.randint(self.radius + 1, ()))
        size = 2 * reach + 1
        kernel = torch.randn(3, 3, size, size) / (3 * size**2) ** 0.5
        filtered = F.conv2d(F.pad(image, [reach] * 4, mode="replicate"), kernel.to(image))
        mixed = image.lerp(filtered, float(torch.rand(())))
        return mixed / mixed.abs().max().clamp_min(1)
