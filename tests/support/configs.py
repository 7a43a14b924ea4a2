"""The shipped configs, composed as the command line composes them."""

from dataclasses import replace

from carom.config.compose import CONF_DIR, compose
from carom.config.models import architecture_of
from carom.config.plan import plan_run


def composed(*overrides):
    return compose("train", overrides)


def planned(*overrides):
    return plan_run(composed(*overrides))


def architecture(name, **changes):
    return replace(architecture_of(composed(f"arch={name}", "experiment=paper")), **changes)


def options(group):
    return sorted(path.stem for path in (CONF_DIR / group).glob("*.yaml"))
