"""Which of a run's settings say what: its place in a sweep, its starting point, or how it was tuned."""

import hashlib
import json
import re
from typing import Any

# They tell apart the runs of one setting. leave_one_out only scores more candidates.
_PLACE = ("seed", "test_domain", "val_domain", "leave_one_out")
_START = (
    "dataset",
    "arch",
    "tuning",
    "head_init",
    "template",
    "max_images",
    "seed",
    "test_domain",
    "val_domain",
)
# What the ball does on a table whose basis is given.
_PLAY = ("delta_loss", "h", "bounces", "search", "middles")
_BASIS = ("K", "hvp", "epsilon", "sample_size")


def key_of(settings: dict[str, Any]) -> str:
    """Equal settings give equal text."""
    return json.dumps(_canonical(settings), sort_keys=True)


def digest(settings: dict[str, Any]) -> str:
    return hashlib.sha256(key_of(settings).encode()).hexdigest()[:10]


def setting_of(settings: dict[str, Any]) -> dict[str, Any]:
    """What is left to choose among, when seeds and held-out domains are set aside."""
    return {key: value for key, value in settings.items() if key not in _PLACE}


def start_of(settings: dict[str, Any]) -> dict[str, Any]:
    """Runs that agree in these have the same initial parameters and the same split."""
    keys = [key for key in settings if key.partition(".")[0] in _START and key != "dataset.flip"]
    return {key: settings[key] for key in keys}


def model_of(settings: dict[str, Any]) -> dict[str, Any]:
    """Runs that agree in these compute the same function of their trained tensors."""
    return {k: v for k, v in settings.items() if k.partition(".")[0] in ("arch", "tuning", "head_init")}


def tuning_of(settings: dict[str, Any]) -> dict[str, Any]:
    """Runs that agree in these take the same minibatch steps, whether as their method or as a warm-up."""
    tuned = _without(settings, *_BASIS, *_PLAY, *["method"] * ("warmup" in settings))
    return {re.sub(r"^warmup\b", "method", key): value for key, value in tuned.items()}


def subspace_of(settings: dict[str, Any]) -> dict[str, Any]:
    """Runs that agree in these have the same θ₀, loss and basis."""
    return _without(settings, "method", *_PLAY)


def krylov_of(settings: dict[str, Any]) -> dict[str, Any]:
    """Of two runs that agree in these, one's basis begins with the other's."""
    return _without(subspace_of(settings), "K")


def billiard_of(settings: dict[str, Any]) -> dict[str, Any]:
    """Runs that agree in these have the same trajectory."""
    return _without(settings, "method", "middles")


def _without(settings: dict[str, Any], *keys: str) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key not in keys}


def _canonical(value: Any) -> Any:
    """h=1 and h=1.0 are one setting."""
    if isinstance(value, dict):
        return {key: _canonical(item) for key, item in value.items()}
    return int(value) if isinstance(value, float) and value.is_integer() else value
