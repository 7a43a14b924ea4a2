"""A backbone under a tuning, from normalised images to features, cut in two where its frozen part ends."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from carom.data.names import counted
from carom.errors import InputError
from carom.models.settings import TUNINGS, Tuning
from carom.models.tunings import any_model, plain_vit
from carom.models.tunings.lora import LowRank, attention_weights

# What a model's own forward pass raises for tokens that it cannot take.
_MISFITS = (RuntimeError, AssertionError, ValueError, TypeError, IndexError, AttributeError)


class Encoder(nn.Module):
    """Adds what `tuning` names to a backbone, and leaves only that to require grad.

    `prompts` have the shape (blocks, tokens, width), with one block if they are shallow, and get no position
    embedding. They also run with a copy for each image, shape (blocks, batch, tokens, width).
    """

    prompts: nn.Parameter | None

    def __init__(self, backbone: nn.Module, tuning: Tuning) -> None:
        super().__init__()
        self.backbone, self.tuning = backbone.requires_grad_(False), tuning
        self.plain = plain_vit.is_plain(backbone)
        blocks = any_model.blocks_of(backbone)
        _require_fit(backbone, tuning, len(blocks))
        self.first = len(blocks) - (tuning.blocks or len(blocks))
        self._tuned = dict(list(blocks.items())[self.first :])

        self.register_parameter("prompts", self._new_prompts(tuning.tokens) if tuning.tokens else None)
        self.lora, self._updates = nn.ModuleDict(), dict[str, LowRank]()
        if tuning.rank:
            for name in _attention_weights(self._tuned):
                update = LowRank(backbone.get_parameter(name), tuning.rank)
                self.lora[name.removesuffix("weight").replace(".", "_").strip("_")] = update
                self._updates[name] = update
        if tuning.name in ("norm", "full"):
            part = any_model.modules_from(backbone, self._entry) if tuning.blocks else backbone.modules()
            for module in part:
                if tuning.name == "full" or _is_norm(module):
                    for parameter in module.parameters(recurse=False):
                        parameter.requires_grad_()

    @property
    def cut(self) -> str:
        """Names what the frozen part gives. It is "pixels" if the very first layers are tuned."""
        if self.tuning.name == "head":
            return "features"
        if self.tuning.name in ("norm", "full") and self.tuning.blocks is None:
            return "pixels"
        return f"input of block {self.first + 1}"

    def frozen(self, images: Tensor) -> Tensor:
        """Runs the frozen part."""
        if self.tuning.name != "head":
            if self.plain:
                return plain_vit.tokens(self.backbone, images, self.first)
            return any_model.entering(self.backbone, self._entry, images)
        if self.plain:
            return plain_vit.features(self.backbone, plain_vit.tokens(self.backbone, images, 0), 0)
        return self.backbone(images)

    def forward(self, x: Tensor, stored: bool = False) -> Tensor:
        """The features, shape (batch, width), of images or of what `frozen` has `stored` for them."""
        if stored and self.tuning.name == "head":
            return x
        if not (stored or self._updates or self.tuning.prompted):
            return self.backbone(x)
        return self._fast(x if stored else self.frozen(x)) if self.plain else self._general(x, stored)

    def with_middle(self, images: Tensor, middle: Sequence[int]) -> list[Tensor]:
        """The features, and the mean output of each of these frozen blocks, which count from 1."""
        if not self.plain:
            blocks = list(any_model.blocks_of(self.backbone).values())
            with any_model.pooled([blocks[number - 1] for number in middle]) as means:
                return [self(images), *means]
        x, done, means = plain_vit.tokens(self.backbone, images, 0), 0, []
        for number in middle:
            x, done = plain_vit.through(self.backbone, x, done, number), number
            means.append(x.mean(dim=1))
        if self.tuning.name == "head":
            return [plain_vit.features(self.backbone, x, done), *means]
        return [self._fast(plain_vit.through(self.backbone, x, done, self.first)), *means]

    @torch.no_grad()
    def middle_widths(self, middle: Sequence[int]) -> list[int] | None:
        """The width of each of these blocks' mean output, or None if an image has no such thing."""
        backbone: Any = self.backbone
        if self.plain:
            return [backbone.embed_dim] * len(middle) if max(middle) < len(backbone.blocks) else None
        try:
            _, *means = self.with_middle(any_model.blank_images(backbone), middle)
        except _MISFITS:
            return None
        whole = len(means) == len(middle) and all(len(mean) == 1 for mean in means)
        return [mean.shape[1] for mean in means] if whole else None

    @torch.no_grad()
    def require_cut(self) -> None:
        """Refuses a model in which an image reaches the tuned part by another way than the cut."""
        if self.plain or self.cut in ("features", "pixels"):
            return
        images = any_model.blank_images(self.backbone, 2)
        images += torch.arange(images.numel()).view_as(images).to(images).sin()
        try:
            whole, resumed = self(images), self(self.frozen(images), stored=True)
            same = whole.shape == resumed.shape and (whole - resumed).norm() <= 1e-2 * whole.norm()
        except _MISFITS:
            same = False
        if not same:
            raise InputError(
                f"{_name(self.backbone)} cannot be resumed from the {self.cut}, so views cannot store it. "
                "Use tuning=head, other tuning.blocks, or views=null."
            )

    @property
    def _entry(self) -> nn.Module:
        return next(iter(self._tuned.values()))

    def _fast(self, x: Tensor) -> Tensor:
        prompts = [] if self.prompts is None else list(self.prompts)
        if self.tuning.name == "shallow":
            x = torch.cat([x, prompts.pop().expand(len(x), -1, -1)], dim=1)
        return plain_vit.features(self.backbone, x, self.first, prompts, list(self._updates.values()))

    def _general(self, x: Tensor, stored: bool) -> Tensor:
        weights = dict(self.backbone.named_parameters()) if self._updates else {}
        merged = {name: update.merged(weights[name]) for name, update in self._updates.items()}
        with ExitStack() as hooks:
            if stored:
                hooks.enter_context(any_model.resumed(self._entry, x))
                x = any_model.blank_images(self.backbone)
            if self.prompts is not None:
                hooks.enter_context(any_model.prompted(list(self._tuned.values()), self.prompts))
            return torch.func.functional_call(self.backbone, merged, (x,))

    def _new_prompts(self, tokens: int) -> nn.Parameter:
        backbone: Any = self.backbone
        width = backbone.embed_dim if self.plain else _token_width(backbone, self._tuned)
        bound = (6 / (3 * backbone.pretrained_cfg["patch_size"] ** 2 + width)) ** 0.5
        depth = len(self._tuned) if self.tuning.name == "deep" else 1
        return nn.Parameter(torch.empty(depth, tokens, width).uniform_(-bound, bound))


def _require_fit(backbone: nn.Module, tuning: Tuning, blocks: int) -> None:
    if (tuning.blocks or 0) > blocks:
        raise InputError(
            f"tuning.blocks={tuning.blocks}, but {_name(backbone)} has {counted(blocks, 'numbered block')}. "
            "Use fewer, or tuning.blocks=null for the whole model."
        )
    if obstacle := _obstacle(backbone, tuning.name, tuning.blocks):
        *others, last = (name for name in TUNINGS if not _obstacle(backbone, name, tuning.blocks))
        raise InputError(
            f"{_name(backbone)} cannot take tuning={tuning.name}: {obstacle}. Use "
            f"tuning={', '.join(others)} or {last}."
        )


def _obstacle(backbone: nn.Module, tuning: str, count: int | None) -> str | None:
    """Why the backbone's last `count` blocks, or all, cannot take a tuning. None if they can."""
    if tuning in ("head", "full") or plain_vit.is_plain(backbone):
        return None
    if tuning == "norm":
        return None if any(map(_is_norm, backbone.modules())) else "it has no normalisation layers"
    blocks = dict(list(any_model.blocks_of(backbone).items())[-(count or 0) :])
    if not _attention_weights(blocks):
        return "its blocks have no linear layers for queries, keys and values"
    if tuning == "lora":
        return None
    try:
        images = any_model.blank_images(backbone)
        prompts = images.new_zeros(len(blocks) if tuning == "deep" else 1, 1, _token_width(backbone, blocks))
        with torch.no_grad(), any_model.prompted(list(blocks.values()), prompts):
            backbone(images)
    except _MISFITS:
        return "its blocks give every token a place in a grid, and prompts have none"
    return None


def _attention_weights(blocks: dict[str, nn.Module]) -> list[str]:
    return [f"{prefix}.{name}" for prefix, block in blocks.items() for name in attention_weights(block)]


@torch.no_grad()
def _token_width(backbone: nn.Module, blocks: dict[str, nn.Module]) -> int:
    first = next(iter(blocks.values()))
    _, _, width = any_model.entering(backbone, first, any_model.blank_images(backbone)).shape
    return width


def _is_norm(module: nn.Module) -> bool:
    # By name, since several of timm's derive from no class of torch's.
    named = any("Norm" in kind.__name__ for kind in type(module).__mro__)
    return named and any(True for _ in module.parameters(recurse=False))


def _name(backbone: nn.Module) -> str:
    return vars(backbone)["pretrained_cfg"]["architecture"]
