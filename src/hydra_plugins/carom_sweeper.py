"""Hydra's basic sweeper, with a job for each held-out domain wherever `test_domain` is unset.

`hydra.sweeper.params` cannot do this, because each dataset of a grid has its own domains. Every Hydra
program imports this file at start-up, so it imports carom only when it sweeps, and torch never.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from hydra._internal.core_plugins.basic_sweeper import BasicSweeper, BasicSweeperConf
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.types import Override
from omegaconf import DictConfig

if TYPE_CHECKING:
    from carom.cli.datasets import Datasets


@dataclass
class LeaveOneOutConf(BasicSweeperConf):
    _target_: str = "hydra_plugins.carom_sweeper.LeaveOneOutSweeper"


ConfigStore.instance().store(group="hydra/sweeper", name="carom", node=LeaveOneOutConf, provider="carom")


class LeaveOneOutSweeper(BasicSweeper):
    def sweep(self, arguments: list[str]) -> Any:
        from carom.report.summary import summarise

        batches = super().sweep(arguments)
        print(f"\n{summarise([job.return_value for batch in batches for job in batch])}")
        return batches

    def split_arguments(  # type: ignore[override]
        self, overrides: list[Override], max_batch_size: int | None
    ) -> list[list[list[str]]]:
        from carom.cli.datasets import Datasets
        from carom.cli.plan import check_sweep

        [grid] = BasicSweeper.split_arguments(overrides, None)
        datasets = Datasets()
        jobs = [job for point in grid for job in self._hold_out_each(point, datasets)]
        check_sweep(map(self._compose, jobs), datasets)
        return list(self.split_overrides_to_chunks(jobs, max_batch_size))

    def _hold_out_each(self, point: list[str], datasets: "Datasets") -> list[list[str]]:
        from carom.cli.hydra_app import text_override

        config = self._compose(point)
        if config.test_domain is not None:
            return [point]
        rest = [override for override in point if not override.startswith("test_domain=")]
        return [
            [*rest, text_override("test_domain", name)] for name in datasets.checked(config).domain_names()
        ]

    def _compose(self, overrides: list[str]) -> DictConfig:
        assert self.hydra_context is not None
        assert self.config is not None
        return self.hydra_context.config_loader.load_sweep_config(self.config, overrides)
