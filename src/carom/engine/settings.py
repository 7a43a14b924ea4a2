"""The settings that every job which tunes a model has, whatever its data. Needs no torch."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from carom.checks import (
    Flag,
    Fraction,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    check,
    check_fields,
    one_of,
)
from carom.errors import InputError
from carom.models.backbones.locate import weights_digest
from carom.models.settings import Architecture, Tuning
from carom.records.folder import RunFolder

# On one machine, where each loads a model of its own.
_MOST_PROCESSES = 16


@dataclass(frozen=True)
class Schedule:
    steps: PositiveInt
    batch_size: PositiveInt
    lr: PositiveFloat
    eval_every: PositiveInt
    eval_images: PositiveInt | None
    max_images: PositiveInt | None

    def __post_init__(self) -> None:
        check_fields(self)


@dataclass(frozen=True)
class Optimization:
    """How gradients become steps. `warmup` is the share of the steps over which the rate rises."""

    optimizer: Annotated[str, one_of(["adam", "adamw", "sgd"])] = "adam"
    momentum: float | None = None
    weight_decay: NonNegativeFloat = 0.0
    scheduler: Annotated[str, one_of(["constant", "cosine", "linear"])] = "constant"
    warmup: float = 0.0

    def __post_init__(self) -> None:
        check_fields(self)
        check("scheduler.warmup", self.warmup, Fraction)
        if self.optimizer == "sgd":
            check("optimizer.momentum", self.momentum, Fraction)
        elif self.momentum is not None:
            raise InputError(f"optimizer={self.optimizer} takes no momentum. Use optimizer=sgd.")

    @property
    def varies_rate(self) -> bool:
        return self.scheduler != "constant" or self.warmup > 0

    def identity(self) -> dict[str, Any]:
        """Its config keys, without those whose values give Adam at a constant rate."""
        keys = {"momentum": "optimizer.momentum", "warmup": "scheduler.warmup"}
        usual = vars(Optimization())
        return {keys.get(name, name): value for name, value in vars(self).items() if value != usual[name]}


@dataclass(frozen=True)
class Hardware:
    """The `trainer` section. `devices` counts within one of the `num_nodes` machines."""

    accelerator: Annotated[str, one_of(["auto", "cpu", "cuda", "gpu"])]
    devices: int | list[int]
    precision: Annotated[str, one_of(["32-true", "bf16-mixed", "64-true", "auto"])]
    micro_batch: PositiveInt
    workers: NonNegativeInt | None
    compile: Flag = False
    num_nodes: PositiveInt = 1

    def __post_init__(self) -> None:
        check_fields(self, "trainer.")
        if isinstance(self.devices, list) and self.devices:
            for index in self.devices:
                check("A GPU's number in trainer.devices", index, NonNegativeInt)
            if len({*self.devices}) < len(self.devices):
                raise InputError(f"trainer.devices={self.devices} names a GPU twice.")
        else:
            check("trainer.devices", self.devices, PositiveInt)
        if self.processes > _MOST_PROCESSES:
            raise InputError(
                f"trainer.devices asks for {self.processes} processes; the most is {_MOST_PROCESSES}."
            )

    @property
    def processes(self) -> int:
        return len(self.devices) if isinstance(self.devices, list) else self.devices

    @property
    def bf16(self) -> bool:
        """Whether bf16 is asked for on any device. `auto` leaves that to the device."""
        return self.precision == "bf16-mixed"

    @property
    def double(self) -> bool:
        return self.precision == "64-true"

    def first_device(self) -> "Hardware":
        return replace(self, devices=self.devices[:1] if isinstance(self.devices, list) else 1, num_nodes=1)


@dataclass(frozen=True)
class WandbSettings:
    project: str
    entity: str | None
    offline: Flag

    def __post_init__(self) -> None:
        check_fields(self, "logger.")


@dataclass(frozen=True)
class TensorBoardSettings:
    """Asks for TensorBoard's files, in the job's folder."""


LoggerSettings = WandbSettings | TensorBoardSettings | None


@dataclass(frozen=True, kw_only=True)
class JobSettings(ABC):
    seed: NonNegativeInt
    arch: Architecture
    weights: Path | None
    tuning: Tuning
    hardware: Hardware
    logger: LoggerSettings
    output_dir: Path
    cache_gb: NonNegativeFloat
    views: PositiveInt | None = None

    def __post_init__(self) -> None:
        check_fields(self)
        if self.seed >= 2**32:
            raise InputError(f"seed must be below 2**32, not {self.seed}.")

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
            **{f"arch.{key}": value for key, value in arch.preprocessing().items()},
            **self.tuning.identity(),
        }
