"""What a name in conf/ stands for, for commands that take no overrides."""

import difflib
import os
from pathlib import Path

from carom.checks import check_choice
from carom.config.compose import CONF_DIR, build, compose, plain
from carom.config.models import architecture_of
from carom.config.overrides import text_override
from carom.errors import InputError
from carom.models.settings import LIBRARIES, Architecture, Tuning


def named_architecture(name: str, weights: str | os.PathLike[str] | None = None) -> Architecture:
    """The backbone of a preset, or of a model's name in timm or open_clip, with local `weights` if given."""
    presets = sorted({path.stem for path in (CONF_DIR / "arch").glob("*.yaml")} - {*LIBRARIES})
    local = [text_override("arch.pretrained", str(Path(weights).expanduser().absolute()))] if weights else []
    if weights and not Path(weights).expanduser().exists():
        raise InputError(f"There are no weights at {weights}. Give a file or a folder.")
    if name in presets:
        return architecture_of(compose("train", [f"arch={name}", *local, "experiment=paper"]))
    hints = [f"Did you mean {near}?" for near in difflib.get_close_matches(name, presets, n=1, cutoff=0.8)]
    for library in LIBRARIES:
        try:
            named = [f"arch={library}", text_override("arch.model", name)]
            return architecture_of(compose("train", [*named, *local, "experiment=paper"]))
        except InputError as error:
            hints.append(
                str(error).partition(f"not {name!r}.")[2].strip() if "must name" in str(error) else str(error)
            )
    raise InputError(
        f"--arch must be one of {', '.join(presets)}, or a model of timm or open_clip, and {name!r} is none. "
        f"{next(filter(None, hints), '')}".strip()
    )


def preset_model(name: str) -> tuple[Architecture, Tuning]:
    """The backbone of `arch=NAME` at the paper's scale, with its default tuning."""
    check_choice("--arch", name, sorted(path.stem for path in (CONF_DIR / "arch").glob("*.yaml")))
    config = compose("train", [f"arch={name}", "experiment=paper"])
    return architecture_of(config), build(Tuning, plain(config, "tuning"), "tuning")
