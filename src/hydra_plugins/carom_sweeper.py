"""Hydra's basic sweeper, with a job for each held-out domain wherever `test_domain` is unset.

`hydra.sweeper.params` cannot do this, because each dataset of a grid has its own domains. Every Hydra
program imports this file at start-up, so it imports carom only when it sweeps, and torch never.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from hydra._internal.core_plugins.basic_sweeper import BasicSweeper, BasicSweeperConf
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from omegaconf import DictConfig

if TYPE_CHECKING:
    from carom.cli.sweep import Job


@dataclass
class LeaveOneOutConf(BasicSweeperConf):
    _target_: str = "hydra_plugins.carom_sweeper.LeaveOneOutSweeper"


ConfigStore.instance().store(group="hydra/sweeper", name="carom", node=LeaveOneOutConf, provider="carom")


class LeaveOneOutSweeper(BasicSweeper):
    _jobs: list["Job"]

    def sweep(self, arguments: list[str]) -> Any:
        from carom.cli.sweep import describe, finish, plan_sweep, record_plans
        from carom.config.datasets import Datasets
        from carom.errors import InputError, reason_of

        assert self.hydra_context is not None
        assert self.config is not None
        parser = OverridesParser.create(config_loader=self.hydra_context.config_loader)
        [grid] = BasicSweeper.split_arguments(
            parser.parse_overrides([*self._parse_config(), *arguments]), None
        )
        datasets = Datasets()
        self._jobs = plan_sweep(grid, self._compose, datasets)
        if self.config.dry_run:
            print(describe(self._jobs, datasets))
            return []
        datasets.download_missing()
        record_plans(self._jobs, arguments)
        try:
            batches = super().sweep(arguments)
        except RuntimeError as error:
            # joblib and submitit raise these when a job's process is gone without a word.
            if not type(error).__module__.startswith(("joblib", "submitit")):
                raise
            left = sum(job.settings.state != "finished" for job in self._jobs)
            raise InputError(
                f"A job's process was lost ({reason_of(error)}). {left} of {len(self._jobs)} jobs are not "
                "finished, which `carom report` lists. Run the same command to go on."
            ) from error
        finish(self._jobs, [job.return_value for batch in batches for job in batch])
        return batches

    def split_arguments(  # type: ignore[override]
        self, overrides: list[Override], max_batch_size: int | None
    ) -> list[list[list[str]]]:
        # A batch ends before the next begins, so DiWA's members are finished in a parallel sweep too.
        waves = ([job.overrides for job in self._jobs if job.averages is late] for late in (False, True))
        return [
            batch for wave in waves if wave for batch in self.split_overrides_to_chunks(wave, max_batch_size)
        ]

    def _compose(self, overrides: list[str]) -> DictConfig:
        assert self.hydra_context is not None
        assert self.config is not None
        return self.hydra_context.config_loader.load_sweep_config(self.config, overrides)
