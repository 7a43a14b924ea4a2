"""Which run to export for each dataset. No single run's accuracy on its target has a say in it."""

import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from carom.records.folder import RunFolder
from carom.records.identity import key_of, setting_of
from carom.records.result import Result
from carom.report.document import Block, Code, Paragraph
from carom.report.grouping import grouped
from carom.report.held_out.command import train_command
from carom.report.held_out.standings import DatasetStandings, Standings
from carom.report.runs import Run


class Export(NamedTuple):
    """A dataset's leading row, its held-out run, and the run on all domains with that setting, if any."""

    dataset: str
    label: str
    run: Run
    final: Result | None

    @property
    def folder(self) -> Path:
        return self.final.folder if self.final and self.final.folder else self.run.path


def leader(found: DatasetStandings) -> str | None:
    """The row with the best mean on the held-out domains, or on the sources if a row is a single run."""
    column = found.mean
    if _rests_on_single_runs(found):
        return max(column.source, key=lambda label: round(column.source[label].mean, 12))
    return column.ranking[0] if column.ranking else None


def exports(found: Standings, final_models: Sequence[Result]) -> list[Export]:
    """One for each dataset whose leader is carom's own. `found` must be under `source_val`."""
    chosen = []
    for each in found.datasets:
        if (label := leader(each)) is not None and (run := _best_run(each.dataset.rows[label])).result:
            chosen.append(Export(each.title, label, run, _final_model(run.result, final_models)))
    return chosen


def export_blocks(found: Standings, final_models: Sequence[Result], brief: bool) -> Iterator[Block]:
    chosen = exports(found, final_models)
    if chosen and any(_rests_on_single_runs(each) and each.mean.leads for each in found.datasets):
        yield Paragraph(
            "One run's accuracy on its target is no ground for a choice, so source accuracy picks the method."
        )
    if ready := [each for each in chosen if each.final]:
        yield Paragraph(f"Export {_named(ready, found)}, trained on all domains in the best setting:")
        yield Code([_export_command(each) for each in ready])
    if held_out := [each for each in chosen if not each.final]:
        rivals = any(len(runs) > 1 for each in found.datasets for runs in each.dataset.rows.values())
        how = ", with the setting and seed chosen on the sources" if rivals else ""
        yield Paragraph(f"Export {_named(held_out, found)}{how}:")
        yield Code([_export_command(each) for each in held_out])
    if lacking := [each.run for each in held_out if each.run.method["method"] != "zero_shot"]:
        yield from _final_training(lacking, len(held_out) > 1, brief)


def _final_training(runs: Sequence[Run], several: bool, brief: bool) -> Iterator[Block]:
    lack = "Each held out one domain" if several else f"That run held out {runs[0].test_domain}"
    text = f"{lack}. For a final model, train its setting with protocol=all_domains"
    if any("method.members" in run.setting for run in runs):
        text += ", after the runs that it averages"
    if brief:
        yield Paragraph(f"{text}. `carom report` gives the command.")
        return
    commands = [train_command(run.path, run.result) for run in runs if run.result]
    if any(" dataset.root=DIR " in command for command in commands):
        text += ", with your images' folder for DIR"
    yield Paragraph(f"{text}:")
    yield Code(commands)
    if any(RunFolder(run.path).outside_code() for run in runs):
        yield Paragraph(
            "For a method of your own, add the --config-dir and PYTHONPATH that you trained it with. If it "
            'has no YAML, repeat your carom.train call with this setting and protocol="all_domains".'
        )


def _rests_on_single_runs(found: DatasetStandings) -> bool:
    column = found.mean
    return len(found.domains) == 1 and any(
        len(column.accuracy[top].by_seed) == 1 for top in column.ranking[:1]
    )


def _best_run(runs: Sequence[Run]) -> Run:
    """Takes the setting that does best on the sources, and of its runs one that trained on most images.

    Source accuracy cannot choose between held-out domains: it is highest without the hardest one.
    """
    runs = [run for run in runs if run.val_domain is None]

    def merit(setting: list[Run]) -> tuple[int, float, tuple[int, str]]:
        domains = grouped(setting, lambda run: run.test_domain)
        accuracy = fmean(fmean(run.source_accuracy for run in domain) for domain in domains)
        return len(domains), round(accuracy, 12), setting[0].rank

    setting = max(grouped(runs, lambda run: key_of(run.setting)), key=merit)
    smallest = min(setting, key=lambda run: (run.images(run.test_domain, "in") or 0, run.test_domain))
    rivals = (run for run in setting if run.test_domain == smallest.test_domain)
    return max(rivals, key=lambda run: (round(run.source_accuracy, 12), -run.seed))


def _final_model(held_out: Result, final_models: Sequence[Result]) -> Result | None:
    def key(result: Result) -> tuple[str, object]:
        # A setting's number in a search changes nothing in it.
        return key_of(setting_of(result.settings) | {"hparams_seed": 0}), result.data.get("fingerprint")

    wanted = key(held_out)
    alike = (result for result in final_models if key(result) == wanted)
    return max(alike, key=lambda result: result.source_accuracy, default=None)


def _named(chosen: Sequence[Export], found: Standings) -> str:
    if len(found.datasets) == 1:
        return chosen[0].label
    if len(chosen) == len(found.datasets) and not any(map(_rests_on_single_runs, found.datasets)):
        return "each dataset's best method"
    return ", ".join(f"{each.label} for {each.dataset}" for each in chosen)


def _export_command(export: Export) -> str:
    folder = str(export.folder)
    return shlex.join(["carom", "export", f"./{folder}" if folder.startswith("-") else folder])
