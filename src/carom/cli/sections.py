"""A config's sections as plain values, and as the settings that they describe."""

from typing import Any, TypeVar

from omegaconf import DictConfig, OmegaConf

from carom.errors import InputError

T = TypeVar("T")


def plain(config: DictConfig, key: str) -> Any:
    value = config[key]
    return OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value


def build(kind: type[T], values: dict[str, Any], key: str) -> T:
    try:
        return kind(**values)
    except TypeError as error:
        raise InputError(f"The config's {key} section has a wrong or missing key: {error}.") from error
