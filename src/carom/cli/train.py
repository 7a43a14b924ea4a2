"""`carom train`."""

import gc
import logging
import warnings
from collections.abc import Sequence
from functools import cache
from importlib import import_module

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from carom.cli.datasets import Datasets
from carom.cli.hydra_app import run_app
from carom.cli.plan import plan_run, require_members
from carom.cli.sweep import Job, describe
from carom.records.result import Result
from carom.report.summary import summarise

log = logging.getLogger(__name__)


def main(arguments: Sequence[str]) -> None:
    typed = ["dry_run=true"] * ("--dry-run" in arguments) + [
        word for word in arguments if word != "--dry-run"
    ]
    named = any(argument.startswith("sweep=") for argument in typed)
    decided = {"-m", "--multirun", "-c", "--cfg", "-i", "--info", "-h", "--help"} & {*typed}
    run_app("train", train, [*typed, "-m"] if named and not decided else typed)


def train(config: DictConfig) -> Result | None:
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
    log.info(f"Run folder: {settings.folder.path}")

    _load_libraries()
    from carom.training.run import run

    resolved = OmegaConf.to_container(config, resolve=True)
    assert isinstance(resolved, dict)
    resolved["test_domain"] = settings.test_domain
    if isinstance(settings.arch.pretrained, str) and settings.weights:
        # An export may be made from another working folder.
        resolved["arch"]["pretrained"] = str(settings.weights.absolute())
    with warnings.catch_warnings():
        _quiet_lightning()
        warnings.showwarning = lambda message, *_: log.warning(f"warning: {message}")
        result = run(settings, OmegaConf.to_yaml(resolved))
    # Trainers and modules refer to each other, and the next job of a sweep needs their memory.
    gc.collect()
    if HydraConfig.get().mode is RunMode.RUN:
        print(f"\n{summarise([result])}")
    return result


@cache
def _load_libraries() -> None:
    """Torch and Lightning make millions of objects that never die; not collecting them saves seconds."""
    gc.disable()
    try:
        import_module("carom.training.run")
    finally:
        gc.freeze()
        gc.enable()


def _quiet_lightning() -> None:
    """Its banners and advice concern Trainer arguments that our users do not set."""
    for name in ("lightning", "lightning.pytorch", "lightning.fabric", "timm"):
        logging.getLogger(name).setLevel(logging.WARNING)
    warnings.filterwarnings("ignore", module=r"lightning\.")
