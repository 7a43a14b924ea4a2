"""What the stages of a transfer share: one backbone, and folders named after all that goes into them."""

import hashlib
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from carom.api.run import fresh_classifier
from carom.engine.micro_batches import MicroBatcher
from carom.models.backbones.build import Backbone, build_backbone
from carom.models.classifier import Classifier
from carom.models.settings import Tuning
from carom.records.transfer import TransferFolder
from carom.transfer.data import TaskData
from carom.transfer.settings import TransferSettings

log = logging.getLogger(__name__)


class TransferContext:
    def __init__(self, settings: TransferSettings, device: torch.device) -> None:
        self.settings = settings
        self.device = device
        self.batcher = MicroBatcher(settings.hardware.micro_batch)

    @cached_property
    def backbone(self) -> Backbone:
        """Loaded only if some stage is still to be made."""
        return build_backbone(self.settings.arch, self.settings.weights)

    def classifier(self, data: TaskData, prompted: bool, seed: int | None = None) -> Classifier:
        settings = self.settings
        tuning = settings.tuning if prompted else Tuning("head")
        seed = settings.seed if seed is None else seed
        return fresh_classifier(self.backbone, tuning, len(data.classes), seed, settings.hardware).to(
            self.device
        )

    def place(self, kind: str, data: TaskData, described: dict[str, Any]) -> TransferFolder:
        """Changed images or labels give another folder, so nothing in one can be stale."""
        named = described | {"target": data.name, "content": data.content}
        return TransferFolder.under(self.settings.output_dir, kind, named)


@contextmanager
def holding(folder: TransferFolder) -> Iterator[None]:
    """Of two jobs that need the same stage, the second waits and then finds it made."""
    folder.path.mkdir(parents=True, exist_ok=True)
    waiting = f"Waiting for another process, which is working in {folder.path}."
    with folder.turn({"folder": folder.path.name}, lambda: log.info(waiting)):
        yield


def tensor_digest(tensor: Tensor) -> str:
    return hashlib.sha256(tensor.detach().cpu().double().contiguous().numpy().tobytes()).hexdigest()[:16]
