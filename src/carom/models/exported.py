"""The exported model: writing it as one file that describes itself, and loading it again.

docs/export.md gives the format.
"""

import json
import os
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from PIL.Image import Image
from torch import Tensor

from carom.data.decoding import upright_rgb
from carom.data.store import Files, Store
from carom.errors import InputError
from carom.models.backbones.build import build_backbone
from carom.models.backbones.locate import locate_weights, weights_digest
from carom.models.classifier import Classifier
from carom.models.settings import Architecture, Tuning
from carom.models.tensors import read_tensors
from carom.records.transfer import TransferFolder

FORMAT = 1


def own_tensors(model: Classifier) -> dict[str, Tensor]:
    """The tensors that the backbone's weights do not give.

    After full tuning of all blocks that is all, batch statistics too.
    """
    trained = {name for name, parameter in model.named_parameters() if parameter.requires_grad}
    return {k: v for k, v in model.state_dict().items() if k in trained or model.tuning.whole}


def serialise(
    model: Classifier, arch: Architecture, classes: Sequence[str], digest: str | None, run: dict[str, Any]
) -> bytes:
    """Returns the bytes of a model's safetensors file."""
    preprocessing = {
        "size": arch.image_size,
        "resize": arch.resize.describe(),
        "input": "RGB from 0 to 255",
        **{name: model.get_buffer(name).flatten().tolist() for name in ("mean", "std")},
    }
    described = {
        "classes": list(classes),
        "backbone": asdict(arch) | {"digest": digest},
        "tuning": asdict(model.tuning),
        "preprocessing": preprocessing,
        "run": run,
    }
    metadata = {"carom_format": str(FORMAT), **{key: json.dumps(value) for key, value in described.items()}}
    return safetensors.torch.save({k: v.cpu().contiguous() for k, v in own_tensors(model).items()}, metadata)


class Model(Classifier):
    """A trained classifier that knows its `classes` and how to `preprocess` an image."""

    def __init__(
        self, arch: Architecture, weights: Path | None, tuning: Tuning, classes: Sequence[str]
    ) -> None:
        # Loading a model should not move the caller's random numbers.
        with torch.random.fork_rng(devices=[]):
            super().__init__(build_backbone(arch, weights), tuning, len(classes))
        self.arch, self.classes = arch, list(classes)

    def preprocess(self, image: Image | str | os.PathLike[str]) -> Tensor:
        """A PIL image or a file as evaluation sees it: uint8, shape (3, size, size)."""
        rgb = (
            upright_rgb(image)
            if isinstance(image, Image)
            else Files(Store(Path()), [os.fspath(image)]).open(0)
        )
        return torch.tensor(self.arch.resize(rgb)).permute(2, 0, 1).contiguous()

    def take(self, tensors: dict[str, Tensor], path: Path) -> None:
        shapes, own = ({k: v.shape for k, v in part.items()} for part in (tensors, own_tensors(self)))
        if odd := shapes.items() ^ own.items():
            raise InputError(f"The tensor {min(odd)[0]} in {path} does not fit the model that it describes.")
        self.load_state_dict(tensors, strict=False)


def load_model(path: str | os.PathLike[str], *, weights: str | os.PathLike[str] | None = None) -> Model:
    """Loads the model that `carom export` wrote, on the CPU and in eval mode.

    The frozen backbone comes from where the run took it, or from `weights`.
    """
    path = Path(path).expanduser()
    if (transfer := TransferFolder(path)).result.is_file():
        path = transfer.model
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give the file that `carom export {path}` writes.")
    tensors, metadata = read_tensors(path, FORMAT)
    if "backbone" not in metadata:
        raise InputError(f"{path} is not an exported model. Run `carom export RUN` on its run's folder.")
    try:
        backbone, classes, described = (
            json.loads(metadata[key]) for key in ("backbone", "classes", "tuning")
        )
        digest, arch, tuning = backbone.pop("digest"), Architecture(**backbone), Tuning(**described)
        preprocessing = json.loads(metadata["preprocessing"])
        scaling = {name: torch.tensor(preprocessing[name]).view(3, 1, 1) for name in ("mean", "std")}
    except (KeyError, TypeError, ValueError, AttributeError, RuntimeError) as error:
        raise InputError(f"The description in {path} is damaged ({error!r}). Export it again.") from error
    model = Model(arch, None if tuning.whole else find_weights(arch, digest, weights), tuning, classes)
    model.take(tensors, path)
    model.mean, model.std = scaling["mean"], scaling["std"]
    return model.eval()


def find_weights(arch: Architecture, digest: str | None, given: str | os.PathLike[str] | None) -> Path | None:
    """Finds the backbone's weights for an exported model.

    Prompts mean nothing on other weights, so a local file must have the `digest` of the run's.
    """
    if given is not None and arch.pretrained is False:
        raise InputError("This model was tuned on random weights, so it takes no others.")
    try:
        found = locate_weights(arch if given is None else replace(arch, pretrained=os.fspath(given)), True)
    except InputError as error:
        place = given or (f"the hub's {arch.hub}" if arch.pretrained is True else arch.pretrained)
        raise InputError(
            f"The backbone's weights cannot be had from {place}. Give a copy with --weights PATH, or "
            "weights=PATH in Python."
        ) from error
    if found and digest and weights_digest(found) != digest:
        raise InputError(f"{found} is not the file that this model was tuned on, whose hash is {digest}.")
    return found
