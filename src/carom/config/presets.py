"""What a name in conf/ stands for, for commands that take no overrides."""

from carom.checks import check_choice
from carom.config.compose import CONF_DIR, build, compose, plain
from carom.config.models import architecture_of
from carom.models.settings import Architecture, Tuning


def preset_model(name: str) -> tuple[Architecture, Tuning]:
    """The backbone of `arch=NAME` at the paper's scale, with its default tuning."""
    check_choice("--arch", name, sorted(path.stem for path in (CONF_DIR / "arch").glob("*.yaml")))
    config = compose("train", [f"arch={name}", "experiment=paper"])
    return architecture_of(config), build(Tuning, plain(config, "tuning"), "tuning")
