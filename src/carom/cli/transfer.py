"""`carom transfer`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from omegaconf import DictConfig

from carom.api.job import prepare_transfer
from carom.cli.hydra_app import is_alone
from carom.cli.job import run_jobs, working
from carom.records.identity import key_of
from carom.records.transfer import TRANSFER, Transfer
from carom.report.document import Block, Paragraph
from carom.report.formats.terminal import text_of
from carom.report.grouping import grouped
from carom.report.transfer.comparisons import shared_of
from carom.report.transfer.section import summary_blocks, transfer_blocks
from carom.transfer.advice import caveats, pointers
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
    if len(jobs) == 1:
        print(f"\n{text_of(_summary(records[0]))}")
        print(f"The tuned model is {jobs[0].settings.folder.model}, which `carom predict` takes.")
    else:
        scored = [job for job in jobs if _is_scored(job.record)]
        apart = [_summary(record)[-1] for record in records if not _is_scored(record)]
        print(f"\n{text_of([*transfer_blocks([job.record for job in scored]), *apart])}")
        for first, *_ in grouped(
            scored, lambda job: (job.settings.output_dir, key_of(shared_of(job.record)))
        ):
            if figures := compare(*first):
                print(f"The figures are in {figures}, as PNG, PDF and CSV.")
    for folder in sorted({folder for job in jobs for folder in job.settings.library_folders}):
        print(f"The tasks' own prompts are in {folder}, which sources.paths takes.")
    # Last, where they are seen.
    for line in dict.fromkeys(
        line for advice in (caveats, pointers) for one in records for line in advice(one)
    ):
        print(line)


def _is_scored(record: Transfer) -> bool:
    """Whether its task had images to spare for both accuracies, which the tables need."""
    return None not in (record.val_accuracy, record.test_accuracy)


def _summary(record: Transfer) -> list[Block]:
    if record.data.get("selection", "val") == "val" and _is_scored(record):
        return list(summary_blocks(record))
    # The usual last sentence gives both accuracies, and says that validation chose.
    *blocks, _ = summary_blocks(replace(record, val_accuracy=0, test_accuracy=0))
    tested = "not tested" if record.test_accuracy is None else f"{record.test_accuracy:.1%} on the test split"
    rule = "the last" if record.data["selection"] == "last" else "which was best on the validation split"
    return [
        *blocks,
        Paragraph(f"{record.weighting} on {record.target}: {tested}, from epoch {record.epoch}, {rule}."),
    ]
