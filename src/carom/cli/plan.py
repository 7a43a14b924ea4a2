"""From a composed config to checked settings. No config goes below this, and no torch is loaded for it."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar

from hydra.utils import get_class
from omegaconf import DictConfig, OmegaConf

from carom.data.source import DataSource
from carom.errors import InputError, require_flag
from carom.geometry.settings import BilliardSettings
from carom.models.architecture import Architecture
from carom.models.locate import locate_weights
from carom.training.settings import Hardware, NamedMethod, RunSettings, Schedule, Tuning, WandbSettings

T = TypeVar("T")


def data_source(config: DictConfig) -> DataSource:
    values = _plain(config, "dataset")
    # Only the paper preset reads this one.
    values.pop("eval_every", None)
    for key in ("name", "root"):
        if values.get(key) is not None:
            values[key] = str(values[key])
    return _build(DataSource, values, "dataset")


def plan_run(config: DictConfig) -> RunSettings:
    """Checks the cheap things first. Without a `test_domain`, holds out the dataset's last domain."""
    # Checked whatever the method, so that a bad value is never passed over in silence.
    billiard = BilliardSettings(**{key: _plain(config, key) for key in BilliardSettings.__annotations__})
    schedule = Schedule(**{key: _plain(config, key) for key in Schedule.__annotations__})
    arch = _build(Architecture, _plain(config, "arch"), "arch")
    hardware = _build(Hardware, _plain(config, "trainer"), "trainer")
    tuning = _build(Tuning, _plain(config, "tuning"), "tuning")
    logger = _plain(config, "logger")
    wandb = _build(WandbSettings, logger, "logger") if logger.pop("name") == "wandb" else None
    method = _plain(config, "method")
    plays_billiards = "_target_" not in method
    minibatch = _minibatch(config, "warmup" if plays_billiards else "method")
    require_flag("download", config.download)
    if config.output_dir is None:
        raise InputError("output_dir must name a folder.")

    source = data_source(config)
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
    )


def check_sweep(configs: Iterable[DictConfig]) -> None:
    """A mistake in the last job should not surface hours after the first began."""
    roots: dict[Path, str | None] = {}
    for settings in map(plan_run, configs):
        root = settings.source.root
        if (other := roots.setdefault(settings.folder.path, root)) != root:
            raise InputError(
                f"The datasets in {other} and {root} are both named {settings.source.name!r}, so their runs "
                "would share folders. Sweep each by itself, with its own dataset.name."
            )


def _minibatch(config: DictConfig, key: str) -> NamedMethod:
    arguments = _plain(config, key)
    name, target = arguments.pop("name"), arguments.pop("_target_", None)
    if target is None:
        raise InputError(f"{key} must be a minibatch method, such as sam or erm, not {name}.")
    return NamedMethod(name, _build(get_class(target), arguments, key), arguments)


def _plain(config: DictConfig, key: str) -> Any:
    value = config[key]
    return OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value


def _build(kind: type[T], values: dict[str, Any], key: str) -> T:
    try:
        return kind(**values)
    except TypeError as error:
        raise InputError(f"The config's {key} section has a wrong or missing key: {error}.") from error
