"""Stored results with chosen accuracies, and reading a report's CSV."""

import csv
import io
from pathlib import Path

from carom.records.folder import RunFolder
from carom.records.result import Result, write_result
from carom.records.selection import Candidate

SETTINGS = {
    "dataset": "mine",
    "arch": "tiny",
    "arch.image_size": 28,
    "tuning": "deep",
    "method": "erm",
    "seed": 0,
    "test_domain": "c",
    "max_images": None,
}


def store(steps, domains="abc", warmup_steps=(), data=(), uses_target="none", root="runs", **changes):
    """A step is (the sources' out accuracy, the target's in, the target's out), or a Candidate."""
    settings = SETTINGS | changes
    target = settings["test_domain"]

    def candidates(rows):
        return [
            row
            if isinstance(row, Candidate)
            else Candidate("tuning", step, dict.fromkeys(domains, row[0]) | {target: row[2]}, row[1])
            for step, row in enumerate(rows)
        ]

    result = Result(
        **{key: settings[key] for key in ("dataset", "arch", "method", "test_domain", "seed")},
        warmup=settings.get("warmup"),
        val_domain=settings.get("val_domain"),
        settings=settings,
        uses_target=uses_target,
        target_accuracy={},
        candidates=candidates(steps),
        warmup_accuracy=None,
        warmup_candidates=candidates(warmup_steps),
        billiard=None,
        data={"fingerprint": "f", "content": "c", "domains": {name: {} for name in domains}} | dict(data),
        cost={"seconds": 60.0, "loss_passes": 3, "gradient_passes": 2},
        versions={},
    )
    folder = RunFolder.of(Path(root), settings)
    write_result(folder.result, result)
    return folder


def flat(accuracy):
    return [(0.5, accuracy, 0.5)]


def rows_of(outcome, **wanted):
    assert outcome.code == 0, outcome.err
    return [row for row in csv.DictReader(io.StringIO(outcome.out)) if wanted.items() <= row.items()]


def figure(outcome, column="value", quantity="accuracy", rule="source_val", **wanted):
    [row] = rows_of(outcome, quantity=quantity, rule=rule, **wanted)
    return float(row[column])


def problems(outcome):
    return [row["note"] for row in rows_of(outcome, quantity="problem")]
