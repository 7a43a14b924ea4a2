"""What a dataset is once it has been found: domains of labelled images, none of them decoded yet."""

import hashlib
import json
import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from PIL.Image import Image


def spelling_key(name: str) -> str:
    """Equal for names that differ only in case, spaces, underscores, hyphens or Unicode form."""
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", name).casefold())


@dataclass(frozen=True)
class Domain:
    """Samples in DomainBed's order. `keys` name them apart from where the dataset lies; `open` gives RGB.

    `content` is a hash of some of their files, which tells apart datasets whose files have the same names.
    """

    name: str
    keys: Sequence[str]
    labels: Sequence[int]
    open: Callable[[int], Image]
    content: str = ""

    def __len__(self) -> int:
        return len(self.keys)


@dataclass(frozen=True)
class Catalog:
    """A domain's position is its DomainBed index. `notes` are oddities that the user should hear of."""

    classes: tuple[str, ...]
    domains: tuple[Domain, ...]
    notes: tuple[str, ...] = ()

    @cached_property
    def fingerprint(self) -> str:
        """A hash of every sample's name and label, which fix the splits, and of some images' bytes."""
        listing = [self.classes, [(d.name, list(d.keys), list(d.labels), d.content) for d in self.domains]]
        return hashlib.sha256(json.dumps(listing).encode()).hexdigest()[:16]
