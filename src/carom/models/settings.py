"""A model as its config describes it. Free of torch, so that a sweep can check it before any job."""

from dataclasses import dataclass, field
from typing import Any

from carom.errors import InputError, require_choice, require_integer


@dataclass(frozen=True)
class Architecture:
    """`model` and `options` go to timm, and `text_model` to open_clip.

    `projection` is the width of CLIP's projected feature, or 0.
    """

    name: str
    model: str
    hub: str | None
    pretrained: bool | str
    patch_size: int
    image_size: int
    projection: int = 0
    options: dict[str, Any] = field(default_factory=dict)
    family: str = "vit"
    text_model: str | None = None

    def __post_init__(self) -> None:
        require_choice("arch.family", self.family, ("vit", "resnet"))
        require_integer("arch.image_size", self.image_size, least=1)
        if self.image_size % self.patch_size:
            below = self.image_size // self.patch_size * self.patch_size
            fitting = " or ".join(str(size) for size in (below, below + self.patch_size) if size)
            raise InputError(
                f"arch.image_size={self.image_size} does not fit the {self.patch_size}-pixel patches of "
                f"{self.name}. Use a multiple of {self.patch_size}, such as {fitting}."
            )
        if not isinstance(self.pretrained, bool | str) or self.pretrained == "":
            raise InputError(f"arch.pretrained must be true, false or a path, not {self.pretrained!r}.")


@dataclass(frozen=True)
class Tuning:
    """Which parameters are trained besides the head, and how the head starts.

    With a `template`, the head starts from the class names set in it. Otherwise it starts at zero.
    """

    name: str
    tokens: int | None = None
    template: str | None = None

    def __post_init__(self) -> None:
        require_choice("tuning.name", self.name, ("deep", "shallow", "head", "norm", "full"))
        if self.prompted:
            require_integer("tuning.tokens", self.tokens, least=1)
        elif self.tokens is not None:
            raise InputError(f"tuning={self.name} has no prompts, so it takes no tuning.tokens.")

    @property
    def prompted(self) -> bool:
        return self.name in ("deep", "shallow")

    def require_fit(self, arch: Architecture) -> None:
        if self.prompted and arch.family != "vit":
            raise InputError(
                f"tuning={self.name} needs a transformer, and {arch.name} is none. Use tuning=norm, "
                "head or full."
            )
        if self.template is not None and not (arch.text_model and arch.projection):
            raise InputError(
                f"method=zero_shot and head_init=text need CLIP's text tower, and {arch.name} has none. Use "
                "arch=vit_b32, vit_b16 or vit_l14."
            )
