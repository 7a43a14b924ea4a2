"""Scoring points on fixed splits, and keeping the candidates that a selection rule chooses."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from functools import partial
from statistics import fmean
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from carom.data.loaders import FixedBatches
from carom.engine.data import DataModule
from carom.engine.devices import Runtime
from carom.engine.flat import FlatModel, measuring
from carom.engine.micro_batches import MicroBatcher, moved, pieces
from carom.methods.interface import Validation
from carom.progress import progress_bar
from carom.records.selection import Candidate


class Score(NamedTuple):
    accuracy: float
    loss: float
    predictions: Tensor


def score(
    model: FlatModel, point: Tensor, splits: Mapping[str, FixedBatches], title: str, runtime: Runtime
) -> dict[str, Score]:
    """Runs the point over each split, shared among the ranks."""
    scores, point, ranks, batcher = {}, point.to(model.device), runtime.ranks, runtime.batcher
    shares = {name: split.part(ranks.share(split.images)) for name, split in splits.items()}
    total = sum(share.images for share in shares.values())
    with measuring(model.model, model.device), progress_bar(title, "images", total, brief=True) as bar:
        for name, share in shares.items():
            own, loss = batcher.fit(partial(_predict, model, point, share, batcher, bar.update))
            predictions, labels = torch.cat(ranks.all_gather([own.cpu()])), torch.tensor(splits[name].labels)
            correct = int((predictions == labels).sum())
            scores[name] = Score(correct / len(labels), float(ranks.sum(loss)[0]) / len(labels), predictions)
    return scores


@torch.no_grad()
def _predict(
    model: FlatModel,
    point: Tensor,
    batches: FixedBatches,
    batcher: MicroBatcher,
    count: Callable[[int], object],
) -> tuple[Tensor, Tensor]:
    # Made beforehand: small tensors kept from each batch would pin the heap around its large ones.
    predictions = torch.empty(batches.images, dtype=torch.int64, device=point.device)
    loss, done = point.new_zeros((), dtype=torch.float64), 0
    for batch in batches:
        for images, labels, size in pieces(moved(batch, point.device), batcher):
            logits = model(point, images)
            predictions[done : done + size] = logits.argmax(1)
            loss += F.cross_entropy(logits, labels, reduction="sum")
            done += size
            count(size)
    return predictions, loss


class Scoreboard:
    """Holds a stage's candidates, and the parameters of those that a selection rule chooses."""

    def __init__(self, stage: str, model: FlatModel, data: DataModule) -> None:
        self.stage = stage
        self.model = model
        self.data = data
        self.candidates: list[Candidate] = []
        self._points: dict[int, Tensor] = {}
        self._predictions: dict[int, Tensor] = {}

    def enter(self, step: int, point: Tensor) -> Candidate:
        """Scores a point on every out split. For leave_one_out, any candidate may be chosen later."""
        scores = self._score(point, self.data.out_splits, "validating")
        self._add(
            Candidate(self.stage, step, {name: found.accuracy for name, found in scores.items()}), point
        )
        if self.data.scores_every_candidate:
            self._score_held_out(len(self.candidates) - 1, point)
        return self.candidates[-1]

    def enter_known(self, step: int, point: Tensor, earlier: "Scoreboard", place: int) -> None:
        """Enters a point that another stage has scored, with all that is known of it."""
        if place in earlier._predictions:
            self._predictions[len(self.candidates)] = earlier._predictions[place]
        self._add(replace(earlier.candidates[place], stage=self.stage, step=step), point)

    def start_from(self, earlier: "Scoreboard") -> Tensor:
        """Enters another stage's `source_val` choice as step 0."""
        place = earlier._select("source_val")
        self.enter_known(0, earlier._points[place], earlier, place)
        return earlier._points[place]

    def source_validation(self, point: Tensor) -> Validation:
        scores = self._score(point, self.data.source_splits, "validating").values()
        return Validation(fmean(found.accuracy for found in scores), fmean(found.loss for found in scores))

    def choice(self, rule: str) -> tuple[Candidate, Tensor]:
        place = self._select(rule)
        return self.candidates[place], self._points[place]

    def target_predictions(self, rule: str) -> Tensor:
        place = self._select(rule)
        if place not in self._predictions:
            self._score_held_out(place, self._points[place])
        return self._predictions[place]

    def score_on_target(self) -> dict[str, float]:
        """Each rule's accuracy on the target's in split, which no choice depends on. Empty without one."""
        accuracy = {}
        for rule in self.data.rules if self.data.held_out_in else ():
            self.target_predictions(rule)
            found = self.choice(rule)[0].target_in_accuracy
            assert found is not None
            accuracy[rule] = found
        return accuracy

    def state_dict(self) -> dict[str, Any]:
        candidates = [asdict(candidate) for candidate in self.candidates]
        return {"candidates": candidates, "points": self._points, "predictions": self._predictions}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.candidates = [Candidate(**candidate) for candidate in state["candidates"]]
        self._points, self._predictions = state["points"], state.get("predictions", {})

    def _score(self, point: Tensor, splits: dict[str, FixedBatches], title: str) -> dict[str, Score]:
        return score(self.model, point, splits, title, self.data.runtime)

    def _select(self, rule: str) -> int:
        return self.data.select(rule, self.candidates)

    def _add(self, candidate: Candidate, point: Tensor) -> None:
        self._points[len(self.candidates)] = point.detach().cpu()
        self.candidates.append(candidate)
        chosen = set(map(self._select, self.data.rules))
        self._points = {place: kept for place, kept in self._points.items() if place in chosen}
        self._predictions = {place: kept for place, kept in self._predictions.items() if place in chosen}

    def _score_held_out(self, place: int, point: Tensor) -> None:
        candidate, splits = self.candidates[place], self.data.held_out_in
        target, *val = self._score(point, splits, f"scoring {' and '.join(splits)}").values()
        candidate.target_in_accuracy, self._predictions[place] = target.accuracy, target.predictions
        candidate.val_in_accuracy = val[0].accuracy if val else None
