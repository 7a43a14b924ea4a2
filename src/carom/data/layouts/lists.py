"""List files: a line `path label` for each image, and usually a file or several for each domain."""

import re
import sys
from collections import Counter
from collections.abc import Sequence
from itertools import islice, permutations
from pathlib import Path
from typing import NamedTuple

from carom.data.layouts.columns import cell_text, find_columns
from carom.data.layouts.layout import USE_FIT, Entry, Layout, by_domain, without_split
from carom.data.layouts.paths import Locator, is_listed_clutter, split_path
from carom.data.layouts.text import glimpse, lines_of, read_text
from carom.data.layouts.tree import LIST_FOLDERS
from carom.data.layouts.walking import IMAGE_ENDINGS, OTHER_IMAGE_ENDINGS, files_ending
from carom.data.names import SPLITS, counted, counts_from_one, some, spelling_key
from carom.data.store import Store
from carom.errors import InputError

LIST_ENDINGS = (".txt", ".lst", ".list")

_ENDING = "|".join(map(re.escape, IMAGE_ENDINGS + OTHER_IMAGE_ENDINGS))
# The path runs to the last image ending, so that it and a label in words may both hold spaces.
_LINE = re.compile(rf"\"?(.*(?:{_ENDING}))\"?\s+(\S.*)", re.IGNORECASE)
_FILLER = "|".join(sorted(SPLITS | {"all", "kfold", "list", "labels", "sample"}))
_AFFIXES = re.compile(rf"^((?:{_FILLER})(?:[\W_]+|$))+|([\W_]+(?:{_FILLER}))+$", re.IGNORECASE)
# The share of a list's lines on which folders and numbers must agree for the folders to name the classes.
_AGREEMENT = 0.8


class _Line(NamedTuple):
    number: int
    path: str
    folder: str
    label: str


def list_files(folder: Path) -> list[Path]:
    return [path for path in files_ending(folder, LIST_ENDINGS) if is_list(path)]


def is_list(path: Path) -> bool:
    lines = [line.strip() for line in islice(lines_of(glimpse(path)), 40) if not _is_blank(line)]
    # A README may mention an image too, but in a sentence.
    matches = [match for line in lines if (match := _LINE.fullmatch(line[:1000]))]
    return 2 * sum(
        "/" in m[1].replace("\\", "/") or " " not in m[1] or m[2].isdigit() for m in matches
    ) > len(lines)


def domain_of(path: Path) -> str:
    """The domain that a list file's name gives.

    `photo_train.txt` and `photo/train.txt` both list photo. A plain `train.txt` names no domain.
    """
    return _AFFIXES.sub("", path.stem)


def read_lists(paths: Sequence[Path], root: Path, lone: str | None = None) -> Layout:
    """Reads list files. With `lone`, lists whose names and paths tell no domains are of that one."""
    store, notes = Store(root), list[str]()
    files = {path: list_lines(path) for path in paths}
    named = {path: domain_of(path) or _own_folder(path, root) if len(paths) > 1 else "" for path in paths}
    if lone:
        named = {path: name if without_split(name) else "" for path, name in named.items()}
    namings = {path: _folder_names(lines, named[path]) for path, lines in files.items()}
    # Numbers and names cannot be mixed, so one list without class folders leaves all to their numbers.
    by_folder = all(naming is not None for naming in namings.values())

    if not by_folder:
        _require_one_base({path: {line.label for line in lines} for path, lines in files.items()}, named)

    rows: dict[str, list[Entry]] = {}
    for path in paths:
        locator, naming, odd = Locator(path, store.base), namings[path] or {}, []
        lines = files.pop(path)
        kinds = [naming.get(line.label, line.folder) if by_folder else line.label for line in lines]
        own = named[path] or (lone if lone and not _tells_domains(lines, kinds) else "")
        for line, kind in zip(lines, kinds, strict=True):
            if by_folder and naming.get(line.label) != line.folder:
                odd.append(f"line {line.number} as {kind}")
            parts = split_path(line.path)
            if not (domain := own or _domain_in_path(line, parts, kind)):
                raise InputError(
                    f"Line {line.number} of {path} does not tell its domain. Write paths as <domain>/<class>/"
                    "<image>, or make a list for each domain, named after it, and give their folder as the "
                    f"dataset's root. {USE_FIT}"
                )
            rows.setdefault(domain, []).append(locator.entry(kind, parts, domain))
        locator.require_some()
        if odd:
            notes.append(
                f"In {path.name}, some labels are not their folder's usual one. Read {some(odd, 3)}."
            )
    where = paths[0] if len(paths) == 1 else f"{counted(len(paths), 'list file')} such as {paths[0]}"
    return Layout("lists", f"`path label` lines in {where}", store, by_domain(rows), notes)


def _require_one_base(labels: dict[Path, set[str]], domains: dict[Path, str]) -> None:
    """Refuses lists of one domain that number their classes from both 0 and 1.

    Between domains the label map finds this fault, and dataset.class_map can mend it.
    """
    for low, high in permutations(labels, 2):
        if domains[low] == domains[high] and counts_from_one(labels[high], labels[low]):
            raise InputError(
                f"{low} numbers its classes from 0 and {high.name} from 1, and no class folders tell which "
                "is which. Renumber one, or join them if they do agree."
            )


def _is_blank(line: str) -> bool:
    return not line.strip() or line.lstrip().startswith("#")


def list_lines(path: Path) -> list[_Line]:
    lines: list[_Line] = []
    for number, line in enumerate(lines_of(read_text(path)), 1):
        if _is_blank(line):
            continue
        match = _LINE.fullmatch(line.strip()) if len(line) < 10_000 else None
        if match is None:
            cells = line.rsplit(maxsplit=1)
            if is_listed_clutter(split_path(cells[0])) or (not lines and "path" in find_columns(cells)):
                continue
            raise InputError(
                f"Line {number} of {path} is {line.strip()[:80]!r}. It should be an image's path, a space "
                "and its label."
            )
        parts = split_path(match[1])
        if not is_listed_clutter(parts):
            folder = sys.intern(parts[-2]) if len(parts) > 1 else ""
            lines.append(_Line(number, match[1], folder, sys.intern(cell_text(match[2]))))
    if not lines:
        raise InputError(f"{path} lists no images.")
    return lines


def _folder_names(lines: Sequence[_Line], domain: str) -> dict[str, str] | None:
    """Each number's class folder, or None if the folders are not classes.

    Lists number from 0 or from 1, in any order, and each in its own way. Their folders agree.
    """
    pairs = Counter((line.label, line.folder) for line in lines)
    names: dict[str, str] = {}
    taken, agreeing = set(), 0
    for (label, folder), count in pairs.most_common():
        if label not in names and folder not in taken:
            names[label] = folder
            taken.add(folder)
            agreeing += count
    folders = {folder for _, folder in pairs}
    others = SPLITS | {"", "images", spelling_key(domain)}
    are_numbers = all(re.fullmatch(r"-?\d+", label) for label, _ in pairs)
    are_classes = folders == taken and not all(spelling_key(folder) in others for folder in folders)
    return names if are_numbers and are_classes and agreeing >= _AGREEMENT * len(lines) else None


def _own_folder(path: Path, root: Path) -> str:
    return "" if path.parent == root or spelling_key(path.parent.name) in LIST_FOLDERS else path.parent.name


def _tells_domains(lines: Sequence[_Line], kinds: Sequence[str]) -> bool:
    """Whether every path names a domain, in a folder that is not a split, nor its class by another name."""
    pairs = {
        (_domain_in_path(line, split_path(line.path), kind), kind)
        for line, kind in zip(lines, kinds, strict=True)
    }
    domains = {domain for domain, _ in pairs}
    return all(map(without_split, domains)) and (len(pairs) > len(domains) or len({*kinds}) == 1)


def _domain_in_path(line: _Line, parts: list[str], kind: str) -> str:
    folders = parts[: -2 if spelling_key(line.folder) == spelling_key(kind) else -1]
    for folder in reversed(folders):
        if spelling_key(folder) not in SPLITS | {"", "..", "images"}:
            return folder
    return ""
