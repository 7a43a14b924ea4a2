"""Sorting runs into what may be compared: a section for each backbone, a table for each dataset's copy."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, TypeVar

from carom.errors import InputError
from carom.records.identity import digest, key_of
from carom.report.runs import Run

_Item = TypeVar("_Item")

# The order of published tables. Other names follow.
_DATASETS = ("vlcs", "pacs", "office_home", "terra_incognita", "domain_net")
_METHODS = (
    *("zero_shot", "erm", "irm", "group_dro", "mixup", "randconv", "mldg", "coral", "mmd", "dann", "cdann"),
    *("sagnet", "vrex", "rsc", "sd", "and_mask", "fish", "fishr", "rdm", "miro"),
    *("sam", "gsam", "sagm", "disam", "sma", "swad", "diwa", "wise_ft", "clipood", "boa", "carom"),
)
_USES_TARGET = {"images": "trained on the target's images", "labels": "trained on the target's labels"}


@dataclass(frozen=True)
class _Drawn(Run):
    """A run whose setting has other values for each seed. Its `rank` is the same for all seeds."""

    place: tuple[int, str] = (0, "")

    @cached_property
    def rank(self) -> tuple[int, str]:
        return self.place


@dataclass(frozen=True)
class Dataset:
    """The runs on one copy of a dataset. `rows` holds each method's, by its label."""

    name: str
    title: str
    domains: tuple[str, ...]
    rows: dict[str, list[Run]]

    @property
    def runs(self) -> list[Run]:
        return [run for runs in self.rows.values() for run in runs]


@dataclass(frozen=True)
class Section:
    """The datasets that were run with one backbone, and the labels of their rows in order."""

    title: str
    labels: list[str]
    datasets: list[Dataset]


def sections(runs: Sequence[Run], by: Sequence[str] = ()) -> list[Section]:
    """Sorts runs into a section for each backbone.

    Each value of a setting named in `by` gets its own row, so that no rule chooses among them.
    """
    known = sorted({key for run in runs for key in run.setting})
    if unknown := [key for key in by if key not in known]:
        raise InputError(f"No run has the setting {unknown[0]!r}. Their settings are {', '.join(known)}.")
    groups = grouped([_moved_to_method(run, by) for run in runs], lambda run: key_of(run.backbone))
    groups.sort(key=lambda group: _backbone_order(group[0].backbone))
    backbones = [group[0].backbone for group in groups]
    return [_section(group, _backbone_title(group[0].backbone, backbones), by) for group in groups]


def differences(values: Mapping[str, Any], others: Iterable[Mapping[str, Any]]) -> str:
    """Writes `key=value` for each key in which some of the others differ."""
    others = list(others)
    keys = [key for key in values if any(other.get(key) != values[key] for other in others)]
    return " ".join(f"{key}={value_text(values[key])}" for key in keys)


def value_text(value: Any) -> str:
    """Writes a setting's value briefly: a list as its length and hash, and a digest cut short."""
    if isinstance(value, list):
        return f"{len(value)} ({digest({'': value})[:4]})"
    return str(value)[:19] if str(value).startswith("sha256:") else str(value)


def grouped(items: Iterable[_Item], key: Callable[[_Item], Any]) -> list[list[_Item]]:
    """Groups items that have the same key, in the order of first appearance."""
    groups: dict[Any, list[_Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def _moved_to_method(run: Run, keys: Sequence[str]) -> Run:
    """Makes the named settings part of the run's method, so that each value gets a row."""
    moved = {key: run.setting[key] for key in keys if key in run.setting}
    rest = {key: value for key, value in run.setting.items() if key not in moved}
    return replace(run, method=run.method | moved, setting=rest)


def _backbone_order(backbone: dict[str, Any]) -> tuple[bool, bool, str]:
    """Trials on random weights come last, and before them what was trained on the target."""
    return backbone.get("arch.pretrained") is False, backbone["uses_target"] != "none", key_of(backbone)


def _backbone_title(backbone: Mapping[str, Any], backbones: Sequence[Mapping[str, Any]]) -> str:
    size, cut, uses = backbone.get("arch.image_size"), backbone.get("max_images"), backbone["uses_target"]
    parts = [f"{backbone['arch']} at {size} pixels" if size else backbone["arch"]]
    if backbone.get("arch.pretrained") is False:
        parts.append("random weights")
    if cut:
        parts.append(f"splits cut to {cut} images")
    if uses != "none":
        parts.append(_USES_TARGET.get(uses, f"uses_target={uses}"))
    stated = ("arch", "arch.image_size", "max_images", "uses_target")
    alike = [other for other in backbones if all(other.get(key) == backbone.get(key) for key in stated)]
    return ", ".join(filter(None, [*parts, differences(backbone, alike)]))


def _section(runs: list[Run], title: str, by: Sequence[str]) -> Section:
    def order(run: Run) -> tuple[Any, ...]:
        name = run.method["method"].partition(" ")[0].lower()
        values = [
            (value, "") if isinstance(value, int | float) else (0, str(value))
            for value in run.method.values()
        ]
        return _place(name, _METHODS), values

    tunings = {run.method.get("tuning") for run in runs if run.method["method"] != "zero_shot"}
    runs = sorted(runs, key=order)
    labels = {key_of(run.method): _label(run.method, len(tunings) > 1, by) for run in runs}
    copies = grouped(runs, lambda run: (run.dataset, key_of(run.data)))
    copies.sort(key=lambda copy: (_place(copy[0].dataset, _DATASETS), key_of(copy[0].data)))
    datasets = []
    for copy in copies:
        name, rows = copy[0].dataset, grouped(copy, lambda run: key_of(run.method))
        several = sum(other[0].dataset == name for other in copies) > 1
        named = f"{name} (data {digest(copy[0].data)[:6]})" if several else name
        by_label = {labels[key_of(row[0].method)]: _matched_across_seeds(row) for row in rows}
        datasets.append(Dataset(name, named, copy[0].domains, by_label))
    if len(tunings) == 1 and None not in tunings:
        title += f", tuning={min(map(str, tunings))}"
    return Section(title, list(labels.values()), datasets)


def _matched_across_seeds(row: list[Run]) -> list[Run]:
    """Gives one rank to the settings that stand for each other in different seeds.

    Those are the draws with one number, and the averages of equally many runs. Where a seed has several,
    as after two searches with different ranges, they are matched in order.
    """
    kinds = [_drawn_kind(run) for run in row]
    rivals: dict[object, set[tuple[int, str]]] = {}
    for run, kind in zip(row, kinds, strict=True):
        rivals.setdefault((kind, run.seed), set()).add(run.rank)
    matched = []
    for run, kind in zip(row, kinds, strict=True):
        if kind is not None:
            place = kind[0], f"{kind[1]} {sorted(rivals[kind, run.seed]).index(run.rank):06}"
            run = _Drawn(**{field.name: getattr(run, field.name) for field in fields(Run)}, place=place)
        matched.append(run)
    return matched


def _drawn_kind(run: Run) -> tuple[int, str] | None:
    """What a setting that differs by seed has in common over seeds, or None for any other."""
    if number := run.setting.get("hparams_seed") or run.method.get("hparams_seed"):
        return number, ""
    if members := run.setting.get("method.members"):
        return 0, key_of(run.setting | {"method.members": len(members)})
    return None


def _place(name: str, usual: Sequence[str]) -> tuple[int, str]:
    return (usual.index(name) if name in usual else len(usual)), name


def _label(method: Mapping[str, Any], with_tuning: bool, by: Sequence[str]) -> str:
    words = [method["method"]]
    if "warmup" in method:
        words.append(f"from {method['warmup']}")
    keys = []
    if method["method"] != "zero_shot":
        keys = ["tuning", "head_init"] if with_tuning else ["head_init"]
    words += [f"{key}={value_text(method[key])}" for key in (*keys, *by) if key in method]
    return " ".join(words)
