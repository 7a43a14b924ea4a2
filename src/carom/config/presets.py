"""What a name in conf/ stands for, for commands that take no overrides."""

from hydra import compose, initialize_config_dir

from carom.config.compose import CONF_DIR, build, plain, register_resolvers
from carom.config.plan import architecture_of
from carom.errors import require_choice
from carom.models.settings import Architecture, Tuning


def preset_model(name: str) -> tuple[Architecture, Tuning]:
    """The backbone of `arch=NAME` at the paper's scale, with its default tuning."""
    require_choice("--arch", name, sorted(path.stem for path in (CONF_DIR / "arch").glob("*.yaml")))
    register_resolvers()
    with initialize_config_dir(str(CONF_DIR), version_base="1.3"):
        config = compose("train", [f"arch={name}", "experiment=paper"])
    return architecture_of(config), build(Tuning, plain(config, "tuning"), "tuning")
