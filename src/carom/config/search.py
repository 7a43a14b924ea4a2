"""DomainBed's random search: which keys a job draws, and its settings with their drawn values."""

import inspect
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from omegaconf import DictConfig, OmegaConf

from carom.billiard.settings import BilliardSettings
from carom.checks import NonNegativeInt, check
from carom.config.compose import plain
from carom.config.datasets import Datasets
from carom.config.overrides import OPTIONAL_KEYS, key_in, written
from carom.config.plan import HPARAMS_SEED, plan_run, retrained
from carom.config.ranges import Range, read_range, share_of
from carom.config.settings import RunSettings
from carom.config.unused_keys import hint_for
from carom.config.whole_numbers import WHOLE_KEYS, is_whole, whole
from carom.errors import InputError
from carom.methods.interface import own_object
from carom.methods.training_free import TrainingFree

# In a named sweep that searches, these are no part of the grid.
SEARCH_KEYS = ("settings", "hparams_seed", "search")

_MOST_SETTINGS = 10_000
_TRAINING = ("lr", "weight_decay", "batch_size", "steps", "eval_every", "scheduler.warmup")
_MODEL = ("tuning.tokens", "tuning.rank", "tuning.blocks", "views")
_BILLIARD = (*BilliardSettings.__annotations__, "sample_size")
# Besides a method's own. Any other key says which table or row a run belongs to, or changes no result.
DRAWABLE = (*_TRAINING, "optimizer.momentum", *_MODEL, *_BILLIARD)
# To choose one of these presets is to give its key.
_PRESETS = {"krylov": "K", "threshold": "delta_loss", "step": "h"}


class Setting(NamedTuple):
    overrides: list[str]
    run: RunSettings


class _Entry(NamedTuple):
    """A range as a config has it, with the key under which it stands there."""

    name: str
    written: Any


def searches(config: DictConfig) -> bool:
    """Whether the config has a named sweep that is `random`, or builds on it."""
    return all(key in (config.get("sweep") or ()) for key in SEARCH_KEYS)


def settings_of(point: list[str], config: DictConfig, datasets: Datasets) -> Iterator[Setting]:
    """The settings that one point of a grid asks for. It changes `config`."""
    numbers, config.sweep.hparams_seed = _numbers(config), 0
    defaults, given = plan_run(config, datasets), {*map(key_in, point)}
    space = _space(config, defaults, given)
    free = {key: found for key, (name, found) in space.items() if not _is_fixed(key, name, given)}
    # A line of a dry run gives every value and its number, and must name the same run again.
    if not free and not (space and HPARAMS_SEED in given):
        numbers = [0]
    rest = [override for override in point if key_in(override) != HPARAMS_SEED]
    for number in numbers:
        if number == 0:
            yield Setting([*rest, f"{HPARAMS_SEED}=0"], defaults)
            continue
        values = _drawn(free, defaults, number)
        drawn = [f"{key}={written(key, value)}" for key, value in values.items()]
        for key, value in (values | {HPARAMS_SEED: number}).items():
            OmegaConf.update(config, key, value, merge=False)
        try:
            run = plan_run(config, datasets) if values.keys() & {*_MODEL} else retrained(defaults, config)
        except InputError as error:
            raise InputError(
                f"Setting {number} of {defaults.method} drew {' '.join(drawn)} for seed {defaults.seed}. "
                f"{error} Narrow that key's range."
            ) from error
        kept = [override for override in rest if key_in(override) not in values]
        yield Setting([*kept, f"{HPARAMS_SEED}={number}", *drawn], run)


def _numbers(config: DictConfig) -> Sequence[int]:
    count, asked = whole(config.sweep.settings), whole(plain(config.sweep, "hparams_seed"))
    if type(count) is not int or not 1 <= count <= _MOST_SETTINGS:
        raise InputError(f"sweep.settings must be a whole number from 1 to {_MOST_SETTINGS:,}, not {count}.")
    if asked is None:
        return range(count)
    for number in (numbers := asked if isinstance(asked, list) and asked else [asked]):
        check(HPARAMS_SEED, number, NonNegativeInt)
    return sorted({*numbers})


def _drawn(space: dict[str, Range], defaults: RunSettings, number: int) -> dict[str, Any]:
    # A warm-up draws what its method does, so that the two share their tuning.
    values = {
        key: found.at(share_of(re.sub(r"^warmup\.", "method.", key), defaults.seed, number))
        for key, found in sorted(space.items())
    }
    values |= {key: whole(values[key]) for key in values.keys() & WHOLE_KEYS}
    if type(size := values.get("batch_size")) is int and size > 0:
        values["batch_size"] = max(size, getattr(defaults.tuner.rule, "least_batch_size", 1))
    return values


def _is_fixed(key: str, name: str, given: set[str]) -> bool:
    """Whether the command gives the key a value. With a range too, that value is only setting 0's."""
    return name not in given and any(_PRESETS.get(each, each) == key for each in given)


def _space(config: DictConfig, run: RunSettings, given: set[str]) -> dict[str, tuple[str, Range]]:
    """The range of each key that the run reads, with the name under which the config has it."""
    role, common = "warmup" if run.billiard else "method", _entries(config, "sweep")
    for key, entry in common.items():
        _require_drawable(key, entry, ())
    entries, kind = dict(common), type(own_object(run.tuner.rule))
    for section in dict.fromkeys([role, "method"]):
        own = [key for key in config[section] if key not in ("name", "_target_", "search")]
        # A constructor may have an argument of that name, which is then no space.
        if section != role or "search" not in run.tuner.arguments:
            for key, entry in _entries(config, section, kind if section == role else None).items():
                if key not in own:
                    _require_drawable(key, entry, own)
                entries[f"{section}.{key}" if key in own else key] = entry
    # The command's own range goes before any file's.
    entries |= {k: each for k, each in common.items() if each.name in given and entries[k].name not in given}
    parameters = inspect.signature(kind).parameters
    space = {}
    for key, (name, text) in entries.items():
        if text is not None and _reads(run, config, key):
            argument = key.removeprefix(f"{role}.")
            counts = key in WHOLE_KEYS or (argument != key and is_whole(parameters.get(argument)))
            space[key] = name, read_range(name, text, OmegaConf.select(config, key), counts)
    return space


def _entries(config: DictConfig, section: str, kind: type | None = None) -> dict[str, _Entry]:
    """The section's ranges. For each key, its `search` block goes before that of its class, `kind`."""
    block = plain(config[section], "search") if "search" in config[section] else None
    if not isinstance(block, dict | None):
        raise InputError(f"{section}.search must give each key a range, as `lr: [log, 0.001, 0.01]` does.")
    on_class = getattr(kind, "search", None)
    ranges = [*_flat(on_class if isinstance(on_class, dict) else {}), *_flat(block or {})]
    return {key: _Entry(f"{section}.search.{key}", text) for key, text in ranges}


def _flat(block: dict[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Joins a section's name to its keys, as the command line nests them. Any other mapping is a mistake."""
    for key, value in block.items():
        if isinstance(value, dict) and not prefix and key in ("tuning", "optimizer", "scheduler"):
            yield from _flat(value, f"{key}.")
        else:
            yield f"{prefix}{key}", value


def _require_drawable(key: str, entry: _Entry, own: Sequence[Any]) -> None:
    if key in DRAWABLE:
        return
    keys = [*map(str, own), *DRAWABLE]
    hint = hint_for(key, keys) or f" It can draw {', '.join(keys)}."
    if key.partition(".")[0] in ("method", "warmup"):
        hint = " Give a method's own key its range as method.search.KEY."
    raise InputError(f"{entry.name} is a range for {key}, which is no key that a search can draw.{hint}")


def _reads(run: RunSettings, config: DictConfig, key: str) -> bool:
    if key.startswith(("method.", "warmup.")):
        return True
    if isinstance(run.tuner.rule, TrainingFree):
        return False
    if key.startswith(OPTIONAL_KEYS):
        section, _, name = key.partition(".")
        return name in config[section]
    return run.billiard is not None or key not in _BILLIARD
