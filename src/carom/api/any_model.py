"""`carom.explore` and `carom.analyze`: the billiard and its analysis, for any PyTorch model."""

import math
import os
from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from carom.billiard.analysis.parts import measure
from carom.billiard.analysis.probe import Probe
from carom.billiard.analysis.settings import PARTS, AnalysisSettings
from carom.billiard.analysis.subject import Subject
from carom.billiard.geometry.objective import LossFunction, Objective
from carom.billiard.geometry.play import advance, launch, require_agreement
from carom.billiard.geometry.table import Status
from carom.billiard.geometry.trajectory import Trajectory
from carom.billiard.settings import BilliardSettings
from carom.engine.flat import FlatModel
from carom.errors import InputError
from carom.records.measurement import Measurement, finite


def explore(
    model: nn.Module,
    loss_fn: LossFunction,
    batches: Iterable[Any],
    *,
    K: int = 10,
    delta_loss: float = 0.05,
    h: float = 0.5,
    bounces: int = 20,
    search: str = "interpolate",
    hvp: str = "finite_difference",
    epsilon: float = 1e-3,
) -> Trajectory:
    """Plays billiards around the model's present parameters θ₀, and leaves the model as it was.

    The table is {θ₀ + Qz : ℓ ≤ ℓ(θ₀) + delta_loss}, where Q spans {g, Hg, …, H^(K−1)g} at θ₀ and ℓ is
    the mean loss over all samples. The model runs in eval mode; the parameters that require grad move.

    Args:
        model: Called as `model(inputs)`. Its trainable parameters are float32 or float64.
        loss_fn: `loss_fn(outputs, targets)` is a batch's mean loss.
        batches: Pairs (inputs, targets), with the same samples each time they are iterated.
        K: The subspace's dimension, at most.
        delta_loss: The wall's height above the loss at θ₀.
        h: The first trial step of each wall search.
        bounces: The number of walls to visit. If there are fewer, the result's `status` says why.
        search: "interpolate", or "golden" for the paper's search.
        hvp: Hessian products by "finite_difference" of gradients, or "exact" by double backward.
        epsilon: The finite difference's step.
    """
    settings = BilliardSettings(K, delta_loss, h, bounces, search, hvp, epsilon)
    with torch.inference_mode(False):
        objective = Objective(model, loss_fn, batches)
        trajectory = launch(objective, settings)
        while trajectory.status is Status.ROLLING:
            trajectory = advance(trajectory, objective, settings)
    return trajectory


def analyze(
    model: nn.Module,
    loss_fn: LossFunction,
    batches: Iterable[Any],
    target_batches: Iterable[Any],
    *,
    figures: str | os.PathLike[str] | None = None,
    parts: str | Sequence[str] = PARTS,
    K: int = 10,
    delta_loss: float = 0.05,
    h: float = 0.5,
    bounces: int = 20,
    search: str = "interpolate",
    hvp: str = "finite_difference",
    epsilon: float = 1e-3,
    eigen_products: int | None = None,
    chord_points: int = 4,
    grid: int = 11,
    plane: str = "bounce",
) -> dict[str, Measurement]:
    """Measures `carom.explore`'s billiard against a labelled target, and leaves the model as it was.

    Returns each of `parts` by name, with its `summary` and `tables`. With `figures`, a folder, it also
    writes them there as PNG, PDF and CSV. The other keywords are `explore`'s, and docs/analysis.md's keys.
    """
    settings = AnalysisSettings(
        (parts,) if isinstance(parts, str) else tuple(parts), eigen_products, chord_points, grid, plane
    )
    billiard = BilliardSettings(K, delta_loss, h, bounces, search, hvp, epsilon)
    if set(settings.parts) == {"alignment"}:
        billiard = replace(billiard, bounces=0)
    if figures is not None:
        (figures := Path(figures).expanduser()).mkdir(parents=True, exist_ok=True)
    with torch.inference_mode(False):
        source, target = (
            Objective(model, loss_fn, batches),
            _target(model, loss_fn, target_batches, delta_loss),
        )
        trajectory = explore(model, loss_fn, batches, **asdict(billiard))
        subject = Subject(trajectory, billiard, source, target, batches, Probe(source, target))
        measured = {part: measure(part, subject, settings) for part in settings.parts}
    found = {part: Measurement(**finite(asdict(each))) for part, each in measured.items() if each is not None}
    if figures is not None:
        from carom.report.analysis.specs import specs
        from carom.report.saving import save_figures

        save_figures(specs(list(found.values())), figures)
    return found


def _target(model: nn.Module, loss_fn: LossFunction, batches: Iterable[Any], delta_loss: float) -> Objective:
    """Points can be compared only on the same samples."""
    flat = FlatModel(model)
    try:
        target = Objective(model, loss_fn, batches)
        first, second = (target.loss(flat.point()) for _ in range(2))
        if not math.isfinite(first):
            raise InputError(f"The loss is {first}.")
        require_agreement(first, second, torch.finfo(flat.dtype).eps, delta_loss)
    except InputError as error:
        raise InputError(f"In target_batches: {error}") from error
    return target
