"""Accuracy by class on the held-out domains, from the chosen runs' confusion.csv."""

import csv
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import takewhile

import numpy as np
from numpy.typing import NDArray

from carom.records.folder import RunFolder
from carom.report.document import Block, Heading, Paragraph, Table
from carom.report.held_out.standings import DatasetStandings, Standings
from carom.report.runs import Run
from carom.report.scores import NONE

_MOST_CLASSES = 12
_UNREADABLE = (OSError, ValueError, OverflowError, csv.Error)

Matrices = dict[str, NDArray[np.int64]]


def confusions(found: DatasetStandings, label: str) -> Matrices:
    """A row's confusion matrix on each held-out domain, summed over seeds. Empty if a run has none."""
    matrices = {}
    for domain, choices in found.scores[label].choices.items():
        with suppress(*_UNREADABLE):
            if choices:
                matrices[domain] = np.sum([_read(choice.run) for choice in choices.values()], axis=0)
            continue
        return {}
    return matrices


def class_accuracy(matrix: NDArray[np.int64]) -> NDArray[np.float64]:
    """Each class's accuracy, or NaN where it has no images."""
    images = matrix.sum(1)
    return np.divide(matrix.diagonal(), images, out=np.full(len(matrix), np.nan), where=images > 0)


def class_blocks(found: Standings) -> Iterator[Block]:
    """A table for each dataset's best row. `found` must be under `source_val`."""
    most = _MOST_CLASSES if len(found.datasets) <= 2 else _MOST_CLASSES // 2
    blocks = [own for each in found.datasets if (own := _table(each, found.baseline, most) or _damage(each))]
    if blocks:
        yield Heading(3, "By class")
        yield Paragraph(
            f"The best method's accuracy (%) under source_val over all seeds, on its {most} weakest "
            "classes at most. The last column has the commonest mistake, and its share of the class's images."
        )
        yield from blocks


def _read(run: Run) -> NDArray[np.int64]:
    """Reads the matrix of `source_val`, which comes first."""
    with RunFolder(run.path).confusion.open(encoding="utf-8", newline="") as file:
        header, count = next(lines := csv.reader(file), []), len(run.classes)
        places = [place for place, name in enumerate(header) if name.startswith("predicted/")]
        rows = list(takewhile(lambda line: line[:1] == ["source_val"], lines))
    if not count or len(places) != count or [len(row) for row in rows] != [len(header)] * count:
        raise ValueError("the file is not this run's")
    return np.array([[int(row[place]) for place in places] for row in rows], dtype=np.int64)


def _damage(found: DatasetStandings) -> Paragraph | None:
    """Names the file that keeps a dataset's table out. Early runs have none, which is no damage."""
    for choice in found.choices(found.mean.ranking[0]) if found.mean.ranking else ():
        try:
            with suppress(FileNotFoundError):
                _read(choice.run)
        except _UNREADABLE:
            path = RunFolder(choice.run.path).confusion
            return Paragraph(f"{found.title} has no table, since {path} is not as carom wrote it.")
    return None


def _table(found: DatasetStandings, baseline: str | None, most: int) -> Table | None:
    if not found.mean.ranking or not (matrices := confusions(found, best := found.mean.ranking[0])):
        return None
    classes = found.choices(best)[0].run.classes
    columns = {domain: class_accuracy(matrix) for domain, matrix in matrices.items()}
    mean = _mean(list(columns.values()))
    cells = [(domain, _percent(values, ".1f")) for domain, values in columns.items()]
    if len(columns) > 1:
        cells.append(("mean", _percent(mean, ".1f")))
    if baseline is not None and baseline != best and baseline in found.scores:
        theirs = confusions(found, baseline)
        if theirs.keys() == columns.keys() and all(len(each) == len(classes) for each in theirs.values()):
            gaps = mean - _mean([class_accuracy(matrix) for matrix in theirs.values()])
            cells.append((f"minus {baseline}", _percent(gaps, "+z.1f")))
    total = np.sum(list(matrices.values()), axis=0)
    weakest = [place for place in np.argsort(mean, kind="stable") if not np.isnan(mean[place])]
    rows = [
        [classes[place], *(column[place] for _, column in cells), _mistake(total[place], place, classes)]
        for place in weakest[:most]
    ]
    return Table([[f"{best} on {found.title}", *(name for name, _ in cells), "most taken for"], *rows])


def _mean(columns: Sequence[NDArray[np.float64]]) -> NDArray[np.float64]:
    """Averages over the domains that have a class."""
    return np.asarray(np.ma.masked_invalid(columns).mean(0).filled(np.nan))


def _percent(values: NDArray[np.float64], form: str) -> list[str]:
    return [NONE if np.isnan(value) else format(100 * value, form) for value in values]


def _mistake(counts: NDArray[np.int64], own: int, classes: Sequence[str]) -> str:
    wrong = np.where(np.arange(len(counts)) == own, 0, counts)
    return f"{classes[int(wrong.argmax())]} ({wrong.max() / counts.sum():.0%})" if wrong.any() else NONE
