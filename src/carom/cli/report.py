"""`carom report`."""

import argparse
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from carom.cli.arguments import user_path
from carom.data.names import counted
from carom.errors import InputError
from carom.records.files import write_bytes
from carom.report.analysis.specs import specs
from carom.report.choose import RULES
from carom.report.collect import Collection, collect
from carom.report.compose import Report
from carom.report.domainbed import write_runs
from carom.report.gaps import gaps
from carom.report.grouping import Section, sections
from carom.report.transfer.comparisons import comparisons
from carom.report.transfer.specs import specs_of

_FORMATS = {
    ".txt": "terminal",
    ".md": "markdown",
    ".tex": "latex",
    ".csv": "csv",
    ".html": "html",
    ".htm": "html",
}


def main(arguments: Sequence[str]) -> None:
    options = _parser().parse_args(arguments)
    output = options.output
    form = options.format or (_FORMATS.get(output.suffix.lower()) if output else "terminal")
    if form is None:
        raise InputError(
            f"{output} does not end in one of {', '.join(_FORMATS)}. Name its format with --format."
        )
    found = collect(options.folders)
    grouped = sections(found.runs, list(dict.fromkeys(options.by)))
    problems = [*found.problems, *(gap for section in grouped for gap in gaps(section))]
    if form == "domainbed":
        _write_domainbed(grouped, output)
    elif form == "figures":
        _write_figures(found, output)
    else:
        rules = [rule for rule in RULES if rule in (options.rule or RULES)]
        text = import_module(f"carom.report.formats.{form}").render(
            Report(
                grouped, problems, rules, options.error == "domainbed", found.measurements, found.transfers
            )
        )
        if output is None:
            print(text, end="")
            return
        write_bytes(output, text.encode(errors="backslashreplace"))
        print(f"Wrote {output}.")
    if problems:
        print(
            f"Some runs are unfinished or missing, which `carom report` lists: {len(problems):,}.",
            file=sys.stderr,
        )


def _write_figures(found: Collection, output: Path | None) -> None:
    if output is None:
        raise InputError("--format figures needs --output with a folder.")
    of_transfers = [spec for each in comparisons(found.transfers) for spec in specs_of(each).values()]
    if not (drawn := [*specs(found.measurements), *of_transfers]):
        raise InputError(
            "These folders hold nothing to draw. Run `carom analyze` first, or `carom transfer` with a "
            "named sweep."
        )
    from carom.report.saving import save_figures

    print(f"Wrote {counted(len(save_figures(drawn, output)), 'figure')} to {output}, as PNG, PDF and CSV.")


def _write_domainbed(grouped: Sequence[Section], output: Path | None) -> None:
    """DomainBed merges all that lies in a folder, so each backbone and copy of a dataset gets its own."""
    if not grouped:
        raise InputError(
            "These folders hold no finished run of `carom train`, and DomainBed's format has no other."
        )
    if output is None or (output.exists() and (not output.is_dir() or any(output.iterdir()))):
        raise InputError("--format domainbed needs --output with a new or empty folder.")
    places = []
    for number, section in enumerate(grouped, 1):
        copies: Counter[str] = Counter()
        for dataset in section.datasets:
            copies[dataset.name] += 1
            places.append((f"backbone{number}-data{copies[dataset.name]}", section, dataset))
    apart = len({name for name, *_ in places}) > 1
    output.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=output) as draft:
        for name, section, dataset in places:
            inner = Path(name if apart else "")
            count = sum(
                write_runs(draft / inner, runs, label, section.title) for label, runs in dataset.rows.items()
            )
            share = f"{count:,} of {len(dataset.runs):,} runs"
            print(f"{output / inner}: {share} of {dataset.title}, {section.title}")
        for folder in Path(draft).iterdir():
            shutil.move(folder, output)


def _parser() -> argparse.ArgumentParser:
    about = "Tables of finished runs under each selection rule, with their cost and what is missing."
    parser = argparse.ArgumentParser(prog="carom report", description=about)
    add = parser.add_argument
    add(
        "folders",
        nargs="+",
        type=user_path,
        metavar="DIR",
        help="an output_dir, or a DomainBed sweep's folder",
    )
    add(
        "-o",
        "--output",
        type=user_path,
        metavar="PATH",
        help="a .md, .tex, .csv, .html or .txt file to write",
    )
    add(
        "--format",
        choices=[*dict.fromkeys(_FORMATS.values()), "figures", "domainbed"],
        help="by default, what --output ends in; figures writes those of analyses and transfers to a folder, "
        "and domainbed the runs themselves",
    )
    add("--rule", action="append", choices=list(RULES), help="show this rule only; may be repeated")
    add(
        "--by",
        action="append",
        default=[],
        metavar="KEY",
        help="give each value of a setting, such as K, its own row",
    )
    add(
        "--error",
        choices=["standard", "domainbed"],
        default="standard",
        help="the sample deviation over √n, or DomainBed's smaller population deviation over √n",
    )
    return parser
