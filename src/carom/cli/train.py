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
from carom.cli.plan import plan_run
from carom.records.result import Result
from carom.report.summary import summarise

log = logging.getLogger(__name__)


def main(arguments: Sequence[str]) -> None:
    run_app("train", train, arguments)


def train(config: DictConfig) -> Result:
    datasets = Datasets()
    settings = plan_run(config, datasets)
    datasets.download_missing()
    why = " (its last domain; choose another with test_domain=, or each in turn with -m)"
    log.info(
        f"Holding out {settings.test_domain} of {settings.source.name}{why * (config.test_domain is None)}."
    )
    log.info(f"Run folder: {settings.folder.path}")

    _load_libraries()
    from carom.training.run import run

    resolved = OmegaConf.to_container(config, resolve=True)
    assert isinstance(resolved, dict)
    with warnings.catch_warnings():
        _quiet_lightning()
        warnings.showwarning = lambda message, *_: log.warning(f"warning: {message}")
        result = run(settings, OmegaConf.to_yaml(resolved | {"test_domain": settings.test_domain}))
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
