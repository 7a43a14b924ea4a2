"""Zero-shot CLIP (Radford et al., 2021)."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ZeroShot:
    """No prompts and no steps: the head that the class names give, on the backbone as it is."""
