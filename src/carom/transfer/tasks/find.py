"""Telling which tasks a path holds. None of their images is listed yet."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from carom.data.cache.folder import Cache
from carom.data.layouts.discover import NoDataset, discover
from carom.data.layouts.layout import Entry
from carom.data.layouts.tree import class_entries
from carom.data.layouts.walking import has_own_images, holds_images, subfolders
from carom.data.names import SPLITS, composed, some, spelling_key
from carom.data.store import Store
from carom.errors import InputError
from carom.transfer.tasks.vtab import is_listed_task, read_listed_task

VTAB = "vtab"
# The one split of a task that comes without any.
WHOLE = "whole"
_ROLES = {"train": "train", "training": "train", "test": "test", "testing": "test", "full": WHOLE}
_WRAPPERS = 3


@dataclass(frozen=True)
class FoundTask:
    """A task whose images are not listed yet.

    `splits` lists the entries of train, val and test, or of `WHOLE`, and may add to `notes`.
    """

    name: str
    layout: str
    store: Store
    splits: Callable[[], dict[str, list[Entry]]]
    notes: list[str]


def find_tasks(root: Path, cache: Cache) -> list[FoundTask]:
    """Finds the tasks at `root`.

    It may be one task's folder, a folder of those, or a dataset in any layout, whose domains are then the
    tasks.
    """
    if not root.exists():
        raise InputError(f"There is no file or folder {root.absolute()}, which task.root names.")
    folder = root
    for _ in range(_WRAPPERS + 1 if root.is_dir() else 0):
        if task := _task_in(folder, root if _is_plain(folder) else folder):
            return [task]
        filled = [inner for inner in subfolders(folder) if is_listed_task(inner) or holds_images(inner)]
        if len(filled) != 1:
            inside = {inner.name: list(_wrapped_task(inner)) for inner in filled}
            if tasks := [task for own in inside.values() for task in own]:
                if others := [name for name, own in inside.items() if not own]:
                    for task in tasks:
                        task.notes.append(
                            f"Passed over, as no task with two or more classes: {some(others)}."
                        )
                return tasks
            break
        [folder] = filled
    try:
        layout = discover(root, "auto", cache)
    except NoDataset as error:
        raise InputError(
            f"{root} holds no task. A task is a folder of <class>/<image> or <split>/<class>/<image> files, "
            "or of VTAB's train800.txt, val200.txt and test.txt. task.root names one, a folder of them, or "
            "a dataset with domains."
        ) from error
    return [
        FoundTask(name, layout.name, layout.store, partial(_unsplit, entries), layout.notes)
        for name, entries in layout.domains.items()
    ]


def _wrapped_task(home: Path) -> Iterator[FoundTask]:
    """Yields the task in a folder, looking through wrappers such as `images` that unpacking leaves."""
    folder = home
    for _ in range(_WRAPPERS + 1):
        if task := _task_in(folder, home):
            yield task
            return
        if len(filled := [inner for inner in subfolders(folder) if holds_images(inner)]) != 1:
            return
        [folder] = filled


def _is_plain(folder: Path) -> bool:
    return spelling_key(folder.name) in SPLITS | {"images", "data"}


def _task_in(folder: Path, named_after: Path) -> FoundTask | None:
    # Not resolved, so that a link can give a task its name.
    name = composed(named_after.resolve().name if named_after.name in ("", "..") else named_after.name)
    if is_listed_task(folder):
        return FoundTask(name, VTAB, Store(folder), partial(read_listed_task, folder), [])
    parents, notes = _split_folders(folder), []
    others = [inner for inner in subfolders(folder) if not any(inner in own for own in parents.values())]
    if parents and others:
        names = some(inner.name for inner in others)
        if not {"train", WHOLE} & {*parents} and sum(map(has_own_images, others)) > 1:
            raise InputError(
                f"{folder} has class folders ({names}) beside its splits. Move them into train/."
            )
        notes.append(f"Passed over in {name}, as no split with class folders: {names}.")
    if not parents and not _has_classes(folder):
        return None
    if "train" in parents:
        # Where a whole is there too, it repeats its parts.
        parents.pop(WHOLE, None)
    else:
        parents = {
            WHOLE: parents.get(WHOLE) or [path for own in parents.values() for path in own] or [folder]
        }

    def splits() -> dict[str, list[Entry]]:
        return {split: list(class_entries(folder, name, own, notes)) for split, own in parents.items()}

    return FoundTask(name, "tree", Store(folder), splits, notes)


def _split_folders(folder: Path) -> dict[str, list[Path]]:
    """A task's split folders by their role, including those named alike, such as seg_train and seg_test."""
    by_stem: dict[str, dict[str, list[Path]]] = {}
    for inner in filter(_holds_some, subfolders(folder)):
        words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", inner.name).lower())
        words = [key] if (key := spelling_key(inner.name)) in SPLITS else words
        if len(named := [word for word in words if word in SPLITS]) == 1:
            stem = " ".join(word for word in words if word not in SPLITS)
            by_stem.setdefault(stem, {}).setdefault(_ROLES.get(named[0], "val"), []).append(inner)
    alike = [splits for splits in by_stem.values() if len(splits) > 1]
    found = by_stem.get("") or (alike[0] if len(alike) == 1 else {})
    # One class is enough for a split, but not for a task.
    return found if any(_has_classes(inner) for own in found.values() for inner in own) else {}


def _holds_some(folder: Path) -> bool:
    return any(map(holds_images, subfolders(folder)))


def _has_classes(folder: Path) -> bool:
    """Whether most subfolders look like classes. Not all need to, since a task may hold a stray image."""
    filled = [inner for inner in subfolders(folder) if holds_images(inner)]
    leaves = [inner for inner in filled if has_own_images(inner) and not _holds_several(inner)]
    return len(filled) > 1 and 2 * len(leaves) > len(filled)


def _holds_several(folder: Path) -> bool:
    return sum(map(holds_images, subfolders(folder))) > 1


def _unsplit(entries: Callable[[], Iterable[Entry]]) -> dict[str, list[Entry]]:
    return {WHOLE: list(entries())}
