"""`carom analyze`."""

from collections.abc import Sequence
from typing import NamedTuple

from omegaconf import DictConfig

from carom.cli.hydra_app import is_alone
from carom.cli.job import prepare, resolved_text, run_jobs, working
from carom.config.settings import RunSettings
from carom.engine.tracking import publish
from carom.records.folder import FIGURES
from carom.records.identity import key_of
from carom.records.measurement import Measurement
from carom.report.analysis.grids import grids
from carom.report.analysis.section import analysis_blocks
from carom.report.analysis.specs import grid_specs, own_spec
from carom.report.collect import collect
from carom.report.formats.terminal import text_of


class Analysed(NamedTuple):
    settings: RunSettings
    measurements: list[Measurement]


def main(arguments: Sequence[str]) -> None:
    run_jobs("analyze", analyze, arguments)


def analyze(config: DictConfig) -> Analysed | None:
    if (settings := prepare(config)) is None:
        return None
    assert settings.study is not None
    with working():
        from carom.api.analyze import analyze as measure
        from carom.report.saving import save_figures

        measurements = measure(settings, settings.study, resolved_text(config, settings))
        own = {found.kind: own_spec(found) for found in measurements if found.kind != "alignment"}
        images = save_figures(list(own.values()), settings.output_dir / FIGURES)
        publish(settings, measurements, dict(zip(own, images, strict=True)))
    job = Analysed(settings, measurements)
    if is_alone():
        conclude([job])
    return job


def conclude(jobs: Sequence[Analysed]) -> None:
    """A dataset's grid shows all its analyses in output_dir, and not only this command's."""
    from carom.report.saving import save_figures

    aligned = [job.settings for job in jobs if any(found.kind == "alignment" for found in job.measurements)]
    for root, dataset in sorted({(each.output_dir, each.folder.path.parents[3]) for each in aligned}):
        alignments = [found for found in collect([dataset]).measurements if found.kind == "alignment"]
        save_figures([spec for grid in grids(alignments) for spec in grid_specs(grid)], root / FIGURES)
    measured = {(found.kind, key_of(found.settings)): found for job in jobs for found in job.measurements}
    if measured:
        print(f"\n{text_of(analysis_blocks(list(measured.values())))}")
        for root in sorted({job.settings.output_dir for job in jobs}):
            print(f"The figures are in {root / FIGURES}, as PNG, PDF and CSV.")
