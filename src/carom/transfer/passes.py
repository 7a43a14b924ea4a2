"""A prompt's features and gradient variances on a task's training split, each from one pass, and kept."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

import safetensors.torch
import torch
from torch import Tensor

from carom.engine.flat import measuring
from carom.engine.micro_batches import moved, pieces
from carom.errors import InputError
from carom.models.classifier import Classifier
from carom.models.tensors import read_tensors
from carom.progress import progress_bar
from carom.records.files import write_bytes
from carom.records.transfer import FORMAT, PASSES
from carom.transfer.context import TransferContext, lock_stage, tensor_digest
from carom.transfer.data import TaskData
from carom.transfer.mixing.gradients import feature_slopes, per_sample_gradients, streamed_variance
from carom.transfer.prompt_files import PROMPTS


class Passes:
    """Measures prompts on a task's training split, and caches the results on disk."""

    def __init__(self, context: TransferContext, data: TaskData) -> None:
        self.context = context
        self.data = data
        self.labels = torch.tensor(data.labels("train"))

    def features(self, prompt: Tensor | None) -> Tensor:
        """The features under a prompt, shape (n, d). With None, those of the backbone alone."""
        return self._cached("features", prompt, self._forward)

    def variances(self, prompt: Tensor) -> Tensor:
        """The variances of the per-sample gradients, with the prompt's shape."""
        features = self.features(prompt)
        return self._cached("variances", prompt, partial(self._backward, features))

    def _cached(self, name: str, prompt: Tensor | None, measure: Callable[[Classifier], Tensor]) -> Tensor:
        settings = self.context.settings
        described = {"seed": settings.seed, **settings.model_identity()}
        # bf16 is for minibatch steps and the store only.
        described |= {"double": settings.hardware.precision == "64-true"}
        if settings.views:
            described |= {"views": 1, "trainer.precision": settings.hardware.precision}
        described |= {"prompt": None if prompt is None else tensor_digest(prompt)}
        folder = self.context.stage_folder(PASSES, self.data, described)
        with lock_stage(folder):
            path = folder.path / f"{name}.safetensors"
            # One that is missing or damaged is measured again.
            with suppress(InputError, KeyError):
                return read_tensors(path, FORMAT)[0][name]
            model = self.context.classifier(self.data, prompted=prompt is not None)
            if prompt is not None:
                model.get_parameter(PROMPTS).data.copy_(prompt)
            with measuring(model, self.context.device):
                found = self.context.batcher.fit(lambda: measure(model)).cpu().contiguous()
            write_bytes(path, safetensors.torch.save({name: found}, {"carom_format": str(FORMAT)}))
        return found

    @torch.no_grad()
    def _forward(self, model: Classifier) -> Tensor:
        features = model.head.weight.new_empty(len(self.labels), model.head.in_features)
        for images, places in self._images(model, "features"):
            features[places] = model(images, with_features=True)[1]
        return features

    def _backward(self, features: Tensor, model: Classifier) -> Tensor:
        device, prompt = self.context.device, model.get_parameter(PROMPTS)
        slopes = feature_slopes(features.to(device), self.labels.to(device), len(self.data.classes))

        def features_of(images: Tensor, copies: Tensor) -> Tensor:
            return torch.func.functional_call(model, {PROMPTS: copies}, (images,), {"with_features": True})[1]

        return streamed_variance(
            per_sample_gradients(partial(features_of, images), prompt, slopes[places])
            for images, places in self._images(model, "gradients")
        )

    def _images(self, model: Classifier, title: str) -> Iterator[tuple[Tensor, slice]]:
        batches = self.context.inputs_for(model, self.data).split("train")
        with progress_bar(title, "images", len(self.labels), brief=True) as bar:
            done = 0
            for batch in batches:
                for images, _, size in pieces(moved(batch, self.context.device), self.context.batcher):
                    yield images, slice(done, done + size)
                    done += size
                    bar.update(size)
