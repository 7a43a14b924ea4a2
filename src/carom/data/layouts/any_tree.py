"""Folders with one domain or many: telling whether the topmost are classes, splits or domains."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from pathlib import Path

from carom.data.layouts.layout import Entry, Layout, without_split
from carom.data.layouts.tree import class_entries, class_parents, distinct, holds_classes
from carom.data.layouts.walking import filled_subfolders, has_own_images
from carom.data.names import SPLITS, some, spelling_key
from carom.data.store import Store

# Folders that say nothing of the images in them.
PLAIN = SPLITS | {"images", "imgs", "img", "data"}
# `train` and `valid` may well be classes. These are not.
_HELD_OUT = frozenset({"val", "validation", "crossval", "test", "testing"})


def read_any_tree(root: Path, name: str, known: Collection[str]) -> Layout | None:
    """Reads the folders right in `root`. Returns None if they hold no labelled images.

    A single domain is called `name`. `known` has the spelling keys of the classes to expect, if any.
    """
    filled = filled_subfolders(root)
    if _are_classes(filled, known):
        return _class_tree(root, name, filled, known)
    groups = _by_stem([folder for folder in filled if holds_classes(folder)], name)
    if not groups:
        return None
    notes = []
    if strays := [folder.name for folder in filled if not holds_classes(folder)]:
        notes.append(f"Passed over, for holding no <class>/<image> files: {some(strays)}.")
    shape = "<domain>/<class>"
    if len(groups) == 1:
        [folders] = groups.values()
        if without_split(folders[0].name) != folders[0].name:
            groups, shape = {name: folders}, "<split>/<class>"
        parents = [parent for folder in folders for parent in class_parents(folder)]
        inner = [filled_subfolders(parent) for parent in parents]
        if not _are_classes(max(inner, key=len), known):
            groups, shape = {}, "<split>/<domain>/<class>"
            for folder in (folder for own in inner for folder in own if holds_classes(folder)):
                groups.setdefault(folder.name, []).append(folder)
    domains = {
        domain: [parent for folder in groups[domain] for parent in class_parents(folder)] for domain in groups
    }
    if shape == "<domain>/<class>" and any(len(parents) > 1 for parents in domains.values()):
        shape = "<domain>/<split>/<class>"
    listers = {each: partial(class_entries, root, each, domains[each], notes) for each in sorted(domains)}
    return Layout("tree", f"{shape}/<image> folders in {root}", Store(root), dict(listers), notes)


def is_class(folder: Path) -> bool:
    """Whether a folder holds images itself, or only in subfolders such as `images` or `train`."""
    plain = PLAIN | {spelling_key(folder.name)}
    return has_own_images(folder) or all(
        spelling_key(inner.name) in plain and is_class(inner) for inner in filled_subfolders(folder)
    )


def _are_classes(folders: Sequence[Path], known: Collection[str]) -> bool:
    """Whether these folders are classes, and not domains or splits that hold classes."""
    below = Counter(
        key for folder in folders for key in {spelling_key(inner.name) for inner in filled_subfolders(folder)}
    )
    here, there = (
        sum(key in known for key in keys) for keys in ({spelling_key(f.name) for f in folders}, below)
    )
    if there or (here and any(spelling_key(f.name) in {*known} - SPLITS for f in folders)):
        return here > there
    if sum(count > 1 for key, count in below.items() if key not in PLAIN) > 1:
        return False
    # a/train is a class where b holds train and car.
    if not any(map(has_own_images, folders)) and not all(map(is_class, folders)):
        return False
    # An unlabelled test/ beside train/<class> is no class.
    named = [folder for folder in folders if without_split(folder.name) != ""]
    if len(named) == 1 and any(not is_class(folder) for folder in folders if folder not in named):
        return False
    voters = named or folders
    flat = sum(map(is_class, voters))
    return 2 * flat >= len(voters) if named else flat == len(voters)


def _class_tree(root: Path, name: str, folders: Sequence[Path], known: Collection[str]) -> Layout | None:
    keys = {folder.name: spelling_key(folder.name) for folder in folders}
    splits = SPLITS if _HELD_OUT & {*keys.values()} else ()
    classes = {kind for kind, key in keys.items() if key in known or key not in splits}
    if all(
        (keys[kind] in PLAIN or without_split(kind) == "") and keys[kind] not in known for kind in classes
    ):
        return None
    notes = []
    if others := sorted({*keys} - classes):
        notes.append(f"Passed over, as splits and not classes: {some(others)}.")
    if nested := [folder.name for folder in folders if folder.name in classes and not is_class(folder)]:
        notes.append(f"Read as one class each, with all their subfolders: {some(nested)}.")

    def entries() -> Iterator[Entry]:
        return (entry for entry in class_entries(root, name, [root], notes) if entry.kind in classes)

    return Layout("tree", f"<class>/<image> folders in {root}", Store(root), {name: entries}, notes)


def _by_stem(folders: Sequence[Path], name: str) -> dict[str, list[Path]]:
    """Groups the splits of each domain, as photo_train and photo_test. Bare splits are the domain `name`."""
    stems = {folder: without_split(folder.name) for folder in folders}
    counts = Counter(stems.values())
    groups: dict[str, list[Path]] = {}
    for folder, stem in stems.items():
        domain = name if stem == "" else stem if counts[stem] > 1 else folder.name
        groups.setdefault(domain, []).append(folder)
    return {domain: distinct(own) for domain, own in groups.items()}
