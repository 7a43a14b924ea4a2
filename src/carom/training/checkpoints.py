"""Lightning's checkpoints, written whole or not at all, and read without running any pickled code."""

from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.plugins import TorchCheckpointIO

from carom.errors import InputError
from carom.records.files import replacing, require_format

FORMAT = 1


class Checkpoints(TorchCheckpointIO):
    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        with replacing(Path(path)) as file:
            try:
                torch.save({**checkpoint, "format": FORMAT}, file)
            except RuntimeError as error:
                # torch's writer hides a full disk behind an error of its own.
                raise (error.__context__ if isinstance(error.__context__, OSError) else error) from None

    def load_checkpoint(
        self, path: Any, map_location: Any = None, weights_only: Any = True
    ) -> dict[str, Any]:
        try:
            checkpoint = torch.load(path, map_location="cpu", weights_only=True)
        except Exception as error:  # A damaged archive can fail in many ways.
            raise InputError(
                f"The checkpoint {path} is damaged ({type(error).__name__}). Delete it to redo that stage."
            ) from error
        require_format(Path(path), checkpoint, FORMAT)
        return dict(checkpoint)
