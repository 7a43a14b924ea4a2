"""A stage's candidates, and the parameters of those that a selection rule chooses."""

from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor

from carom.data.batches import FixedBatches
from carom.geometry.flat import FlatModel
from carom.geometry.measuring import measuring
from carom.progress import progress_bar
from carom.records.selection import RULES, Candidate, select
from carom.training.data import RunData


class Scoreboard:
    def __init__(self, stage: str, model: FlatModel, data: RunData) -> None:
        self.stage = stage
        self.model = model
        self.data = data
        self.test_domain = data.settings.test_domain
        self.candidates: list[Candidate] = []
        self._points: dict[int, Tensor] = {}

    def enter(self, step: int, point: Tensor, known: Candidate | None = None) -> Candidate:
        """Scores a point on every out split, unless it is a `known` candidate of an earlier stage."""
        scores = dict(known.out_accuracy) if known else self._accuracies(point, self.data.out_splits)
        self._points[len(self.candidates)] = point.detach().cpu()
        self.candidates.append(Candidate(self.stage, step, scores))
        chosen = {select(rule, self.candidates, self.test_domain) for rule in RULES}
        self._points = {place: self._points[place] for place in sorted(chosen)}
        return self.candidates[-1]

    def choice(self, rule: str) -> tuple[Candidate, Tensor]:
        place = select(rule, self.candidates, self.test_domain)
        return self.candidates[place], self._points[place]

    def score_on_target(self) -> dict[str, float]:
        """Each rule's accuracy on the target's in split, which is read only once the choices are made."""
        accuracy = {}
        for rule in RULES:
            candidate, point = self.choice(rule)
            if candidate.target_in_accuracy is None:
                name = f"{self.test_domain}, for {rule}"
                candidate.target_in_accuracy = self._accuracies(point, {name: self.data.target_in})[name]
            accuracy[rule] = candidate.target_in_accuracy
        return accuracy

    def state_dict(self) -> dict[str, Any]:
        return {"candidates": [asdict(candidate) for candidate in self.candidates], "points": self._points}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.candidates = [Candidate(**candidate) for candidate in state["candidates"]]
        self._points = state["points"]

    @torch.no_grad()
    def _accuracies(self, point: Tensor, splits: dict[str, FixedBatches]) -> dict[str, float]:
        device = self.model.device
        point, accuracies = point.to(device), {}
        total = sum(split.images for split in splits.values())
        title = "validating" if len(splits) > 1 else f"scoring {next(iter(splits))}"
        with measuring(self.model.model, device), progress_bar(title, "images", total, brief=True) as bar:
            for name, split in splits.items():
                correct = torch.zeros((), dtype=torch.int64, device=device)
                for images, labels in split:
                    correct += (self.model(point, images.to(device)).argmax(1) == labels.to(device)).sum()
                    bar.update(len(labels))
                accuracies[name] = int(correct) / split.images
        return accuracies
