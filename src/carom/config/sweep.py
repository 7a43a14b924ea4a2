"""From a sweep's overrides to its jobs: named grids, held-out domains and paired runs, all checked first."""

import copy
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from omegaconf import DictConfig

from carom.billiard.analysis.settings import AnalysisConfig
from carom.config.compose import plain
from carom.config.datasets import Datasets
from carom.config.overrides import OPTIONAL_KEYS, RANGE_KEYS, key_in, text_override
from carom.config.plan import plan_run, require_members, with_members
from carom.config.search import DRAWABLE, SEARCH_KEYS, searches, settings_of
from carom.config.settings import RunSettings, Unsuited
from carom.config.transfer_plan import plan_transfer
from carom.config.whole_numbers import make_whole
from carom.data.names import some
from carom.engine.settings import JobSettings
from carom.errors import InputError
from carom.progress import progress_bar
from carom.records.identity import start_of
from carom.records.measurement import ANALYSIS
from carom.records.plans import write_plan
from carom.records.transfer import TRANSFER
from carom.transfer.settings import TransferSettings

Compose = Callable[[list[str]], DictConfig]


class Job(NamedTuple):
    overrides: list[str]
    settings: JobSettings

    @property
    def builds_on_runs(self) -> bool:
        return isinstance(self.settings, RunSettings) and bool(self.settings.builds_on)

    @property
    def hparams_seed(self) -> int:
        return self.settings.hparams_seed if isinstance(self.settings, RunSettings) else 0

    def current(self) -> JobSettings:
        """The settings with the runs that have finished since the sweep was planned."""
        return with_members(self.settings) if isinstance(self.settings, RunSettings) else self.settings

    @property
    def command(self) -> str:
        if not isinstance(self.settings, RunSettings):
            return TRANSFER
        return "analyze" if self.settings.analysis else "train"


def plan_sweep(grid: Sequence[list[str]], compose: Compose, datasets: Datasets) -> list[Job]:
    """Plans every job, so that a mistake in the last does not surface hours after the first began."""
    compose = _once_for_all_seeds(compose)
    points = _with_own_keys([point for typed in grid for point in _named_grid(typed, compose)], compose)
    jobs: dict[tuple[Path, AnalysisConfig | None], Job] = {}
    refusals: dict[str, Unsuited] = {}
    with progress_bar("planning", "configs", len(points), brief=True) as bar:
        for point in points:
            make_whole(config := compose(point))
            try:
                for job in (_target_each if "task" in config else _runs_of)(point, config, datasets):
                    # Settings that a method passes over, such as K for ERM, would repeat its job.
                    key = job.settings.folder.path, getattr(job.settings, "analysis", None)
                    _require_one_place(jobs.setdefault(key, job).settings, job.settings)
            except Unsuited as refusal:
                refusals.setdefault(_method_in(point), refusal)
            bar.update()
    if refusals:
        raise _refusal(refusals, points)
    ordered = list(jobs.values())
    require_unedited(ordered)
    if any(job.hparams_seed for job in ordered):
        # So that a search which is cut short has given every method and domain the same budget.
        ordered.sort(key=lambda job: (job.hparams_seed, job.settings.seed))
    # A job comes after the runs that it builds on.
    ordered.sort(key=lambda job: job.builds_on_runs)
    for job in ordered:
        run = job.settings
        if (
            job.builds_on_runs
            and isinstance(run, RunSettings)
            and len(run.members) + _members_to_come(run, ordered) < 2
        ):
            require_members(run)
    return ordered


def require_unedited(jobs: Sequence[Job]) -> None:
    """Refuses jobs whose stored work was made by other code than their method has now."""
    runs = [job.settings for job in jobs if isinstance(job.settings, RunSettings)]
    own = [run for run in runs if not run.tuner.code.get("shipped", True)]
    if stale := [run for run in own if run.folder.outside_code() not in (None, run.tuner.code["source"])]:
        names = dict.fromkeys(run.tuner.code["class"] for run in stale)
        # The billiard's folder also holds the runs of other warm-ups.
        folders = dict.fromkeys(
            run.folder.path if run.billiard else run.folder.path.parents[1] for run in stale
        )
        raise InputError(
            f"The code of {some(names, 3)} has changed since {len(stale):,} of these jobs ran, so nothing "
            "was run. Pass another output_dir to keep them, or to start again delete "
            f"{some(map(str, folders), 10)}"
        )


def record_plans(jobs: Sequence[Job], overrides: Sequence[str]) -> bool:
    """Lists the sweep's runs in each output_dir, unless all are finished. Returns whether it wrote."""
    if all(job.settings.state == "finished" for job in jobs):
        return False
    # The folder of a job that builds on runs is named after them, so it is not known yet.
    runs = [job.settings for job in jobs if not job.builds_on_runs]
    for root in {run.output_dir for run in runs}:
        write_plan(root, overrides, [run.folder for run in runs if run.output_dir == root])
    return True


def describe(jobs: Sequence[Job], datasets: Datasets) -> str:
    """A dry run's listing. Each job shows the overrides that set it apart."""
    shared = shared_overrides(jobs)
    states = [job.settings.state for job in jobs]
    apart = [" ".join(override for override in job.overrides if override not in shared) for job in jobs]
    lines = [f"{n + 1:>{len(str(len(jobs)))}}  {states[n]:<11}  {apart[n]}" for n in range(len(jobs))]
    counts = ", ".join(f"{count} {state}" for state, count in Counter(states).items())
    total = f"{len(jobs)} {'job' if len(jobs) == 1 else 'jobs'}: {counts}. Nothing was run."
    return "\n".join([*lines, "", total, *datasets.outlook()])


def shared_overrides(jobs: Sequence[Job]) -> set[str]:
    return set(jobs[0].overrides).intersection(*(job.overrides for job in jobs)) if len(jobs) > 1 else set()


def _once_for_all_seeds(compose: Compose) -> Compose:
    """Spares most of the composing, which takes longer than all else in planning."""
    composed = cache(lambda overrides: compose(list(overrides)))

    def with_seed(point: list[str]) -> DictConfig:
        seeds = [override for override in point if key_in(override).lstrip("~") == "seed"]
        if len(seeds) != 1 or not re.fullmatch(r"seed=(0|[1-9][0-9]*)", seeds[0]):
            return copy.deepcopy(composed(tuple(point)))
        config = copy.deepcopy(composed(tuple(override for override in point if override != seeds[0])))
        config.seed = int(seeds[0].removeprefix("seed="))
        return config

    return with_seed


def _method_in(point: list[str]) -> str:
    return next((each.removeprefix("method=") for each in reversed(point) if each.startswith("method=")), "")


def _refusal(refusals: dict[str, Unsuited], points: Sequence[list[str]]) -> InputError:
    """Names all the methods that cannot run at once, and says how to go on without them."""
    reasons = list(dict.fromkeys(map(str, refusals.values())))
    if others := [name for name in dict.fromkeys(map(_method_in, points)) if name not in refusals]:
        reasons.append(
            f"Nothing was run. To go on without {', '.join(refusals)}, pass method={','.join(others)}"
        )
    return InputError("\n".join(reasons))


def _named_grid(typed: list[str], compose: Compose) -> list[list[str]]:
    """Adds a named sweep's grid. A key that the user has set keeps the user's values."""
    if not any(override.startswith("sweep=") for override in typed):
        return [typed]
    # A method's key may be one that only the grid's methods have.
    config = compose([override for override in typed if not override.startswith(OPTIONAL_KEYS)])
    passed_over = {*map(key_in, typed), *(SEARCH_KEYS if searches(config) else ())}
    if searches(config) and (ANALYSIS in config or "task" in config):
        raise InputError("A random search chooses among a method's settings. Run it with `carom train`.")
    grid = {key: values for key, values in plain(config, "sweep").items() if key not in passed_over}
    if wrong := [key for key, values in grid.items() if not isinstance(values, list) or not values]:
        raise InputError(f"sweep.{wrong[0]} must be a list of values, as in 'sweep.{wrong[0]}=[1,2]'.")
    if ANALYSIS not in config and any(key.startswith(f"{ANALYSIS}.") for key in grid):
        raise InputError("This named sweep is an analysis. Run it with `carom analyze`.")
    choices = [[f"{key}={'null' if value is None else value}" for value in grid[key]] for key in grid]
    return [[*point, *typed] for point in itertools.product(*choices)]


def _with_own_keys(points: list[list[str]], compose: Compose) -> list[list[str]]:
    """Gives method.rho only to the methods that have a rho, and so on. If none has, it is a mistake."""
    fitted, asked, used = [], set[str](), set[str]()
    for point in points:
        optional = {
            override: override.partition("=")[0] for override in point if override.startswith(OPTIONAL_KEYS)
        }
        if optional:
            config = compose([override for override in point if override not in optional])
            own = {key for key in optional.values() if _has(config, key)}
            kept = (override for override in point if override not in optional or optional[override] in own)
            point = ["++" * override.startswith(RANGE_KEYS) + override for override in kept]
            asked, used = asked | {*optional.values()}, used | own
        fitted.append(point)
    if unused := sorted(asked - used):
        raise InputError(f"No job of the sweep has the key {unused[0]}. Add --help to list a job's keys.")
    return fitted


def _has(config: DictConfig, key: str) -> bool:
    """Whether the job has that key of a method, tuning or optimizer, or the key that it is a range for."""
    section, _, name = key.partition(".")
    if key.startswith(RANGE_KEYS):
        name = name.removeprefix("search.")
        return name in config[section] or name in DRAWABLE
    return name in config[section]


def _runs_of(point: list[str], config: DictConfig, datasets: Datasets) -> Iterator[Job]:
    if not searches(config):
        if ranges := [key for key in map(key_in, point) if key.startswith(RANGE_KEYS)]:
            raise InputError(f"{ranges[0]} belongs to the random search, and this sweep is a grid.")
        yield from _hold_out_each(point, plan_run(config, datasets), config.test_domain is None)
        return
    for overrides, settings in settings_of(point, config, datasets):
        yield from _hold_out_each(overrides, settings, config.test_domain is None)


def _hold_out_each(point: list[str], settings: RunSettings, every: bool) -> Iterator[Job]:
    if settings.test_domain is None:
        yield Job(point, settings)
        return
    names = settings.source.domain_names()
    rest = [override for override in point if not override.startswith(("test_domain=", "val_domain="))]
    targets = [name for name in names if name != settings.val_domain]
    for target in targets if every else [settings.test_domain]:
        pairs = [(target, settings.val_domain)]
        if settings.leave_one_out and settings.val_domain is None:
            # A paired run scores both its held-out domains, so one serves either as the target.
            others = [sorted((target, other), key=names.index) for other in names if other != target]
            pairs += [(first, second) for first, second in others]
        for test, val in pairs:
            held_out = [
                text_override("test_domain", test),
                *([text_override("val_domain", val)] if val else []),
            ]
            yield Job([*rest, *held_out], with_members(replace(settings, test_domain=test, val_domain=val)))


def _target_each(point: list[str], config: DictConfig, datasets: Datasets) -> Iterator[Job]:
    settings = plan_transfer(config, datasets)
    rest = [override for override in point if not override.startswith("target=")]
    for target in settings.suite.names if config.target is None else [settings.target]:
        yield Job([*rest, text_override("target", target)], replace(settings, target=target))


def _require_one_place(first: JobSettings, other: JobSettings) -> None:
    """Refuses two jobs with one folder and different data, since a folder's name omits the data's path."""
    if isinstance(first, TransferSettings) and isinstance(other, TransferSettings):
        if first.suite.home_of(first.target) != other.suite.home_of(other.target):
            raise InputError(
                f"Two of the sweep's tasks are both named {first.target!r}, so their jobs would share "
                "folders. Sweep each by itself, with its own output_dir."
            )
    elif isinstance(first, RunSettings) and isinstance(other, RunSettings):
        one, source = first.source, other.source
        if (one.root, one.layout) != (source.root, source.layout):
            raise InputError(
                f"The datasets in {one.root} and {source.root} are both named {source.name!r}, so their runs "
                "would share folders. Sweep each by itself, with its own dataset.name."
            )


def _members_to_come(settings: RunSettings, jobs: Sequence[Job]) -> int:
    start, methods = start_of(settings.identity()), settings.builds_on
    runs = [run for _, run in jobs if isinstance(run, RunSettings) and run.method in methods]
    return sum(start_of(run.identity()) == start and run.folder.state != "finished" for run in runs)
