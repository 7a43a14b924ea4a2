"""From a run's folder to one file that describes itself."""

import json
from dataclasses import fields
from pathlib import Path
from typing import Any

import yaml

from carom.errors import InputError
from carom.models.exported import Model, find_weights, own_tensors, serialise
from carom.models.settings import Architecture, Tuning
from carom.models.tensors import SELECTED_FORMAT, read_tensors
from carom.records.files import write_bytes
from carom.records.folder import RunFolder
from carom.records.result import Result
from carom.records.selection import trained_on


def export(folder: RunFolder, result: Result, rule: str, output: Path, weights: Path | None) -> None:
    """Builds the model first, so that a file which could not be loaded is never written."""
    settings, arch = result.settings, _architecture(folder)
    tuning = Tuning(settings["tuning"], settings.get("tuning.tokens"), settings.get("template"))
    digest = settings["arch.pretrained"] if isinstance(arch.pretrained, str) else None
    tensors, selected = read_tensors(folder.selected(rule), SELECTED_FORMAT)
    model = Model(arch, find_weights(arch, digest, weights), tuning, json.loads(selected["classes"]))
    own = own_tensors(model)
    statistics = {name: tensor for name, tensor in model.named_buffers() if name in own}
    model.take(statistics | tensors, folder.selected(rule))
    run: dict[str, Any] = {
        "rule": rule,
        "target_accuracy": result.target_accuracy[rule],
        "step": int(selected["step"]),
    }
    # `trained_on` was added within the format. Without it, only the domains' names are known.
    names = trained_on(rule, result.data["domains"], result.test_domain, result.val_domain)
    seen = json.loads(selected.get("trained_on", "null")) or {name: [] for name in names}
    run |= {"trained_on": seen, "settings": settings}
    write_bytes(output, serialise(model, arch, model.classes, digest, run))


def _architecture(folder: RunFolder) -> Architecture:
    try:
        section = yaml.safe_load(folder.config.read_bytes())["arch"]
        return Architecture(
            **{key.name: section[key.name] for key in fields(Architecture) if key.name in section}
        )
    except (yaml.YAMLError, KeyError, TypeError) as error:
        raise InputError(f"{folder.config} does not describe the run's backbone ({error!r}).") from error
