"""Exporting a run's selected model as one file that describes itself."""

import json
from dataclasses import fields
from pathlib import Path
from typing import Any

import yaml

from carom.errors import InputError
from carom.models.settings import Architecture, Tuning
from carom.records.files import write_bytes
from carom.records.folder import RunFolder
from carom.records.result import Result, read_result
from carom.records.selection import trained_on
from carom.records.transfer import TransferFolder


def export(
    run: Path, output: Path | None = None, *, rule: str = "source_val", weights: Path | None = None
) -> tuple[Path, Result]:
    """Writes the model that `rule` selected, and returns the file's path and the run's result.

    `output` is by default in the run's folder. `weights` are the backbone's, if their file has moved.
    """
    folder = _find_run(run)
    output = output or folder.path / f"model-{rule}.safetensors"
    if output.suffix != ".safetensors" or output.parent.resolve() == folder.selected(rule).parent.resolve():
        raise InputError(
            f"--output must end in .safetensors and lie outside the run's selected/, unlike {output}."
        )
    result = read_result(folder.result)
    write_bytes(output, _model_file(folder, result, rule, weights))
    return output, result


def _find_run(path: Path) -> RunFolder:
    """Finds the one finished run at or below `path`."""
    path = path.parent if path.name == "result.json" else path
    if not path.is_dir():
        raise InputError(f"There is no folder {path}. Give a run's folder, as `carom train` prints it.")
    runs = [found.parent for found in sorted(path.rglob("result.json"))]
    if (transfer := TransferFolder(path)).result.is_file():
        raise InputError(f"A transfer needs no export: {transfer.model} already has that format.")
    if not runs:
        raise InputError(f"{path} holds no finished run. Run its `carom train` command to the end first.")
    if len(runs) > 1:
        listing = "".join(f"\n  {run}" for run in runs[:10])
        raise InputError(f"{path} holds {len(runs):,} runs. Give one of them, such as:{listing}")
    return RunFolder(runs[0])


def _model_file(folder: RunFolder, result: Result, rule: str, weights: Path | None) -> bytes:
    """The exported file's content. The model is built first, so that the file is known to load."""
    # Imported here, so that a bad argument is reported before torch loads.
    from carom.models.exported import Model, find_weights, own_tensors, serialise
    from carom.models.tensors import SELECTED_FORMAT, read_tensors

    settings, arch = result.settings, _architecture(folder)
    own = {key: settings.get(f"tuning.{key}") for key in ("tokens", "blocks", "rank")}
    tuning = Tuning(settings["tuning"], template=settings.get("template"), **own)
    digest = settings["arch.pretrained"] if isinstance(arch.pretrained, str) else None
    tensors, selected = read_tensors(folder.selected(rule), SELECTED_FORMAT)
    model = Model(arch, find_weights(arch, digest, weights), tuning, json.loads(selected["classes"]))
    own_names = own_tensors(model).keys()
    statistics = {name: tensor for name, tensor in model.named_buffers() if name in own_names}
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
    return serialise(model, arch, model.classes, digest, run)


def _architecture(folder: RunFolder) -> Architecture:
    try:
        section = yaml.safe_load(folder.config.read_bytes())["arch"]
        return Architecture(
            **{key.name: section[key.name] for key in fields(Architecture) if key.name in section}
        )
    except (yaml.YAMLError, KeyError, TypeError) as error:
        raise InputError(f"{folder.config} does not describe the run's backbone ({error!r}).") from error
