"""Finished transfers, and a sweep's tables and figures, for the job's logger."""

from collections.abc import Mapping
from dataclasses import asdict, fields
from functools import partial
from pathlib import Path
from typing import Any

from carom.engine.loggers import Logger, log_curves, log_figures, log_stored, log_summary, log_table
from carom.engine.settings import WandbSettings
from carom.engine.wandb_run import Labels
from carom.records.metrics import TUNING, read_metrics
from carom.records.transfer import TRANSFER, Share, Transfer
from carom.transfer.settings import TransferSettings


def publish_transfer(settings: TransferSettings, record: Transfer) -> None:
    """Logs a transfer once it is stored, since another job may have done its tuning."""
    # Under the keys by which the dashboard groups all runs.
    place = {"dataset": TRANSFER, "test_domain": record.target, "method": record.weighting}
    group = f"{TRANSFER}-{record.arch}-{record.weighting}"
    name = f"{group}-{record.target}-{settings.folder.path.name}"
    labels = Labels(
        settings.folder.path, group, TRANSFER, name, record.settings | place | {"uses_target": "labels"}
    )
    log_stored(settings.logger, labels, {}, partial(_log_transfer, settings.folder.metrics, record))


def publish_tables(
    settings: TransferSettings,
    shared: Mapping[str, Any],
    tables: Mapping[str, list[list[str]]],
    images: Mapping[str, Path],
) -> None:
    """Logs a sweep's tables and figures, which only W&B takes. Each table's first row is its header."""
    if not isinstance(settings.logger, WandbSettings):
        return
    group = f"{TRANSFER}-{settings.arch.name}-tables"
    config = {**shared, "dataset": TRANSFER, "method": "tables", "uses_target": "labels"}
    labels = Labels(settings.folder.path.parents[2], group, f"{TRANSFER}_tables", group, config)
    log_stored(
        settings.logger, labels, {"config": config, "tables": tables}, partial(_log_tables, tables, images)
    )


def _log_transfer(metrics: Path, record: Transfer, logger: Logger) -> None:
    # A task has no source domains to average over.
    rows = [
        {k: row[k] for k in row if not k.startswith(("stage", "source_"))} for row in read_metrics(metrics)
    ]
    log_curves(logger, TUNING, rows)
    figures = {name: getattr(record, name) for name in ("test_accuracy", "val_accuracy", "epoch")}
    if record.mixing:
        figures |= {f"h_{name}": value for name, value in asdict(record.mixing).items()}
        figures |= {"mixing_hurt": record.mixing.hurt}
    log_summary(logger, TRANSFER, figures)
    log_summary(logger, "cost", record.cost)
    if record.sources:
        shares = [[record.target, record.weighting, *asdict(share).values()] for share in record.sources]
        columns = ["target", "weighting", *(field.name for field in fields(Share))]
        log_table(logger, f"{TRANSFER}_sources", columns, shares)


def _log_tables(tables: Mapping[str, list[list[str]]], images: Mapping[str, Path], logger: Logger) -> None:
    log_figures(logger, images)
    for name, (header, *rows) in tables.items():
        # W&B refuses a repeated column, and a task may be named "mean".
        columns = [title + " " * header[:place].count(title) for place, title in enumerate(header)]
        log_table(logger, f"{TRANSFER}_{name}", columns, rows)
