"""Storing and restoring what a method keeps in its attributes, as tensors and plain values alone."""

import hashlib
import pickle
import random
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

# A kind, and what stands for the value in a checkpoint.
Packed = tuple[str, Any]

_CONTAINERS = {"list": list, "tuple": tuple, "set": set}
_MODULES_OWN = frozenset(vars(nn.Module()))


class Unstorable(Exception):
    """Some state that a checkpoint cannot hold, which the argument names."""


class MethodState:
    """Watches a method's attributes from the end of its `setup`.

    Tensors, arrays, numbers and containers of them are stored by value. An object with a `state_dict` is
    restored in place, so `setup` must have made it. Any other object must not change. The `given` ones
    belong to the engine.
    """

    def __init__(self, method: object, given: Sequence[object], device: torch.device) -> None:
        self.method, self.device = method, device
        self._given = {id(each): each for each in given}
        attributes = self._attributes()
        self._stateful = {name: type(value) for name, value in attributes.items() if _is_stateful(value)}
        # A list of parameters only refers to what their modules store.
        self._given |= {id(p): p for p in self._module_parameters()}
        attributes = self._attributes()
        self._constant: dict[str, bytes | None] = {}
        for name in attributes.keys() - self._stateful.keys():
            try:
                self._packed(attributes[name])
            except Unstorable:
                self._constant[name] = _fingerprint(attributes[name])

    def unoptimized(self, trained: Sequence[Tensor]) -> list[Tensor]:
        """The parameters of the method's modules that are neither `trained` nor in its own optimizers."""
        optimizers = [each for each in self._attributes().values() if isinstance(each, torch.optim.Optimizer)]
        groups = [group["params"] for optimizer in optimizers for group in optimizer.param_groups]
        moved = {*trained, *(parameter for group in groups for parameter in group)}
        return [p for p in self._module_parameters() if p.requires_grad and p not in moved]

    def state_dict(self) -> dict[str, Packed]:
        state = {}
        for name, value in self._attributes().items():
            if self._stateful.get(name) is type(value):
                is_generator = isinstance(value, torch.Generator)
                state[name] = ("object", value.get_state() if is_generator else value.state_dict())
            elif name not in self._constant or self._constant[name] != _fingerprint(value):
                try:
                    state[name] = self._packed(value)
                except Unstorable as error:
                    raise Unstorable(f"self.{name} (of the type {error})") from None
        return state

    def load_state_dict(self, state: dict[str, Packed]) -> None:
        attributes = self._attributes()
        for name, (kind, content) in state.items():
            present = attributes.get(name)
            if isinstance(present, torch.Generator):
                present.set_state(content)
            elif kind == "object":
                attributes[name].load_state_dict(content)
            elif isinstance(present, Tensor) and present.requires_grad and present.is_leaf:
                # An optimizer may hold this very tensor.
                present.data.copy_(self._unpacked((kind, content)))
            else:
                # Not setattr, which a frozen dataclass refuses.
                vars(self.method)[name] = self._unpacked((kind, content))

    def _attributes(self) -> dict[str, Any]:
        attributes = dict(getattr(self.method, "__dict__", {}))
        if isinstance(self.method, nn.Module):
            attributes = {name: attributes[name] for name in attributes.keys() - _MODULES_OWN}
            attributes[""] = self.method
        return {name: value for name, value in attributes.items() if not self._is_given(value)}

    def _is_given(self, value: object) -> bool:
        if isinstance(value, list | tuple | dict) and value:
            return all(map(self._is_given, value.values() if isinstance(value, dict) else value))
        return id(value) in self._given

    def _module_parameters(self) -> list[Tensor]:
        modules = [each for each in self._attributes().values() if isinstance(each, nn.Module)]
        return list(nn.ModuleList(modules).parameters())

    def _packed(self, value: Any) -> Packed:
        if value is None or type(value) in (bool, int, float, str):
            return "plain", value
        if isinstance(value, Tensor):
            return "on device" if value.device == self.device else "plain", value.detach().to(
                "cpu", copy=True
            )
        if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
            return "array" if isinstance(value, np.ndarray) else "scalar", torch.from_numpy(np.array(value))
        if type(value) in _CONTAINERS.values() and not any(map(_is_parameter, value)):
            return type(value).__name__, list(map(self._packed, value))
        if type(value) is dict and not any(map(_is_parameter, value.values())):
            return "dict", list(map(self._packed, value.items()))
        raise Unstorable(type(value).__name__)

    def _unpacked(self, packed: Packed) -> Any:
        match packed:
            case "plain", value:
                return value
            case "on device", tensor:
                return tensor.to(self.device)
            case "array", tensor:
                return tensor.numpy()
            case "scalar", tensor:
                return tensor.numpy()[()]
            case "dict", items:
                return dict(map(self._unpacked, items))
        return _CONTAINERS[packed[0]](map(self._unpacked, packed[1]))


@contextmanager
def seeded(device: torch.device, *key: object) -> Iterator[None]:
    """Seeds the global generators from the key, so that every rank and a resumed run draw the same."""
    seed, on_gpu = zlib.crc32(repr(key).encode()), device.type == "cuda"
    with ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng(devices=[device] if on_gpu else []))
        stack.callback(np.random.set_state, np.random.get_state())
        stack.callback(random.setstate, random.getstate())
        torch.default_generator.manual_seed(seed)
        if on_gpu:
            torch.cuda.default_generators[device.index].manual_seed(seed)
        np.random.seed(seed)
        random.seed(seed)
        yield


def _is_stateful(value: object) -> bool:
    return isinstance(value, torch.Generator) or hasattr(value, "load_state_dict")


def _is_parameter(value: object) -> bool:
    """Whether it is a parameter, whose copy in a restored container its optimizer would not move."""
    return isinstance(value, nn.Parameter)


def _fingerprint(value: object) -> bytes | None:
    """A hash of the value. None for what cannot be pickled, which then counts as constant."""
    try:
        return hashlib.sha256(pickle.dumps(value)).digest()
    except Exception:  # An object may refuse to be pickled in any way.
        return None
