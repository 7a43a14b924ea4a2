"""Sending a sweep's jobs through submitit, and waiting for every one of them.

Hydra's own launcher submits one array of any size, and gives up on all its jobs when one is lost.
"""

import logging
import time
from collections.abc import Sequence
from typing import Any

import submitit
from hydra.core.singleton import Singleton
from hydra_plugins.hydra_submitit_launcher.config import BaseQueueConf
from hydra_plugins.hydra_submitit_launcher.submitit_launcher import BaseSubmititLauncher
from omegaconf import OmegaConf
from submitit.core.utils import FailedJobError, FailedSubmissionError, UncompletedJobError

from carom.cli.hydra_app import Failure
from carom.errors import InputError, reason_of
from carom.progress import progress_bar

log = logging.getLogger(__name__)

# SLURM's default MaxArraySize is 1,001.
MOST_IN_AN_ARRAY = 1000
_LOG_LINES = 5


def run_array(launcher: BaseSubmititLauncher, batch: Sequence[list[str]], first_number: int) -> list[Any]:
    """Submits the jobs as one array. Returns each one's value, or its Failure if it was lost."""
    jobs = _submit(launcher, batch, first_number)
    array = jobs[0].job_id.partition("_")[0]
    log.info(f"Submitted {len(jobs)} jobs as {array}. Their logs are in {jobs[0].paths.folder.parent}.")
    try:
        with progress_bar("waiting", "jobs", len(waiting := list(jobs))) as bar:
            while waiting := [job for job in waiting if not job.done()]:
                bar.update(len(jobs) - len(waiting) - bar.n)
                time.sleep(1)
            bar.update(len(jobs) - bar.n)
    except BaseException:
        log.warning(
            f"The submitted jobs are still running. Wait for them, or end them with `scancel {array}`."
        )
        raise
    return [_outcome(job, overrides) for job, overrides in zip(jobs, batch, strict=True)]


def _submit(launcher: BaseSubmititLauncher, batch: Sequence[list[str]], first_number: int) -> list[Any]:
    # By name, since Hydra loads each plugin's module anew, and its classes with it.
    cluster = "local" if type(launcher).__name__ == "LocalLauncher" else "slurm"
    # submitit wants a cluster's name before each option that only it has.
    common = OmegaConf.structured(BaseQueueConf)
    options = {key if key in common else f"{cluster}_{key}": value for key, value in launcher.params.items()}
    folder, retries = options.pop("submitit_folder"), f"{cluster}_max_num_timeout"
    try:
        executor = submitit.AutoExecutor(
            folder, cluster, **({retries: options.pop(retries)} if retries in options else {})
        )
    except RuntimeError as error:
        raise InputError(
            f"SLURM is not usable here ({reason_of(error)}). Run the command on a cluster's login node, or "
            "use hydra/launcher=gpus on this machine."
        ) from error
    executor.update_parameters(**options)
    state = Singleton.get_state()
    try:
        with executor.batch():
            return [
                executor.submit(launcher, overrides, "hydra.sweep.dir", number, f"job_{number}", state)
                for number, overrides in enumerate(batch, first_number)
            ]
    except (FailedJobError, FailedSubmissionError) as error:
        raise InputError(
            f"SLURM refused {len(batch)} jobs, and none of them was started: {str(error).strip()}\n"
            "Mend the hydra.launcher settings. For a limit on arrays, lower hydra.sweeper.max_batch_size."
        ) from error


def _outcome(job: Any, overrides: list[str]) -> Any:
    try:
        # A run on several machines has a task for each rank, and all return the same.
        return job.results()[0].return_value
    except UncompletedJobError:
        first = job.task(0) if job.num_tasks > 1 else job
        tail = ((first.stderr() or first.stdout() or "").strip().splitlines())[-_LOG_LINES:]
        cause = f"Job {job.job_id} ended as {job.state}, with no result. Its log is {first.paths.stdout}"
        return Failure(overrides, "\n    ".join([cause, *tail]))
