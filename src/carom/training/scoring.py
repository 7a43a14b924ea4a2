"""Running a point over fixed splits."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from carom.data.batches import FixedBatches
from carom.geometry.flat import FlatModel
from carom.geometry.measuring import measuring
from carom.progress import progress_bar


class Score(NamedTuple):
    accuracy: float
    loss: float
    predictions: Tensor


@torch.no_grad()
def score(
    model: FlatModel, point: Tensor, splits: Mapping[str, FixedBatches], title: str
) -> dict[str, Score]:
    device, scores = model.device, {}
    point, total = point.to(device), sum(split.images for split in splits.values())
    with measuring(model.model, device), progress_bar(title, "images", total, brief=True) as bar:
        for name, split in splits.items():
            # Made beforehand: small tensors kept from each batch would pin the heap around its large ones.
            predictions = torch.empty(split.images, dtype=torch.int64, device=device)
            loss = torch.zeros((), dtype=torch.float64, device=device)
            for (images, labels), share in zip(split, predictions.split(split.batch_size), strict=True):
                logits = model(point, images.to(device))
                share.copy_(logits.argmax(1))
                loss += F.cross_entropy(logits, labels.to(device), reduction="sum")
                bar.update(len(labels))
            correct = int((predictions.cpu() == torch.tensor(split.labels)).sum())
            scores[name] = Score(correct / split.images, float(loss) / split.images, predictions.cpu())
    return scores
