"""Where a run's metrics go: always to its CSV file, and to W&B on request."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from carom.errors import InputError
from carom.records.metrics import BILLIARD, TUNING, Row, write_metrics
from carom.records.result import Result
from carom.training.settings import RunSettings, WandbSettings


class Tracker:
    """Not a Lightning logger: those count one kind of step, and the CSV one wipes its file on a resume."""

    def __init__(self, path: Path, wandb_run: Any = None) -> None:
        self.path = path
        self.wandb_run = wandb_run
        self.rows: list[Row] = []

    def log(self, row: Row) -> None:
        self.rows.append(row)
        if self.wandb_run is not None:
            self.wandb_run.log({f"{row['stage']}/{key}": row[key] for key in row if key != "stage"})

    def flush(self) -> None:
        write_metrics(self.path, self.rows)

    def conclude(self, result: Result) -> None:
        if self.wandb_run is not None:
            for name in ("target_accuracy", "warmup_accuracy", "cost"):
                values = getattr(result, name) or {}
                self.wandb_run.summary.update({f"{name}/{key}": value for key, value in values.items()})


@contextmanager
def tracking(settings: RunSettings) -> Iterator[Tracker]:
    """Ends the W&B run with the job. Otherwise the jobs of a sweep would merge into one run."""
    if settings.wandb is None:
        yield Tracker(settings.folder.metrics)
        return
    run, exit_code = _start_wandb(settings, settings.wandb), 1
    try:
        for stage in (TUNING, BILLIARD):
            run.define_metric(f"{stage}/*", step_metric=f"{stage}/step")
        yield Tracker(settings.folder.metrics, run)
        exit_code = 0
    finally:
        run.finish(exit_code=exit_code)


def _start_wandb(settings: RunSettings, account: WandbSettings) -> Any:
    import wandb

    group = f"{settings.source.name}-{settings.arch.name}-{settings.method}"
    try:
        return wandb.init(
            project=account.project,
            entity=account.entity,
            # None leaves the choice to WANDB_MODE.
            mode="offline" if account.offline else None,
            dir=settings.folder.path,
            group=group,
            name=f"{group}-{settings.test_domain}-{settings.folder.path.name}",
            # W&B reads a dot as nesting, and "arch" cannot be both a name and a parent.
            config={key.replace(".", "_"): value for key, value in settings.identity().items()},
            reinit="create_new",
        )
    except wandb.Error as error:
        raise InputError(
            f"W&B could not start ({str(error).strip().rstrip('.')}). Run `wandb login`, or pass "
            "logger.offline=true and upload later with `wandb sync`."
        ) from error
