"""Where metrics go: a run's always to its CSV file, and a run's or an analysis' to W&B on request."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from carom.config.settings import RunSettings
from carom.engine.wandb_run import Labels, WandbRun, against, log_once, wandb_run
from carom.records.measurement import Measurement
from carom.records.metrics import BILLIARD, TUNING, Row, write_metrics
from carom.records.result import Result

_RESULT_COLUMNS = ["dataset", "arch", "method", "test_domain", "seed"]


class Tracker:
    """Not a Lightning logger: those count one kind of step, and the CSV one wipes its file on a resume."""

    def __init__(self, path: Path | None, wandb: WandbRun | None = None) -> None:
        self.path = path
        self.wandb = wandb or WandbRun(None)
        self.rows: list[Row] = []

    def log(self, row: Row) -> None:
        self.rows.append(row)
        values = {f"{row['stage']}/{key}": row[key] for key in row if key != "stage"}
        self.wandb.attempt(lambda run: run.log(values))

    def flush(self) -> None:
        if self.path is not None:
            write_metrics(self.path, self.rows)

    def conclude(self, result: Result) -> None:
        self.wandb.attempt(partial(_log_result, result))


@contextmanager
def tracking(settings: RunSettings) -> Iterator[Tracker]:
    if settings.wandb is None:
        yield Tracker(settings.folder.metrics)
        return
    with wandb_run(settings.wandb, _labels(settings)) as guarded:
        for stage in (TUNING, BILLIARD):
            guarded.attempt(partial(against, section=stage, step="step"))
        yield Tracker(settings.folder.metrics, guarded)


def publish(settings: RunSettings, measurements: Sequence[Measurement], images: Mapping[str, Path]) -> None:
    """Logs an analysis once it is stored, and only once to each project."""
    if measurements:
        what = {found.kind: found.settings for found in measurements}
        log_once(settings.wandb, _labels(settings), what, partial(_log_analysis, measurements, images))


def _labels(settings: RunSettings) -> Labels:
    group = f"{settings.source.name}-{settings.arch.name}-{settings.method}"
    return Labels(
        settings.folder.path,
        group,
        "analysis" if settings.study else "train",
        f"{group}-{settings.test_domain}-{settings.folder.path.name}",
        settings.identity() | {"uses_target": "labels" if settings.study else "none"},
    )


def _log_result(result: Result, run: Any) -> None:
    import wandb

    for name in ("target_accuracy", "warmup_accuracy", "cost"):
        run.summary.update({f"{name}/{key}": value for key, value in (getattr(result, name) or {}).items()})
    place, warmup = [getattr(result, name) for name in _RESULT_COLUMNS], result.warmup_accuracy or {}
    rows = [[*place, rule, accuracy, warmup.get(rule)] for rule, accuracy in result.target_accuracy.items()]
    run.log({"results": wandb.Table([*_RESULT_COLUMNS, "rule", "target_accuracy", "warmup_accuracy"], rows)})


def _log_analysis(measurements: Sequence[Measurement], images: Mapping[str, Path], run: Any) -> None:
    """Curves go as scalars against their own first column, so that panels can group and average runs."""
    import wandb

    for found in measurements:
        # A landscape is no curve, and goes as its picture.
        for name, table in found.tables.items() if found.kind != "landscape" else ():
            against(run, name, next(iter(table[0])))
            for row in table:
                run.log({f"{name}/{key}": value for key, value in row.items() if value is not None})
        run.summary.update({f"{found.kind}/{key}": value for key, value in found.summary.items()})
    if images:
        run.log({f"figures/{kind}": wandb.Image(str(path)) for kind, path in images.items()})
