"""The shipped configs, composed as the command line composes them."""

from hydra import compose, initialize_config_dir

from carom.config.compose import CONF_DIR, register_resolvers
from carom.config.plan import plan_run
from carom.models.settings import Architecture

register_resolvers()


def composed(*overrides):
    with initialize_config_dir(str(CONF_DIR), version_base="1.3"):
        return compose("train", list(overrides))


def planned(*overrides):
    return plan_run(composed(*overrides))


def architecture(name, **changes):
    section = {**composed(f"arch={name}", "experiment=paper").arch, **changes}
    section.pop("full_lr", None)
    return Architecture(**section)


def options(group):
    return sorted(path.stem for path in (CONF_DIR / group).glob("*.yaml"))
