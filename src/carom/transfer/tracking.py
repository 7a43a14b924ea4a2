"""Finished transfers, and a sweep's tables and figures, as W&B runs."""

from collections.abc import Mapping
from dataclasses import asdict, fields
from functools import partial
from pathlib import Path
from typing import Any

from carom.engine.wandb_run import Labels, against, log_once
from carom.records.metrics import TUNING, read_metrics
from carom.records.transfer import TRANSFER, Share, Transfer
from carom.transfer.settings import TransferSettings


def publish_transfer(settings: TransferSettings, record: Transfer) -> None:
    """Afterwards, since another job may have done its tuning."""
    # Under the keys by which the dashboard groups all runs.
    place = {"dataset": TRANSFER, "test_domain": record.target, "method": record.weighting}
    group = f"{TRANSFER}-{record.arch}-{record.weighting}"
    name = f"{group}-{record.target}-{settings.folder.path.name}"
    labels = Labels(
        settings.folder.path, group, TRANSFER, name, record.settings | place | {"uses_target": "labels"}
    )
    log_once(settings.wandb, labels, {}, partial(_log_transfer, settings.folder.metrics, record))


def publish_tables(
    settings: TransferSettings,
    shared: Mapping[str, Any],
    tables: Mapping[str, list[list[str]]],
    images: Mapping[str, Path],
) -> None:
    """Each table's first row is its header."""
    group = f"{TRANSFER}-{settings.arch.name}-tables"
    config = {**shared, "dataset": TRANSFER, "method": "tables", "uses_target": "labels"}
    labels = Labels(settings.folder.path.parents[2], group, f"{TRANSFER}_tables", group, config)
    log_once(
        settings.wandb, labels, {"config": config, "tables": tables}, partial(_log_tables, tables, images)
    )


def _log_transfer(metrics: Path, record: Transfer, run: Any) -> None:
    import wandb

    against(run, TUNING, "step")
    for row in read_metrics(metrics):
        # A task has no source domains to average over.
        run.log({f"{TUNING}/{key}": row[key] for key in row if not key.startswith(("stage", "source_"))})
    figures = {name: getattr(record, name) for name in ("test_accuracy", "val_accuracy", "epoch")}
    if record.mixing:
        figures |= {f"h_{name}": value for name, value in asdict(record.mixing).items()}
        figures |= {"mixing_hurt": record.mixing.hurt}
    run.summary.update({f"{TRANSFER}/{name}": value for name, value in figures.items()})
    run.summary.update({f"cost/{name}": value for name, value in record.cost.items()})
    if record.sources:
        rows = [[record.target, record.weighting, *asdict(share).values()] for share in record.sources]
        columns = ["target", "weighting", *(field.name for field in fields(Share))]
        run.log({f"{TRANSFER}_sources": wandb.Table([*columns], rows)})


def _log_tables(tables: Mapping[str, list[list[str]]], images: Mapping[str, Path], run: Any) -> None:
    import wandb

    logged: dict[str, Any] = {f"figures/{name}": wandb.Image(str(path)) for name, path in images.items()}
    for name, (header, *rows) in tables.items():
        # W&B refuses a repeated column, and a task may be named "mean".
        columns = [title + " " * header[:place].count(title) for place, title in enumerate(header)]
        logged[f"{TRANSFER}_{name}"] = wandb.Table([*columns], rows)
    run.log(logged)
