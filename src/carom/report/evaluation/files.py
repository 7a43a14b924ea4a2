"""The files that an evaluation is saved as, and telling them from files that must not be replaced."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, fields
from pathlib import Path

from PIL.Image import Image

from carom.errors import InputError
from carom.records.csv_files import csv_text
from carom.records.evaluation import Answers, Results
from carom.records.files import require_replaceable, write_bytes
from carom.report.evaluation.blocks import page_blocks
from carom.report.formats.html import page

FORMAT = 1
_KIND = "carom evaluate"
# No column is named label, so that the file is never taken for a dataset's manifest.
_COLUMNS = ("path", "domain", "true", "predicted", "confidence", "correct", "trained_on", "format")
_MARKS = {".html": f"<title>{_KIND}: ", ".json": f'"kind": "{_KIND}"', ".csv": ",".join(_COLUMNS) + "\n"}


def require_output(path: Path) -> None:
    """Refuses a path with another ending, or with a file that is not an earlier evaluation."""
    if (mark := _MARKS.get(path.suffix.lower())) is None:
        raise InputError(f"An evaluation's name must end in .html, .json or .csv, and {path} does not.")
    require_replaceable(path, f"a file that `{_KIND}` wrote", lambda start: mark.encode() in start)


def write_evaluation(path: Path, results: Results, answers: Answers, thumbnails: Sequence[Image]) -> None:
    """Writes the format that the path ends in. `thumbnails` show the results' mistakes."""
    require_output(path)
    match path.suffix.lower():
        case ".html":
            text = page(f"{_KIND}: {Path(results.model).name}", page_blocks(results, thumbnails))
        case ".json":
            text = _json(results)
        case _:
            text = csv_text(_rows(answers))
    write_bytes(path, text.encode(errors="surrogateescape"))


def _json(results: Results) -> str:
    content = {"kind": _KIND, "format": FORMAT} | {f.name: getattr(results, f.name) for f in fields(Results)}
    # A line for each key. Indenting all would give each cell of the confusion matrix its own line.
    lines = (
        f' "{key}": {json.dumps(value, default=asdict, allow_nan=False)}' for key, value in content.items()
    )
    return "{\n" + ",\n".join(lines) + "\n}\n"


def _rows(answers: Answers) -> Iterator[Sequence[object]]:
    yield _COLUMNS
    names, scored = answers.names, answers.scored
    for place, path in enumerate(answers.paths):
        true, predicted = answers.true[place], answers.predicted[place]
        yield (
            path,
            answers.domains[answers.domain[place]],
            names[true],
            names[predicted],
            round(float(answers.confidence[place]), 6),
            int(true == predicted) if scored[place] else "",
            int(answers.trained_on[place]),
            FORMAT,
        )
