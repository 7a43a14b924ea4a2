"""The study's rows and their frozen settings. Changing one makes its lines in the ledger void."""

from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import yaml
from setting import planned

import carom
from carom.api.assemble import read_splits
from carom.api.run import run
from carom.data.splits import SplitDomain
from carom.records.result import Result
from carom.report.choose import choose
from carom.report.runs import from_result
from studies.billiard import plan as billiard
from studies.billiard.place import compute
from studies.images import DOMAINS, tree
from studies.ledger import Figures, Key

# `source_val` is the accuracy under that rule on so many `images` of the target, and `sources` that model's
# on the sources. For the part `weights`, `sources` is under the chosen weight, `value`, and `at_published`
# under DomainBed's.
FIGURES = ("source_val", "sources", "compute", "value", "at_published", "images")
SETTINGS = (
    "dataset=folder experiment=laptop tuning.blocks=2 views=1 steps=100 batch_size=8 eval_every=50 "
    "eval_images=64 sample_size=128 trainer.accelerator=cpu trainer.precision=32-true"
)
DATASETS = ("aerial5", "signs12")
# DomainBed's weights, and for MIRO and CLIPood their authors'.
PUBLISHED = {
    **{"irm": 100, "vrex": 10, "rdm": 5, "coral": 1, "mmd": 1, "dann": 1, "cdann": 1, "mldg": 1},
    **{"fishr": 1000, "sd": 0.1, "sagnet": 0.1, "miro": 0.1, "clipood": 0.3},
}
# The points of source accuracy that a weight may cost: about two standard errors of the difference.
TOLERANCE = 3
METHODS = (
    *("zero_shot", "erm", *PUBLISHED, "group_dro", "fish", "and_mask", "rsc", "mixup", "wise_ft", "sma"),
    *("swad", "boa", "carom", "sam", "gsam", "sagm", "disam", "randconv"),
)
OWN = {"randconv": ["views=null"]}
# ERM and the three best of the table. DiWA averages the runs of ERM's search, so it trains nothing more.
SEARCHED, BUDGET = ("erm", "diwa", "sam", "disam", "gsam"), 5


def every_key() -> Iterator[Key]:
    yield from (Key("weights", "digits", "none", "0", row) for row in ("erm", *PUBLISHED))
    for part, rows in (("table", ("probe", "fit", *METHODS)), ("search", SEARCHED)):
        for seed, row, dataset in product("012", rows, DATASETS):
            yield from (Key(part, dataset, target, seed, row) for target in DOMAINS[dataset])


def make(key: Key, folder: Path, overrides: Sequence[str]) -> Figures:
    if key.row == "probe":
        return billiard.make(key._replace(part="head"), folder, overrides)
    root, runs = tree(folder / "images", key.dataset), folder / "methods" / key.dataset
    given = [
        *SETTINGS.split(),
        f"dataset.root='{root}'",
        f"output_dir='{runs}'",
        f"seed={key.seed}",
        *overrides,
    ]
    if key.part == "weights":
        return _weight(key.row, given)
    given.append(f"test_domain={key.target}")
    if key.row == "fit":
        return _fit(given)
    if key.part == "search":
        return _search(key.row, given)
    return _chosen([run(planned([*given, f"method={key.row}", *OWN.get(key.row, ())]), "")])


def _weight(method: str, given: Sequence[str]) -> Figures:
    """Divides the published weight by ten until it costs little source accuracy at the last step."""

    def accuracy(*own: str) -> float:
        sources = "dataset.domains=[handwritten,synthetic_photo]"
        whole = [sources, "protocol=all_domains", "eval_images=null", "eval_every=100"]
        return 100 * run(planned([*given, *whole, *own]), "").candidates[-1].source_accuracy()

    erm = accuracy("method=erm")
    if method == "erm":
        return {"sources": erm}
    found, key = [], f"method.{'gamma' if method == 'coral' else 'weight'}"
    for weight in (float(f"{PUBLISHED[method] / 10**power:g}") for power in range(6)):
        found.append(accuracy(f"method={method}", f"{key}={weight}"))
        # Some methods trail ERM whatever their weight, as DANN does with half as many steps for the model.
        if found[-1] >= erm - TOLERANCE or found[-1] >= accuracy(f"method={method}", f"{key}=0") - TOLERANCE:
            break
    return {"sources": found[-1], "value": weight, "at_published": found[0]}


def _search(method: str, given: Sequence[str]) -> Figures:
    """What a random search finds. DiWA's one run averages those of ERM, and so costs what they do."""
    keywords: dict[str, Any] = {}
    for name, _, text in (each.partition("=") for each in [*given, *OWN.get(method, ())]):
        keywords[name] = yaml.safe_load(text)
    methods = ["erm", method] if method == "diwa" else method
    results = carom.train(**keywords, method=methods, sweep={"name": "random", "settings": BUDGET})
    own = [result for result in results if result.method == method]
    return {**_chosen(own), "compute": sum(map(compute, results))}


def _chosen(results: Sequence[Result]) -> Figures:
    """What `source_val` chooses among the runs, and what they cost together."""
    runs = [from_result(Path(), result) for result in results]
    choice = choose("source_val", runs[0].test_domain, runs)
    assert choice is not None
    return {
        "source_val": 100 * choice.accuracy,
        "images": runs[0].images(runs[0].test_domain, "in"),
        "sources": 100 * choice.run.source_accuracy,
        "compute": sum(map(compute, results)),
    }


def _fit(given: Sequence[str]) -> Figures:
    """`carom fit` on all images of the sources, scored on the same images of the target as the runs."""

    def listed(part: SplitDomain, indices: Sequence[int]) -> list[tuple[str, str, str]]:
        own = part.domain
        return [
            (str(root / own.name / own.keys[i]), own.keys[i].partition("/")[0], own.name) for i in indices
        ]

    settings = planned([*given])
    root, parts = Path(settings.source.root), read_splits(settings).partition
    [target] = parts.held_out
    rows = [row for part in parts.sources for row in listed(part, part.used)]
    model = carom.fit(tuple(zip(*rows, strict=True)), arch=settings.arch.name, device="cpu")
    scored = carom.evaluate(model, tuple(zip(*listed(target, target.in_split), strict=True)), device="cpu")
    return {"source_val": 100 * scored.accuracy, "images": len(target.in_split)}
