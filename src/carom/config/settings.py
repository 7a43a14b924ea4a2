"""Everything that a run is told. Free of torch, so that a sweep can check all its jobs before the first."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from carom.billiard.analysis.settings import AnalysisConfig
from carom.billiard.settings import BilliardSettings
from carom.data.source import DataSource
from carom.engine.settings import JobSettings, Schedule
from carom.errors import InputError, require_flag, require_integer
from carom.methods.diwa import DiWA
from carom.methods.interface import Method
from carom.methods.zero_shot import ZeroShot
from carom.records.folder import RunFolder
from carom.records.measurement import file_name
from carom.records.members import Member


@dataclass(frozen=True)
class NamedMethod:
    """A method, with the name and the arguments that its config gave it."""

    name: str
    rule: Method | DiWA | ZeroShot
    arguments: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class RunSettings(JobSettings):
    """`tuner` is the run's method or, when there is a `billiard`, its warm-up. `members` are DiWA's.

    With a `study`, this is an analysis of that billiard, in a folder of its own.
    """

    source: DataSource
    test_domain: str
    val_domain: str | None
    leave_one_out: bool
    text_weights: Path | None
    method: str
    tuner: NamedMethod
    schedule: Schedule
    billiard: BilliardSettings | None
    sample_size: int
    members: tuple[Member, ...] = ()
    study: AnalysisConfig | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_integer("sample_size", self.sample_size, least=1)
        require_flag("leave_one_out", self.leave_one_out)
        if self.schedule.batch_size < (least := getattr(self.tuner.rule, "least_batch_size", 1)):
            raise InputError(f"{self.tuner.name} needs a batch_size of at least {least}.")
        if self.val_domain == self.test_domain:
            raise InputError(f"val_domain and test_domain are both {self.test_domain}. Name another.")
        if self.scores_every_candidate and len(self.source.domain_names()) < 3:
            raise InputError(
                f"val_domain and leave_one_out hold out two domains, and {self.source.name} has no third to "
                "train on."
            )

    @property
    def scores_every_candidate(self) -> bool:
        return self.leave_one_out or self.val_domain is not None

    @property
    def takes_middles(self) -> bool:
        """method=carom plays BOA's billiard, and differs in what it takes from it."""
        return self.method == "carom"

    @property
    def folder(self) -> RunFolder:
        return RunFolder.of(self.output_dir, self.identity())

    @property
    def state(self) -> str:
        if self.study is not None:
            parts = self.study.parts(self.identity()).items()
            if all((self.folder.path / file_name(*part)).exists() for part in parts):
                return "finished"
        return self.folder.state

    def identity(self) -> dict[str, Any]:
        role = "warmup" if self.billiard else "method"
        identity = {
            "dataset": self.source.name,
            "dataset.flip": self.source.flip,
            "test_domain": self.test_domain,
            "seed": self.seed,
            **self.model_identity(),
            "method": self.method,
            role: self.tuner.name,
            **{f"{role}.{key}": value for key, value in self.tuner.arguments.items()},
            **asdict(self.schedule),
            "trainer.precision": self.hardware.precision,
        }
        if not isinstance(self.tuner.rule, Method):
            for key in ("dataset.flip", "steps", "batch_size", "lr", "eval_every", "trainer.precision"):
                del identity[key]
        if self.members:
            identity["method.members"] = sorted(member.setting for member in self.members)
        if self.tuning.template is not None:
            identity |= {"head_init": "text", "template": self.tuning.template}
        if self.val_domain is not None:
            identity["val_domain"] = self.val_domain
        elif self.leave_one_out:
            identity["leave_one_out"] = True
        for key in ("domains", "aliases", "class_map", "skip_unreadable"):
            if value := getattr(self.source, key):
                identity[f"dataset.{key}"] = value
        if self.billiard:
            identity |= {**asdict(self.billiard), "sample_size": self.sample_size}
        return identity
