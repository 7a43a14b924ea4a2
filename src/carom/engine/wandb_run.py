"""A W&B run that can fail at any time, and takes nothing else with it."""

import logging
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import WandbLogger

from carom.engine.settings import WandbSettings
from carom.errors import InputError, reason_of
from carom.records.identity import digest

log = logging.getLogger(__name__)

# W&B's own default is to wait for ever at the end, if the server has gone.
START_SECONDS, FINISH_SECONDS = 30.0, 60.0
_SYNC = "`wandb sync` uploads what is in {}."


@dataclass(frozen=True)
class Labels:
    """What a logged job is called, its settings, and the `folder` that holds its files."""

    folder: Path
    group: str
    job_type: str
    name: str
    config: dict[str, Any]


class GuardedWandbLogger(WandbLogger):
    """Lightning's logger for a run that has started, or for None. After one failure, it does nothing."""

    def __init__(self, run: Any) -> None:
        super().__init__(experiment=run)
        self.run, self.failed = run, run is None

    def attempt(self, action: Callable[[], object]) -> None:
        if self.failed:
            return
        try:
            action()
        except Exception as error:  # The client raises its transport's errors as well as its own.
            self.failed = True
            log.warning(
                f"W&B failed ({reason_of(error)}). The job goes on without it, and its files are whole."
            )

    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        self.attempt(partial(super().log_metrics, metrics, step))

    def plot_against(self, section: str, axis: str) -> None:
        self.attempt(lambda: self.run.define_metric(f"{section}/*", step_metric=f"{section}/{axis}"))

    def log_figures(self, images: Mapping[str, Path]) -> None:
        import wandb

        if images:
            self.attempt(
                lambda: self.run.log({f"figures/{name}": wandb.Image(str(images[name])) for name in images})
            )


@contextmanager
def wandb_run(settings: WandbSettings, labels: Labels) -> Iterator[GuardedWandbLogger]:
    """Opens a W&B run, and ends it with the job, so that the jobs of a sweep do not merge."""
    guarded, exit_code = GuardedWandbLogger(_start(settings, labels)), 1
    try:
        yield guarded
        exit_code = 0
    finally:
        try:
            if guarded.run is not None:
                guarded.run.finish(exit_code=exit_code)
        except Exception as error:
            log.warning(f"W&B did not finish ({reason_of(error)}). {_SYNC.format(labels.folder / 'wandb')}")


def log_once(
    settings: WandbSettings,
    labels: Labels,
    what: dict[str, Any],
    action: Callable[[GuardedWandbLogger], object],
) -> None:
    """Logs work that is already stored, once to each project. `what` tells it from other work there."""
    if (receipt := labels.folder / "wandb" / f".logged-{digest(asdict(settings) | what)}").exists():
        return
    with wandb_run(settings, labels) as guarded:
        action(guarded)
    if not guarded.failed and not guarded.run.disabled:
        receipt.parent.mkdir(exist_ok=True)
        receipt.touch()


def _start(settings: WandbSettings, labels: Labels) -> Any:
    """Starts a run, offline if need be. Only a missing key or a wrong setting stops the job."""
    import wandb

    if not settings.offline:
        try:
            # None leaves the choice to WANDB_MODE.
            return _init(settings, labels, None)
        except Exception as error:
            if isinstance(error, wandb.errors.UsageError):
                raise InputError(
                    f"W&B could not start ({reason_of(error)}). Run `wandb login`, or pass "
                    "logger.offline=true and upload later with `wandb sync`."
                ) from error
            later = _SYNC.format(labels.folder / "wandb")
            log.warning(f"W&B did not take the run ({reason_of(error)}), so this job logs offline. {later}")
    try:
        return _init(settings, labels, "offline")
    except Exception as error:
        log.warning(f"W&B could not start ({reason_of(error)}). The job goes on without it.")
        return None


def _init(settings: WandbSettings, labels: Labels, mode: Any) -> Any:
    import wandb

    limits: dict[str, Any] = {"init_timeout": START_SECONDS, "finish_timeout": FINISH_SECONDS}
    unset = {name: seconds for name, seconds in limits.items() if f"WANDB_{name.upper()}" not in os.environ}
    return wandb.init(
        project=settings.project,
        entity=settings.entity,
        mode=mode,
        dir=labels.folder,
        group=labels.group,
        job_type=labels.job_type,
        name=labels.name,
        # W&B reads a dot as nesting, and "arch" cannot be both a name and a parent.
        config={key.replace(".", "_"): value for key, value in labels.config.items()},
        reinit="create_new",
        settings=wandb.Settings(finish_timeout_raises=True, **unset),
    )
