"""Lightning's checkpoints, written whole or not at all, and read without running any pickled code."""

import logging
import zipfile
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.plugins import TorchCheckpointIO

from carom.errors import InputError
from carom.records.files import replacing, require_format, share_file
from carom.records.folder import spare_of

FORMAT = 1

log = logging.getLogger(__name__)


class _Damaged(InputError):
    pass


class Checkpoints(TorchCheckpointIO):
    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        if (path := Path(path)).exists():
            share_file(path, spare_of(path))
        with replacing(path) as file:
            try:
                torch.save({**checkpoint, "format": FORMAT}, file)
            except RuntimeError as error:
                # torch's writer hides a full disk behind an error of its own.
                raise (error.__context__ if isinstance(error.__context__, OSError) else error) from None

    def load_checkpoint(
        self, path: Any, map_location: Any = None, weights_only: Any = True
    ) -> dict[str, Any]:
        try:
            # torch itself checks no checksum, and would train on from flipped bits.
            with zipfile.ZipFile(path) as archive:
                if archive.testzip() is not None:
                    raise zipfile.BadZipFile
            checkpoint = torch.load(path, map_location="cpu", weights_only=True)
        except Exception as error:  # A damaged archive can fail in many ways.
            raise _Damaged(
                f"The checkpoint {path} is damaged ({type(error).__name__}). Delete it to redo that stage."
            ) from error
        require_format(Path(path), checkpoint, FORMAT)
        return dict(checkpoint)


def last_good(path: Path) -> dict[str, Any]:
    """The checkpoint, or if it is damaged the one before it, which then takes its place."""
    try:
        return Checkpoints().load_checkpoint(path)
    except _Damaged as damage:
        try:
            checkpoint = Checkpoints().load_checkpoint(spare_of(path))
        except _Damaged:
            raise damage from None
    log.warning(f"The checkpoint {path} is damaged, so the stage goes on from the one before it.")
    spare_of(path).replace(path)
    return checkpoint
