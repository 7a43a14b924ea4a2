"""Composing a config from conf/, the functions that conf/ calls, and reading a config's sections."""

import inspect
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

import hydra
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException, OverrideParseException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from carom.config.overrides import comma_hint, quoted
from carom.config.unused_keys import hint_for
from carom.config.whole_numbers import is_whole, whole
from carom.data.names import spelling_key
from carom.errors import InputError, os_message

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries the configs inside the package. A checkout has them at its top, where they are edited.
CONF_DIR = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parents[1] / "conf"


def compose(
    name: str, overrides: Sequence[str], config_dir: str | os.PathLike[str] | None = None
) -> DictConfig:
    """Composes conf/NAME.yaml outside a command. A calling program's own Hydra is left as it was."""
    if config_dir is not None:
        if not (folder := Path(config_dir).expanduser().absolute()).is_dir():
            raise InputError(f"There is no folder {folder}, which config_dir names.")
        overrides = [*overrides, f"hydra.searchpath=[{quoted(f'file://{folder}')}]"]
    register_resolvers()
    callers = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        with hydra.initialize_config_dir(str(CONF_DIR), version_base="1.3"):
            return hydra.compose(name, list(overrides))
    except OmegaConfBaseException:
        raise
    except ValueError as error:
        # Hydra has no error of its own for a group that is given null or a number.
        raise InputError(
            f"A group, such as method or scheduler, takes the name of an option. {error}"
        ) from error
    finally:
        GlobalHydra.instance().hydra = callers


@contextmanager
def explained() -> Iterator[None]:
    """Turns the errors of Hydra, OmegaConf and YAML into InputErrors."""
    try:
        yield
    except (HydraException, OmegaConfBaseException, YAMLError) as error:
        raise InputError(explain(error)) from error


def explain(error: Exception) -> str:
    """One message for a mistake that Hydra, OmegaConf or the system has found."""
    if isinstance(error, OSError) and error.strerror:
        return os_message(error)
    if isinstance(error, YAMLError):
        return f"A config is not valid YAML: {error}"
    if isinstance(error, OverrideParseException):
        return (
            f"{error.override!r} is not an override. Write key=value, and quote a value with odd characters."
        )
    message = str(error).split("Config search path:")[0].strip()
    if ambiguous := re.match(r"Ambiguous value for argument '(.*)'", message):
        return f"{comma_hint(ambiguous[1])} To run each of them, add -m (--multirun)."
    if "To append to your config" in message or "To append to your default list" in message:
        first = message.splitlines()[0].rstrip(".")
        hint = hint_for(first.partition("'")[2].rstrip("'"))
        return f"{first}: no such key in the chosen groups.{hint} The command's --help lists them."
    message = re.sub(r"\n\tgiven_\w+", "", message)
    if missing := re.search(r"Could not find '(.+)'\n\nAvailable options in '(.+)':", message):
        typed, group = missing[1].removeprefix(f"{missing[2]}/"), missing[2]
        options = {spelling_key(option): option for option in message[missing.end() :].split()}
        if nearest := get_close_matches(spelling_key(typed), options, n=1, cutoff=0.8):
            return f"{message}\n\nDid you mean {group}={options[nearest[0]]}?"
    return message


def register_resolvers() -> None:
    """Lets conf/ call these functions, as in ${round_up:84,14}."""
    for resolver in (round_up, choose, expand_user, gpu_jobs, slurm_tasks, conf_dir, groups):
        OmegaConf.register_new_resolver(resolver.__name__, resolver, replace=True)


def conf_dir() -> str:
    return str(CONF_DIR)


def groups(*folders: str) -> str:
    """Lists some groups' options for --help. Hydra's own list has every command's groups."""
    options = {Path(name).name: sorted(p.stem for p in (CONF_DIR / name).glob("*.yaml")) for name in folders}
    return "".join(f"{group}: {', '.join(names)}\n" for group, names in options.items())


def round_up(size: int, unit: int | None) -> int | None:
    """Rounds up to whole patches. A model that is only named has none yet, and keeps its own size."""
    return unit and -(-size // unit) * unit


def choose(key: str, options: dict[str, Any], default: Any) -> Any:
    return options.get(key, default)


def expand_user(path: object) -> str:
    """Expands a tilde. Hydra would make a folder named ~, which is dangerous to remove."""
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


def slurm_tasks(nodes: int, devices: int) -> int:
    """Tasks on each machine: one for each rank, or on a single machine one that starts the workers."""
    return devices if nodes > 1 else 1


def plain(config: DictConfig, key: str) -> Any:
    value = config[key]
    return OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value


def build(kind: type[T], values: dict[str, Any], key: str) -> T:
    """Calls a class with a section's keys. Those that it takes as whole numbers become such in `values`."""
    parameters = inspect.signature(kind).parameters
    if not any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        for name in sorted(values.keys() - parameters.keys(), key=str):
            own = [f"{key}.{other}" for other in parameters]
            hint = hint_for(f"{key}.{name}", own) or hint_for(f"{key}.{name}")
            raise InputError(f"There is no key {key}.{name}.{hint} The command's --help lists the keys.")
        for name in (name for name, each in parameters.items() if each.default is each.empty):
            if name not in values and parameters[name].kind is not inspect.Parameter.VAR_POSITIONAL:
                raise InputError(f"The config lacks the key {key}.{name}.")
    values |= {name: whole(values[name]) for name in values if is_whole(parameters.get(name))}
    try:
        return kind(**values)
    except TypeError as error:
        raise InputError(f"The config's {key} section has a wrong or missing key: {error}.") from error
