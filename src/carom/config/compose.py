"""The functions that conf/ calls, as in ${round_up:84,14}."""

from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

from omegaconf import DictConfig, OmegaConf

from carom.errors import InputError

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries the configs inside the package. A checkout has them at its top, where they are edited.
CONF_DIR = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parents[1] / "conf"


def register_resolvers() -> None:
    for resolver in (round_up, expand_user, gpu_jobs, conf_dir, groups):
        OmegaConf.register_new_resolver(resolver.__name__, resolver, replace=True)


def conf_dir() -> str:
    return str(CONF_DIR)


def groups(*folders: str) -> str:
    """For --help. Hydra's own list has every command's groups."""
    options = {Path(name).name: sorted(p.stem for p in (CONF_DIR / name).glob("*.yaml")) for name in folders}
    return "".join(f"{group}: {', '.join(names)}\n" for group, names in options.items())


def round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


def expand_user(path: object) -> str:
    """Hydra would make a folder named ~, which is dangerous to remove."""
    return str(Path(str(path)).expanduser())


def gpu_jobs(devices: Any) -> int:
    """How many jobs this machine's GPUs hold at once."""
    # By name, since planning must not depend on torch.
    gpus = import_module("torch").cuda.device_count()
    if not isinstance(devices, int) or not 0 < devices <= gpus:
        raise InputError(
            f"hydra/launcher=gpus gives each job trainer.devices={devices} of this machine's {gpus} GPUs. "
            "Give a count that fits, and choose GPUs with CUDA_VISIBLE_DEVICES. On CPUs, set "
            "hydra.launcher.n_jobs."
        )
    return int(gpus // devices)


T = TypeVar("T")


def plain(config: DictConfig, key: str) -> Any:
    value = config[key]
    return OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value


def build(kind: type[T], values: dict[str, Any], key: str) -> T:
    try:
        return kind(**values)
    except TypeError as error:
        raise InputError(f"The config's {key} section has a wrong or missing key: {error}.") from error
