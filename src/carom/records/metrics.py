"""metrics.csv: a row for each step of each stage, and the names of its columns."""

import csv
import io
from collections.abc import Iterable, Sequence
from pathlib import Path

from carom.records.files import write_bytes
from carom.records.selection import Candidate

FORMAT = 1

Row = dict[str, str | int | float]

TUNING = "tuning"
BILLIARD = "billiard"
PATH = "path"

# Columns that a method may not log to.
RESERVED = ("stage", "step", "loss", "format")

SOURCE_ACCURACY = "source_out_accuracy"
SOURCE_LOSS = "source_out_loss"


def out_accuracy(domain: str) -> str:
    return f"out_accuracy/{domain}"


def row(stage: str, step: int, values: Row, candidate: Candidate | None, held_out: Iterable[str]) -> Row:
    cells: Row = {"stage": stage, "step": step, **values}
    if candidate is not None:
        cells[SOURCE_ACCURACY] = candidate.source_accuracy(*held_out)
        cells |= {out_accuracy(name): value for name, value in candidate.out_accuracy.items()}
    return cells


def read_metrics(path: Path) -> list[Row]:
    with path.open(newline="", encoding="utf-8") as file:
        lines = list(csv.DictReader(file))
    return [
        {
            key: cell if key == "stage" else float(cell)
            for key, cell in line.items()
            if cell and key != "format"
        }
        for line in lines
    ]


def write_metrics(path: Path, rows: Sequence[Row]) -> None:
    """Rewrites the whole file, so that a resumed run neither loses rows nor repeats them."""
    text = io.StringIO()
    columns = dict.fromkeys(column for row in rows for column in row)
    writer = csv.DictWriter(text, [*columns, "format"], lineterminator="\n")
    writer.writeheader()
    writer.writerows({**row, "format": FORMAT} for row in rows)
    write_bytes(path, text.getvalue().encode(errors="backslashreplace"))
