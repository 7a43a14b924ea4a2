"""What follows from a model's name in timm or open_clip: weights, activation, text tower, preprocessing."""

import difflib
import json
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

import timm
import torch

from carom.errors import InputError, reason_of
from carom.models.backbones import clip
from carom.models.backbones.build import patch_size

Facts = dict[str, Any]

_TIMM_CLIP = re.compile(r"vit_([a-z]+)_patch(\d+)_clip(_quickgelu)?_(\d+)")
_SIZES = {"base": "B", "large": "L", "huge": "H", "giant": "g", "gigantic": "bigG"}
# timm's tags for weights that open_clip lists under another repository, and how open_clip's begin.
_TAGS = {"laion2b": "laion2b_s", "datacompxl": "datacomp_(xl|s34b)", "merged2b": "merged2b", "dfn5b": "dfn5b"}


def facts_of(library: str, name: object, from_hub: bool = True) -> Facts:
    """The fields of `Architecture` that the name gives. `native` holds those of the model's own resizing.

    Unless the weights come `from_hub`, an open_clip name without a tag says nothing of whose they are.
    """
    if not isinstance(name, str):
        example = "convnext_tiny.in12k" if library == "timm" else "ViT-B-32/laion2b_s34b_b79k"
        raise InputError(f"arch={library} needs a model's name, as in arch.model={example}.")
    return dict(_from_timm(name) if library == "timm" else _from_open_clip(name, from_hub))


def is_tag(model: object, word: object) -> bool:
    """Whether open_clip knows some weights of the model by this word."""
    import open_clip

    return word in open_clip.list_pretrained_tags_by_model(model)


@cache
def _from_timm(name: str) -> Facts:
    name = re.sub(r"^(hf[-_]hub:)?timm/", "", name)
    if not timm.is_model(name):
        raise _unknown("timm", name, timm.list_models())
    try:
        known: Any = timm.get_pretrained_cfg(name, allow_unregistered=False)
    except RuntimeError:
        raise _unknown("timm", name, timm.list_pretrained(f"{name.partition('.')[0]}.*")) from None
    model = name.partition(".")[0]
    # timm also lists weights that were trained with QuickGELU under names that load them with GELU.
    quick = model.replace("_clip_", "_clip_quickgelu_")
    if "QuickGELU" in str(known.notes) and timm.is_model(quick):
        model = quick
    name = f"{model}.{known.tag}" if known.tag else model
    with torch.device("meta"):
        patch = patch_size(timm.create_model(name))
    facts = {
        "model": name,
        "hub": known.hf_hub_id,
        "image_size": known.input_size[-1],
        "patch_size": patch,
        "projection": 0,
        "text_model": None,
        "text_hub": None,
        "options": {},
        "native": {
            "crop_pct": None if known.crop_mode == "squash" else known.crop_pct,
            "interpolation": known.interpolation,
        },
    }
    if "clip" in model or "siglip" in model:
        facts |= _text_for_timm(model, known)
    return facts


def _text_for_timm(model: str, known: Any) -> Facts:
    """Finds the open_clip model whose image tower this is. Without its weights, only a file can give them."""
    import open_clip

    tag, twins = known.tag or "", _twins(model)
    pairs = [(twin, own) for twin in twins for own in open_clip.list_pretrained_tags_by_model(twin)]
    found = [
        pair for pair in open_clip.list_pretrained() if _hub(*pair) == known.hf_hub_id and known.num_classes
    ]
    if "siglip" in model:
        kind = tag.startswith("v2"), "i18n" in tag
        found = [pair for pair in pairs if ("SigLIP2" in pair[0], "i18n" in pair[0]) == kind]
    elif not found:
        found = [pair for pair in pairs if re.match(_TAGS.get(tag, f"{tag}$"), pair[1])]
    if not found:
        return {"text_model": twins[0] if twins else None}
    twin = _from_open_clip("/".join(found[0]))
    # For some weights, timm has no name with their activation.
    quick = model.startswith("vit_") and "quickgelu" in twin["model"] and "quickgelu" not in model
    # Its resizing too: timm gives CLIP the 90% crop of ImageNet's classifiers.
    return {
        "options": {"act_layer": "quick_gelu"} if quick else {},
        "projection": known.num_classes,
        "text_model": twin["text_model"],
        "text_hub": twin["hub"],
        "native": twin["native"],
    }


def _twins(model: str) -> list[str]:
    """open_clip's names for one of timm's architectures."""
    import open_clip

    names = open_clip.list_models()
    if (match := _TIMM_CLIP.fullmatch(model)) and match[1] in _SIZES:
        size, patch, quick, pixels = match.groups()
        name = f"ViT-{_SIZES[size]}-{patch}" + f"-{pixels}" * (pixels != "224") + "-quickgelu" * bool(quick)
        return [name] if name in names else []
    towers = {name: open_clip.get_model_config(name).get("vision_cfg", {}) for name in names}
    return [name for name in names if towers[name].get("timm_model_name") == model and "nllb" not in name]


@cache
def _from_open_clip(name: str, from_hub: bool = True) -> Facts:
    import open_clip

    hub = name.removeprefix("hf-hub:")
    listed = [pair for pair in open_clip.list_pretrained() if _hub(*pair) == hub]
    if name.startswith("hf-hub:") and not listed:
        model, tag, known = name, "", _preprocessing_on_hub(hub)
    else:
        model, tag = listed[0] if listed else _model_and_tag(name)
        known, hub = open_clip.get_pretrained_cfg(model, tag), _hub(model, tag)
        if name == model and not from_hub:
            tag = ""
        elif known.get("quick_gelu") and f"{model}-quickgelu" in open_clip.list_models():
            model = f"{model}-quickgelu"
    config = clip.model_config(model) or {}
    if not (vision := config.get("vision_cfg")) or "text_cfg" not in config:
        raise InputError(f"open_clip's {model} is not a pair of an image tower and a text tower.")
    trunk = re.search(r"patch(\d+)", vision.get("timm_model_name") or "")
    return {
        "model": f"{model}/{tag}" if tag else model,
        "hub": hub or None,
        "image_size": vision["image_size"],
        "patch_size": vision.get("patch_size") or (int(trunk[1]) if trunk else 1),
        "projection": config["embed_dim"],
        "text_model": model,
        "mean": known.get("mean"),
        "std": known.get("std"),
        "native": {
            "crop_pct": None if known.get("resize_mode") == "squash" else 1.0,
            "interpolation": known.get("interpolation", "bicubic"),
        },
    }


def _model_and_tag(name: str) -> tuple[str, str]:
    """Splits MODEL/TAG. Without a tag, it takes the first that open_clip lists, which is OpenAI's if any."""
    import open_clip

    model, tag = [*re.split(r"[/:.]", name, maxsplit=1), ""][:2]
    if model not in open_clip.list_models():
        raise _unknown("open_clip", model, open_clip.list_models())
    tags = open_clip.list_pretrained_tags_by_model(model)
    if tag and tag not in tags:
        raise InputError(f"open_clip has no weights {tag!r} for {model}. It has {', '.join(tags) or 'none'}.")
    return model, tag or next(iter(tags), "")


def _hub(model: str, tag: str) -> str:
    import open_clip

    return "/".join(open_clip.get_pretrained_cfg(model, tag).get("hf_hub", "").split("/")[:2])


def _preprocessing_on_hub(repository: str) -> Facts:
    from huggingface_hub import hf_hub_download

    try:
        described = json.loads(Path(hf_hub_download(repository, "open_clip_config.json")).read_bytes())
    except Exception as error:  # The hub's client raises its transport's errors as well as its own.
        raise InputError(f"{repository} gives no open_clip_config.json ({reason_of(error)}).") from error
    return described.get("preprocess_cfg", {})


def _unknown(library: str, name: str, names: Iterable[str]) -> InputError:
    nearest = difflib.get_close_matches(name, list(names), n=3, cutoff=0.5)
    hint = f" Did you mean {' or '.join(nearest)}?" if nearest else ""
    return InputError(f"arch.model must name one of {library}'s models, not {name!r}.{hint}")
