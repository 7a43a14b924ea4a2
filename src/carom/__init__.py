"""Domain generalization by billiard reflections in a Krylov subspace.

The names in `__all__` are the public Python interface. They load on first use, so that the command
line starts without torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from carom.api.adapt import adapt
    from carom.api.any_model import analyze, explore
    from carom.api.evaluate import evaluate
    from carom.api.fit import fit
    from carom.api.predict import predict
    from carom.api.train import train
    from carom.billiard.geometry.trajectory import Trajectory
    from carom.billiard.theory import RandomCosine, random_subspace_gain
    from carom.data.splits import domainbed_split
    from carom.errors import InputError
    from carom.methods.interface import Method
    from carom.models.exported import load_model
    from carom.transfer.mixing.alignment import alignment_loss
    from carom.transfer.mixing.hgprompt import mixture_weights
    from carom.transfer.mixing.hscore import h_score, h_score_loo

__all__ = [
    "InputError",
    "Method",
    "RandomCosine",
    "Trajectory",
    "adapt",
    "alignment_loss",
    "analyze",
    "domainbed_split",
    "evaluate",
    "explore",
    "fit",
    "h_score",
    "h_score_loo",
    "load_model",
    "mixture_weights",
    "predict",
    "random_subspace_gain",
    "train",
]

_HOMES = {
    "InputError": "carom.errors",
    "Method": "carom.methods.interface",
    "RandomCosine": "carom.billiard.theory",
    "Trajectory": "carom.billiard.geometry.trajectory",
    "adapt": "carom.api.adapt",
    "alignment_loss": "carom.transfer.mixing.alignment",
    "analyze": "carom.api.any_model",
    "domainbed_split": "carom.data.splits",
    "evaluate": "carom.api.evaluate",
    "explore": "carom.api.any_model",
    "fit": "carom.api.fit",
    "h_score": "carom.transfer.mixing.hscore",
    "h_score_loo": "carom.transfer.mixing.hscore",
    "load_model": "carom.models.exported",
    "mixture_weights": "carom.transfer.mixing.hgprompt",
    "predict": "carom.api.predict",
    "random_subspace_gain": "carom.billiard.theory",
    "train": "carom.api.train",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'carom' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
