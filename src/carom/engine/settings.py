"""What every job that tunes a model is told, whatever its data. Free of torch."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from carom.errors import InputError, require_choice, require_flag, require_integer, require_positive
from carom.models.backbones.locate import weights_digest
from carom.models.settings import Architecture, Tuning
from carom.records.folder import RunFolder

# Each loads a model of its own, and all are on one machine.
_MOST_PROCESSES = 16


@dataclass(frozen=True)
class Schedule:
    steps: int
    batch_size: int
    lr: float
    eval_every: int
    eval_images: int | None
    max_images: int | None

    def __post_init__(self) -> None:
        for name in ("steps", "batch_size", "eval_every"):
            require_integer(name, getattr(self, name), least=1)
        for name in ("eval_images", "max_images"):
            if getattr(self, name) is not None:
                require_integer(name, getattr(self, name), least=1)
        require_positive("lr", self.lr)


@dataclass(frozen=True)
class Hardware:
    accelerator: str
    devices: int | list[int]
    precision: str
    micro_batch: int
    workers: int | None
    compile: bool = False

    def __post_init__(self) -> None:
        require_choice("trainer.accelerator", self.accelerator, ("auto", "cpu", "cuda", "gpu"))
        require_choice("trainer.precision", self.precision, ("32-true", "bf16-mixed", "64-true"))
        require_flag("trainer.compile", self.compile)
        require_integer("trainer.micro_batch", self.micro_batch, least=1)
        if self.workers is not None:
            require_integer("trainer.workers", self.workers, least=0)
        if isinstance(self.devices, list) and self.devices:
            for index in self.devices:
                require_integer("A GPU's number in trainer.devices", index, least=0)
            if len({*self.devices}) < len(self.devices):
                raise InputError(f"trainer.devices={self.devices} names a GPU twice.")
        else:
            require_integer("trainer.devices", self.devices, least=1)
        if self.processes > _MOST_PROCESSES:
            raise InputError(
                f"trainer.devices asks for {self.processes} processes; the most is {_MOST_PROCESSES}."
            )

    @property
    def processes(self) -> int:
        return len(self.devices) if isinstance(self.devices, list) else self.devices


@dataclass(frozen=True)
class WandbSettings:
    project: str
    entity: str | None
    offline: bool

    def __post_init__(self) -> None:
        require_flag("logger.offline", self.offline)


@dataclass(frozen=True, kw_only=True)
class JobSettings(ABC):
    seed: int
    arch: Architecture
    weights: Path | None
    tuning: Tuning
    hardware: Hardware
    wandb: WandbSettings | None
    output_dir: Path
    cache_gb: float

    def __post_init__(self) -> None:
        require_integer("seed", self.seed, least=0)
        if self.seed >= 2**32:
            raise InputError(f"seed must be below 2**32, not {self.seed}.")
        require_positive("cache_gb", self.cache_gb, or_zero=True)

    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """The settings that change the result by more than rounding, under their config keys.

        Their hash names the job's folder. Leave a new key out while it has the value that gives the old
        behaviour, or finished jobs would no longer be found.
        """

    @property
    @abstractmethod
    def folder(self) -> RunFolder: ...

    @property
    def state(self) -> str:
        return self.folder.state

    def model_identity(self) -> dict[str, Any]:
        arch = self.arch
        local = self.weights if isinstance(arch.pretrained, str) else None
        return {
            "arch": arch.name,
            "arch.model": arch.model,
            "arch.pretrained": weights_digest(local) if local else arch.pretrained and arch.hub,
            "arch.image_size": arch.image_size,
            "arch.projection": arch.projection,
            **{f"arch.options.{key}": value for key, value in arch.options.items()},
            "tuning": self.tuning.name,
            **({"tuning.tokens": self.tuning.tokens} if self.tuning.prompted else {}),
        }
