"""Writing a model as one ONNX file, from pixels to logits. docs/guides/export.md describes the file."""

import json
import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import onnx
import onnxruntime
import torch
from torch import Tensor, nn

from carom.data.levels import Levels
from carom.errors import InputError, reason_of
from carom.models.classifier import Classifier
from carom.models.conversion import Converted, checked_difference, cpu_copy, merged_backbone, trial_images
from carom.models.settings import Architecture
from carom.models.tunings import any_model
from carom.progress import progress_bar
from carom.records.files import write_bytes

_OPSET = 18
# Protocol buffers end at 2 GiB, and the graph needs a little of that.
_MOST_BYTES = 2**31 - 2**24
_USAGE = """\
import json, onnxruntime

session = onnxruntime.InferenceSession({path!r})
classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
# images: float32 RGB from 0 to 255, shape (batch, 3, {size}, {size}). Resizing: {resize}.
# First turn each upright by its EXIF tag, and lay it over white if it is transparent.
[logits] = session.run(None, {{"images": images}})"""


def write_onnx(
    model: Classifier, arch: Architecture, classes: Sequence[str], path: Path, levels: Levels | None = None
) -> Converted:
    """Writes the model to `path`, once onnxruntime has given its logits from the file's bytes."""
    if (size := 4 * sum(parameter.numel() for parameter in model.parameters())) > _MOST_BYTES:
        raise InputError(
            f"{arch.name} has {size / 2**30:.1f} GiB of weights, and one ONNX file holds 2. Use a smaller "
            "backbone, or export to FILE.pth."
        )
    model, resize = cpu_copy(model), arch.resize
    preprocessing = resize._asdict() | {"resize": resize.describe(), "input": "RGB from 0 to 255"}
    if levels:
        preprocessing["levels"] = levels.record()
    described = {"carom_format": 1, "classes": list(classes), "preprocessing": preprocessing}
    with progress_bar("converting to ONNX and checking", "steps", 2) as bar:
        content = _serialised(_traced(_Graph(model).eval(), arch), described)
        bar.update()
        difference = checked_difference(
            model, resize.size, partial(_logits, _session(content)), "onnxruntime"
        )
        write_bytes(path, content)
        bar.update()
    usage = _USAGE.format(path=str(path), size=resize.size, resize=resize.describe())
    if levels:
        usage += f"\n# Before resizing, scale an image of more than 8 bits linearly, and clip it: {levels}."
    return Converted(difference, usage)


class _Graph(nn.Module):
    """The model by its backbone's own forward pass, whose layers the runtimes know, for any batch size."""

    def __init__(self, model: Classifier) -> None:
        super().__init__()
        self.model, self.backbone = model, merged_backbone(model)
        blocks = list(any_model.blocks_of(self.backbone).values())
        self.middle = [blocks[number - 1] for number in model.middle]
        if (prompts := model.features.prompts) is not None:
            tuned = blocks[model.features.first :]
            spans = [(tuned[0], tuned[-1])] if len(prompts) == 1 else zip(tuned, tuned, strict=True)
            for own, (first, last) in zip(prompts, spans, strict=True):
                first.register_buffer("prompts", own.clone())
                first.register_forward_pre_hook(_append_prompts)
                last.register_forward_hook(lambda _, __, tokens: tokens[:, : -prompts.shape[1]])

    def forward(self, images: Tensor) -> Tensor:
        with any_model.pooled(self.middle) as means:
            final = self.backbone((images - self.model.mean) / self.model.std)
        return self.model.head(self.model.head_inputs(torch.cat([final, *means], dim=1)))


def _append_prompts(block: Any, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    x, *rest = arguments
    # len(x) would fix the batch size in the graph.
    return torch.cat([x, block.prompts.expand(x.shape[0], -1, -1)], dim=1), *rest


def _traced(graph: nn.Module, arch: Architecture) -> onnx.ModelProto:
    try:
        with _quiet():
            program: Any = torch.onnx.export(
                graph,
                (trial_images(2, arch.image_size),),
                input_names=["images"],
                output_names=["logits"],
                dynamic_shapes=({0: "batch"},),
                opset_version=_OPSET,
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise InputError(
            f"PyTorch cannot convert {arch.model} to ONNX ({reason_of(error.__cause__ or error)}). Use the "
            ".safetensors file, or export to FILE.pth."
        ) from error
    return program.model_proto


def _serialised(proto: onnx.ModelProto, described: dict[str, Any]) -> bytes:
    proto.producer_name, proto.producer_version = "carom", version("carom")
    onnx.helper.set_model_props(proto, {key: json.dumps(value) for key, value in described.items()})
    # These hold stack traces, with this machine's paths.
    for part in (proto.graph, *proto.graph.node):
        del part.metadata_props[:]
    return proto.SerializeToString()


@contextmanager
def _quiet() -> Iterator[None]:
    """Hides the exporter's remarks on its own workings. The check judges its result."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)


def _session(content: bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 3
    with _refusing():
        return onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])


def _logits(session: onnxruntime.InferenceSession, images: Tensor) -> Tensor:
    with _refusing():
        return torch.from_numpy(session.run(None, {"images": images.numpy()})[0])


@contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # onnxruntime's errors have no base class of their own.
        raise InputError(
            f"onnxruntime cannot run the converted model ({reason_of(error)}), so nothing was written. "
            "Use the .safetensors file, or export to FILE.pth."
        ) from error
