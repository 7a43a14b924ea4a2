"""Writing the trained tensors that each rule chose, and reading them back as a point."""

import json
from functools import partial
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor
from torchmetrics.functional.classification import multiclass_confusion_matrix

from carom.data.fingerprints import fingerprint_images
from carom.data.run_splits import RunSplits
from carom.engine.evaluation import Scoreboard
from carom.engine.flat import FlatModel
from carom.errors import InputError
from carom.models.tensors import SELECTED_FORMAT, read_tensors
from carom.records.csv_files import write_confusion
from carom.records.files import write_bytes
from carom.records.folder import RunFolder
from carom.records.identity import model_of
from carom.records.selection import RULES, trained_on


def save_selected(
    scoreboard: Scoreboard, splits: RunSplits, folder: RunFolder, identity: dict[str, Any]
) -> None:
    """Writes selected/RULE.safetensors and any target's confusion.csv. `identity` is the run's settings."""
    fingerprints = {name: fingerprint_images(found.digests) for name, found in splits.findings.scans.items()}
    for rule in scoreboard.data.rules:
        candidate, point = scoreboard.choice(rule)
        tensors = {name: piece.cpu().clone() for name, piece in scoreboard.model.split(point).items()}
        seen = trained_on(rule, fingerprints, splits.test_domain, splits.val_domain)
        metadata = {
            # Not "format", which safetensors' readers take for the name of a framework.
            "carom_format": str(SELECTED_FORMAT),
            "rule": rule,
            "stage": candidate.stage,
            "step": str(candidate.step),
            "classes": json.dumps(splits.catalog.classes),
            "settings": json.dumps(identity),
            "trained_on": json.dumps({name: fingerprints[name] for name in seen}),
        }
        write_bytes(folder.selected(rule), safetensors.torch.save(tensors, metadata))
    if splits.test_domain is None:
        return
    labels, classes = scoreboard.data.held_out_in[splits.test_domain].labels, splits.catalog.classes
    count = partial(multiclass_confusion_matrix, target=torch.tensor(labels), num_classes=len(classes))
    matrices = {rule: count(scoreboard.target_predictions(rule)).tolist() for rule in RULES}
    write_confusion(folder.confusion, classes, matrices)


def selected_point(folder: RunFolder, rule: str, model: FlatModel) -> Tensor:
    tensors, _ = read_tensors(folder.selected(rule), SELECTED_FORMAT)
    return torch.cat([tensors[name].reshape(-1) for name in model.trainable])


def saved_point(path: Path, model: FlatModel, splits: RunSplits, identity: dict[str, Any]) -> Tensor:
    """Reads a selected or exported model, and refuses one that belongs to other settings or data."""
    tensors, metadata = read_tensors(path, SELECTED_FORMAT)
    try:
        made = (
            json.loads(metadata["run"])["settings"] if "run" in metadata else json.loads(metadata["settings"])
        )
        classes = json.loads(metadata["classes"])
    except (KeyError, ValueError, TypeError) as error:
        raise InputError(f"{path} is neither a run's selected model nor an exported one.") from error
    theirs, ours = model_of(made), model_of(identity)
    if odd := [key for key in {**theirs, **ours} if theirs.get(key) != ours.get(key)]:
        raise InputError(
            f"{path} was made with {odd[0]}={theirs.get(odd[0])}, but this command has "
            f"{odd[0]}={ours.get(odd[0])}. Give the overrides that trained it."
        )
    if classes != list(splits.catalog.classes):
        raise InputError(f"{path} has other classes than {splits.source.name}. Name its dataset.")
    if odd := [
        name for name, p in model.trainable.items() if name not in tensors or tensors[name].shape != p.shape
    ]:
        raise InputError(f"The tensor {odd[0]} in {path} is missing, or does not fit the model.")
    target = splits.test_domain
    if "target" in made:
        raise InputError(
            f"{path} is a transfer's model. Give a model of `carom train`, which has a held-out domain."
        )
    if made["dataset"] == splits.source.name and target not in (
        made["test_domain"],
        made.get("val_domain"),
    ):
        if made["test_domain"] is None:
            raise InputError(
                f"{path} was trained on every domain, so {target} is no target for it. Give a model that "
                "held it out."
            )
        raise InputError(
            f"{path} held out {made['test_domain']} and was trained on {target}, which is therefore no "
            f"target for it. Pass test_domain={made['test_domain']}."
        )
    return torch.cat([tensors[name].reshape(-1) for name in model.trainable])
