"""Unpacking zip and tar archives into plain files, all of them inside one folder."""

import gzip
import lzma
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import IO, Any

from tqdm.utils import CallbackIOWrapper

from carom.data.download.transfer import require_disk_space
from carom.errors import InputError
from carom.progress import byte_bar

MAX_MEMBERS = 5_000_000

_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, lzma.LZMAError, zlib.error, EOFError)


class DamagedArchive(InputError):
    """An archive that is cut short or corrupt, so that another copy may be whole."""


def unpack(archive: Path, folder: Path) -> None:
    """Unpacks a zip or tar archive into a folder, as plain files.

    No link, device or permission is ever made, so no member can lead a later one astray.
    """
    folder.mkdir(parents=True, exist_ok=True)
    total = archive.stat().st_size
    with archive.open("rb") as raw, byte_bar(f"unpacking {archive.name}", total) as bar:
        file: Any = CallbackIOWrapper(lambda size: bar.update(min(size, total - bar.n)), raw, "read")
        try:
            # Not zipfile.is_zipfile, which also says yes to a tar whose last member is a zip.
            members = _tar(file, archive) if tarfile.is_tarfile(archive) else _zip(file, archive, folder)
            for count, (name, size, content) in enumerate(members, 1):
                if count > MAX_MEMBERS:
                    raise InputError(f"{archive} holds over {MAX_MEMBERS:,} files, which is the limit.")
                require_disk_space(folder, size, f"Unpacking {archive.name}")
                path = folder.joinpath(*_parts(name, archive))
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("wb") as output:
                    shutil.copyfileobj(content, output)
        except _DAMAGE as error:
            cause = str(error).splitlines()[0]
            raise DamagedArchive(f"{archive} is not a whole zip or tar archive ({cause}).") from error
        bar.update(total - bar.n)


def _parts(name: str, archive: Path) -> tuple[str, ...]:
    # tarfile's data filter and zipfile's extract would quietly rewrite an absolute name, and not refuse it.
    # Windows' rules are the stricter: either slash divides, and a drive is absolute.
    path = PureWindowsPath(name)
    if path.anchor or ".." in path.parts or not path.parts:
        raise InputError(f"{archive} is unsafe: its member {name!r} would land outside the dataset's folder.")
    return path.parts


def _zip(file: IO[bytes], archive: Path, folder: Path) -> Iterator[tuple[str, int, IO[bytes]]]:
    with zipfile.ZipFile(file) as bundle:
        members = [member for member in bundle.infolist() if not member.is_dir()]
        require_disk_space(folder, sum(member.file_size for member in members), f"Unpacking {archive.name}")
        for member in members:
            try:
                content = bundle.open(member)
            except (RuntimeError, NotImplementedError) as error:
                raise InputError(
                    f"{archive} cannot be unpacked here ({error}). Unpack it yourself."
                ) from error
            with content:
                yield member.filename, member.file_size, content


def _tar(file: IO[bytes], archive: Path) -> Iterator[tuple[str, int, IO[bytes]]]:
    with tarfile.open(fileobj=file, mode="r:*") as bundle:
        for member in bundle:
            if member.isdir():
                continue
            try:
                # A link to another member gives that member's bytes.
                content = bundle.extractfile(member)
            except (KeyError, RecursionError):
                content = None
            if content is None:
                raise InputError(f"{archive} is unsafe: its member {member.name!r} is not a file within it.")
            yield member.name, member.size, content
        # tarfile stops at the last member, and the compressor's checksum comes after that.
        while bundle.fileobj.read(2**20):
            pass
