"""`carom data check` and `carom data download`."""

import argparse
import io
import json
import logging
import os
import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from carom.data.benchmarks import BENCHMARKS, recognise
from carom.data.download.origins import ORIGINS
from carom.data.findings import Findings
from carom.data.home import find_benchmark
from carom.data.layouts.discover import LAYOUTS, NoDataset
from carom.data.names import spelling_key
from carom.data.scan import scan
from carom.data.source import DataSource
from carom.data.splits import partition
from carom.errors import InputError
from carom.records.files import write_bytes
from carom.report.dataset import describe_counts, describe_findings

_SHEET_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG"}


def main(arguments: Sequence[str]) -> None:
    options = _parser().parse_args(arguments)
    with _printing_the_log():
        options.action(options)


def download(options: argparse.Namespace) -> None:
    from carom.data.download.install import install

    install(options.name, options.data_dir.expanduser(), options.sources)


def check(options: argparse.Namespace) -> None:
    sheet = options.sheet and options.sheet.expanduser()
    if sheet and sheet.suffix.lower() not in _SHEET_FORMATS:
        raise InputError(f"The contact sheet's name must end in .png or .jpg, and {sheet.name} does not.")
    source = _source(options)
    catalog = source.index()
    print(describe_counts(catalog, source.published), end="\n\n", flush=True)
    findings = Findings(catalog, scan([(d, np.arange(len(d))) for d in catalog.domains], source.cache))
    print(describe_findings(findings, options.all), flush=True)
    if sheet:
        from carom.report.contact_sheet import contact_sheet

        contact_sheet(findings).save(picture := io.BytesIO(), _SHEET_FORMATS[sheet.suffix.lower()])
        write_bytes(sheet, picture.getvalue())
        print(f"Contact sheet: {sheet}", flush=True)

    faults = list(catalog.faults)
    if any("dataset." in fault for fault in faults):
        faults.append("This command takes those dataset.* keys as flags, which --help lists.")
    if findings.unreadable and not source.skip_unreadable:
        faults.append(
            "Some images cannot be read. Replace them with good copies, or leave them out with "
            "--skip-unreadable here and dataset.skip_unreadable=true in training."
        )
    if faults:
        raise InputError("\n".join(faults))
    whole = partition(catalog, catalog.domains[-1].name, seed=0, max_images=None)
    whole.without({name: found.unreadable for name, found in findings.scans.items()})
    print(f"\nReady to train on:\n  {_train_command(source)}")


def _source(options: argparse.Namespace) -> DataSource:
    name, root = options.dataset, Path(options.path).expanduser()
    if not root.exists() and (meant := _known_name(options.path)) in BENCHMARKS:
        name, data_dir = name or meant, options.data_dir.expanduser()
        root = find_benchmark(meant, data_dir) or data_dir / BENCHMARKS[meant].folders[0]
    if not root.exists():
        raise InputError(f"There is no file or folder {root.absolute()}.")
    source = DataSource(
        "folder",
        str(root),
        domains=options.domains,
        aliases=dict(options.alias),
        layout=options.layout,
        class_map=dict(options.class_map),
        uneven_classes=options.uneven_classes,
        skip_unreadable=options.skip_unreadable,
        cache_dir=options.cache_dir,
    )
    name = name or _recognised(source)
    return source if name == "folder" else replace(source, name=name, benchmark=name)


def _recognised(source: DataSource) -> str:
    """A benchmark is known by its domains or, where only its own rules can read it, by its folder's name."""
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


def _train_command(source: DataSource) -> str:
    from carom.config.overrides import typed_override

    words = ["carom", "train", f"dataset={source.name}", typed_override("dataset.root", str(source.root))]
    words += [f"dataset.layout={source.layout}"] * (source.layout != "auto")
    for key in ("domains", "aliases", "class_map", "uneven_classes", "skip_unreadable"):
        if value := getattr(source, key):
            words.append(f"dataset.{key}={json.dumps(value, ensure_ascii=False)}")
    return shlex.join([*words, "-m"])


def _known_name(spelling: str) -> str:
    return next((name for name in ORIGINS if spelling_key(name) == spelling_key(spelling)), spelling)


def _pair(text: str) -> tuple[str, str]:
    old, _, new = text.partition("=")
    if not (old and new):
        raise argparse.ArgumentTypeError(f"{text!r} should be OLD=NEW")
    return old, new


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="carom data", description="Check a dataset, or download a benchmark."
    )
    commands = parser.add_subparsers(required=True, metavar="{check,download}")

    about = "Count a dataset's images, decode each, and say what is odd. Exits 0 if it can be trained on."
    checking = commands.add_parser("check", help=about, description=about)
    checking.set_defaults(action=check)
    add = checking.add_argument
    add("path", metavar="PATH", help="a folder, manifest, list file or parquet file; or a benchmark's name")
    add(
        "--sheet",
        type=Path,
        metavar="FILE",
        help="draw a few images of each class and domain, as PNG or JPEG",
    )
    add("--all", action="store_true", help="list every unreadable, damaged and duplicate image")
    add(
        "--dataset", choices=[*BENCHMARKS, "folder"], help="what to read it as (default: told by its domains)"
    )
    add("--cache-dir", metavar="DIR", help="carom's cache (default: $CAROM_CACHE, else your cache folder)")
    add = checking.add_argument_group("the dataset.* keys of `carom train`").add_argument
    add("--layout", choices=LAYOUTS, default="auto", help="which to read, where a folder has several")
    add("--domains", nargs="+", metavar="NAME", help="use only these domains")
    add("--alias", type=_pair, action="append", default=[], metavar="OLD=NEW", help="rename a domain")
    add("--class-map", type=_pair, action="append", default=[], metavar="OLD=NEW", help="rename a class")
    add("--uneven-classes", action="store_true", help="the domains really have different classes")
    add("--skip-unreadable", action="store_true", help="unreadable images will be left out")

    about = "Fetch a dataset into the data folder. Running it again resumes."
    fetching = commands.add_parser("download", help=about, description=about)
    fetching.set_defaults(action=download)
    add = fetching.add_argument
    add("name", type=_known_name, choices=list(ORIGINS), metavar="NAME", help=", ".join(ORIGINS))
    add(
        "--from",
        dest="sources",
        nargs="+",
        action="extend",
        default=[],
        metavar="FILE_OR_URL",
        help="archives, parquet or list files to use in place of the usual source",
    )
    for command in (checking, fetching):
        command.add_argument(
            "--data-dir",
            type=Path,
            default=os.environ.get("CAROM_DATA", "data"),
            metavar="DIR",
            help="the folder that holds datasets (default: $CAROM_DATA, else data)",
        )
    return parser


@contextmanager
def _printing_the_log() -> Iterator[None]:
    logger, handler = logging.getLogger("carom"), logging.StreamHandler(sys.stdout)
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
