"""A CSV, TSV or JSON Lines table with a path, a label and usually a domain in each row."""

import csv
import json
import sys
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NoReturn

from carom.data.layouts.columns import ROLES, cell_text, domain_hints, find_columns
from carom.data.layouts.layout import USE_FIT, Entry, Layout, by_domain
from carom.data.layouts.paths import Locator, is_listed_clutter, split_path
from carom.data.layouts.text import glimpse, lines_of, read_text
from carom.data.layouts.walking import is_image
from carom.data.names import some, spelling_key
from carom.data.store import Store
from carom.errors import InputError

MANIFEST_ENDINGS = (".csv", ".tsv", ".jsonl", ".ndjson")
_DELIMITERS = ",;\t|"
_TITLE_LINES = 50

Row = tuple[int, list[Any]]


def is_manifest(path: Path, needs_domain: bool = True) -> bool:
    """Whether the file's start names the columns."""
    return bool(column_names(path, glimpse(path), ROLES if needs_domain else ROLES[:2]))


def is_predictions(path: Path) -> bool:
    """Whether `carom predict` wrote the file, whose labels are then only a model's guesses."""
    return column_names(path, glimpse(path), ROLES[:2])[:4] == ["path", "label", "confidence", "error"]


def column_names(path: Path, text: str, roles: Sequence[str]) -> list[str]:
    """The names of all a table's columns, or none unless `roles` are among them."""
    try:
        names = list(next(_objects(path, text))[1]) if _is_json(path, text) else _header(path, text, roles)[2]
    except (InputError, StopIteration):
        return []
    return names if {*roles} <= {*find_columns(names)} else []


def first_domain(path: Path) -> str:
    return next((cell_text(cells[2]) for _, cells in _rows(path, read_text(path), ROLES)), "")


def read_manifests(paths: Sequence[Path], lone: str | None = None) -> Layout:
    """Reads manifests. With `lone`, one may lack the domain column, and its rows are then of that domain."""
    store, notes = Store(paths[0].parent), list[str]()
    rows: dict[str, list[Entry]] = {}
    for path in paths:
        text, locator = read_text(path), Locator(path, store.base)
        roles = ROLES[:2] if lone and not column_names(path, text, ROLES) else ROLES
        if roles != ROLES:
            notes += domain_hints(path, column_names(path, text, roles))
        for line, values in _rows(path, text, roles):
            cells = values if roles == ROLES else [*values, lone]
            listed = cells[0].strip() if isinstance(cells[0], str) else ""
            parts, label, domain = split_path(listed), cell_text(cells[1]), cell_text(cells[2])
            if is_listed_clutter(parts):
                continue
            for role, cell, value in zip(ROLES, cells, (listed, label, domain), strict=True):
                if isinstance(cell, list | dict):
                    _refuse(path, line, f"has the {role} {cell!r}, which is not one name")
                if not value:
                    _refuse(path, line, f"has no {role}. Every row needs {_listed(roles, 'a ')}")
            rows.setdefault(domain, []).append(locator.entry(sys.intern(label), parts, domain))
        locator.require_some()
    if not rows:
        raise InputError(f"{paths[0]} lists no images.")
    return Layout("manifest", f"the manifest {some(paths)}", store, by_domain(rows), notes)


def _listed(roles: Sequence[str], article: str = "") -> str:
    return f"{', '.join(article + role for role in roles[:-1])} and {article}{roles[-1]}"


def _rows(path: Path, text: str, roles: Sequence[str]) -> Iterator[Row]:
    return _json_rows(path, text, roles) if _is_json(path, text) else _table_rows(path, text, roles)


def _is_json(path: Path, text: str) -> bool:
    starts_so = text[:4096].lstrip().startswith(("{", "[{", "[\n", "[\r"))
    return starts_so or path.suffix.lower() in (".jsonl", ".ndjson")


def _objects(path: Path, text: str) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, line in enumerate(lines_of(text), 1):
        if not line.strip() or line.startswith(("#", "//")):
            continue
        try:
            row = json.loads(line)
        except (ValueError, RecursionError) as error:
            _refuse(path, number, f"is not JSON ({getattr(error, 'msg', error)}). Write one object a line")
        if not isinstance(row, dict):
            _refuse(path, number, "is not a JSON object. Write one object a line")
        yield number, row


def _json_rows(path: Path, text: str, roles: Sequence[str]) -> Iterator[Row]:
    columns: dict[tuple[str, ...], dict[str, str]] = {}
    for number, row in _objects(path, text):
        if (keys := tuple(row)) not in columns:
            columns[keys] = find_columns(keys)
        if missing := [role for role in roles if role not in columns[keys]]:
            advice = f". {USE_FIT[:-1]}" if missing == ["domain"] and len(columns) == 1 else ""
            _refuse(path, number, f"has no {' or '.join(missing)}; its keys are {some(keys)}{advice}")
        if len(columns[keys]) > len(roles):
            _refuse(path, number, "has a domain, and the first row has none. Give every row one")
        yield number, [row[columns[keys][role]] for role in roles]


def _table_rows(path: Path, text: str, roles: Sequence[str]) -> Iterator[Row]:
    start, delimiter, header = _header(path, text, roles)
    columns = find_columns(header)
    keys = [spelling_key(name) for name in header]
    if twice := [name for name in columns.values() if keys.count(spelling_key(name)) > 1]:
        _refuse(path, start, f"has two columns named {twice[0].strip()!r}. Keep one")
    places = [header.index(columns[role]) for role in roles]
    # Strict, because a quote left open in any column would swallow the rows after it.
    lines = islice(lines_of(text), start, None)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    number = start + 1
    try:
        for cells in reader:
            comment = len(cells) < len(header) and "".join(cells[:1]).startswith("#")
            # Joined manifests repeat their header.
            if any(cell.strip() for cell in cells) and cells != header and not comment:
                if any(cell.strip() for cell in cells[len(header) :]):
                    _refuse(
                        path, number, f"has more cells than the header. Quote any value with {delimiter!r}"
                    )
                row = [cells[place] if place < len(cells) else "" for place in places]
                # A note may have several lines, but two ditto marks would make one note of the rows between.
                later = [line for cell in cells if "\n" in cell for line in cell.split("\n")[1:]]
                swallowed = any(is_image(part.strip()) for line in later for part in line.split(delimiter))
                if swallowed or any("\n" in cell.strip() for cell in row):
                    _refuse(path, number, "has a value that runs over several lines. Is a quote left open?")
                yield number, row
            number = start + reader.line_num + 1
    except csv.Error as error:
        _refuse(path, number, f"cannot be read ({error}). Is a quote left open?")


def _header(path: Path, text: str, roles: Sequence[str]) -> tuple[int, str, list[str]]:
    """(line number, delimiter, cells) of the first line that names the columns, below any title."""
    nearest: list[str] = []
    for number, line in enumerate(islice(lines_of(text[: 2**16]), _TITLE_LINES), 1):
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            if {*roles} <= {*find_columns(cells)}:
                return number, delimiter, cells
            nearest = max(nearest, cells, key=lambda row: (len(find_columns(row)), len(row)))
    missing = [role for role in roles if role not in find_columns(nearest)]
    seen = f"It has {some(repr(cell[:40]) for cell in nearest)}." if nearest else "It is empty."
    raise InputError(
        f"{path} has no column named {' or '.join(missing)}. {seen} A manifest needs a header that names "
        f"{_listed(roles)}." + (f" {USE_FIT}" if missing == ["domain"] else "")
    )


def _refuse(path: Path, line: int, fault: str) -> NoReturn:
    raise InputError(f"Line {line} of {path} {fault}{'' if fault.endswith('?') else '.'}")
