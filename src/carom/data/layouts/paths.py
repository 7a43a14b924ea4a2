"""Finding the file that a list or manifest means, though it was written elsewhere or on another system."""

import os
import re
import unicodedata
from collections.abc import Iterator
from itertools import product
from pathlib import Path

from carom.data.layouts.layout import Entry, name_below
from carom.data.layouts.walking import is_image
from carom.errors import InputError

# If none of a file's first images is found, it is in the wrong place, and going on would take long.
_PATIENCE = 500
_BESIDE = ("", "images", "kfold")


def split_path(listed: str) -> list[str]:
    """Splits a listed path at either slash. An absolute path starts with an empty part, or with a drive."""
    first, *rest = listed.replace("\\", "/").split("/")
    parts = [part for part in rest if part not in ("", ".")]
    if first != ".":
        parts.insert(0, first)
    return parts or [""]


def is_listed_clutter(parts: list[str]) -> bool:
    """Whether a listed path is an operating system's clutter, which listing scripts take too."""
    name = parts[-1]
    litter = name.startswith("._") or name.lower() in (".ds_store", "thumbs.db", "desktop.ini")
    return litter or "__MACOSX" in parts or ".ipynb_checkpoints" in parts


class Locator:
    """Resolves one listing's paths to places. It lists each folder once, since stats are slow on NFS."""

    def __init__(self, listing: Path, base: Path) -> None:
        self._listing = listing
        self._home = os.path.abspath(listing.parent)
        self._base = os.path.abspath(base) + os.sep
        self._folders: dict[tuple[str, ...], str] = {}
        self._owners: dict[str, list[str]] = {}
        self._anchors: dict[tuple[str, ...], str] = {}
        self._names: dict[str, frozenset[str]] = {}
        self._folded: dict[str, dict[str, str | None]] = {}
        self._misses = 0
        self._first_miss = ""

    def entry(self, kind: str, parts: list[str], domain: str) -> Entry:
        """Makes the entry for a listed path.

        An image that is nowhere keeps a place, and so its share of the split. The scan will name it.
        """
        key, name = (domain, *parts[:-1]), parts[-1]
        folder = self._folders.get(key) or self._search(key, name)
        if folder is None:
            self._misses += 1
            self._first_miss = self._first_miss or "/".join(parts)
            if self._misses >= _PATIENCE:
                self.require_some()
            path = os.path.join(self._home, "/".join(parts))
        else:
            name = self._spelling(folder, name) or name
            path = f"{folder}{os.sep}{name}"
        return Entry(kind, name_below(kind, [*parts[:-1], name]), path.removeprefix(self._base))

    def require_some(self) -> None:
        if self._misses and not self._folders:
            raise InputError(
                f"The images in {self._listing} cannot be found, starting with {self._first_miss}. Their "
                f"paths should be absolute, or start from {self._home} or a folder above it."
            )

    def _search(self, key: tuple[str, ...], name: str) -> str | None:
        domain, *folders = key
        for start, steps, drop in self._candidates(folders, domain):
            if not (folder := self._descend(start, steps)):
                continue
            if not self._spelling(folder, name):
                # The listed folder is here and lacks the image. One further off would be another dataset's.
                if folders[drop:] and any(map(is_image, self._names[folder])):
                    return None
                continue
            # Two listed folders that shorten to the same one would give each other's images.
            exact = not drop or start.endswith(os.sep)
            if self._owners.setdefault(folder, folders) == folders or exact:
                self._folders[key] = folder
                self._anchors.setdefault(tuple(folders[:drop]), start)
                return folder
        return None

    def _candidates(self, folders: list[str], domain: str) -> Iterator[tuple[str, list[str], int]]:
        """(start, steps from there, how many listed folders are dropped), the likeliest first."""
        absolute = bool(folders) and bool(re.fullmatch(r"|~|[A-Za-z]:", folders[0]))
        if absolute:
            yield os.path.expanduser(folders[0]) + os.sep, folders[1:], 1
        above = [self._home, *map(str, Path(self._home).parents[:3])]
        drops = range(1, len(folders) + 1) if absolute else range(len(folders) + 1 if ".." in folders else 1)
        # Paths that begin alike start from the same place.
        known = [
            (drop, start) for drop in drops if (start := self._anchors.get(tuple(folders[:drop]))) in above
        ]
        for drop, start in known or product(drops, above):
            near = start in above[:2]
            for beside, inner in product(_BESIDE, ("", domain)) if near else [("", "")]:
                yield start, [step for step in (beside, inner, *folders[drop:]) if step], drop

    def _descend(self, folder: str, steps: list[str]) -> str | None:
        for step in steps:
            if not os.path.isdir(os.path.join(folder, step)):
                step = self._spelling(folder, step) or ""
                if not step:
                    return None
            folder = os.path.join(folder, step)
        return os.path.realpath(folder) if ".." in steps else os.path.normpath(folder)

    def _spelling(self, folder: str, name: str) -> str | None:
        """The name on disk. Windows ignores case, and macOS Unicode form too, so listings from there do."""
        if folder not in self._names:
            try:
                self._names[folder] = frozenset(os.listdir(folder))
            except (OSError, ValueError):
                self._names[folder] = frozenset()
        if name in self._names[folder]:
            return name
        if folder not in self._folded:
            folded = self._folded[folder] = {}
            for other in self._names[folder]:
                folded[_fold(other)] = None if _fold(other) in folded else other
        return self._folded[folder].get(_fold(name))


def _fold(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
