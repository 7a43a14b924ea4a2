"""What the stages of a transfer share: one backbone, and folders named after all that goes into them."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from torch import Tensor

from carom.engine.devices import Runtime
from carom.models.backbones.build import Backbone, build_backbone
from carom.models.classifier import Classifier, fresh_classifier
from carom.models.settings import Tuning
from carom.records.transfer import TransferFolder
from carom.transfer.data import TaskData
from carom.transfer.settings import TransferSettings


class TransferContext:
    def __init__(self, settings: TransferSettings, runtime: Runtime) -> None:
        self.settings = settings
        self.runtime, self.device, self.batcher = runtime, runtime.device, runtime.batcher

    @cached_property
    def backbone(self) -> Backbone:
        """Loaded only if some stage is still to be made."""
        return build_backbone(self.settings.arch, self.settings.weights)

    def classifier(self, data: TaskData, prompted: bool, seed: int | None = None) -> Classifier:
        settings = self.settings
        tuning = settings.tuning if prompted else Tuning("head")
        seed = settings.seed if seed is None else seed
        return fresh_classifier(
            self.backbone,
            tuning,
            len(data.classes),
            seed,
            settings.hardware.double,
            settings.hardware.compile,
        ).to(self.device)

    def place(self, kind: str, data: TaskData, described: dict[str, Any]) -> TransferFolder:
        """Changed images or labels give another folder, so nothing in one can be stale."""
        named = described | {"target": data.name, "content": data.content}
        return TransferFolder.under(self.settings.output_dir, kind, named)


@contextmanager
def holding(folder: TransferFolder) -> Iterator[None]:
    """Of two jobs that need the same stage, the second waits and then finds it made."""
    folder.path.mkdir(parents=True, exist_ok=True)
    waiting = f"Waiting for another process, which is working in {folder.path}."
    with folder.stage_lock({"folder": folder.path.name}, waiting):
        yield


def tensor_digest(tensor: Tensor) -> str:
    return hashlib.sha256(tensor.detach().cpu().double().contiguous().numpy().tobytes()).hexdigest()[:16]
