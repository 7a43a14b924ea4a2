"""Manifests and list files as text, within limits."""

import io
import json
import re
from pathlib import Path

from carom.data.layouts.layout import MAX_ROWS
from carom.errors import InputError

MAX_TEXT_BYTES = 2**30


def read_text(path: Path) -> str:
    data = read_bounded(path)
    if (lines := max(data.count(b"\n"), data.count(b"\r"))) > MAX_ROWS + 100:
        raise InputError(
            f"{path} has {lines:,} lines, and the limit is {MAX_ROWS:,} rows. List fewer images."
        )
    try:
        # UTF-8, 16 or 32. Statistical detectors take UTF-8 with a few odd names for something else.
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        # What Excel's plain CSV is in western Europe and America. Other code pages cannot be told from it.
        text = data.decode("cp1252", errors="replace")
    if "\0" in text or "\ufffd" in text:
        raise InputError(f"{path} is not text in an encoding that carom reads. Save it as UTF-8.")
    # Joining files leaves their byte-order marks in the middle, and DOS tools end a file with Ctrl-Z.
    return text.replace("\ufeff", "").rstrip("\x1a")


def lines_of(text: str) -> io.StringIO:
    """The text's lines, which end in LF, CRLF or CR.

    `splitlines` would also break at characters that a file name may hold.
    """
    return io.StringIO(text, newline=None)


def read_bounded(path: Path) -> bytes:
    if (size := path.stat().st_size) > MAX_TEXT_BYTES:
        raise InputError(
            f"{path} has {size / 2**30:.1f} GiB, and the limit is {MAX_TEXT_BYTES // 2**30} GiB. "
            "Drop the columns that carom does not need, or list fewer images."
        )
    return path.read_bytes()


def glimpse(path: Path) -> str:
    """The ASCII of a file's start, in any encoding: enough to tell what kind of file it is."""
    try:
        with path.open("rb") as file:
            return re.sub(rb"[\0\x80-\xff]", b"", file.read(2**16)).decode()
    except OSError:
        return ""
