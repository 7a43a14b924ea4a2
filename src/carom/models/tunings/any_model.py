"""The general path: finding any backbone's blocks, and stepping into its own forward pass with hooks."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn


class _Reached(Exception):
    """Ends a forward pass early, with the tensor that it had come to."""


def blocks_of(backbone: nn.Module) -> dict[str, nn.Module]:
    """The backbone's blocks by name: its innermost numbered modules that are made of layers."""
    numbered = {
        name: module
        for name, module in backbone.named_modules()
        if name.rpartition(".")[2].isdecimal()
        and not isinstance(module, nn.Sequential | nn.ModuleList)
        and any(True for layer in module.children() for _ in layer.parameters())
    }
    return {
        name: module
        for name, module in numbered.items()
        if not any(other.startswith(f"{name}.") for other in numbered)
    }


def blank_images(backbone: nn.Module, count: int = 1) -> Tensor:
    return next(backbone.parameters()).new_zeros(count, *vars(backbone)["pretrained_cfg"]["input_size"])


def entering(backbone: nn.Module, block: nn.Module, images: Tensor) -> Tensor:
    """Runs the backbone up to a block, and returns that block's input."""

    def stop(_: nn.Module, arguments: tuple[Any, ...]) -> None:
        raise _Reached(arguments[0])

    with block.register_forward_pre_hook(stop):
        try:
            backbone(images)
        except _Reached as reached:
            return reached.args[0]
    raise RuntimeError("the forward pass never calls the block")


@torch.no_grad()
def modules_from(backbone: nn.Module, block: nn.Module) -> list[nn.Module]:
    """The modules that a forward pass first calls from a block on, with all that they hold."""
    called: dict[nn.Module, None] = {}
    with ExitStack() as hooks:
        for module in backbone.modules():
            hooks.enter_context(module.register_forward_pre_hook(lambda own, _: called.setdefault(own)))
        backbone(blank_images(backbone))
    order = list(called)
    return [part for module in order[order.index(block) :] for part in module.modules()]


@contextmanager
def pooled(blocks: Sequence[nn.Module]) -> Iterator[list[Tensor]]:
    """Collects each block's output, averaged over its tokens or positions."""
    means: list[Tensor] = []

    def keep(_: nn.Module, __: Any, output: Tensor) -> None:
        # Images are square, so in a grid the two equal sides are the positions.
        channels_first = output.ndim == 4 and output.shape[2] == output.shape[3]
        positions = output.flatten(2).mT if channels_first else output.flatten(1, -2)
        means.append(positions.mean(dim=1))

    with ExitStack() as hooks:
        for block in blocks:
            hooks.enter_context(block.register_forward_hook(keep))
        yield means


@contextmanager
def resumed(block: nn.Module, stored: Tensor) -> Iterator[None]:
    """Gives a block the stored input in place of its own.

    So a pass on one blank image runs the rest of any model, with whatever else that gives its blocks.
    """
    with block.register_forward_pre_hook(lambda _, arguments: (stored, *arguments[1:]), prepend=True):
        yield


@contextmanager
def prompted(blocks: Sequence[nn.Module], prompts: Tensor) -> Iterator[None]:
    """Appends prompts to the tokens: its own for each block, or one set that passes through them all."""

    def append(own: Tensor, _: nn.Module, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        x, *rest = arguments
        return torch.cat([x, own.expand(len(x), -1, -1)], dim=1), *rest

    def drop(_: nn.Module, __: Any, output: Tensor) -> Tensor:
        return output[:, : -prompts.shape[-2]]

    spans = [(blocks[0], blocks[-1])] if len(prompts) == 1 else [(block, block) for block in blocks]
    with ExitStack() as hooks:
        for own, (first, last) in zip(prompts, spans, strict=True):
            hooks.enter_context(first.register_forward_pre_hook(partial(append, own)))
            hooks.enter_context(last.register_forward_hook(drop))
        yield
