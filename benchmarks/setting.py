"""What the benchmarks start from: a job's settings, and a model at the end of its warm-up."""

import time
from collections.abc import Callable
from typing import TypeVar

import torch
from hydra import compose, initialize_config_dir

from carom.api.run import build_model, open_data, tune
from carom.cli.job import working
from carom.config.compose import CONF_DIR, register_resolvers
from carom.config.plan import plan_run
from carom.config.settings import RunSettings
from carom.engine.data import RunData
from carom.engine.devices import claimed_devices
from carom.engine.flat import FlatModel
from carom.engine.tracking import Tracker
from carom.models.classifier import Classifier

T = TypeVar("T")
# Reports pass over a hidden folder. The warm-up stays there for the next time.
PACS = ["dataset=pacs", "arch=dinov2_s", "experiment=cpu", "test_domain=sketch", "output_dir=multirun/.bench"]
# The scale of the trials and their confirmation.
STUDY = [
    "arch.image_size=56",
    "steps=1000",
    "eval_every=100",
    "eval_images=200",
    "sample_size=720",
    "bounces=6",
]


def planned(overrides: list[str]) -> RunSettings:
    register_resolvers()
    with initialize_config_dir(str(CONF_DIR), version_base="1.3"):
        return plan_run(compose("train", overrides))


def warmed_up(overrides: list[str]) -> tuple[Classifier, RunData]:
    settings = planned([*PACS, *overrides])
    with working(), claimed_devices(settings, most=1) as devices, settings.folder.claimed():
        data = open_data(settings, devices)
        settings.folder.bind_data(data.record())
        data.plan_cache()
        model = build_model(settings, data.catalog.classes).to(data.device)
        FlatModel(model).load(tune(model, data, Tracker(None)).scoreboard.choice("source_val")[1])
    # Decoded once, so that no side pays for it.
    list(data.sample)
    return model.eval(), data


def timed(work: Callable[[], T]) -> tuple[float, T]:
    def now() -> float:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        return time.perf_counter()

    start, result = now(), work()
    return now() - start, result
