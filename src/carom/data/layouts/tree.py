"""Folders: <domain>/<class>/<image>, also with split folders above or below the domains."""

import os
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from carom.data.layouts.layout import Entry, Layout
from carom.data.layouts.walking import (
    OTHER_IMAGE_ENDINGS,
    contents,
    has_own_images,
    holds_images,
    is_image,
    subfolders,
    walk,
)
from carom.data.names import SPLITS, counted, some, spelling_key
from carom.data.store import Store
from carom.errors import InputError

# Folders that frameworks put beside the domains, for list files.
LIST_FOLDERS = frozenset({"splits", "imagelist", "lists", "list", "txt"})


def read_tree(root: Path, least: int = 2) -> Layout | None:
    """Reads a tree of folders. Returns None unless `least` or more directly in the root look like domains."""
    folders = subfolders(root)
    filled = [folder for folder in folders if holds_images(folder)]
    splits_first = bool(filled) and all(_is_split(folder) and _holds_domains(folder) for folder in filled)
    domains: dict[str, list[Path]] = {}
    for folder in [d for split in distinct(filled) for d in subfolders(split)] if splits_first else filled:
        if holds_classes(folder):
            domains.setdefault(folder.name, []).extend(class_parents(folder))
    if len(domains) < least:
        return None

    notes = []
    strays = [f.name for f in folders if f.name not in domains and spelling_key(f.name) not in LIST_FOLDERS]
    if strays and not splits_first:
        notes.append(f"Passed over, for holding no <class>/<image> files: {some(strays)}.")
    split_below = any(_is_split(parent) for parents in domains.values() for parent in parents)
    shape = "<split>/<domain>" if splits_first else "<domain>/<split>" if split_below else "<domain>"
    listers = {name: partial(class_entries, root, name, domains[name], notes) for name in sorted(domains)}
    return Layout("tree", f"{shape}/<class>/<image> folders in {root}", Store(root), dict(listers), notes)


def find_domain_folders(root: Path, meanings: Mapping[str, str], depth: int) -> list[Path]:
    """The nearest folders, down to `depth` below the root, with the most of the domains in `meanings`."""
    best, most, level = [], 0, [root]
    for _ in range(depth + 1):
        below = {folder: subfolders(folder) for folder in level}
        known = {
            folder: len({meanings[key] for path in paths if (key := spelling_key(path.name)) in meanings})
            for folder, paths in below.items()
        }
        if max(known.values(), default=0) > most:
            most = max(known.values())
            best = [folder for folder in level if known[folder] == most]
        if most == len(set(meanings.values())):
            break
        # A wrapper holds few folders. Going into every class of some other dataset would take long.
        level = [path for paths in below.values() if len(paths) <= 16 for path in paths]
    if best and all(map(_is_split, best)) and len({folder.parent for folder in best}) == 1:
        return [best[0].parent]
    return best


def _is_split(folder: Path) -> bool:
    return spelling_key(folder.name) in SPLITS


def holds_classes(folder: Path) -> bool:
    return any(map(holds_images, subfolders(folder)))


def _holds_domains(folder: Path) -> bool:
    return not any(map(has_own_images, [folder, *subfolders(folder)]))


def class_parents(domain: Path) -> list[Path]:
    """The folders whose subfolders are the domain's classes."""
    # Unpacking an archive into a folder of its own name doubles that name.
    between = SPLITS | {"images", spelling_key(domain.name)}
    filled = []
    for folder in subfolders(domain):
        if holds_images(folder):
            if spelling_key(folder.name) not in between or not holds_classes(folder):
                _refuse_unknown_splits(domain)
                return [domain]
            filled.append(folder)
    return distinct(filled)


def _refuse_unknown_splits(domain: Path) -> None:
    """Refuses folders that look like splits, some of them under unknown names.

    `train` is a class of DomainNet, but there it holds images, and not the same folders as a sibling.
    """
    folders = subfolders(domain)
    for train in folders:
        if spelling_key(train.name).startswith("train") and not has_own_images(train):
            kinds = set(contents(train)[0])
            if any(len(kinds & {*contents(other)[0]}) > 1 for other in folders if other != train):
                raise InputError(
                    f"The folders in {domain} look like splits, but not all are known as such: "
                    f"{some(folder.name for folder in folders)}. Name them train, val and test, and move any "
                    "other away. If they are classes, list their images in a manifest."
                )


def distinct(splits: Sequence[Path]) -> list[Path]:
    """Drops the splits that repeat others, as VLCS's `full` repeats its `train` and `crossval`."""
    names = {spelling_key(folder.name) for folder in splits}
    parts = {"train", "crossval", "val"}
    repeats = set() if "full" not in names else {"full"} if len(parts & names) > 1 else parts
    return [folder for folder in splits if spelling_key(folder.name) not in repeats]


def class_entries(root: Path, domain: str, parents: Sequence[Path], notes: list[str]) -> Iterator[Entry]:
    loose, unusual, dangling = 0, [], []
    for parent in parents:
        kinds, files = contents(parent)
        loose += sum(map(is_image, files))
        dangling += [name for name in files if not os.path.exists(parent / name)]
        for kind in kinds:
            folder = (parent / kind).relative_to(root).as_posix()
            for prefix, names in walk(parent / kind):
                for name in names:
                    if is_image(name):
                        yield Entry(kind, prefix + name, f"{folder}/{prefix}{name}")
                    elif name.lower().endswith(OTHER_IMAGE_ENDINGS):
                        unusual.append(f"{kind}/{prefix}{name}")
    if loose:
        notes.append(f"{domain}: passed over {counted(loose, 'image')} outside the class folders.")
    if dangling:
        notes.append(f"{domain}: passed over links that lead nowhere: {some(sorted(dangling))}.")
    if unusual:
        notes.append(
            f"{domain}: passed over {some(sorted(unusual), 3)}, with endings that DomainBed's loader does "
            "not take. Convert them to JPEG or PNG."
        )
