"""From a composed config to checked settings. No config goes below this, and no torch is loaded for it."""

from collections.abc import Iterable
from pathlib import Path

from hydra.utils import get_class
from omegaconf import DictConfig

from carom.cli.datasets import Datasets
from carom.cli.sections import build, plain
from carom.errors import InputError, require_flag
from carom.geometry.settings import BilliardSettings
from carom.models.architecture import Architecture
from carom.models.locate import locate_weights
from carom.training.settings import Hardware, NamedMethod, RunSettings, Schedule, Tuning, WandbSettings


def plan_run(config: DictConfig, datasets: Datasets | None = None) -> RunSettings:
    """Checks the cheap things first, and downloads no data. Holds out the last domain unless told which."""
    # Checked whatever the method, so that a bad value is never passed over in silence.
    billiard = BilliardSettings(**{key: plain(config, key) for key in BilliardSettings.__annotations__})
    schedule = Schedule(**{key: plain(config, key) for key in Schedule.__annotations__})
    arch = build(Architecture, plain(config, "arch"), "arch")
    hardware = build(Hardware, plain(config, "trainer"), "trainer")
    tuning = build(Tuning, plain(config, "tuning"), "tuning")
    logger = plain(config, "logger")
    wandb = build(WandbSettings, logger, "logger") if logger.pop("name") == "wandb" else None
    method = plain(config, "method")
    plays_billiards = "_target_" not in method
    minibatch = _minibatch(config, "warmup" if plays_billiards else "method")
    require_flag("download", config.download)
    if config.output_dir is None:
        raise InputError("output_dir must name a folder.")

    source = (datasets or Datasets()).checked(config)
    asked = config.test_domain
    return RunSettings(
        source=source,
        test_domain=source.domain_names()[-1] if asked is None else source.resolve_domain(str(asked)),
        seed=config.seed,
        arch=arch,
        weights=locate_weights(arch, config.download),
        tuning=tuning,
        method=method["name"],
        minibatch=minibatch,
        schedule=schedule,
        billiard=billiard if plays_billiards else None,
        sample_size=config.sample_size,
        hardware=hardware,
        wandb=wandb,
        output_dir=Path(str(config.output_dir)).expanduser(),
        cache_gb=config.cache_gb,
    )


def check_sweep(configs: Iterable[DictConfig], datasets: Datasets) -> None:
    """A mistake in the last job should not surface hours after the first began."""
    roots: dict[Path, str | None] = {}
    for config in configs:
        settings = plan_run(config, datasets)
        root = settings.source.root
        if (other := roots.setdefault(settings.folder.path, root)) != root:
            raise InputError(
                f"The datasets in {other} and {root} are both named {settings.source.name!r}, so their runs "
                "would share folders. Sweep each by itself, with its own dataset.name."
            )
    datasets.download_missing()


def _minibatch(config: DictConfig, key: str) -> NamedMethod:
    arguments = plain(config, key)
    name, target = arguments.pop("name"), arguments.pop("_target_", None)
    if target is None:
        raise InputError(f"{key} must be a minibatch method, such as sam or erm, not {name}.")
    return NamedMethod(name, build(get_class(target), arguments, key), arguments)
