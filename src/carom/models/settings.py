"""A model as its config describes it. Free of torch, so that a sweep can check it before any job."""

from dataclasses import dataclass, field
from typing import Annotated, Any

from carom.checks import PositiveInt, check, check_fields, one_of
from carom.errors import InputError


@dataclass(frozen=True)
class Architecture:
    """A backbone and the source of its weights.

    `model` and `options` go to timm, and `text_model` to open_clip. `projection` is the width of CLIP's
    projected feature, or 0.
    """

    name: str
    model: str
    hub: str | None
    pretrained: bool | str
    patch_size: int
    image_size: PositiveInt
    projection: int = 0
    options: dict[str, Any] = field(default_factory=dict)
    family: Annotated[str, one_of(["vit", "resnet"])] = "vit"
    text_model: str | None = None

    def __post_init__(self) -> None:
        check_fields(self, "arch.")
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

    name: Annotated[str, one_of(["deep", "shallow", "head", "norm", "full"])]
    tokens: int | None = None
    template: str | None = None

    def __post_init__(self) -> None:
        check_fields(self, "tuning.")
        if self.prompted:
            check("tuning.tokens", self.tokens, PositiveInt)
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
