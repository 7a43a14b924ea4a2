"""From a composed transfer config to checked settings, without torch."""

from dataclasses import replace

from omegaconf import DictConfig

from carom.config.compose import plain
from carom.config.datasets import Datasets, paths_of
from carom.config.models import architecture_of, tuning_for
from carom.config.plan import common_settings, weights_of
from carom.transfer.discovery import VPT_MEAN, VPT_STD, find_prompts, is_from_vpt
from carom.transfer.mixing.settings import Weighting
from carom.transfer.settings import Budget, Sources, TransferSettings


def plan_transfer(config: DictConfig, datasets: Datasets) -> TransferSettings:
    """Plans a transfer. It downloads no data, and by default the target is the first task."""
    common, arch = common_settings(config), architecture_of(config)
    tuning = tuning_for(config, arch)
    forms = {key: plain(config, key) for key in ("h_score", "alignment", "match_tokens", "distillation")}
    weighting = Weighting(config.weighting.name, plain(config, "lambda"), **forms)
    budget = Budget(**{key: plain(config, key) for key in Budget.__annotations__})
    budget.check()
    given = plain(config, "sources")
    sources = Sources(
        given["others"],
        find_prompts(paths_of(given["paths"], "sources.paths")),
        Budget(given["epochs"], budget.batch_size, given["lr"]),
        given["shared_init"],
        given["count"],
    )
    own_scaling = all(config.arch.get(key) is None for key in ("mean", "std"))
    if own_scaling and any(is_from_vpt(file.path) for file in sources.files):
        # For every weighting, so that a sweep's baselines see the same pixels.
        arch = replace(arch, mean=VPT_MEAN, std=VPT_STD)
    suite = datasets.suite(config)
    return TransferSettings(
        suite=suite,
        target=suite.names[0] if config.target is None else suite.resolve(str(config.target)),
        sources=sources,
        weighting=weighting,
        budget=budget,
        max_images=config.max_images,
        arch=arch,
        weights=weights_of(config, arch),
        tuning=tuning,
        **common,
    )
