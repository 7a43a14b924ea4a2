"""Sorting transfers into what may be compared: one backbone and budget, with a row for each way to start."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from carom.records.identity import key_of
from carom.records.transfer import Transfer
from carom.report.grouping import differences, grouped, value_text
from carom.report.scores import Estimate
from carom.transfer.mixing.settings import USUAL, WEIGHTINGS

_PLACE = ("target", "seed", "weighting")
_OF_WEIGHTINGS = {key for keys in WEIGHTINGS.values() for key in keys}
_IN_TITLE = ("arch", "arch.image_size", "tuning", "epochs", "max_images")
COUNT = "sources.count"
SHARED_LABELS = "shared labels"


@dataclass(frozen=True)
class Row:
    """The transfers of one weighting and setting.

    `unusual` holds the settings in which it departs from its comparison's. `cells` go by task and seed.
    """

    weighting: str
    unusual: dict[str, Any]
    cells: dict[str, dict[int, Transfer]]

    @property
    def label(self) -> str:
        return " ".join(
            [self.weighting, *(f"{key}={value_text(value)}" for key, value in self.unusual.items())]
        )

    @property
    def transfers(self) -> list[Transfer]:
        return [found for seeds in self.cells.values() for found in seeds.values()]

    def estimate(self, task: str, figure: Callable[[Transfer], float | None]) -> Estimate:
        values = {seed: figure(found) for seed, found in self.cells.get(task, {}).items()}
        return Estimate({seed: value for seed, value in values.items() if value is not None})


@dataclass(frozen=True)
class Comparison:
    """The transfers that share a backbone and a budget. `groups` holds each table's tasks, by its name."""

    title: str
    shared: dict[str, Any]
    usual: dict[str, Any]
    groups: dict[str, list[str]]
    rows: list[Row]

    @property
    def tasks(self) -> list[str]:
        return [task for tasks in self.groups.values() for task in tasks]

    def usual_row(self, weighting: str) -> Row | None:
        return next((row for row in self.rows if row.weighting == weighting and not row.unusual), None)


def comparisons(transfers: Sequence[Transfer]) -> list[Comparison]:
    """Sorts transfers into comparisons, by the settings that they share."""
    groups = sorted(grouped(transfers, lambda t: key_of(shared_of(t))), key=lambda g: key_of(shared_of(g[0])))
    all_settings = [shared_of(group[0]) for group in groups]
    return [_comparison(group, _title(shared_of(group[0]), all_settings)) for group in groups]


def shared_of(transfer: Transfer) -> dict[str, Any]:
    """The settings that all transfers of one comparison have in common."""
    return {k: v for k, v in transfer.settings.items() if k not in _PLACE and k not in _variant(transfer)}


def sources_of(transfer: Transfer) -> dict[str, Any]:
    return {key: value for key, value in transfer.settings.items() if key.startswith("sources.")}


def _variant(transfer: Transfer) -> dict[str, Any]:
    own = {key: value for key, value in transfer.settings.items() if key in _OF_WEIGHTINGS}
    # These are left out of a job's settings while they are empty.
    empty = dict.fromkeys(("sources.tasks", "sources.files", COUNT) if transfer.sources else ())
    return own | empty | sources_of(transfer)


def _title(shared: dict[str, Any], all_settings: Sequence[dict[str, Any]]) -> str:
    parts = ["{} at {} pixels, tuning={}, epochs={}".format(*map(shared.get, _IN_TITLE))]
    if shared.get("arch.pretrained") is False:
        parts.append("random weights")
    if cut := shared.get("max_images"):
        parts.append(f"splits cut to {cut} images")
    alike = [other for other in all_settings if all(other.get(key) == shared.get(key) for key in _IN_TITLE)]
    return ", ".join(filter(None, [*parts, differences(shared, alike)]))


def _comparison(transfers: list[Transfer], title: str) -> Comparison:
    task = _task_names(transfers)
    usual, rows = _usual([_variant(found) for found in transfers]), []
    for own in grouped(transfers, lambda found: (found.weighting, key_of(_variant(found)))):
        unusual = {key: value for key, value in _variant(own[0]).items() if value != usual[key]}
        cells = {task(same[0]): {found.seed: found for found in same} for same in grouped(own, task)}
        rows.append(Row(own[0].weighting, unusual, cells))
    return Comparison(
        title, shared_of(transfers[0]), usual, _groups(transfers, task), sorted(rows, key=_order)
    )


def _task_names(transfers: list[Transfer]) -> Callable[[Transfer], str]:
    """Returns a function that names a transfer's column.

    One target's transfers share a column only if each seed's were made on the same images and splits.
    """
    splits = {(t.target, t.data["fingerprint"], t.seed, t.data["target_content"]) for t in transfers}
    resplit = {place[:2] for place, count in Counter(each[:3] for each in splits).items() if count > 1}
    copies = Counter(name for name, _ in {each[:2] for each in splits})

    def name(found: Transfer) -> str:
        apart = (found.target, found.data["fingerprint"]) in resplit
        mark = found.data["target_content" if apart else "fingerprint"]
        return f"{found.target} (data {mark[:6]})" if apart or copies[found.target] > 1 else found.target

    return name


def _groups(transfers: list[Transfer], task: Callable[[Transfer], str]) -> dict[str, list[str]]:
    """Splits the tasks among tables: with new labels, with shared labels, and only tuned from scratch.

    The last are a library's own tasks. Among the others, they would leave no row but scratch with a mean.
    """
    known = {task(found) for found in transfers if any(share.shares_labels for share in found.sources)}
    names = {*map(task, transfers)}
    targets = {task(found) for found in transfers if found.weighting != "scratch"} or names
    groups = {
        "new labels" if known else "tasks": targets - known,
        SHARED_LABELS: known,
        "from scratch only": names - targets,
    }
    return {name: sorted(tasks) for name, tasks in groups.items() if tasks}


def _usual(variants: Iterable[dict[str, Any]]) -> dict[str, Any]:
    """Each setting's default if some transfer has it, and otherwise its commonest value."""
    seen: dict[str, list[Any]] = {}
    for variant in variants:
        for key, value in variant.items():
            seen.setdefault(key, []).append(value)
    defaults = USUAL | {"sources.shared_init": True, COUNT: None}
    return {
        key: defaults[key]
        if key in defaults and defaults[key] in values
        else max(sorted(grouped(values, repr), key=repr), key=len)[0]
        for key, values in seen.items()
    }


def _order(row: Row) -> tuple[Any, ...]:
    values = [(k, v, "") if isinstance(v, int | float) else (k, 0, str(v)) for k, v in row.unusual.items()]
    return [*WEIGHTINGS, row.weighting].index(row.weighting), len(values), values
