"""Warning of keys that nothing reads. They do not stop a run, since people add some as tags."""

import difflib
import logging
from collections.abc import Iterator, Sequence
from dataclasses import fields
from typing import Any

from omegaconf import DictConfig, OmegaConf

from carom.engine.settings import Hardware

log = logging.getLogger(__name__)

_COMMON = """
    data_dir output_dir cache_dir cache_gb views download dry_run seed arch.* tuning.* trainer.* sweep sweep.*
    logger.name logger.project logger.entity logger.offline batch_size lr max_images
"""
# A section with a * refuses its own wrong keys.
_RUN = """
    dataset.* protocol test_domain val_domain leave_one_out head_init template warmup.* analysis.* method.name
    method.middles steps eval_every eval_images weight_decay optimizer.name optimizer.momentum scheduler.name
    scheduler.warmup K delta_loss h bounces sample_size search hvp epsilon sweep.settings sweep.hparams_seed
    method.search.*
"""
_TRANSFER = """
    target epochs lambda h_score alignment match_tokens distillation weighting.name task.download task.root
    task.only task.images task.builtin task.benchmark sources.others sources.paths sources.count
    sources.epochs sources.lr sources.shared_init dataset.*
"""


def warn_of_unused_keys(config: DictConfig) -> None:
    values: Any = OmegaConf.to_container(config)
    values.pop("hydra", None)
    known = {*_COMMON.split(), *(_TRANSFER if "task" in values else _RUN).split()}
    if "_target_" in values.get("method", {}):
        known.add("method.*")
    keys = list(_keys(values))
    sections = tuple(key.removesuffix("*") for key in known if key.endswith("*"))
    read = [key for key in keys if key in known or key.startswith(sections)]
    for key in keys:
        # A value may refer to it, as in lr=${base_rate}.
        if key not in read and f"${{{key}}}" not in repr(values):
            log.warning(f"warning: nothing reads the key {key}, so it has no effect.{hint_for(key, read)}")


def _keys(values: dict[Any, Any], prefix: str = "") -> Iterator[str]:
    for name, value in values.items():
        yield from _keys(value, f"{prefix}{name}.") if isinstance(value, dict) else [f"{prefix}{name}"]


def hint_for(key: str, keys: Sequence[str] = ()) -> str:
    """Suggests the nearest of the keys, which may lie in another section. By default they are a run's."""
    usual = [*_COMMON.split(), *_RUN.split(), *(f"trainer.{field.name}" for field in fields(Hardware))]
    keys = [other for other in keys or usual if other != key and "*" not in other]
    by_spelling = {other.rpartition(".")[2]: other for other in keys} | {other: other for other in keys}
    section, dot, name = key.rpartition(".")
    if dot:
        # A shared section alone would make two keys seem alike.
        for other in (other for other in keys if other.startswith(section + dot)):
            if not difflib.get_close_matches(name, [other.removeprefix(section + dot)]):
                by_spelling.pop(other, None)
    for spelling in (name,) if name in by_spelling else (key, name):
        if nearest := difflib.get_close_matches(spelling, by_spelling, n=1):
            return f" Did you mean {by_spelling[nearest[0]]}?"
    return ""
