"""Running one transfer, and drawing and logging the comparisons that it joins."""

from pathlib import Path

from carom.records.folder import FIGURES
from carom.records.transfer import Transfer
from carom.report.collect import collect
from carom.report.transfer.comparisons import comparisons, shared_of
from carom.report.transfer.section import topics
from carom.report.transfer.specs import specs_of
from carom.transfer import run
from carom.transfer.settings import TransferSettings
from carom.transfer.tracking import publish_tables, publish_transfer


def transfer(settings: TransferSettings, config_text: str) -> Transfer:
    """Does what is left of the transfer, and logs it."""
    record = run.transfer(settings, config_text)
    publish_transfer(settings, record)
    return record


def compare(settings: TransferSettings, record: Transfer) -> Path | None:
    """Draws and logs all the comparable transfers in output_dir. Returns the figures' folder, if any."""
    shared, folder, drawn = shared_of(record), settings.output_dir / FIGURES, False
    stored = collect([settings.folder.path.parents[2]]).transfers
    for comparison in comparisons([found for found in stored if shared_of(found) == shared]):
        images = {}
        if specs := specs_of(comparison):
            from carom.report.saving import redraw_figures

            images, drawn = dict(zip(specs, redraw_figures(list(specs.values()), folder), strict=True)), True
        tables = {
            f"{name}_{table.rows[0][0]}".replace(" ", "_") if place else name: table.rows
            for name, (*_, own) in topics(comparison).items()
            for place, table in enumerate(own)
        }
        publish_tables(settings, shared, tables, images)
    return folder if drawn else None
