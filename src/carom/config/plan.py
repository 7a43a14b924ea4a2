"""From a composed config to checked settings. No config goes below this, and no torch is loaded for it."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from hydra.utils import get_class
from omegaconf import DictConfig

from carom.billiard.analysis.settings import AnalysisConfig, AnalysisSettings
from carom.billiard.settings import BilliardSettings
from carom.config.compose import build, plain
from carom.config.datasets import Datasets
from carom.config.settings import NamedMethod, RunSettings
from carom.engine.settings import Hardware, Schedule, WandbSettings
from carom.errors import InputError, require_choice, require_flag
from carom.methods.diwa import DiWA
from carom.methods.interface import Method
from carom.methods.zero_shot import ZeroShot
from carom.models.backbones.locate import locate_weights
from carom.models.settings import Architecture, Tuning
from carom.records.folder import RunFolder
from carom.records.measurement import ANALYSIS
from carom.records.members import find_members


def plan_run(config: DictConfig, datasets: Datasets | None = None) -> RunSettings:
    """Checks the cheap things first, and downloads no data. Holds out the last domain unless told which."""
    # Checked whatever the method, so that a bad value is never passed over in silence.
    billiard = BilliardSettings(**{key: plain(config, key) for key in BilliardSettings.__annotations__})
    schedule = Schedule(**{key: plain(config, key) for key in Schedule.__annotations__})
    arch = architecture_of(config)
    common = common_settings(config)
    method = plain(config, "method")
    plays_billiards = "_target_" not in method
    tuner = _warmup(config) if plays_billiards else _method(config, "method")
    # An analysis plays billiards from wherever its method ends.
    study = _study(config) if ANALYSIS in config else None
    tuning = _tuning(config, zero_shot=isinstance(tuner.rule, ZeroShot))
    tuning.require_fit(arch)

    source = (datasets or Datasets()).checked(config)
    asked, val = config.test_domain, config.val_domain
    val_domain = None if val is None else source.resolve_domain(str(val))
    last = [name for name in source.domain_names() if name != val_domain][-1]
    fetch_text = tuning.template and _locates(config, arch)
    settings = RunSettings(
        source=source,
        test_domain=last if asked is None else source.resolve_domain(str(asked)),
        val_domain=val_domain,
        leave_one_out=config.leave_one_out,
        arch=arch,
        weights=weights_of(config, arch),
        text_weights=locate_weights(arch, config.download, text=True) if fetch_text else None,
        tuning=tuning,
        method=ANALYSIS if study else method["name"],
        tuner=tuner,
        schedule=schedule,
        billiard=billiard if plays_billiards or study else None,
        sample_size=config.sample_size,
        study=study,
        **common,
    )
    return with_members(settings)


def common_settings(config: DictConfig) -> dict[str, Any]:
    """The fields of JobSettings that do not describe the model."""
    for key in ("download", "dry_run"):
        require_flag(key, config[key])
    if config.output_dir is None:
        raise InputError("output_dir must name a folder.")
    logger = plain(config, "logger")
    return {
        "seed": config.seed,
        "hardware": build(Hardware, plain(config, "trainer"), "trainer"),
        "wandb": build(WandbSettings, logger, "logger") if logger.pop("name") == "wandb" else None,
        "output_dir": Path(str(config.output_dir)).expanduser(),
        "cache_gb": config.cache_gb,
    }


def weights_of(config: DictConfig, arch: Architecture) -> Path | None:
    return locate_weights(arch, config.download) if _locates(config, arch) else None


def _locates(config: DictConfig, arch: Architecture) -> bool:
    """A dry run fetches nothing, and only a local file's content names a run."""
    return not config.dry_run or isinstance(arch.pretrained, str)


def architecture_of(config: DictConfig) -> Architecture:
    # Only tuning=full reads full_lr.
    return build(Architecture, {k: v for k, v in plain(config, "arch").items() if k != "full_lr"}, "arch")


def with_members(settings: RunSettings) -> RunSettings:
    """For DiWA, adds the runs that are finished by now."""
    if not isinstance(rule := settings.tuner.rule, DiWA):
        return settings
    return replace(settings, members=find_members(settings.folder, settings.identity(), rule.of))


def require_members(settings: RunSettings) -> None:
    if isinstance(rule := settings.tuner.rule, DiWA) and len(settings.members) < 2:
        raise InputError(
            f"DiWA needs two or more finished runs of {' or '.join(rule.of)} in {settings.output_dir} with "
            f"this dataset, backbone, tuning and seed, holding out {settings.test_domain}. There are "
            f"{len(settings.members)}. Make them first, as with method={rule.of[0]},diwa lr=0.001,0.002 -m, "
            "or name other methods with 'method.of=[erm,sam]'."
        )


def _study(config: DictConfig) -> AnalysisConfig:
    values = plain(config, ANALYSIS)
    models = [
        _model_file(str(path)) for key in ("model_a", "model_b") if (path := values.pop(key)) is not None
    ]
    if len(models) == 1:
        raise InputError(
            "A barrier lies between two models. Give both analysis.model_a and analysis.model_b."
        )
    images = {key: values.pop(key) for key in ("gradient_images", "images")}
    parts = values["parts"] if isinstance(values["parts"], list) else [values["parts"]]
    try:
        analysis = build(AnalysisSettings, values | {"parts": tuple(parts)}, ANALYSIS)
    except InputError as error:
        raise InputError(f"In the analysis section: {error}") from error
    return AnalysisConfig(analysis, **images, models=tuple(models))


def _model_file(text: str) -> Path:
    path = Path(text).expanduser()
    file = RunFolder(path).selected("source_val") if path.is_dir() else path
    if not file.is_file():
        raise InputError(
            f"There is no model at {path}. Give a finished run's folder, or a .safetensors file."
        )
    return file


def _tuning(config: DictConfig, zero_shot: bool) -> Tuning:
    tuning = build(Tuning, plain(config, "tuning"), "tuning")
    require_choice("head_init", config.head_init, ("zero", "text"))
    if not isinstance(template := config.template, str) or "{}" not in template:
        raise InputError(f"template must hold {{}} where the class's name goes, and {template!r} does not.")
    if zero_shot:
        return Tuning("head", template=template)
    return replace(tuning, template=template if config.head_init == "text" else None)


def _warmup(config: DictConfig) -> NamedMethod:
    warmup = _method(config, "warmup") if "_target_" in config.warmup else None
    if warmup is None or not isinstance(warmup.rule, Method):
        raise InputError(f"warmup must be a minibatch method, such as sam or erm, not {config.warmup.name}.")
    return warmup


def _method(config: DictConfig, key: str) -> NamedMethod:
    arguments = plain(config, key)
    name, target = arguments.pop("name"), arguments.pop("_target_")
    try:
        kind = get_class(target)
    except (ImportError, ValueError) as error:
        raise InputError(
            f"The class {target} of {name} cannot be imported ({error.__cause__ or error})."
        ) from error
    rule: object = build(kind, arguments, key)
    if not isinstance(rule, Method | DiWA | ZeroShot):
        raise InputError(f"{target} is no method: it needs gradient(batch, point).")
    return NamedMethod(name, rule, arguments)
