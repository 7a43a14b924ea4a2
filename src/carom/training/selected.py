"""selected/RULE.safetensors: the trained tensors that each rule chose."""

import json

import safetensors.torch
import torch
from torch import Tensor

from carom.data.traces import trace
from carom.geometry.flat import FlatModel
from carom.models.tensors import SELECTED_FORMAT, read_tensors
from carom.records.confusion import write_confusion
from carom.records.files import write_bytes
from carom.records.folder import RunFolder
from carom.records.selection import RULES, trained_on
from carom.training.data import RunData
from carom.training.scoreboard import Scoreboard


def save_selected(scoreboard: Scoreboard, data: RunData) -> None:
    settings = data.settings
    traces = {name: trace(found.digests) for name, found in data.findings.scans.items()}
    for rule in RULES:
        candidate, point = scoreboard.choice(rule)
        tensors = {name: piece.cpu().clone() for name, piece in scoreboard.model.split(point).items()}
        seen = trained_on(rule, traces, settings.test_domain, settings.val_domain)
        metadata = {
            # Not "format", which safetensors' readers take for the name of a framework.
            "carom_format": str(SELECTED_FORMAT),
            "rule": rule,
            "stage": candidate.stage,
            "step": str(candidate.step),
            "classes": json.dumps(data.catalog.classes),
            "settings": json.dumps(settings.identity()),
            "trained_on": json.dumps({name: traces[name] for name in seen}),
        }
        write_bytes(settings.folder.selected(rule), safetensors.torch.save(tensors, metadata))
    predictions = {rule: scoreboard.target_predictions(rule).tolist() for rule in RULES}
    labels = data.held_out_in[settings.test_domain].labels
    write_confusion(settings.folder.confusion, data.catalog.classes, labels, predictions)


def selected_point(folder: RunFolder, rule: str, model: FlatModel) -> Tensor:
    tensors, _ = read_tensors(folder.selected(rule), SELECTED_FORMAT)
    return torch.cat([tensors[name].reshape(-1) for name in model.trainable])
