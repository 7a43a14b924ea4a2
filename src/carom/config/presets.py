"""What a name in conf/ stands for, for commands that take no overrides."""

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
    choices = [[f"arch={library}", text_override("arch.model", name)] for library in LIBRARIES]
    reasons = []
    for overrides in [[f"arch={name}"]] if name in presets else choices:
        try:
            return architecture_of(compose("train", [*overrides, *local, "experiment=paper"]))
        except InputError as error:
            reasons.append(str(error).replace("arch.model must name", "Or it must name"))
    raise InputError(f"--arch {name} must be one of {', '.join(presets)}. {' '.join(reasons)}")


def preset_model(name: str) -> tuple[Architecture, Tuning]:
    """The backbone of `arch=NAME` at the paper's scale, with its default tuning."""
    check_choice("--arch", name, sorted(path.stem for path in (CONF_DIR / "arch").glob("*.yaml")))
    config = compose("train", [f"arch={name}", "experiment=paper"])
    return architecture_of(config), build(Tuning, plain(config, "tuning"), "tuning")
