"""Running a command under Hydra, so that a user's mistake ends in one message and no traceback."""

import logging
import os
import re
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple
from unittest.mock import patch

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException, OverrideParseException
from hydra.types import RunMode
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from carom.cli.signals import end_with_parent, stop_if_asked
from carom.config.compose import CONF_DIR, register_resolvers
from carom.errors import InputError, os_message

log = logging.getLogger(__name__)

_TEXT_KEYS = (
    "data_dir",
    "cache_dir",
    "dataset.root",
    "dataset.name",
    "output_dir",
    "arch.pretrained",
    "test_domain",
    "val_domain",
    "template",
    "analysis.model_a",
    "analysis.model_b",
    "target",
)
# Hydra's grammar has no way to write an accent in a key, so these pass it as text and are read as YAML.
_NAME_COLLECTIONS = (
    "dataset.domains",
    "dataset.aliases",
    "dataset.class_map",
    "task.only",
    "task.root",
    "sources.paths",
)
_FLAGS_WITH_VALUES = re.compile(r"-(c|p|i|cp|cn|cd|sc)|--(cfg|package|info|config-(path|name|dir))")
# Keys that only some of a sweep's methods and tunings have.
OPTIONAL_KEYS = ("method.", "warmup.", "tuning.")

register_resolvers()


class _Refusal(BaseException):
    """Carries a mistake past Hydra, which would print lines of its own for an Exception."""


class Failure(NamedTuple):
    """What a job of a sweep returns in place of raising, so that the others go on."""

    overrides: list[str]
    cause: str


def is_alone() -> bool:
    """Whether this job is no part of a sweep."""
    return HydraConfig.get().mode is RunMode.RUN


def _guarded(job: Callable[[DictConfig], object], config: DictConfig) -> object:
    end_with_parent()
    try:
        return job(config)
    except BrokenPipeError:
        raise
    except Exception as error:
        stop_if_asked()
        expected = isinstance(error, InputError | OSError | OmegaConfBaseException)
        if is_alone():
            if expected:
                raise _Refusal(_explain(error)) from error
            raise
        cause = _explain(error) if expected else f"{type(error).__name__}: {error}"
        log.error(f"This job failed: {cause}", exc_info=not expected)
        return Failure(list(HydraConfig.get().overrides.task), cause)


def run_app(command: str, job: Callable[[DictConfig], object], arguments: Sequence[str]) -> None:
    def guarded(config: DictConfig) -> object:
        return _guarded(job, config)

    if {"-m", "--multirun"} & {*arguments} and {"-c", "--cfg", "-i", "--info"} & {*arguments}:
        raise InputError("--cfg and --info show one job. Leave out -m, and give each key one value.")
    ordered = _for_hydra(arguments)
    # A command with a folder of its own has its own experiments and sweeps, under the same names.
    home = CONF_DIR / command if (CONF_DIR / command).is_dir() else CONF_DIR
    app = hydra.main(config_path=str(home), config_name=command, version_base="1.3")(guarded)
    # Hydra reads only sys.argv, and prints errors itself unless told to raise them.
    with patch.object(sys, "argv", [sys.argv[0], *ordered]), patch.dict(os.environ, HYDRA_FULL_ERROR="1"):
        try:
            app()
        except _Refusal as refusal:
            raise InputError(str(refusal)) from refusal.__cause__
        except (HydraException, OSError, OmegaConfBaseException) as error:
            raise InputError(_explain(error)) from error


def text_override(key: str, text: str) -> str:
    """An override whose value is `text` to the letter, whatever Hydra's grammar would make of it."""
    literal = text.replace("${", "\\${")
    return f"{key}={QuotedString(literal, Quote.single).with_quotes()}"


def typed_override(key: str, text: str) -> str:
    """The plainest argument with which a user can give `text` to one of the keys that take text."""
    plain = f"{key}={text}"
    return (
        plain
        if _as_typed(plain) == text_override(key, text) or _parsed(plain) == text
        else text_override(key, text)
    )


def _for_hydra(arguments: Sequence[str]) -> list[str]:
    """Hydra's parser takes flags before or after the overrides, but not among them."""
    overrides, flags, sweeping = [], [], bool({"-m", "--multirun"} & {*arguments})
    for previous, argument in pairwise(["", *arguments]):
        if argument.startswith("-") or _FLAGS_WITH_VALUES.fullmatch(previous):
            flags.append(argument)
        else:
            overrides.append(_as_choice(argument) if sweeping else argument)
    return [*map(_as_typed, overrides), *flags]


def _as_choice(argument: str) -> str:
    """Hydra would try one value on the default method, which may lack the key. A choice is put off."""
    key, _, value = argument.partition("=")
    if key.startswith(OPTIONAL_KEYS):
        with suppress(HydraException):
            if value and not OverridesParser.create().parse_override(argument).is_sweep_override():
                return f"{key}=choice({value})"
    return argument


def _as_typed(argument: str) -> str:
    """Quotes a path or name that Hydra's grammar would refuse, such as one with an accent or a bracket."""
    key, _, value = argument.partition("=")
    if key not in (*_TEXT_KEYS, *_NAME_COLLECTIONS):
        return argument
    # As a number, a folder named 007 or 2024_01 would lose characters.
    return (
        text_override(key, value)
        if type(_parsed(argument)) in (HydraException, int, float, list, dict)
        else argument
    )


def _parsed(argument: str) -> object:
    try:
        return OverridesParser.create().parse_override(argument).value()
    except HydraException:
        return HydraException()


def _explain(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return os_message(error)
    if isinstance(error, OverrideParseException):
        return (
            f"{error.override!r} is not an override. Write key=value, and quote a value with odd characters."
        )
    message = str(error).split("Config search path:")[0].strip()
    if "To append to your config" in message or "To append to your default list" in message:
        first = message.splitlines()[0].rstrip(".")
        return f"{first}: no such key in the chosen groups. Add --help to list them."
    return message
