"""Parquet tables with an image, a label and a domain in each row, as Hugging Face writes them."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from carom.data.cache.folder import Cache
from carom.data.layouts.columns import cell_text, find_columns
from carom.data.layouts.layout import MAX_ROWS, Entry, Layout, by_domain, name_below
from carom.data.layouts.parquet_store import ParquetStore, opened, row_place
from carom.data.layouts.paths import Locator, split_path
from carom.data.layouts.walking import files_ending, subfolders
from carom.data.names import counted, some
from carom.errors import InputError


def parquet_files(folder: Path, depth: int = 2) -> list[Path]:
    """Those nearest to the folder. The hub keeps them in `data/`, or in a folder for each split."""
    level = [folder]
    for _ in range(depth + 1):
        if found := [path for inner in level for path in files_ending(inner, (".parquet",))]:
            return found
        level = [path for inner in level if len(paths := subfolders(inner)) <= 16 for path in paths]
    return []


def is_image_table(path: Path) -> bool:
    try:
        with opened(path) as file:
            _columns(path, file.schema_arrow)
    except InputError:
        return False
    return True


def read_parquet(paths: Sequence[Path], root: Path, cache: Cache) -> Layout:
    total = 0
    for path in paths:
        with opened(path) as file:
            total += file.metadata.num_rows
    if not 0 < total <= MAX_ROWS:
        raise InputError(f"The parquet in {root} has {total:,} rows, and carom takes 1 to {MAX_ROWS:,}.")
    store = ParquetStore(root, cache)
    rows: dict[str, list[Entry]] = {}
    first = 0
    for path in paths:
        first += _read(path, path.relative_to(root).as_posix(), first, store, rows)
    where = paths[0] if len(paths) == 1 else f"{counted(len(paths), 'file')} such as {paths[0]}"
    return Layout("parquet", f"parquet rows in {where}", store, by_domain(rows))


def _read(path: Path, name: str, first: int, store: ParquetStore, rows: dict[str, list[Entry]]) -> int:
    with opened(path) as file:
        columns = _columns(path, file.schema_arrow)
        labels, domains = (_names(path, file, columns[role], role) for role in ("label", "domain"))
        listed = _values(file, columns["path"]) if "path" in columns else [None] * len(labels)
        embedded = "bytes" in columns and not _all_null(file, columns["bytes"])
    if embedded:
        store.add(name, columns["bytes"], len(labels))
    locator = Locator(path, store.base)
    for row, (label, domain, text) in enumerate(zip(labels, domains, listed, strict=True)):
        if not embedded and not text:
            raise InputError(f"Row {row} of {path} has neither an image's bytes nor its path.")
        # `published` knows these made-up names, and reports that DomainBed's order is lost.
        parts = split_path(text or f"row-{first + row:08}")
        if embedded:
            entry = Entry(label, name_below(label, parts), row_place(name, row))
        else:
            entry = locator.entry(label, parts, domain)
        rows.setdefault(domain, []).append(entry)
    locator.require_some()
    return len(labels)


def _columns(path: Path, schema: Any) -> dict[str, str]:
    """The column for each of label, domain, bytes and path. A struct's field is named with a dot."""
    from pyarrow import types

    def is_binary(kind: Any) -> bool:
        return bool(types.is_binary(kind) or types.is_large_binary(kind))

    def fields(kind: Any) -> list[str]:
        return [field.name for field in kind] if types.is_struct(kind) else []

    images = [field for field in schema if is_binary(field.type) or "bytes" in fields(field.type)]
    texts = [field.name for field in schema if "string" in str(field.type) and not fields(field.type)]
    columns = find_columns(schema.names)
    columns.pop("path", None)
    if images:
        usual = find_columns(field.name for field in images).get("path", images[0].name)
        inner = fields(schema.field(usual).type)
        columns["bytes"] = f"{usual}.bytes" if inner else usual
        if "path" in inner:
            columns["path"] = f"{usual}.path"
    if own := find_columns(texts).get("path"):
        columns["path"] = own
    missing = [role for role in ("label", "domain") if role not in columns]
    if missing := ["image"] * (not images and not own) + missing:
        raise InputError(
            f"{path} has no column named {' or '.join(missing)}; it has {some(schema.names)}. carom needs an "
            "image (its bytes or its path), a label and a domain."
        )
    return columns


def _values(file: Any, column: str) -> list[Any]:
    return list(file.read(columns=[column]).flatten().column(0).to_pylist())


def _all_null(file: Any, column: str) -> bool:
    """By the first rows, so that the index reads few images."""
    batch = next(file.iter_batches(16, columns=[column], use_threads=False), None)
    values = [] if batch is None else batch.column(0).to_pylist()
    return not any(value["bytes"] if isinstance(value, dict) else value for value in values)


def _names(path: Path, file: Any, column: str, role: str) -> list[str]:
    """A column's values as text. Hugging Face stores numbers, and their names in the file's metadata."""
    try:
        feature = json.loads(file.schema_arrow.metadata[b"huggingface"])["info"]["features"][column]
        names = dict(enumerate(feature["names"]))
    except (LookupError, TypeError, ValueError):
        names = {}
    texts = []
    for row, value in enumerate(_values(file, column)):
        texts.append(cell_text(names.get(value) if names and isinstance(value, int) else value))
        if not texts[-1]:
            raise InputError(f"Row {row} of {path} has the {role} {value!r}. Every row needs one {role}.")
    return texts
