"""Each weighting, from a target's sources to the start of its tuning. None is given the test split."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from carom.engine.minibatch import Distillation
from carom.errors import InputError
from carom.progress import progress_bar
from carom.records.selection import best
from carom.records.transfer import Mixing, Share
from carom.transfer.context import TransferContext
from carom.transfer.data import VAL, TaskData
from carom.transfer.fit import Fit, Start, fit
from carom.transfer.library import Source
from carom.transfer.mixing.hgprompt import mixture_weights
from carom.transfer.mixing.hscore import FORMS
from carom.transfer.mixing.similarity import panda_similarity, spot_similarity, spot_weights
from carom.transfer.mixing.tokens import matching_order, reordered
from carom.transfer.passes import Passes

# A solver's last digits differ between machines, and each other mix would be tuned anew.
_DECIMALS = 3


@dataclass(frozen=True)
class Weighed:
    """A weighting's result: where tuning starts, each source's share, and the cost.

    The passes are those over the training split that the choice needs, even if another job made them.
    `singles` are the fits from each source alone.
    """

    start: Start
    shares: list[Share] = field(default_factory=list)
    forward_passes: int = 0
    gradient_passes: int = 0
    mixing: Mixing | None = None
    singles: Sequence[Fit] = ()


class Weigher:
    """Applies the configured weighting to a target's sources."""

    def __init__(self, context: TransferContext, data: TaskData, sources: Sequence[Source]) -> None:
        self.context, self.data, self.sources = context, data, sources
        self.weighting, self.budget = context.settings.weighting, context.settings.budget
        self.passes = Passes(context, data)
        self.prompts = torch.stack([source.prompt.double() for source in sources])
        self.uniform = torch.full((len(sources),), 1 / len(sources), dtype=torch.float64)

    def weigh(self) -> Weighed:
        match self.weighting.name:
            case "uniform":
                return self._mixed(self.uniform, None)
            case "best_single":
                return self._best_single()
            case "spot":
                affinity = spot_similarity(self.prompts, self._brief.prompt)
                return replace(self._mixed(spot_weights(affinity), affinity), gradient_passes=1)
            case "panda":
                return self._panda()
        return self._hgprompt()

    def _hgprompt(self) -> Weighed:
        chosen, count = self.weighting, len(self.sources)
        aligns = chosen.name == "alignment_only" or (chosen.name == "hgprompt" and chosen.balance > 0)
        weights = mixture_weights(
            None if chosen.name == "alignment_only" else self._features.to(self.context.device),
            self.passes.labels,
            self._matched(self._each("variances")) if aligns else None,
            balance=chosen.balance if chosen.name == "hgprompt" else 1.0,
            h_score=chosen.h_score,
            alignment=chosen.alignment,
        ).cpu()
        weights = weights.round(decimals=_DECIMALS) / weights.round(decimals=_DECIMALS).sum()
        mixed = self._mixed(weights, weights)
        return replace(mixed, forward_passes=count, gradient_passes=count if aligns else 0)

    def _best_single(self) -> Weighed:
        if not len(self.data.indices[VAL]):
            raise InputError(
                f"weighting=best_single chooses on the validation split, and {self.data.name} has no image "
                "to spare for one. Add images, or use another weighting."
            )
        singles = [fit(self.context, self.data, self.budget, _alone(source)) for source in self.sources]
        accuracies = [found.run["val_accuracy"] for found in singles]
        shares = self._shares(F.one_hot(torch.tensor(place := best(accuracies)), len(singles)), None)
        for share, accuracy in zip(shares, accuracies, strict=True):
            share.val_accuracy = accuracy
        others = (len(singles) - 1) * self.budget.epochs
        return Weighed(_alone(self.sources[place]), shares, gradient_passes=others, singles=singles)

    def _panda(self) -> Weighed:
        """PANDA's weighting: the nearest source, tuned on the target, teaches a fresh prompt."""
        of_target, bare = self.passes.features(self._brief.prompt), self.passes.features(None)
        affinity = panda_similarity(self._features, of_target, bare)
        nearest = self.sources[place := best(affinity.tolist())]
        teacher = fit(self.context, self.data, self.budget, _alone(nearest))
        head = teacher.tensors["head.weight"], teacher.tensors["head.bias"]
        # In float64, so that the number of threads does not change the fit's folder.
        logits = F.linear(*(part.double() for part in (self.passes.features(teacher.prompt), *head))).float()
        strength = round(self.weighting.distillation * max(0.0, float(affinity[place])), 6)
        start = Start(
            f"taught by {nearest.name}", teacher=Distillation(logits, strength), trained_on=nearest.trained_on
        )
        shares = self._shares(F.one_hot(torch.tensor(place), len(affinity)), affinity)
        return Weighed(start, shares, len(affinity) + 3, 1 + self.budget.epochs)

    def _mixed(self, weights: Tensor, affinity: Tensor | None) -> Weighed:
        """Mixes the prompts by the weights, and records the H-scores.

        Weights are chosen on mixed features and applied to prompts, so the real mix is scored too.
        """

        def h(features: Tensor) -> float:
            return float(FORMS[self.weighting.h_score](features, self.passes.labels))

        shares, singles = self._shares(weights, affinity), [h(features) for features in self._features]
        for share, single in zip(shares, singles, strict=True):
            share.h_score = single
        start = self._mix(weights)
        mixing = Mixing(
            form=self.weighting.h_score,
            predicted=h(torch.tensordot(weights.to(self._features), self._features, 1)),
            mixed=h(self.passes.features(start.prompt)),
            uniform=h(self.passes.features(self._mix(self.uniform).prompt)),
            best_single=max(singles),
        )
        return Weighed(start, shares, mixing=mixing)

    def _mix(self, weights: Tensor) -> Start:
        used = [source for source, weight in zip(self.sources, weights, strict=True) if weight > 0]
        if len(used) == 1:
            return _alone(used[0])
        prompt = (weights.view(-1, 1, 1, 1) * self._matched(self.prompts)).sum(0).float()
        lineage = {task: images for source in used for task, images in source.trained_on.items()}
        return Start(f"from {len(used)} sources", prompt, trained_on=lineage)

    def _shares(self, weights: Tensor, affinity: Tensor | None) -> list[Share]:
        return [
            Share(
                s.name, s.shares_labels, float(weights[i]), None if affinity is None else float(affinity[i])
            )
            for i, s in enumerate(self.sources)
        ]

    def _matched(self, values: Tensor) -> Tensor:
        return reordered(values, self._order) if self.weighting.match_tokens else values

    @cached_property
    def _order(self) -> Tensor:
        return matching_order(self.prompts)

    @cached_property
    def _brief(self) -> Fit:
        return fit(self.context, self.data, replace(self.budget, epochs=1), Start("briefly"))

    @cached_property
    def _features(self) -> Tensor:
        return self._each("features")

    def _each(self, quantity: str) -> Tensor:
        found = []
        with progress_bar(f"the sources' {quantity}", "sources", len(self.sources), brief=True) as bar:
            for source in self.sources:
                found.append(getattr(self.passes, quantity)(source.prompt))
                bar.update()
        return torch.stack(found)


def _alone(source: Source) -> Start:
    return Start(f"from {source.name}", source.prompt, trained_on=source.trained_on)
