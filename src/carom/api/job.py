"""From a composed config to a job that can start: checked settings, and its data at hand."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from typing import Generic, NamedTuple, TypeVar

from omegaconf import DictConfig, OmegaConf

from carom.config.datasets import Datasets
from carom.config.plan import plan_run, require_members
from carom.config.settings import RunSettings
from carom.config.sweep import Job, describe, require_unedited
from carom.config.transfer_plan import plan_transfer
from carom.config.unused_keys import warn_of_unused_keys
from carom.config.whole_numbers import make_whole
from carom.engine.cluster import is_main_process, placement, under_torchrun
from carom.engine.settings import JobSettings
from carom.errors import InputError
from carom.progress import silence
from carom.records.folder import RunFolder
from carom.records.result import Result, read_result
from carom.transfer.settings import TransferSettings

log = logging.getLogger(__name__)

S = TypeVar("S", bound=JobSettings)


class Prepared(NamedTuple, Generic[S]):
    """A job that can start: its settings, and the text of its config.yaml."""

    settings: S
    config_text: str


def prepare_run(config: DictConfig) -> Prepared[RunSettings] | None:
    """Plans a run or an analysis. A dry run prints its state, and gives None."""
    make_whole(config)
    settings = plan_run(config, datasets := Datasets())
    require_members(settings)
    if not _made_ready(config, settings, datasets, shared=settings.analysis is None):
        return None
    if held_out := " and ".join(filter(None, (settings.test_domain, settings.val_domain))):
        why = " (its last domain; choose another with test_domain=, or each in turn with -m)"
        log.info(
            f"Holding out {held_out} of {settings.source.name}{why if config.test_domain is None else ''}."
        )
    else:
        log.info(f"Training on every domain of {settings.source.name}, and holding out none.")
    log.info(f"{'Analysis' if settings.analysis else 'Run'} folder: {settings.folder.path}")
    return Prepared(settings, _config_text(config, settings))


def prepare_transfer(config: DictConfig) -> Prepared[TransferSettings] | None:
    """Plans a transfer. A dry run prints its state, and gives None."""
    make_whole(config)
    settings = plan_transfer(config, datasets := Datasets())
    if not _made_ready(config, settings, datasets, shared=False):
        return None
    settings.suite.require_all()
    why = ""
    if config.target is None and len(settings.suite.names) > 1:
        why = " (the first task; choose another with target=, or each in turn with -m)"
    log.info(f"The target is {settings.target}{why}.")
    log.info(f"Transfer folder: {settings.folder.path}")
    return Prepared(settings, _config_text(config, settings))


def dry_run(jobs: Sequence[Job], datasets: Datasets) -> str:
    """Lists the jobs, and estimates the cost of those that train."""
    lines = [describe(jobs, datasets)]
    if runs := [job.settings for job in jobs if job.command == "train" and job.settings.state != "finished"]:
        # Only now, since it loads torch.
        from carom.api.estimate import estimate

        lines += estimate([run for run in runs if isinstance(run, RunSettings)])
    return "\n".join(lines)


def finished_draws(jobs: Sequence[Job]) -> dict[int, Result]:
    """The results of a search's finished draws, by their place in `jobs`. They need not be started.

    To start a finished job checks its data and code, which takes hours for a large search. Setting 0 is
    still started, and so checks them for the draws that record the same.
    """
    # The ranks of a run must all start the same jobs, and may not all see its folder.
    if (hardware := jobs[0].settings.hardware).num_nodes > 1 or placement(hardware) is not None:
        return {}
    found, defaults = {}, dict[object, RunFolder]()
    for place, (_, run) in enumerate(jobs):
        if not isinstance(run, RunSettings) or (folder := run.folder).state != "finished":
            continue
        kin = folder.path.parent, run.seed, run.val_domain, run.tuner.name
        if not run.hparams_seed:
            defaults[kin] = folder
        elif kin in defaults and folder.has_origin_of(defaults[kin]):
            # A damaged file fails its own job, and no other.
            with suppress(InputError, OSError):
                found[place] = read_result(folder.result)
    if found:
        log.info(f"Drawn settings that are already finished: {len(found):,} of the {len(jobs):,} jobs.")
    return found


def _made_ready(config: DictConfig, settings: JobSettings, datasets: Datasets, shared: bool) -> bool:
    """Fetches the job's data, or lists the job and returns False. `shared` jobs may have several ranks."""
    if not shared and (under_torchrun() or settings.hardware.num_nodes > 1):
        raise InputError("Analyses and transfers use one process. Leave out torchrun and trainer.num_nodes.")
    if shared and not config.dry_run and not is_main_process(settings.hardware):
        silence()
    warn_of_unused_keys(config)
    if config.dry_run:
        require_unedited(jobs := [Job([str(settings.folder.path)], settings)])
        print(dry_run(jobs, datasets))
        return False
    datasets.download_missing()
    return True


def _config_text(config: DictConfig, settings: JobSettings) -> str:
    resolved = OmegaConf.to_container(config, resolve=True)
    assert isinstance(resolved, dict)
    # A job may have chosen these itself.
    resolved |= {
        key: getattr(settings, key)
        for key in ("test_domain", "target")
        if key in resolved and hasattr(settings, key)
    }
    # What followed from the model's name, so that an export need not look it up again.
    resolved["arch"] |= {key: value for key, value in asdict(settings.arch).items() if value is not None}
    if isinstance(settings.arch.pretrained, str) and settings.weights:
        # An export may be made from another working folder.
        resolved["arch"]["pretrained"] = str(settings.weights.absolute())
    return OmegaConf.to_yaml(resolved)
