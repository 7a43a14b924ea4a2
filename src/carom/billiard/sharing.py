"""Taking over a basis or a trajectory from another run in the same output_dir, so that each is made once."""

import logging
from collections.abc import Iterator

import torch
from torch import Tensor

from carom.billiard.geometry.krylov import Basis
from carom.billiard.geometry.trajectory import from_state
from carom.engine.checkpoints import Found, adopt_furthest, relatives_checkpoints
from carom.records.folder import RunFolder, View
from carom.records.identity import billiard_of, krylov_of
from carom.records.metrics import BILLIARD

log = logging.getLogger(__name__)


def adopt_billiard(folder: RunFolder, start: Tensor) -> None:
    adopt_furthest(folder, BILLIARD, _billiards(folder, billiard_of, start))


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


def _billiards(folder: RunFolder, view: View, start: Tensor) -> Iterator[Found]:
    """The relatives' billiards that start at the same θ₀. On another device, equal settings give another."""
    for other, checkpoint in relatives_checkpoints(folder, BILLIARD, view):
        if torch.equal(checkpoint["trajectory"]["table"]["start"], start.cpu()):
            yield other, checkpoint
