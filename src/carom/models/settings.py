"""A model as its config describes it. Free of torch, so that a sweep can check it before any job."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any

from carom.checks import NonNegativeFloat, PositiveFloat, PositiveInt, check, check_fields, one_of
from carom.data.resizing import Resize
from carom.errors import InputError

TUNINGS = ("deep", "shallow", "lora", "head", "norm", "full")
# The families in which all else follows from the model's name.
LIBRARIES = ("timm", "open_clip")


@dataclass(frozen=True)
class Architecture:
    """A backbone, the source of its weights, and its preprocessing.

    `model` and `options` go to timm, or in that `family` to open_clip. `projection` is the width of CLIP's
    projected feature, or 0. `text_model` is open_clip's, with weights in `text_hub` if `hub` lacks them.
    `mean` and `std` are by default the backbone's. `crop_pct` and `interpolation` are as in `Resize`.
    """

    name: str
    model: str
    hub: str | None
    pretrained: bool | str
    patch_size: int
    image_size: PositiveInt
    projection: int = 0
    options: dict[str, Any] = field(default_factory=dict)
    family: Annotated[str, one_of(["vit", "resnet", *LIBRARIES])] = "vit"
    text_model: str | None = None
    text_hub: str | None = None
    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None
    crop_pct: PositiveFloat | None = None
    interpolation: Annotated[str, one_of(["bilinear", "bicubic", "lanczos", "nearest"])] = "bilinear"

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
        for key, values, kind in (("mean", self.mean, NonNegativeFloat), ("std", self.std, PositiveFloat)):
            if values is not None and not (isinstance(values, list | tuple) and len(values) == 3):
                raise InputError(f"arch.{key} must be three fractions, as [0.5,0.5,0.5], not {values!r}.")
            for value in values or ():
                check(f"Each number in arch.{key}", value, kind)

    @property
    def resize(self) -> Resize:
        return Resize(self.image_size, self.crop_pct, self.interpolation)

    def preprocessing(self) -> dict[str, Any]:
        """Its keys that change the pixels, without those that give a bilinear squash and the own scaling."""
        changed = {key: list(values) for key in ("mean", "std") if (values := getattr(self, key))}
        if self.resize != Resize(self.image_size):
            return changed | {"crop_pct": self.crop_pct, "interpolation": self.interpolation}
        return changed


@dataclass(frozen=True)
class Tuning:
    """Which parameters are trained besides the head, and how the head starts.

    `blocks` confines the tuning to that many of the last blocks. With a `template`, or several, the head
    starts from the class names set in it. Otherwise it starts at zero.
    """

    name: Annotated[str, one_of(TUNINGS)]
    tokens: int | None = None
    template: str | Sequence[str] | None = None
    blocks: PositiveInt | None = None
    rank: int | None = None

    def __post_init__(self) -> None:
        check_fields(self, "tuning.")
        if self.prompted:
            check("tuning.tokens", self.tokens, PositiveInt)
        elif self.tokens is not None:
            raise InputError(f"tuning={self.name} has no prompts, so it takes no tuning.tokens.")
        if self.name == "lora":
            check("tuning.rank", self.rank, PositiveInt)
        elif self.rank is not None:
            raise InputError(f"tuning={self.name} takes no tuning.rank. Use tuning=lora.")
        if self.name == "head":
            # An experiment may set it for whichever tuning is chosen.
            object.__setattr__(self, "blocks", None)

    @property
    def prompted(self) -> bool:
        return self.name in ("deep", "shallow")

    @property
    def whole(self) -> bool:
        """Whether every tensor of the backbone is trained, so that the pretrained ones are not needed."""
        return self.name == "full" and self.blocks is None

    def identity(self) -> dict[str, Any]:
        """Its config keys, without the head's start."""
        values = {key: getattr(self, key) for key in ("tokens", "blocks", "rank")}
        return {"tuning": self.name} | {f"tuning.{key}": value for key, value in values.items() if value}

    def require_fit(self, arch: Architecture) -> None:
        """Refuses what is known not to fit without building the model."""
        if (self.prompted or self.name == "lora") and arch.family == "resnet":
            raise InputError(
                f"tuning={self.name} needs a transformer, and {arch.name} is none. Use tuning=norm, "
                "head or full."
            )
        if self.template is not None and not (
            arch.text_model and (arch.projection or arch.family in LIBRARIES)
        ):
            raise InputError(
                f"method=zero_shot and head_init=text need CLIP's text tower, and {arch.name} has none. Use "
                "arch=vit_b32, vit_b16, vit_l14 or open_clip, or train with head_init=zero "
                "(experiment=laptop sets text)."
            )
