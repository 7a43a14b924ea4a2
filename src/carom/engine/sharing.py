"""Taking over the stages that runs in the same output_dir have in common, so that each is made once."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from carom.billiard.geometry.krylov import Basis
from carom.billiard.geometry.trajectory import from_state
from carom.engine.checkpoints import Checkpoints, last_good
from carom.errors import InputError
from carom.records.files import share_file
from carom.records.folder import RunFolder, View
from carom.records.identity import billiard_of, krylov_of, tuning_of
from carom.records.metrics import BILLIARD, TUNING

log = logging.getLogger(__name__)


def adopt_tuning(folder: RunFolder) -> None:
    _adopt_furthest(folder, TUNING, _checkpoints(folder, TUNING, tuning_of))


def adopt_billiard(folder: RunFolder, start: Tensor) -> None:
    _adopt_furthest(folder, BILLIARD, _billiards(folder, billiard_of, start))


def known_basis(folder: RunFolder, start: Tensor, K: int) -> tuple[Basis | None, float]:
    """The longest basis that another run has built at `start`, and the seconds that its useful part took."""
    longest: tuple[RunFolder, Basis, float] | None = None
    for other, checkpoint in _billiards(folder, krylov_of, start):
        basis = from_state(checkpoint["trajectory"], torch.device("cpu")).table.basis
        if len(basis) > (len(longest[1]) if longest else 0):
            longest = other, basis.first(K), checkpoint.get("basis_seconds", 0.0) * min(1, K / len(basis))
        if len(basis) >= K:
            break
    if longest is None:
        return None, 0.0
    other, basis, seconds = longest
    log.info(f"Reusing {len(basis)} basis vectors of {other.path}.")
    return basis, seconds


def _adopt_furthest(
    folder: RunFolder, stage: str, others: Iterator[tuple[RunFolder, dict[str, Any]]]
) -> None:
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


def _billiards(folder: RunFolder, view: View, start: Tensor) -> Iterator[tuple[RunFolder, dict[str, Any]]]:
    """θ₀ is compared too: equal settings give another on another device."""
    for other, checkpoint in _checkpoints(folder, BILLIARD, view):
        if torch.equal(checkpoint["trajectory"]["table"]["start"], start.cpu()):
            yield other, checkpoint


def _checkpoints(folder: RunFolder, stage: str, view: View) -> Iterator[tuple[RunFolder, dict[str, Any]]]:
    for other in folder.relatives(view):
        checkpoint = None
        # It may be missing or damaged, and the stage is then made here.
        with suppress(InputError):
            checkpoint = Checkpoints().load_checkpoint(other.checkpoint(stage))
        if checkpoint is not None:
            yield other, checkpoint
