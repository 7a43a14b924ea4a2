"""Checking a dataset, and downloading a benchmark."""

import io
import json
import shlex
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from carom.config.recommend import recommend
from carom.data.benchmarks import BENCHMARKS, recognise
from carom.data.download.origins import ORIGINS
from carom.data.findings import Findings
from carom.data.home import find_benchmark
from carom.data.layouts.discover import NoDataset
from carom.data.names import spelling_key
from carom.data.scan import scan
from carom.data.source import DataSource
from carom.data.splits import partition
from carom.errors import InputError
from carom.records.files import write_bytes
from carom.report.dataset import describe_counts, describe_findings

_SHEET_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG"}


def download(name: str, data_dir: Path, sources: Sequence[str] = ()) -> Path:
    """Fetches a dataset into `data_dir`, and returns its folder. `sources` replace its usual addresses."""
    from carom.data.download.install import install

    return install(name, data_dir, sources)


def check(
    path: str,
    *,
    data_dir: Path = Path("data"),
    dataset: str | None = None,
    layout: str = "auto",
    domains: Sequence[str] | None = None,
    aliases: Mapping[str, str] | None = None,
    class_map: Mapping[str, str] | None = None,
    uneven_classes: bool = False,
    skip_unreadable: bool = False,
    cache_dir: str | None = None,
    sheet: Path | None = None,
    list_all: bool = False,
    show: Callable[[str], None] = print,
) -> str:
    """Counts and decodes a dataset's images, and returns the command that trains on it.

    `path` may also be the name of a benchmark in `data_dir`. `show` gets each part of the description as
    soon as it is known, since decoding takes long. Raises InputError if training would refuse the dataset.
    """
    if sheet and sheet.suffix.lower() not in _SHEET_FORMATS:
        raise InputError(f"The contact sheet's name must end in .png or .jpg, and {sheet.name} does not.")
    root, dataset = _locate(path, dataset, data_dir)
    source = DataSource(
        "folder",
        str(root),
        domains=domains,
        aliases=aliases or {},
        layout=layout,
        class_map=class_map or {},
        uneven_classes=uneven_classes,
        skip_unreadable=skip_unreadable,
        cache_dir=cache_dir,
    )
    if (name := dataset or _recognised(source)) != "folder":
        source = replace(source, name=name, benchmark=name)
    catalog = source.index()
    show(describe_counts(catalog, source.published) + "\n")
    findings = Findings(catalog, scan([(d, np.arange(len(d))) for d in catalog.domains], source.cache))
    show(describe_findings(findings, list_all))
    if sheet:
        from carom.report.contact_sheet import contact_sheet

        contact_sheet(findings).save(picture := io.BytesIO(), _SHEET_FORMATS[sheet.suffix.lower()])
        write_bytes(sheet, picture.getvalue())
        show(f"Contact sheet: {sheet}")
    _require_trainable(findings, skip_unreadable)
    machine, overrides = recommend([len(domain) for domain in catalog.domains])
    show(
        f"\nRecommended for this machine ({machine}). Add --dry-run for its time and disk:\n"
        f"  {_train_command(source, overrides)}"
    )
    return _train_command(source)


def known_name(spelling: str) -> str:
    """Returns the name of the downloadable dataset that `spelling` means, or else `spelling` itself."""
    return next((name for name in ORIGINS if spelling_key(name) == spelling_key(spelling)), spelling)


def _require_trainable(findings: Findings, skip_unreadable: bool) -> None:
    """Raises what would stop training on the dataset."""
    catalog = findings.catalog
    faults = list(catalog.faults)
    if any("dataset." in fault for fault in faults):
        faults.append("This command takes those dataset.* keys as flags, which --help lists.")
    if findings.unreadable and not skip_unreadable:
        faults.append(
            "Some images cannot be read. Replace them with good copies, or leave them out with "
            "--skip-unreadable here and dataset.skip_unreadable=true in training."
        )
    if faults:
        raise InputError("\n".join(faults))
    whole = partition(catalog, catalog.domains[-1].name, seed=0, max_images=None)
    whole.without({name: found.unreadable for name, found in findings.scans.items()})


def _locate(path: str, dataset: str | None, data_dir: Path) -> tuple[Path, str | None]:
    """Returns the dataset's root, and its name if that was given or `path` is a benchmark's."""
    root = Path(path).expanduser()
    if not root.exists() and (meant := known_name(path)) in BENCHMARKS:
        dataset = dataset or meant
        root = find_benchmark(meant, data_dir) or data_dir / BENCHMARKS[meant].folders[0]
    if not root.exists():
        raise InputError(f"There is no file or folder {root.absolute()}.")
    return root, dataset


def _recognised(source: DataSource) -> str:
    """Names the benchmark that a dataset is, or else "folder".

    A benchmark is known by its domains or, where only its own rules can read it, by its folder's name.
    """
    assert source.root is not None
    root = Path(source.root).resolve()
    with suppress(NoDataset):
        if name := recognise(source.found_domains):
            return name
    for name, benchmark in BENCHMARKS.items():
        if find_benchmark(name, root.parent) == root or (
            benchmark.defined_by_annotations and find_benchmark(name, root) == root
        ):
            with suppress(InputError):
                return name if replace(source, benchmark=name).found_domains else "folder"
    return "folder"


def _train_command(source: DataSource, overrides: Sequence[str] = ()) -> str:
    from carom.config.overrides import typed_override

    words = ["carom", "train", f"dataset={source.name}", typed_override("dataset.root", str(source.root))]
    if source.layout != "auto":
        words.append(f"dataset.layout={source.layout}")
    for key in ("domains", "aliases", "class_map", "uneven_classes", "skip_unreadable"):
        if value := getattr(source, key):
            words.append(f"dataset.{key}={json.dumps(value, ensure_ascii=False)}")
    return shlex.join([*words, *overrides, "-m"])
