"""Users' text in CSV files."""

import csv
import io
import re
from collections.abc import Iterable


def inert(cell: object) -> object:
    """A spreadsheet would run text that starts like a formula. An apostrophe before it keeps it text."""
    formula = (
        isinstance(cell, str) and re.match(r"\s*[=+@-]", cell) and not re.fullmatch(r"[+-]?[\d.]*", cell)
    )
    return f"'{cell}" if formula else cell


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(map(inert, row) for row in rows)
    return text.getvalue()
