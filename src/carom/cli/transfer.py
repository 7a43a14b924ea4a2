"""`carom transfer`."""

from collections.abc import Sequence
from typing import NamedTuple

from omegaconf import DictConfig

from carom.api.job import prepare_transfer
from carom.cli.hydra_app import is_alone
from carom.cli.job import run_jobs, working
from carom.records.identity import key_of
from carom.records.transfer import TRANSFER, Transfer
from carom.report.formats.terminal import text_of
from carom.report.grouping import grouped
from carom.report.transfer.comparisons import shared_of
from carom.report.transfer.section import summary_blocks, transfer_blocks
from carom.transfer.settings import TransferSettings


class Transferred(NamedTuple):
    settings: TransferSettings
    record: Transfer


def main(arguments: Sequence[str]) -> None:
    run_jobs(TRANSFER, transfer, arguments)


def transfer(config: DictConfig) -> Transferred | None:
    if (job := prepare_transfer(config)) is None:
        return None
    with working():
        from carom.api import transfer as api

        done = Transferred(job.settings, api.transfer(*job))
    if is_alone():
        conclude([done])
    return done


def conclude(jobs: Sequence[Transferred]) -> None:
    """Prints the jobs' accuracies, and where their models, figures and prompts are."""
    from carom.api.transfer import compare

    records = [job.record for job in jobs]
    print(f"\n{text_of(transfer_blocks(records) if len(jobs) > 1 else summary_blocks(records[0]))}")
    if len(jobs) == 1:
        print(f"The tuned model is {jobs[0].settings.folder.model}, which `carom predict` takes.")
    else:
        for first, *_ in grouped(jobs, lambda job: (job.settings.output_dir, key_of(shared_of(job.record)))):
            if figures := compare(*first):
                print(f"The figures are in {figures}, as PNG, PDF and CSV.")
    for folder in sorted({folder for job in jobs for folder in job.settings.library_folders}):
        print(f"The tasks' own prompts are in {folder}, which sources.paths takes.")
