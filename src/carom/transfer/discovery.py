"""Finding and naming the prompt files under the paths that a user gives."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from safetensors import SafetensorError, safe_open

from carom.data.layouts.walking import contents
from carom.errors import InputError
from carom.models.backbones.locate import weights_digest
from carom.records.folder import RunFolder
from carom.records.transfer import TRANSFER, WORKING

MOST_FILES = 256
# VPT normalises by ImageNet's statistics, whatever its backbone was pretrained with.
VPT_MEAN, VPT_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_ENDINGS = (".safetensors", ".pth", ".pt")
_EPOCH = re.compile(r"prompt_ep(\d+)\.pth")
# VPT writes to TASK/FEATURE/lr0.1_wd0.01/run1.
_VPT_RATES = re.compile(r"lr[\d.e+-]+_wd[\d.e+-]+")
# Names that say nothing of the task.
_GENERIC = re.compile(r"prompt_ep\d+|(last_)?model|source_val|selected|seed\d+-[0-9a-f]{10}|run\d+")


class FoundPrompt(NamedTuple):
    name: str
    path: Path


def find_prompts(paths: Sequence[Path]) -> tuple[FoundPrompt, ...]:
    """Finds the prompt files under the paths, in the order of their names. Copies of one file count once."""
    files: dict[str, Path] = {}
    for path in paths:
        if not path.exists():
            raise InputError(f"There is no file or folder {path.absolute()}, which sources.paths names.")
        if not (found := list(_files(path, set())) if path.is_dir() else [path]):
            raise InputError(
                f"{path} holds no prompts: no finished run, and no {' or '.join(_ENDINGS)} file."
            )
        if len(files) + len(found) > MOST_FILES:
            raise InputError(f"sources.paths holds over {MOST_FILES} files, which is the limit. Name fewer.")
        for file in found:
            files.setdefault(weights_digest(file), file.absolute())
    return tuple(sorted(map(FoundPrompt, _names(list(files.values())), files.values())))


def is_from_vpt(path: Path) -> bool:
    """Whether a prompt file is to be read as the VPT repository's, as is each that carom did not write."""
    try:
        with safe_open(path, "np") as file:
            return "carom_format" not in (file.metadata() or {})
    except SafetensorError:
        return True


def _files(folder: Path, seen: set[Path]) -> Iterator[Path]:
    if (real := folder.resolve()) in seen:
        return
    seen.add(real)
    folders, files = contents(folder)
    epochs = {int(match[1]): name for name in files if (match := _EPOCH.fullmatch(name))}
    if (run := RunFolder(folder)).result.name in files:
        yield run.selected("source_val")
    elif epochs:
        # VPT saves every epoch, beside files of logits.
        yield folder / epochs[max(epochs)]
    else:
        yield from (folder / name for name in sorted(files) if name.lower().endswith(_ENDINGS))
        for name in folders:
            if name not in WORKING or real.parent.name != TRANSFER:
                yield from _files(folder / name, seen)


def _names(paths: list[Path]) -> list[str]:
    """The last telling part of each path, with as many before it as set it apart from the others."""
    parts = list(map(_telling_parts, paths))
    names = [own[-1] for own in parts]
    for length in range(2, max(map(len, parts), default=0)):
        repeated = Counter(names)
        names = [
            n if repeated[n] == 1 else "/".join(own[-length:]) for n, own in zip(names, parts, strict=True)
        ]
    alike = {name: [path for n, path in zip(names, paths, strict=True) if n == name] for name in names}
    return [
        name if len(alike[name]) == 1 else f"{own[-1]} ({_mark(path, alike[name])})"
        for name, own, path in zip(names, parts, paths, strict=True)
    ]


def _mark(path: Path, alike: list[Path]) -> str:
    """What sets a file apart from others of its name: its folders in VPT's layout, or else its hash."""
    runs = [_below_vpts_task(other) for other in alike]
    if not all(runs) or len(set(runs)) < len(runs):
        return weights_digest(path)[-6:]
    own = _below_vpts_task(path)
    return "/".join(part for level, part in enumerate(own) if any(run[level] != part for run in runs))


def _below_vpts_task(path: Path) -> tuple[str, ...]:
    """The feature, the rates and the run in a path of VPT's layout, and nothing for any other path."""
    folders = path.parent.parts[1:]
    fits = len(folders) > 3 and _VPT_RATES.fullmatch(folders[-2]) and re.fullmatch(r"run\d+", folders[-1])
    return folders[-3:] if fits else ()


def _telling_parts(path: Path) -> list[str]:
    if _below_vpts_task(path):
        *above, task = path.parts[:-4]
        return [*above, task.removeprefix("vtab-")]
    parts = [part for part in (*path.parent.parts, path.stem) if not _GENERIC.fullmatch(part)]
    if path.parent.name == "selected" and len(parts) > 4:
        # A run's folder is named after the one domain that it did not see.
        parts[-1] = f"{parts[-4]} without {parts[-1]}"
    return parts
