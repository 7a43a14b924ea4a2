"""Finding the model in a checkpoint, whatever dicts and prefixes its trainer put around it."""

import logging
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import torch

from carom.data.names import some
from carom.errors import InputError
from carom.models.backbones.convert import Weights

log = logging.getLogger(__name__)

# What DataParallel, torch.compile, FSDP and activation checkpointing put before the keys of any submodule.
_WRAPPER = re.compile(r"(?<![^.])(module|_orig_mod|_(fsdp|checkpoint)_wrapped_module)\.")
# A key that each known kind of model has once, in timm's, torchvision's, open_clip's and transformers' names.
_IMAGE_MODEL = re.compile(
    r"(|.*?\.)(patch_embed\.proj\.weight|layer1\.0\.conv1\.weight|(embeddings\.)?class_embedding"
    r"|embeddings\.cls_token)"
)
_TEXT_MODEL = re.compile(r"(|.*?\.)(text_model\.embeddings\.)?token_embedding\.weight")
_TOWER = re.compile(r"(|.*?\.)(visual\.trunk|visual|text|vision_model)\.")
_OF_CLIP = ("logit_scale", "visual.class_embedding", "visual_projection.weight")
# Where a checkpoint keeps the model that was trained, the surest place first.
_MAIN_PLACES = ("model.state_dict.", "model.", "state_dict.", "model_state_dict.", "model_dict.", "")
# Moving averages, and the working copies of MoCo and of DomainBed's Fish.
_SECONDARY = re.compile(r"(?<![a-z])(ema|sma|swa|avg|averaged?|momentum|encoder_k|inner)(?![a-z])", re.I)


class Found(NamedTuple):
    """A model's `weights` by its own names. In the file they are in the dict `place`, after `prefix`."""

    place: str
    prefix: str
    weights: Weights

    @property
    def label(self) -> str:
        return f"{self.place}{self.prefix}*"


def find_model(state_dicts: Mapping[str, Weights], expected: Collection[str], path: Path) -> Found:
    """Finds the model that has the `expected` keys, or else one of a known kind, or else the main dict."""
    cleaned = {
        place: {key if key in expected else _WRAPPER.sub("", key): value for key, value in weights.items()}
        for place, weights in state_dicts.items()
    }
    for prefixes in (
        lambda keys: _prefixes_before(expected, keys),
        lambda keys: _prefixes_matching(_IMAGE_MODEL, keys),
        lambda keys: _prefixes_matching(_TEXT_MODEL, keys),
    ):
        if models := [
            Found(place, prefix, under(prefix, weights))
            for place, weights in cleaned.items()
            for prefix in sorted({_whole_clip(prefix, weights) for prefix in prefixes(weights)})
        ]:
            return _choose(models, path)
    place = min(cleaned, key=lambda place: (place not in _MAIN_PLACES[:-1], -len(cleaned[place])))
    return Found(place, "", cleaned[place])


def is_known_model(keys: Iterable[str]) -> bool:
    """Whether the keys are those of a ViT, a ResNet or CLIP, as one of the usual libraries names them."""
    return any(map(_IMAGE_MODEL.fullmatch, keys))


def under(prefix: str, weights: Weights) -> Weights:
    """The tensors whose keys have a prefix, without it."""
    return {key.removeprefix(prefix): tensor for key, tensor in weights.items() if key.startswith(prefix)}


def _prefixes_before(expected: Collection[str], keys: Iterable[str]) -> list[str]:
    """The prefixes after which most of the expected keys stand."""
    wanted = set(expected)
    counts = Counter(
        key[:start]
        for key in keys
        for start in (0, *(dot.end() for dot in re.finditer(r"\.", key)))
        if key[start:] in wanted
    )
    return [prefix for prefix, count in counts.items() if 2 * count > len(wanted)]


def _prefixes_matching(pattern: re.Pattern[str], keys: Iterable[str]) -> list[str]:
    return [match[1] for key in keys if (match := pattern.fullmatch(key))]


def _whole_clip(prefix: str, weights: Weights) -> str:
    """Widens a tower's prefix to that of its CLIP model, which holds the projections and the other tower."""
    tower = _TOWER.match(prefix)
    if tower and (tower[2] == "visual.trunk" or any(tower[1] + key in weights for key in _OF_CLIP)):
        return tower[1]
    return prefix


def _choose(models: list[Found], path: Path) -> Found:
    """Chooses the model in the main dict, and there the one that was trained. Equal copies count once."""
    best = min(map(_rank, models))
    chosen, *rivals = [model for model in models if _rank(model) == best]
    if rivals := [model for model in rivals if not _equal(model.weights, chosen.weights)]:
        raise InputError(
            f"{path} holds several models that differ: {some(model.label for model in (chosen, *rivals))}. "
            "Save the state dict of the one that you mean in a file of its own, and pass that."
        )
    if others := [model.label for model in models if not _equal(model.weights, chosen.weights)]:
        log.info(f"Of the models in {path}, {chosen.label} is used, and not {some(others)}.")
    return chosen


def _rank(model: Found) -> tuple[int, bool]:
    place = _MAIN_PLACES.index(model.place) if model.place in _MAIN_PLACES else len(_MAIN_PLACES)
    return place, bool(_SECONDARY.search(model.label))


def _equal(first: Weights, second: Weights) -> bool:
    return first is second or (
        first.keys() == second.keys() and all(torch.equal(first[key], second[key]) for key in first)
    )
