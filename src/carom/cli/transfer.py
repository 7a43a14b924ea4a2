"""`carom transfer`."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

from omegaconf import DictConfig

from carom.cli.hydra_app import is_alone
from carom.cli.job import resolved_text, run_jobs, working
from carom.cli.sweep import Job, describe
from carom.config.datasets import Datasets
from carom.config.transfer_plan import plan_transfer
from carom.records.folder import FIGURES
from carom.records.identity import key_of
from carom.records.transfer import TRANSFER, Transfer
from carom.report.collect import collect
from carom.report.formats.terminal import text_of
from carom.report.grouping import grouped
from carom.report.transfer.comparisons import comparisons, shared_of
from carom.report.transfer.section import summary_blocks, topics, transfer_blocks
from carom.report.transfer.specs import specs_of
from carom.transfer.settings import TransferSettings
from carom.transfer.tracking import publish_tables, publish_transfer

log = logging.getLogger(__name__)


class Transferred(NamedTuple):
    settings: TransferSettings
    record: Transfer


def main(arguments: Sequence[str]) -> None:
    run_jobs(TRANSFER, transfer, arguments)


def transfer(config: DictConfig) -> Transferred | None:
    settings = plan_transfer(config, datasets := Datasets())
    if config.dry_run:
        print(describe([Job([str(settings.folder.path)], settings)], datasets))
        return None
    datasets.download_missing()
    settings.suite.require_all()
    why = " (the first task; choose another with target=, or each in turn with -m)"
    log.info(
        f"The target is {settings.target}{why * (config.target is None and len(settings.suite.names) > 1)}."
    )
    log.info(f"Transfer folder: {settings.folder.path}")
    with working():
        from carom.transfer.run import transfer as run

        job = Transferred(settings, run(settings, resolved_text(config, settings)))
        publish_transfer(*job)
    if is_alone():
        conclude([job])
    return job


def conclude(jobs: Sequence[Transferred]) -> None:
    records = [job.record for job in jobs]
    print(f"\n{text_of(transfer_blocks(records) if len(jobs) > 1 else summary_blocks(records[0]))}")
    if len(jobs) == 1:
        print(f"The tuned model is {jobs[0].settings.folder.model}, which `carom predict` takes.")
    else:
        for own in grouped(jobs, lambda job: (job.settings.output_dir, key_of(shared_of(job.record)))):
            _show(own[0])
    for folder in sorted({folder for job in jobs for folder in job.settings.library_folders}):
        print(f"The tasks' own prompts are in {folder}, which sources.paths takes.")


def _show(job: Transferred) -> None:
    """Figures and W&B's tables hold all comparable transfers in output_dir, and not only this command's."""
    settings, shared = job.settings, shared_of(job.record)
    stored = collect([settings.folder.path.parents[2]]).transfers
    for comparison in comparisons([found for found in stored if shared_of(found) == shared]):
        images = {}
        if specs := specs_of(comparison):
            from carom.report.saving import save_figures

            folder = settings.output_dir / FIGURES
            images = dict(zip(specs, save_figures(list(specs.values()), folder), strict=True))
            print(f"The figures are in {folder}, as PNG, PDF and CSV.")
        tables = {
            name + f"_{table.rows[0][0]}".replace(" ", "_") * (place > 0): table.rows
            for name, (*_, own) in topics(comparison).items()
            for place, table in enumerate(own)
        }
        publish_tables(settings, shared, tables, images)
