"""Writing CSV files in which users' text stays text, such as a run's confusion.csv."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from carom.records.files import write_bytes


def escape_formula(cell: object) -> object:
    """Puts an apostrophe before text that starts like a formula, which a spreadsheet would run."""
    formula = (
        isinstance(cell, str) and re.match(r"\s*[=+@-]", cell) and not re.fullmatch(r"[+-]?[\d.]*", cell)
    )
    return f"'{cell}" if formula else cell


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(map(escape_formula, row) for row in rows)
    return text.getvalue()


FORMAT = 1


def write_confusion(path: Path, classes: Sequence[str], matrices: Mapping[str, list[list[int]]]) -> None:
    """Writes a row for each rule and true class, with its accuracy and what it was taken for."""

    def rows() -> Iterator[list[object]]:
        yield ["rule", "class", "images", "accuracy", *(f"predicted/{name}" for name in classes), "format"]
        for rule, matrix in matrices.items():
            for label, (name, counts) in enumerate(zip(classes, matrix, strict=True)):
                images = sum(counts)
                yield [rule, name, images, counts[label] / images if images else "", *counts, FORMAT]

    write_bytes(path, csv_text(rows()).encode(errors="backslashreplace"))
