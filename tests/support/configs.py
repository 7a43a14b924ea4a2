"""The shipped configs, composed as the command line composes them."""

from carom.config.compose import CONF_DIR, compose
from carom.config.plan import plan_run
from carom.models.settings import Architecture


def composed(*overrides):
    return compose("train", overrides)


def planned(*overrides):
    return plan_run(composed(*overrides))


def architecture(name, **changes):
    section = {**composed(f"arch={name}", "experiment=paper").arch, **changes}
    section.pop("full_lr", None)
    return Architecture(**section)


def options(group):
    return sorted(path.stem for path in (CONF_DIR / group).glob("*.yaml"))
