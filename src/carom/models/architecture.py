"""A backbone as its config describes it. Free of torch, so that a sweep can check it before any job."""

from dataclasses import dataclass, field
from typing import Any

from carom.errors import InputError, require_integer


@dataclass(frozen=True)
class Architecture:
    """`model` and `options` go to timm. `projection` is the width of CLIP's projected feature, or 0."""

    name: str
    model: str
    hub: str | None
    pretrained: bool | str
    patch_size: int
    image_size: int
    projection: int = 0
    options: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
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
