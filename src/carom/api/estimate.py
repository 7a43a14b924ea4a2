"""What a dry run expects its unfinished runs to take, in time and on disk."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from carom.config.settings import RunSettings
from carom.data.cache.features import size_text
from carom.data.cache.folder import file_bytes
from carom.engine.cost import ModelCost, Speed, model_cost, speed_of
from carom.errors import InputError
from carom.methods.interface import Method, overrides
from carom.records.identity import key_of, tuning_of

# Seconds on one core: to load a job's model, for a step's own overhead, and to decode and augment an image.
_JOB, _STEP, _IMAGE = 5.0, 0.004, 0.006
# Besides its gradient pass, a wall takes about this many loss passes.
_LOSS_PASSES = 1.5
# Copies of the trained parameters in a run's checkpoints and selected models, besides the basis.
_COPIES = 13


@dataclass
class _Images:
    """How many images of each domain a run uses, in the in split and for selection."""

    in_split: dict[str, int]
    selected_on: dict[str, int]
    sources: list[str]


class _Cached(NamedTuple):
    """Some files of the cache, and what each takes."""

    files: int
    seconds: float
    size: int


def estimate(runs: Sequence[RunSettings]) -> list[str]:
    """Describes what the runs cost, one after another on this machine."""
    try:
        seconds, store, files = _totals(runs)
    except InputError as error:
        return [f"There is no estimate of time and disk: {error}"]
    stored = f", and {size_text(store)} in the cache if it is empty now" if store else ""
    return [
        f"Time: roughly {_duration(seconds)}, one job after another on this machine.",
        f"Disk: {size_text(files)} in output_dir{stored}.",
    ]


def _totals(runs: Sequence[RunSettings]) -> tuple[float, int, int]:
    """Seconds, bytes of the cache and bytes of the runs. What the runs share counts once."""
    seconds, files, tuned = 0.0, 0, set[str]()
    cached: dict[object, _Cached] = {}
    sizes, costs, speeds = dict[int, tuple[dict[str, int], int]](), dict[str, ModelCost](), cache(speed_of)
    for run in runs:
        if id(run.source) not in sizes:
            sizes[id(run.source)] = run.source.sizes()
        (counts, classes), hardware = sizes[id(run.source)], run.hardware
        if (model := key_of({**run.model_identity(), "classes": classes})) not in costs:
            costs[model] = model_cost(run.arch, run.tuning, classes)
        cost, images = costs[model], _images(run, counts)
        speed = speeds(hardware.accelerator, hardware.precision)

        seconds += _JOB + _seconds(run, images, cost, speed, key_of(tuning_of(run.identity())) not in tuned)
        tuned.add(key_of(tuning_of(run.identity())))
        files += 4 * cost.trainable * (_COPIES + (run.billiard.K if run.billiard else 0))
        for key, entry in _cached(run, images, cost, speed):
            cached[key] = max(entry, cached.get(key, entry))
    seconds += sum(count * each for count, each, _ in cached.values())
    return seconds, sum(count * each for count, _, each in cached.values()), files


def _images(run: RunSettings, counts: dict[str, int]) -> _Images:
    most, selected = run.schedule.max_images, run.schedule.eval_images
    return _Images(
        {name: min(count - count // 5, most or count) for name, count in counts.items()},
        {name: min(count // 5, most or count, selected or count) for name, count in counts.items()},
        [name for name in counts if name not in (run.test_domain, run.val_domain)],
    )


def _cached(
    run: RunSettings, images: _Images, cost: ModelCost, speed: Speed
) -> Iterator[tuple[object, _Cached]]:
    """What a run puts in the cache, under keys that are equal for what runs share."""
    for name, count in images.in_split.items():
        place, source = (run.source.name, name, run.arch.resize), name in images.sources
        if run.views:
            model = run.arch.model, cost.cut, run.hardware.precision
            each = cost.frozen / speed.steps + _IMAGE, file_bytes(cost.stored_bytes)
            plain = count if run.training_views or not source else 0
            yield (place, model, "plain"), _Cached(plain + images.selected_on[name], *each)
            yield (place, model, "augmented"), _Cached(source * count * max(0, run.training_views - 1), *each)
        elif not run.source.builtin:
            sampled = run.sample_size // len(images.sources) if run.billiard else 0
            fixed = images.selected_on[name] + (min(count, sampled) if source else count)
            yield place, _Cached(fixed, _IMAGE, file_bytes(3 * run.arch.image_size**2))


def _seconds(run: RunSettings, images: _Images, cost: ModelCost, speed: Speed, tunes: bool) -> float:
    """A run's own work. It `tunes` unless an earlier run has done so for it."""
    frozen, schedule, rule = 0 if run.views else cost.frozen, run.schedule, run.tuner.rule
    forward, gradient = frozen + cost.forward, frozen + cost.gradient
    held_out = sum(count for name, count in images.in_split.items() if name not in images.sources)
    candidate = sum(images.selected_on.values()) + (held_out if run.scores_every_candidate else 0)
    if not isinstance(rule, Method):
        return (candidate + held_out) * forward / speed.measuring

    # The three rules mostly choose two points between them.
    seconds, scored = 0.0, 2 * held_out
    if tunes:
        passes = 2 if overrides(rule, "gradient") else 1
        image = passes * gradient / speed.steps + (0 if run.views else _IMAGE / speed.loaders)
        seconds += schedule.steps * (_STEP + len(images.sources) * schedule.batch_size * image)
        scored += candidate * (1 + -(-schedule.steps // schedule.eval_every))
    if billiard := run.billiard:
        sample = min(run.sample_size, sum(images.in_split[name] for name in images.sources))
        products = billiard.K * (3 if billiard.hvp == "exact" else 1)
        seconds += sample * gradient * (1 + products + billiard.bounces) / speed.measuring
        scored += billiard.bounces * (candidate * (1 + run.middles) + round(_LOSS_PASSES * sample)) + held_out
    return seconds + scored * forward / speed.measuring


def _duration(seconds: float) -> str:
    for unit, length in (("years", 365 * 86400), ("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{seconds:.0f} seconds"
