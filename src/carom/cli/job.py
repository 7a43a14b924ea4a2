"""What the commands that take overrides do before and around each job."""

import gc
import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib import import_module

from omegaconf import DictConfig, OmegaConf

from carom.cli.hydra_app import run_app
from carom.cli.sweep import Job, describe
from carom.config.datasets import Datasets
from carom.config.plan import plan_run, require_members
from carom.config.settings import RunSettings
from carom.engine.settings import JobSettings

log = logging.getLogger(__name__)


def run_jobs(command: str, job: Callable[[DictConfig], object], arguments: Sequence[str]) -> None:
    """Adds --dry-run to Hydra's flags, and lets a named sweep do without -m."""
    typed = ["dry_run=true"] * ("--dry-run" in arguments) + [
        word for word in arguments if word != "--dry-run"
    ]
    named = any(argument.startswith("sweep=") for argument in typed)
    decided = {"-m", "--multirun", "-c", "--cfg", "-i", "--info", "-h", "--help"} & {*typed}
    run_app(command, job, [*typed, "-m"] if named and not decided else typed)


def prepare(config: DictConfig) -> RunSettings | None:
    """The job's settings, with its dataset at hand. None after a dry run."""
    datasets = Datasets()
    settings = plan_run(config, datasets)
    require_members(settings)
    if config.dry_run:
        print(describe([Job([str(settings.folder.path)], settings)], datasets))
        return None
    datasets.download_missing()
    why = " (its last domain; choose another with test_domain=, or each in turn with -m)"
    held_out = " and ".join(filter(None, (settings.test_domain, settings.val_domain)))
    log.info(f"Holding out {held_out} of {settings.source.name}{why * (config.test_domain is None)}.")
    log.info(f"{'Analysis' if settings.study else 'Run'} folder: {settings.folder.path}")
    return settings


def resolved_text(config: DictConfig, settings: JobSettings) -> str:
    resolved = OmegaConf.to_container(config, resolve=True)
    assert isinstance(resolved, dict)
    # A job may have chosen these itself.
    resolved |= {key: getattr(settings, key) for key in ("test_domain", "target") if key in resolved}
    if isinstance(settings.arch.pretrained, str) and settings.weights:
        # An export may be made from another working folder.
        resolved["arch"]["pretrained"] = str(settings.weights.absolute())
    return OmegaConf.to_yaml(resolved)


@contextmanager
def working() -> Iterator[None]:
    _load_libraries()
    with warnings.catch_warnings():
        _quiet_lightning()
        warnings.showwarning = lambda message, *_: log.warning(f"warning: {message}")
        # Trainers and modules refer to each other, and this job needs the memory of the one before.
        gc.collect()
        yield


@cache
def _load_libraries() -> None:
    """Torch and Lightning make millions of objects that never die; not collecting them saves seconds."""
    gc.disable()
    try:
        import_module("carom.api.run")
    finally:
        gc.freeze()
        gc.enable()


def _quiet_lightning() -> None:
    """Its banners and advice concern Trainer arguments that our users do not set."""
    for name in ("lightning", "lightning.pytorch", "lightning.fabric", "timm"):
        logging.getLogger(name).setLevel(logging.WARNING)
    warnings.filterwarnings("ignore", module=r"lightning\.")
