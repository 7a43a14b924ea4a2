"""`carom analyze`."""

from collections.abc import Sequence
from typing import NamedTuple

from omegaconf import DictConfig

from carom.api.job import prepare_run
from carom.cli.hydra_app import is_alone
from carom.cli.job import run_jobs, working
from carom.config.settings import RunSettings
from carom.records.folder import FIGURES
from carom.records.identity import key_of
from carom.records.measurement import Measurement
from carom.report.analysis.section import analysis_blocks
from carom.report.formats.terminal import text_of


class Analysed(NamedTuple):
    settings: RunSettings
    measurements: list[Measurement]


def main(arguments: Sequence[str]) -> None:
    run_jobs("analyze", analyze, arguments)


def analyze(config: DictConfig) -> Analysed | None:
    if (job := prepare_run(config)) is None:
        return None
    with working():
        from carom.api import analyze as api

        done = Analysed(job.settings, api.analyze(*job))
    if is_alone():
        conclude([done])
    return done


def conclude(jobs: Sequence[Analysed]) -> None:
    """Draws the grids, and prints what the jobs measured."""
    from carom.api.analyze import draw_alignment_grids

    draw_alignment_grids(
        [job.settings for job in jobs if any(m.kind == "alignment" for m in job.measurements)]
    )
    measured = {(found.kind, key_of(found.settings)): found for job in jobs for found in job.measurements}
    if measured:
        print(f"\n{text_of(analysis_blocks(list(measured.values())))}")
        for root in sorted({job.settings.output_dir for job in jobs}):
            print(f"The figures are in {root / FIGURES}, as PNG, PDF and CSV.")
