"""Users' text in CSV files."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from carom.records.files import write_bytes


def escape_formula(cell: object) -> object:
    """A spreadsheet would run text that starts like a formula. An apostrophe before it keeps it text."""
    formula = (
        isinstance(cell, str) and re.match(r"\s*[=+@-]", cell) and not re.fullmatch(r"[+-]?[\d.]*", cell)
    )
    return f"'{cell}" if formula else cell


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(map(escape_formula, row) for row in rows)
    return text.getvalue()


FORMAT = 1


def write_confusion(
    path: Path, classes: Sequence[str], labels: Sequence[int], predictions: Mapping[str, Sequence[int]]
) -> None:
    def rows() -> Iterator[list[object]]:
        yield ["rule", "class", "images", "accuracy", *(f"predicted/{name}" for name in classes), "format"]
        for rule, predicted in predictions.items():
            pairs = Counter(zip(labels, predicted, strict=True))
            for label, name in enumerate(classes):
                counts = [pairs[label, other] for other in range(len(classes))]
                images = sum(counts)
                yield [rule, name, images, counts[label] / images if images else "", *counts, FORMAT]

    write_bytes(path, csv_text(rows()).encode(errors="backslashreplace"))
