"""Hydra's basic sweeper, with a job for each held-out domain wherever `test_domain` is unset.

`hydra.sweeper.params` cannot do this, because each dataset of a grid has its own domains. Every Hydra
program imports this file at start-up, so it imports carom only when it sweeps, and torch never.
"""

from dataclasses import dataclass
from functools import partial

# Hydra keeps its expansion of a grid, and its plain launcher, nowhere public.
from hydra._internal.core_plugins.basic_launcher import BasicLauncher
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper, BasicSweeperConf
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig


@dataclass
class LeaveOneOutConf(BasicSweeperConf):
    _target_: str = "hydra_plugins.carom_sweeper.LeaveOneOutSweeper"


ConfigStore.instance().store(group="hydra/sweeper", name="carom", node=LeaveOneOutConf, provider="carom")


class LeaveOneOutSweeper(BasicSweeper):
    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        super().setup(hydra_context=hydra_context, task_function=task_function, config=config)
        self.here = BasicLauncher()
        self.here.setup(hydra_context=hydra_context, task_function=task_function, config=config)

    def sweep(self, arguments: list[str]) -> None:
        from carom.cli.sweep import run_sweep

        assert self.hydra_context is not None
        assert self.config is not None
        assert self.launcher is not None
        loader = self.hydra_context.config_loader
        given = [*(f"{key}={value}" for key, value in self.params.items()), *arguments]
        [grid] = self.split_arguments(OverridesParser.create(loader).parse_overrides(given), None)
        compose = partial(loader.load_sweep_config, self.config)
        run_sweep(grid, arguments, self.config, compose, self.launcher, self.here, self.max_batch_size)
