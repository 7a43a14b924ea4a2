"""Parquet tables with an image, a label and usually a domain in each row, and the store of their images."""

import hashlib
import json
import struct
from array import array
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from carom.data.cache.folder import Cache
from carom.data.layouts.columns import cell_text, domain_hints, find_columns
from carom.data.layouts.layout import MAX_ROWS, USE_FIT, Entry, Layout, by_domain, name_below
from carom.data.layouts.paths import Locator, split_path
from carom.data.layouts.walking import files_ending, subfolders
from carom.data.names import counted, some
from carom.data.store import Store, require_size
from carom.errors import InputError
from carom.progress import progress_bar

_BOUND = struct.Struct("=q")


def row_place(file: str, row: int) -> str:
    return f"{file}\0{row:08}"


@contextmanager
def opened(path: Path) -> Iterator[Any]:
    # Imported here, since it would slow the start of every command.
    import pyarrow
    import pyarrow.parquet

    try:
        # Without a buffer, a whole row group's images would be read into memory.
        with pyarrow.parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            yield file
    except (pyarrow.ArrowException, OSError) as error:
        with path.open("rb") as start:
            pointer = start.read(23) == b"version https://git-lfs"
        cause = "it is a Git LFS pointer; run `git lfs pull`" if pointer else str(error).strip().rstrip(".")
        raise InputError(f"{path} cannot be read as parquet: {cause}.") from error


class ParquetStore(Store):
    """A store of images that lie inside parquet files, at places `FILE\\0ROW`.

    Parquet cannot give one row cheaply, so each file's images are unpacked into the cache, once. An unpacked
    file holds the images' bytes, then the offsets of their rows + 1 bounds.
    """

    def __init__(self, base: Path, cache: Cache) -> None:
        super().__init__(base)
        self._cache = cache
        self._columns: dict[str, str] = {}
        self._rows: dict[str, int] = {}
        self._stamps: dict[str, str] = {}

    def add(self, file: str, column: str, rows: int) -> None:
        self._columns[file], self._rows[file] = column, rows
        self._stamps[file] = super().stamp(file)

    def describe(self, place: str) -> str:
        file, inside, row = place.partition("\0")
        return super().describe(file) + (f", row {int(row)}" if inside else "")

    def prepare(self) -> None:
        for file in self._columns:
            self._unpacked(file)

    def stamp(self, place: str) -> str:
        file, inside, _ = place.partition("\0")
        return self._stamps[file] if inside else super().stamp(place)

    def read(self, place: str) -> bytes:
        file, inside, row = place.partition("\0")
        if not inside:
            return super().read(place)
        with self._unpacked(file).open("rb") as unpacked:
            unpacked.seek((int(row) - self._rows[file] - 1) * _BOUND.size, 2)
            (start,), (end,) = _BOUND.iter_unpack(unpacked.read(2 * _BOUND.size))
            require_size(end - start)
            unpacked.seek(start)
            return unpacked.read(end - start)

    def copy(self, targets: Mapping[str, Sequence[Path]]) -> Iterator[Path]:
        yield from super().copy({place: paths for place, paths in targets.items() if "\0" not in place})
        for file in self._columns:
            for row, data in enumerate(self._images(file)):
                for path in targets.get(row_place(file, row), ()):
                    path.write_bytes(data)
                    yield path

    def _images(self, file: str) -> Iterator[bytes]:
        column = self._columns[file]
        with opened(self.base / file) as parquet:
            for batch in parquet.iter_batches(16, columns=[column], use_threads=False):
                for value in batch.column(0).to_pylist():
                    yield (value["bytes"] if isinstance(value, dict) else value) or b""

    def _unpacked(self, file: str) -> Path:
        identity = ascii([str(self.base / file), self._columns[file], self._stamps[file]])
        path = self._cache.folder / "parquet-1" / hashlib.sha256(identity.encode()).hexdigest()[:32]
        if not path.exists():
            try:
                self._unpack(file, path)
            except OSError as error:
                raise InputError(
                    f"The images of {file} cannot be unpacked into the cache {self._cache.folder} "
                    f"({error.strerror}). Name another with cache_dir or CAROM_CACHE."
                ) from error
        return path

    def _unpack(self, file: str, path: Path) -> None:
        bounds = array("q", [0])
        bar = progress_bar(f"unpacking {Path(file).name}", "images", self._rows[file], brief=True)
        with self._cache.writing(path, durable=True) as unpacked, bar:
            for data in self._images(file):
                bounds.append(bounds[-1] + unpacked.write(data))
                bar.update()
            unpacked.write(bounds.tobytes())


def parquet_files(folder: Path, depth: int = 2) -> list[Path]:
    """The parquet files nearest to the folder.

    The hub keeps them in `data/`, or in a folder for each split.
    """
    level = [folder]
    for _ in range(depth + 1):
        if found := [path for inner in level for path in files_ending(inner, (".parquet",))]:
            return found
        level = [path for inner in level if len(paths := subfolders(inner)) <= 16 for path in paths]
    return []


def is_image_table(path: Path, needs_domain: bool = True) -> bool:
    try:
        with opened(path) as file:
            _columns(path, file.schema_arrow, needs_domain)
    except InputError:
        return False
    return True


def read_parquet(paths: Sequence[Path], root: Path, cache: Cache, lone: str | None = None) -> Layout:
    """Reads tables. With `lone`, one may lack the domain column, and its rows are then of that domain."""
    total, notes = 0, list[str]()
    for path in paths:
        with opened(path) as file:
            total += file.metadata.num_rows
            if "domain" not in find_columns(file.schema_arrow.names):
                notes = notes or domain_hints(path, file.schema_arrow.names)
    if not 0 < total <= MAX_ROWS:
        raise InputError(f"The parquet in {root} has {total:,} rows, and carom takes 1 to {MAX_ROWS:,}.")
    store = ParquetStore(root, cache)
    rows: dict[str, list[Entry]] = {}
    first = 0
    for path in paths:
        first += _read(path, path.relative_to(root).as_posix(), first, store, rows, lone)
    where = paths[0] if len(paths) == 1 else f"{counted(len(paths), 'file')} such as {paths[0]}"
    return Layout("parquet", f"parquet rows in {where}", store, by_domain(rows), notes)


def _read(
    path: Path, name: str, first: int, store: ParquetStore, rows: dict[str, list[Entry]], lone: str | None
) -> int:
    with opened(path) as file:
        columns = _columns(path, file.schema_arrow, not lone)
        labels = _names(path, file, columns["label"], "label")
        named = "domain" in columns
        domains = _names(path, file, columns["domain"], "domain") if named else [str(lone)] * len(labels)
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


def _columns(path: Path, schema: Any, needs_domain: bool) -> dict[str, str]:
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
    missing = [role for role in (("label", "domain") if needs_domain else ("label",)) if role not in columns]
    if not images and not own:
        missing.insert(0, "image")
    if missing:
        raise InputError(
            f"{path} has no column named {' or '.join(missing)}; it has {some(schema.names)}. carom needs an "
            f"image (its bytes or its path){', a label and a domain' if needs_domain else ' and a label'}."
            + (f" {USE_FIT}" if missing == ["domain"] else "")
        )
    return columns


def _values(file: Any, column: str) -> list[Any]:
    return list(file.read(columns=[column]).flatten().column(0).to_pylist())


def _all_null(file: Any, column: str) -> bool:
    """Whether a column holds no images, judged by its first rows so that few are read."""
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
