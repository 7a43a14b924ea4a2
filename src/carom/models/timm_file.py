"""Writing a model as a checkpoint that plain timm loads. docs/guides/export.md describes the file."""

import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import timm
import torch
import torch.nn.functional as F
from timm.layers.activations import QuickGELU
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn

from carom.data.levels import FLOATS, INTEGERS, Levels
from carom.errors import InputError
from carom.models.classifier import Classifier
from carom.models.conversion import Converted, checked_difference, cpu_copy, merged_backbone
from carom.models.settings import Architecture
from carom.models.tunings import any_model
from carom.records.files import replacing


def write_timm(
    model: Classifier, arch: Architecture, classes: Sequence[str], path: Path, levels: Levels | None = None
) -> Converted:
    """Writes the merged weights to `path`, once a model that timm built from them has given the same logits.

    The head becomes timm's own classifier where that is exact, and is otherwise stored beside the backbone.
    """
    if model.tuning.prompted:
        raise InputError(
            f"tuning={model.tuning.name} adds prompt tokens, which timm's models have no place for and which "
            "cannot be merged into weights. Export to FILE.onnx, or train with tuning=lora."
        )
    model = cpu_copy(model)
    arguments, backbone = _arguments(arch, model.features.backbone), merged_backbone(model)
    if state := _with_head(model, backbone, arguments):
        arguments, head = arguments | {"num_classes": len(classes)}, None
    else:
        state, head = backbone.state_dict(), dict(model.head.state_dict())
    with torch.random.fork_rng(devices=[]):
        plain = timm.create_model(**arguments).eval()
    plain.load_state_dict(state)
    forward = _forward(model, head is not None)

    def logits(images: Tensor) -> Tensor:
        # These are the lines that the user gets, so they cannot drift from the model.
        x = (images - model.mean) / model.std
        names: dict[str, Any] = {"torch": torch, "F": F, "model": plain, "saved": {"head": head}, "x": x}
        exec("\n".join(forward), names)
        return names["logits"]

    difference = checked_difference(model, arch.image_size, logits, "timm")

    scaling = {
        name: [round(value / 255, 7) for value in model.get_buffer(name).flatten().tolist()]
        for name in ("mean", "std")
    }
    lines = [*_loading(arguments, path), *_levelling(levels), *_transform(arch, scaling), *forward]
    saved = {
        # First, so that the file's first bytes show whose it is.
        "carom_format": 1,
        "classes": list(classes),
        "timm": arguments,
        "preprocessing": arch.resize._asdict() | scaling | ({"levels": levels.record()} if levels else {}),
        "usage": "\n".join(lines),
        "head": head,
        "state_dict": dict(state),
    }
    with replacing(path) as file:
        torch.save(saved, file)
    return Converted(difference, "\n".join(lines))


def _arguments(arch: Architecture, backbone: Any) -> dict[str, Any]:
    """What `timm.create_model` needs to build the backbone. CLIP's projection is its classifier there."""
    if arch.family != "open_clip":
        facts = timm.get_pretrained_cfg(arch.model)
        sized = arch.family == "vit" or (facts is not None and facts.fixed_input_size)
        size = {"img_size": arch.image_size} if sized else {}
        return {"model_name": arch.model, "num_classes": arch.projection, **size, **arch.options}
    if not isinstance(backbone, VisionTransformer):
        raise InputError(
            f"The image tower of {arch.model} is built by open_clip, and timm cannot load its weights. "
            "Export to FILE.onnx."
        )
    vit: Any = backbone
    block = vit.blocks[0]
    return {
        "model_name": f"vit_base_patch32_clip{'_quickgelu' * isinstance(block.mlp.act, QuickGELU)}_224",
        "num_classes": vit.num_classes,
        "img_size": arch.image_size,
        "patch_size": vit.patch_embed.patch_size[0],
        "embed_dim": vit.embed_dim,
        "depth": len(vit.blocks),
        "num_heads": block.attn.num_heads,
        # Rounded up, since timm rounds the hidden width down.
        "mlp_ratio": math.ceil(1e4 * block.mlp.fc1.out_features / vit.embed_dim) / 1e4,
    }


def _with_head(model: Classifier, backbone: Any, arguments: dict[str, Any]) -> dict[str, Tensor] | None:
    """The state of timm's classifier that gives the model's logits, or None if there is no such."""
    if model.unit_features or model.middle:
        return None
    weight, bias = model.head.weight, model.head.bias
    if arguments["num_classes"]:
        if not isinstance(projection := backbone.get_classifier(), nn.Linear):
            return None
        weight = weight @ projection.weight
        bias = bias if projection.bias is None else model.head(projection.bias)
    arguments = arguments | {"num_classes": len(weight)}
    with torch.device("meta"):
        whole: Any = timm.create_model(**arguments)
    # A distilled model has two classifiers, and averages them.
    layers = found if isinstance(found := whole.get_classifier(), tuple) else (found,)
    state, shapes = backbone.state_dict(), {name: tensor.shape for name, tensor in whole.state_dict().items()}
    for name, layer in whole.named_modules():
        if layer in layers:
            if not isinstance(layer, nn.Linear | nn.Conv2d) or layer.weight.numel() != weight.numel():
                return None
            state |= {f"{name}.weight": weight.view_as(layer.weight), f"{name}.bias": bias}
    return state if shapes == {name: tensor.shape for name, tensor in state.items()} else None


def _loading(arguments: dict[str, Any], path: Path) -> list[str]:
    name = arguments["model_name"]
    options = "".join(f"{key}={value!r}, " for key, value in arguments.items() if key != "model_name")
    return [
        "import timm, torch",
        "import torch.nn.functional as F",
        "from PIL import Image, ImageOps",
        "from torchvision import transforms as T",
        "",
        f"model = timm.create_model({name!r}, {options}checkpoint_path={str(path)!r}).eval()",
        f"saved = torch.load({str(path)!r}, mmap=True)  # saved['classes'] names the logits",
        "",
        "image = ImageOps.exif_transpose(image)  # image is a PIL image",
    ]


def _levelling(levels: Levels | None) -> list[str]:
    """The lines that bring a deep grey image to 8 bits, which `convert` would clip."""
    if levels is None:
        return []
    floats, integers = (levels.window(kind)[:2] for kind in (FLOATS, INTEGERS))
    ends = f"{floats} if image.mode == 'F' else {integers}" if floats != integers else str(floats)
    return [
        "if image.mode[0] in 'IF':  # more than 8 bits; PIL cuts 16-bit colour, so read that another way",
        "    import numpy as np",
        f"    black, white = {ends}",
        "    grey = np.nan_to_num((np.asarray(image, float) - black) / (white - black)).clip(0, 1)",
        "    image = T.functional.to_pil_image((255 * grey).round().astype('uint8'))",
    ]


def _transform(arch: Architecture, scaling: dict[str, list[float]]) -> list[str]:
    size, method = arch.image_size, f"T.InterpolationMode.{arch.interpolation.upper()}"
    resize = f"T.Resize(({size}, {size}), {method})"
    if arch.crop_pct is not None:
        resize = f"T.Resize({int(size / arch.crop_pct)}, {method}), T.CenterCrop({size})"
    return [
        f"transform = T.Compose([{resize}, T.ToTensor(),",
        f"                       T.Normalize({scaling['mean']}, {scaling['std']})])",
        "image = Image.alpha_composite(Image.new('RGBA', image.size, 'white'), image.convert('RGBA'))",
        "x = transform(image.convert('RGB'))[None]",
    ]


def _forward(model: Classifier, separate_head: bool) -> list[str]:
    """The lines that make `logits` of `x`."""
    if not separate_head:
        return ["logits = model(x)"]
    scaled = "F.normalize({})" if model.unit_features else "{}"
    if not model.middle:
        return [f"logits = F.linear({scaled.format('model(x)')}, **saved['head'])"]
    if model.features.plain:
        places = [number - 1 for number in model.middle]
        lines = [
            f"last, middle = model.forward_intermediates(x, {places}, return_prefix_tokens=True, "
            "output_fmt='NLC')",
            "final = model.forward_head(last)",
            "means = [torch.cat(tokens, dim=1).mean(dim=1) for tokens in middle]",
        ]
    else:
        # Elsewhere, forward_intermediates may give stages and not blocks.
        lines = [
            "means = []",
            "hooks = [model.get_submodule(name).register_forward_hook("
            "lambda _, __, y, d=d: means.append(y.mean(d)))",
            f"         for name, d in {_positions(model)}]",
            "final = model(x)",
            "for hook in hooks: hook.remove()",
        ]
    return [
        *lines,
        f"features = torch.cat([{scaled.format('part')} for part in (final, *means)], dim=1)",
        "logits = F.linear(features, **saved['head'])",
    ]


def _positions(model: Classifier) -> list[tuple[str, tuple[int, ...]]]:
    """Each middle block's name, and the dimensions of its output over which the head's input is the mean."""
    backbone, found = model.features.backbone, []

    def note(name: str, _: nn.Module, __: Any, output: Tensor) -> None:
        channels_first = output.ndim == 4 and output.shape[2] == output.shape[3]
        found.append((name, (2, 3) if channels_first else tuple(range(1, output.ndim - 1))))

    blocks = list(any_model.blocks_of(backbone).items())
    for name, block in (blocks[number - 1] for number in model.middle):
        with block.register_forward_hook(partial(note, name)):
            backbone(any_model.blank_images(backbone))
    return found
