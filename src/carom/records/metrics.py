"""metrics.csv: a row for each step of each stage, and the names of its columns."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path

from carom.records.files import write_bytes

FORMAT = 1

Row = dict[str, str | int | float]

TUNING = "tuning"
BILLIARD = "billiard"

SOURCE_ACCURACY = "source_out_accuracy"


def out_accuracy(domain: str) -> str:
    return f"out_accuracy/{domain}"


def write_metrics(path: Path, rows: Sequence[Row]) -> None:
    """Rewrites the whole file, so that a resumed run neither loses rows nor repeats them."""
    text = io.StringIO()
    columns = dict.fromkeys(column for row in rows for column in row)
    writer = csv.DictWriter(text, [*columns, "format"], lineterminator="\n")
    writer.writeheader()
    writer.writerows({**row, "format": FORMAT} for row in rows)
    write_bytes(path, text.getvalue().encode(errors="backslashreplace"))
