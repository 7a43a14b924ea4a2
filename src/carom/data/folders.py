"""Indexing a tree of <domain>/<class>/<image>, in the order that DomainBed's splits assume."""

import hashlib
import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NoReturn

from PIL.Image import Image

from carom.data.catalog import Catalog, Domain, spelling_key
from carom.data.decoding import decode
from carom.errors import InputError

# The endings that DomainBed's loader takes. One more or fewer would change its splits.
_IMAGE_ENDINGS = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")
# The fingerprint reads this many files of a domain. Reading them all would take minutes on DomainNet.
_PROBES = 32
_SPLIT_NAMES = {"train", "val", "valid", "validation", "crossval", "test"}


def subfolders(folder: Path) -> list[Path]:
    try:
        found = [path for path in folder.iterdir() if not _is_clutter(path.name) and path.is_dir()]
    except OSError as error:
        _refuse_unreadable(error)
    return sorted(found, key=lambda path: path.name)


def catalog(domains: dict[str, Path], expected_classes: int | None) -> Catalog:
    """One label map serves all domains, so a class that one of them lacks shifts no label."""
    listings = {name: _listing(folder) for name, folder in domains.items()}
    spellings: dict[str, str] = {}
    for listing in listings.values():
        for name in listing:
            spellings.setdefault(spelling_key(name), name)
    classes = tuple(sorted(spellings.values()))
    label_of = {spelling_key(name): label for label, name in enumerate(classes)}
    if len(classes) < 2:
        raise InputError(
            f"The dataset has one class, {classes[0]!r}. Lay it out as <domain>/<class>/<image>."
        )

    indexed = []
    for name, listing in listings.items():
        keys, labels = [], []
        for kind, images in listing.items():
            keys += images
            labels += [label_of[spelling_key(kind)]] * len(images)
        folder = domains[name]
        indexed.append(Domain(name, keys, labels, partial(_open, folder, keys), _content(folder, keys)))
    return Catalog(classes, tuple(indexed), _check_classes(classes, indexed, expected_classes))


def _check_classes(
    classes: Sequence[str], domains: Sequence[Domain], expected: int | None
) -> tuple[str, ...]:
    def some(labels: set[int]) -> str:
        names = ", ".join(classes[label] for label in sorted(labels)[:8])
        return names + (f" and {len(labels) - 8} more" if len(labels) > 8 else "")

    notes = []
    present = {domain.name: set(domain.labels) for domain in domains}
    for name, labels in present.items():
        elsewhere = set().union(*(theirs for other, theirs in present.items() if other != name))
        if not labels & elsewhere:
            raise InputError(
                f"The domain {name!r} shares no class with the others: it has {some(labels)}, and they have "
                f"{some(elsewhere)}. Give the class folders the same names in every domain."
            )
        if missing := elsewhere - labels:
            notes.append(f"{name} has no images of {some(missing)}.")
    splits = [name for name in classes if spelling_key(name) in _SPLIT_NAMES]
    # One such name can be a real class, as a train is.
    if len(splits) > 1:
        notes.append(f"Folders such as {splits[1]!r} are taken for classes. Is the layout <domain>/<class>?")
    if expected is not None and expected != len(classes):
        notes.append(f"The data has {len(classes)} classes, where the published benchmark has {expected}.")
    return tuple(notes)


def _listing(domain: Path) -> dict[str, list[str]]:
    """Each class folder's images, as paths from the domain's folder."""
    listing = {folder.name: images for folder in subfolders(domain) if (images := _images(folder))}
    if not listing:
        raise InputError(f"{domain} holds no <class>/<image> files ({', '.join(_IMAGE_ENDINGS)}).")
    return listing


def _images(folder: Path) -> list[str]:
    found, seen = [], set()
    for parent, children, files in os.walk(folder, followlinks=True, onerror=_refuse_unreadable):
        if (real := os.path.realpath(parent)) in seen:
            # A link back up the tree would list its images again and again.
            children.clear()
            continue
        seen.add(real)
        children[:] = sorted(child for child in children if not _is_clutter(child))
        prefix = Path(parent).relative_to(folder.parent).as_posix()
        found += [(prefix, n) for n in files if n.lower().endswith(_IMAGE_ENDINGS) and not _is_clutter(n)]
    return [f"{prefix}/{name}" for prefix, name in sorted(found)]


def _content(domain: Path, keys: Sequence[str]) -> str:
    digest = hashlib.sha256()
    for key in keys[:: -(-len(keys) // _PROBES)]:
        try:
            digest.update((domain / key).read_bytes())
        except OSError as error:
            _refuse_unreadable(error)
    return digest.hexdigest()


def _is_clutter(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def _refuse_unreadable(error: OSError) -> NoReturn:
    raise InputError(f"{error.filename} cannot be read: {error.strerror}.") from error


def _open(domain: Path, keys: Sequence[str], index: int) -> Image:
    return decode(domain / keys[index])
