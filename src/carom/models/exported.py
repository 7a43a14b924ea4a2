"""The exported model: writing it as one file that describes itself, and loading it again.

docs/reference/files.md gives the format.
"""

import hashlib
import json
import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from numpy.typing import NDArray
from PIL.Image import Image
from torch import Tensor

from carom.data.decoding import refusing, to_rgb
from carom.data.deep import Deep
from carom.data.fingerprints import short_hashes
from carom.data.given import Given, read_given
from carom.data.levels import Levels
from carom.data.store import naming
from carom.data.traits import TRAITS, measure, misfit_warning, misfits
from carom.errors import InputError
from carom.models.backbones.build import build_backbone
from carom.models.backbones.locate import locate_weights, weights_digest
from carom.models.classifier import Classifier
from carom.models.conversion import Converted
from carom.models.endings import ONNX, TIMM, is_model, require_output
from carom.models.settings import Architecture, Tuning
from carom.models.tensors import read_tensors
from carom.records.files import write_bytes
from carom.records.transfer import TransferFolder

# Format 2 is for the models of `carom fit` and `carom adapt`. All others are still written as 1.
FORMAT = 2
_STATISTICS = "statistics."
# The metadata that an answer depends on, and that damage could change without making it unreadable.
_GUARDED = ("classes", "preprocessing", "head")
# So many images are named that do not fit a model's levels.
_NAMED = 5


def own_tensors(model: Classifier) -> dict[str, Tensor]:
    """The tensors that the backbone's weights do not give.

    After full tuning of all blocks that is all, batch statistics too.
    """
    return {k: v for k, v in model.state_dict().items() if k in model.trained or model.tuning.whole}


def serialise(
    model: Classifier,
    arch: Architecture,
    classes: Sequence[str],
    digest: str | None,
    run: dict[str, Any],
    statistics: Mapping[str, Tensor] | None = None,
    levels: Levels | None = None,
) -> bytes:
    """Returns the bytes of a model's safetensors file."""
    preprocessing = {
        "size": arch.image_size,
        "resize": arch.resize.describe(),
        "input": "RGB from 0 to 255",
        **{name: model.get_buffer(name).flatten().tolist() for name in ("mean", "std")},
        **({"levels": levels.record()} if levels else {}),
    }
    described: dict[str, Any] = {
        "classes": list(classes),
        "backbone": asdict(arch) | {"digest": digest},
        "tuning": asdict(model.tuning),
        "preprocessing": preprocessing,
        "run": run,
    }
    if statistics or model.middle or model.unit_features != (model.tuning.template is not None):
        described["head"] = {"middle": model.middle, "unit_features": model.unit_features}
    tensors = own_tensors(model) | {_STATISTICS + name: value for name, value in (statistics or {}).items()}
    tensors = {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
    described |= {"checksum": _checksum(tensors), "carom_format": FORMAT if "head" in described else 1}
    described["description_checksum"] = _description_checksum(described)
    return safetensors.torch.save(tensors, {key: json.dumps(value) for key, value in described.items()})


def _description_checksum(described: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps([described.get(key) for key in _GUARDED]).encode()).hexdigest()


def _checksum(tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name in sorted(tensors):
        digest.update(tensors[name].flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()


class Model(Classifier):
    """A trained classifier that knows its `classes` and how to `preprocess` an image.

    `run` says how it was made, and `digest` is the hash of the backbone's weights if they are a local file.
    `statistics` are what `carom fit` keeps of the training images, for `carom adapt`. `report` is what
    `carom.fit` or `carom.adapt` has just found, and is not saved with the model. `levels` are its rule for
    images of more than 8 bits, if it was trained on any.
    """

    def __init__(
        self,
        arch: Architecture,
        weights: Path | None,
        tuning: Tuning,
        classes: Sequence[str],
        middle: Sequence[int] = (),
        unit_features: bool = False,
    ) -> None:
        # Loading a model should not move the caller's random numbers.
        with torch.random.fork_rng(devices=[]):
            super().__init__(build_backbone(arch, weights), tuning, len(classes), middle, unit_features)
        self.arch, self.classes = arch, list(classes)
        self.digest: str | None = None
        self.run: dict[str, Any] = {}
        self.statistics: dict[str, Tensor] = {}
        self.report: Any = None
        self.levels: Levels | None = None
        self._misfits: list[str] = []

    def forward(self, images: Tensor, with_features: bool = False) -> Any:
        output = super().forward(images, with_features)
        # Tracing allows no branch on values, and training with a gradient scaler overflows on purpose.
        if not (self.training or torch.compiler.is_compiling() or torch.jit.is_tracing()):
            require_finite(torch.func.debug_unwrap(output[0] if with_features else output))
        return output

    @property
    def calibrated(self) -> bool:
        return bool(self.run.get("calibrated"))

    def trained_on(self, digests: NDArray[np.void]) -> NDArray[np.bool_]:
        """Which of these images it is known to have learnt from. An exported run knows only a few."""
        sampled = "".join(short for hashes in self.run.get("trained_on", {}).values() for short in hashes)
        kept = self.statistics["images"].numpy() if "images" in self.statistics else np.empty(0, np.int64)
        known = np.concatenate([kept, np.frombuffer(bytes.fromhex(sampled), np.int64)])
        return np.isin(short_hashes(digests), known)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the model as .safetensors, which `load_model` opens; as .onnx; or as .pth, for timm."""
        write_model(self, Path(path).expanduser())

    def open_image(self, image: Given) -> Image:
        """Returns a path, a PIL image or an array's image as upright RGB, or raises Unreadable.

        A file that can be read only in part gets a warning, as does a deep image that does not fit the
        model's `levels`.
        """
        picture = read_given(
            image, lambda: warnings.warn(f"Reading what there is of the damaged image {image}.", stacklevel=2)
        )
        if isinstance(picture, Deep):
            with refusing("damaged"):
                traits = np.array([measure(picture)], TRAITS)
            if misfits(traits, self.levels)[0]:
                name = image if isinstance(image, str) else "an image in memory"
                if name not in self._misfits and len(self._misfits) < _NAMED:
                    self._misfits.append(name)
                # Python shows the same text only once.
                named = [(name, traits[0])] if name in self._misfits else []
                warnings.warn(misfit_warning(named, self.levels), stacklevel=2)
        return to_rgb(picture, self.levels)

    def preprocess(self, image: Image | str | os.PathLike[str]) -> Tensor:
        """A PIL image or a file as evaluation sees it: uint8, shape (3, size, size)."""
        given = image if isinstance(image, Image) else os.path.abspath(image)  # noqa: PTH100
        with naming(given if isinstance(given, str) else "in memory"):
            rgb = self.open_image(given)
        return torch.tensor(self.arch.resize(rgb)).permute(2, 0, 1).contiguous()

    def take(self, tensors: dict[str, Tensor], path: Path) -> None:
        shapes, own = ({k: v.shape for k, v in part.items()} for part in (tensors, own_tensors(self)))
        if odd := shapes.items() ^ own.items():
            raise InputError(f"The tensor {min(odd)[0]} in {path} does not fit the model that it describes.")
        self.load_state_dict(tensors, strict=False)


def require_finite(values: Tensor) -> None:
    """Refuses a model's logits or features if they hold NaN or infinity."""
    if not values.isfinite().all():
        raise InputError(
            "The model gives NaN or infinity. If its logits are not finite, its file or its backbone's "
            "weights are damaged, or its training diverged. Use another copy, or make the model again."
        )


def write_model(model: Model, path: Path) -> Converted | None:
    """Writes the model in the format of `path`'s ending. Returns what a conversion found, if it took one."""
    require_output(path)
    # Imported here, since only their own format needs these libraries.
    if path.suffix == ONNX:
        from carom.models.onnx_file import write_onnx

        return write_onnx(model, model.arch, model.classes, path, model.levels)
    if path.suffix in TIMM:
        from carom.models.timm_file import write_timm

        return write_timm(model, model.arch, model.classes, path, model.levels)
    write_bytes(
        path,
        serialise(model, model.arch, model.classes, model.digest, model.run, model.statistics, model.levels),
    )
    return None


def load_model(path: str | os.PathLike[str], *, weights: str | os.PathLike[str] | None = None) -> Model:
    """Loads a .safetensors file of `carom fit`, `adapt` or `export`, on the CPU and in eval mode.

    The frozen backbone comes from where the run took it, or from `weights`.
    """
    path = Path(path).expanduser()
    if (transfer := TransferFolder(path)).result.is_file():
        path = transfer.model
    if path.is_dir():
        raise InputError(
            f"The model must be a .safetensors file, and {path} is a folder. If it is a run's, "
            f"`carom export {path}` writes that file."
        )
    if path.suffix in (ONNX, *TIMM) and not is_model(path):
        raise InputError(
            f"The model must be a .safetensors file, since carom only writes {path.suffix} files. Give the "
            f"one that {path} was exported from."
        )
    tensors, metadata = read_tensors(path, FORMAT)
    if "backbone" not in metadata:
        raise InputError(f"{path} is not an exported model. Run `carom export RUN` on its run's folder.")
    if "checksum" in metadata and metadata["checksum"] != json.dumps(_checksum(tensors)):
        raise InputError(f"{path} is damaged: its tensors do not match their checksum. Use another copy.")
    try:
        head, run = (dict(json.loads(metadata.get(key, "{}"))) for key in ("head", "run"))
        middle, unit_features = [int(n) for n in head.get("middle", ())], bool(head.get("unit_features"))
        backbone, classes, described = (
            json.loads(metadata[key]) for key in ("backbone", "classes", "tuning")
        )
        digest, arch, tuning = backbone.pop("digest"), Architecture(**backbone), Tuning(**described)
        preprocessing = json.loads(metadata["preprocessing"])
        scaling = {name: torch.tensor(preprocessing[name]).view(3, 1, 1) for name in ("mean", "std")}
        levels = Levels.from_record(preprocessing.get("levels"))
        guarded = {key: json.loads(metadata[key]) for key in _GUARDED if key in metadata}
    except (KeyError, TypeError, ValueError, AttributeError, RuntimeError) as error:
        raise InputError(f"The description in {path} is damaged ({error!r}). Export it again.") from error
    expected = json.dumps(_description_checksum(guarded))
    if "checksum" in metadata and metadata.get("description_checksum", expected) != expected:
        raise InputError(f"{path} is damaged: its description does not match its checksum. Use another copy.")
    for name, tensor in tensors.items():
        if not name.startswith(_STATISTICS) and not tensor.isfinite().all():
            raise InputError(f"{path} is damaged: its tensor {name} gives NaN or infinity. Use another copy.")
    found = None if tuning.whole else find_weights(arch, digest, weights)
    if found and weights is not None and isinstance(arch.pretrained, str):
        # So that the model, once saved again, names the file where it is now.
        arch = replace(arch, pretrained=str(found.absolute()))
    model = Model(arch, found, tuning, classes, middle, unit_features)
    model.digest, model.run, model.levels = digest, run, levels
    kept = [name for name in tensors if name.startswith(_STATISTICS)]
    model.statistics = {name.removeprefix(_STATISTICS): tensors.pop(name) for name in kept}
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
