"""Checkpoints: written whole, read without running pickled code, and shared between runs."""

import logging
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.plugins import TorchCheckpointIO

from carom.engine.ranks import ALONE, Ranks
from carom.errors import InputError
from carom.records.files import replacing, require_format, share_file
from carom.records.folder import RunFolder, View, spare_of

FORMAT = 1

Found = tuple[RunFolder, dict[str, Any]]

log = logging.getLogger(__name__)


class _Damaged(InputError):
    pass


class Checkpoints(TorchCheckpointIO):
    """Lets the main rank alone touch the file. On a network disk, another might see a stale one."""

    def __init__(self, ranks: Ranks = ALONE) -> None:
        super().__init__()
        self.ranks = ranks

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        if not self.ranks.is_main:
            return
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
        return self.ranks.broadcast(read_checkpoint(Path(path)) if self.ranks.is_main else {})


def read_checkpoint(path: Path) -> dict[str, Any]:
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
    require_format(path, checkpoint, FORMAT)
    # The first release kept one method's state, the valley of its average, under a key of its own.
    if "valley" in checkpoint:
        checkpoint["method"] = {"valley": ("object", checkpoint.pop("valley"))}
    return dict(checkpoint)


def last_good(path: Path) -> dict[str, Any]:
    """The checkpoint, or if it is damaged the one before it, which then takes its place."""
    try:
        return read_checkpoint(path)
    except _Damaged as damage:
        try:
            checkpoint = read_checkpoint(spare_of(path))
        except _Damaged:
            raise damage from None
    log.warning(f"The checkpoint {path} is damaged, so the stage goes on from the one before it.")
    spare_of(path).replace(path)
    return checkpoint


def relatives_checkpoints(folder: RunFolder, stage: str, view: View) -> Iterator[Found]:
    """The stage's checkpoints in the other runs whose settings agree with this one's in `view`."""
    for other in folder.relatives(view):
        checkpoint = None
        # It may be missing or damaged, and the stage is then made here.
        with suppress(InputError):
            checkpoint = read_checkpoint(other.checkpoint(stage))
        if checkpoint is not None:
            yield other, checkpoint


def adopt_furthest(folder: RunFolder, stage: str, others: Iterator[Found]) -> None:
    """Takes over the checkpoint that is furthest along, if it is ahead of this run's own."""
    own, furthest = folder.checkpoint(stage), None
    steps = last_good(own)["global_step"] if own.exists() else -1
    for other, checkpoint in others:
        if checkpoint["global_step"] > steps:
            steps, furthest = checkpoint["global_step"], other
        if other.result.exists():
            break
    if furthest is not None:
        log.info(f"Reusing the {stage} of {furthest.path}.")
        share_file(furthest.checkpoint(stage), own)
