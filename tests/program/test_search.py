"""The random search: its draws, its plan, and what a report makes of its runs."""

import json
import math
import re
import shutil
from collections import Counter
from dataclasses import dataclass
from functools import cache, partial
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import ClassVar

import pytest
from support.configs import options
from support.results import figure, flat, problems, rows_of, store

import carom
from carom.config.compose import CONF_DIR, compose
from carom.config.datasets import Datasets
from carom.config.overrides import as_range
from carom.config.plan import plan_run
from carom.config.ranges import read_range, share_of
from carom.config.sweep import plan_sweep
from carom.records.identity import tuning_of
from carom.records.plans import write_plan

COMMON = ["experiment=smoke", "sweep=random", "sweep.settings=3", "test_domain=handwritten"]


@cache
def jobs(*lines):
    """Each line is a point of a sweep's grid."""
    grid = [[*COMMON, *map(as_range, line.split())] for line in lines]
    return plan_sweep(grid, partial(compose, "train"), Datasets())


def runs(*lines):
    return [job.settings.identity() for job in jobs(*lines)]


def draws(written, default=1.0, whole=False, count=1000):
    found = read_range("key", written, default, whole)
    return [found.at(share_of("key", 0, number)) for number in range(count)]


@pytest.mark.parametrize(
    ("written", "default", "scale", "ends"),
    [
        (["times", 0.2, 6.325], 5e-5, math.log10, (-5, -3.5)),
        (["times", 0.01, 100, 1e-4], 0.0, math.log10, (-6, -2)),
        (["times", 0.01, 100, 1e-4], 0.1, math.log10, (-3, 1)),
        (["uniform_times", 0.02, 2], 5.0, float, (0.1, 10)),
        (["log", 0.1, 10], None, math.log10, (-1, 1)),
        (["uniform", 0.999, 0.9999], None, float, (0.999, 0.9999)),
    ],
)
def test_draws_are_uniform_between_their_ends(written, default, scale, ends):
    shares = sorted((scale(value) - ends[0]) / (ends[1] - ends[0]) for value in draws(written, default))
    assert -1e-9 <= shares[0] < shares[-1] < 1 + 1e-4
    # Kolmogorov's statistic, at the 1% level.
    assert max(abs(share - n / 1000) for n, share in enumerate(shares)) < 1.63 / 1000**0.5


def test_whole_numbers_are_rounded_down_and_choices_are_even():
    sizes = draws(["times", 0.25, 1.414], 32, whole=True)
    assert {*sizes} == {*range(8, 46)}
    assert fmean(size < 16 for size in sizes) == pytest.approx(1 / 2.5, abs=0.04)
    assert all(290 < count < 380 for count in Counter(draws(["choice", "a", 0.5, None])).values())


def test_a_draw_is_the_same_in_every_release():
    """If this fails, users' searches would start again. The shares are from `printf 'lr 0 1' | sha256sum`."""
    assert float(share_of("lr", 0, 1)) == 0xB3C44791A743 / 16**12
    assert runs("method=coral")[1]["lr"] == float(
        f"{0.002 * 0.2 * (6.325 / 0.2) ** (0xB3C44791A743 / 16**12):.3g}"
    )


@pytest.mark.parametrize(
    ("written", "message"),
    [
        (0.1, "must be one of"),
        ([0.1, 10], "must be one of"),
        ({"log": [1, 2]}, "must be one of"),
        (["choice"], "values to choose among"),
        (["log", 1], "two finite numbers"),
        (["uniform", 0, math.inf], "two finite numbers"),
        (["uniform", "a", True], "two finite numbers"),
        (["log", 2, 2], "2 must be below 2"),
        (["log", -5, -3], "not their exponents"),
        (["times", 1, 2], "default, which is 0"),
    ],
)
def test_a_bad_range_is_refused(written, message):
    with pytest.raises(carom.InputError, match=message):
        read_range("key", written, 0, False)


def test_setting_0_is_the_plain_run_and_each_job_composes_to_its_plan():
    first, *_, last = jobs("method=coral")
    plain = plan_run(compose("train", ["experiment=smoke", "method=coral", "test_domain=handwritten"]))
    assert first.settings.folder == plain.folder
    assert "search" not in repr(plain.identity())
    assert plan_run(compose("train", last.overrides)).folder == last.settings.folder
    assert last.settings.identity()["hparams_seed"] == 2


def test_draws_depend_on_the_seed_and_number_alone():
    found = runs("method=coral seed=1 sweep.settings=9", "method=coral seed=0 sweep.settings=9")
    assert [(run.get("hparams_seed", 0), run["seed"]) for run in found] == [
        (number, seed) for number in range(9) for seed in (0, 1)
    ]
    assert found[:6:2] == runs("method=coral")
    assert len({run["lr"] for run in found}) == len({run["method.gamma"] for run in found}) == 17
    assert {run["batch_size"] for run in found} == {2}


def test_a_billiard_draws_its_warm_up_as_that_method_does_and_a_preset_is_fixed():
    billiards, alone = runs("method=boa krylov=small test_domain=null"), runs("method=sam")
    assert len(billiards) == 9
    assert list(map(tuning_of, billiards[::3])) == list(map(tuning_of, alone))
    assert [len({run[key] for run in billiards}) for key in ("K", "delta_loss", "warmup.rho")] == [1, 3, 3]
    assert [run["lr"] for run in alone] == [run["lr"] for run in runs("method=coral")]
    assert 1 in {run["batch_size"] for run in alone}


def test_a_given_key_is_fixed_unless_it_has_a_given_range_too():
    ranges = "sweep.search.lr=[times,1,2] sweep.search.steps=[uniform,5,9] sweep.search.batch_size=null"
    first, *drawn = runs(f"method=coral method.gamma=7 weight_decay=0.5 lr=0.1 {ranges}")
    assert (first["lr"], first["steps"]) == (0.1, 2)
    for run in drawn:
        assert (run["method.gamma"], run["weight_decay"], run["batch_size"]) == (7, 0.5, 2)
        assert (0.1 < run["lr"] < 0.2, run["steps"] in range(5, 9)) == (True, True)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("sweep.settings=0", "from 1 to"),
        ("sweep.search.lr=log(1,2)", "lr must be one of"),
        ("sweep.search.lr.log=[1,2]", "lr must be one of"),
        ("sweep.search.seed=[choice,1,2]", "no key that a search can draw"),
        ("method.search.gama=[log,1,2]", "No job of the sweep has the key method.search.gama"),
        ("method.search.gamma=[uniform,-2,-1]", r"Setting 1 of coral drew .*method.gamma=-1.*Narrow"),
    ],
)
def test_mistakes(line, message):
    with pytest.raises(carom.InputError, match=message):
        jobs(f"method=coral {line}")


def test_the_whole_table_is_narrowed_by_its_keys():
    typed = ["sweep=domainbed", "dataset=pacs", "method=erm", "sweep.settings=2", "dry_run=true"]
    found = plan_sweep([typed], partial(compose, "train"), Datasets())
    assert [(job.hparams_seed, job.settings.seed) for job in found[::4]] == list(product((0, 1), (0, 1, 2)))
    assert len(found) == 24
    assert {*compose("train", typed).sweep.method} < {*options("method")}


def test_a_refused_method_is_named_with_the_way_on():
    with pytest.raises(carom.InputError, match=r"(?s)randconv changes.*views=null.*pass method=erm$"):
        jobs("method=randconv views=1", "method=erm views=1")


@pytest.mark.slow
def test_every_shipped_space_gives_valid_settings_and_one_budget():
    names = [
        name for name in options("method") if "search:" in (CONF_DIR / f"method/{name}.yaml").read_text()
    ]
    common = "sweep.settings=20 dry_run=true arch=vit_b32 head_init=text"
    found = runs(*(f"method={name} {common}" for name in ["erm", *names, "zero_shot", "diwa"]))
    expected = dict.fromkeys(["erm", *names], 20) | {"zero_shot": 1, "diwa": 1}
    assert Counter(run["method"] for run in found) == expected


@dataclass
class Shrink(carom.Method):
    weight: float = 0.5
    power: int = 2
    search: ClassVar = {"weight": ("times", 0.1, 1), "power": ["uniform", 2, 5], "lr": None}

    def loss(self, outputs, batch, step):
        return outputs.losses.mean() + self.weight * outputs.logits.abs().pow(self.power).mean()


@pytest.mark.slow
def test_an_object_has_a_space_in_python(tmp_path):
    sweep = {"name": "random", "settings": 2, "search": {"weight_decay": ["choice", 0.25]}}
    keys = {"experiment": "smoke", "test_domain": "handwritten", "output_dir": tmp_path}
    first, second = (result.settings for result in carom.train(method=Shrink(0.01), sweep=sweep, **keys))
    assert (first["method.weight"], second["lr"], second["weight_decay"]) == (0.01, 0.002, 0.25)
    assert (0.001 <= second["method.weight"] < 0.01, second["method.power"] in (2, 3, 4)) == (True, True)


@dataclass
class WithRanges(carom.Method):
    first: float = 1.0
    second: float = 1.0
    search: ClassVar = {"first": ["uniform", 2, 3], "second": ["uniform", 2, 3]}


def test_the_ranges_on_a_class_serve_where_its_yaml_has_none(tmp_path):
    (tmp_path / "method").mkdir()
    lines = f"name: own\n_target_: {__name__}.WithRanges\nfirst: 1.0\nsecond: 1.0\n"
    (tmp_path / "method/own.yaml").write_text(lines + "search: {second: [uniform, 4, 5]}")
    planned = plan_sweep(
        [[*COMMON, "method=own"]], partial(compose, "train", config_dir=tmp_path), Datasets()
    )
    rules = [job.settings.tuner.rule for job in planned]
    assert [(int(rule.first), int(rule.second)) for rule in rules] == [(1, 1), (2, 4), (2, 4)]


@pytest.mark.slow
def test_a_search_is_extended_and_reported(train, command):
    search = ["sweep=random", "method=erm", "seed=0,1", "test_domain=handwritten"]
    before = {
        path: (path / "result.json").read_bytes() for path in train(*search, "sweep.settings=2").folders
    }
    outcome = train(*search, "sweep.settings=3")
    assert (len(before), len(outcome.folders)) == (4, 6)
    assert all((path / "result.json").read_bytes() == stored for path, stored in before.items())
    assert "already finished: 2 of the 6" in outcome.out
    report = command("report", "runs", "--format", "csv")
    assert problems(report) == []
    shown = re.search(r"^erm +3 +([\d.]+) \(\d, \d\)$", outcome.out, re.MULTILINE)
    assert shown[1] == f"{100 * figure(report, domain='handwritten'):.1f}"


def searched(method, numbers, seeds=(0, 1), **changes):
    """Stores a search in which setting n has the source accuracy 0.5 + (n == seed + 1) / 10."""
    for seed in seeds:
        for number in numbers:
            drawn = {"hparams_seed": number, "lr": 1 / (number + seed / 2)} if number else {"lr": 0.3}
            steps = [(0.5 + (number == seed + 1) / 10, number / 20, 0.5 - number / 100)]
            store(steps, method=method, seed=seed, **drawn, **changes)


@pytest.fixture
def report(command):
    return partial(command, "report", "runs", "--format", "csv")


def test_rules_choose_among_each_seeds_own_draws_and_nothing_is_missing(report):
    searched("erm", [0, 1, 2])
    for seed in (0, 1):
        store(flat(0.3), method="zero_shot", seed=seed)
        store(flat(0.3), method="diwa", seed=seed, **{"method.members": ["a", f"b{seed}"]})
    outcome = report()
    assert figure(outcome, method="erm", domain="c") == pytest.approx((0.05 + 0.1) / 2)
    assert figure(outcome, method="erm", domain="c", rule="target_last") == 0
    assert problems(outcome) == []
    assert not any("fewer" in row["note"] for row in rows_of(outcome, quantity="accuracy"))


def test_unequal_budgets_are_flagged(report):
    searched("erm", [0, 1, 2])
    searched("sam", [0, 1])
    searched("coral", [0, 1])
    searched("coral", [2], seeds=[0])
    missing, unequal = problems(report())
    assert re.fullmatch(r"Missing: coral .* lacks c at hparams_seed=2 \(seed 1\)", missing)
    assert unequal.endswith("among 3 settings for erm, coral; 2 settings for sam")


def test_domainbeds_format_has_each_draws_number(command):
    searched("erm", [0, 2, 10])
    searched("erm", [2], batch_size=9)
    assert command("report", "runs", "--format", "domainbed", "-o", "out").code == 0
    records = [json.loads(path.read_text()) for path in Path("out").glob("*/results.jsonl")]
    found = Counter((r["args"]["hparams_seed"], r["hparams"].get("hparams_seed", 0)) for r in records)
    assert found == {(0, 0): 2, (2, 2): 2, (10, 10): 2, (11, 2): 2}


def test_a_domain_left_out_on_purpose_is_not_missing_and_a_planned_run_is_named(report):
    for domain in "ab":
        store(flat(0.5), test_domain=domain)
    assert problems(report()) == []
    narrow = [store(flat(0.5), method="sam", test_domain=domain) for domain in "ac"]
    assert [problem.partition(" lacks ")[2] for problem in problems(report())] == ["c (seed 0)", "b (seed 0)"]
    store(flat(0.5))
    write_plan(Path("runs"), [], narrow)
    assert problems(report()) == []
    shutil.rmtree(narrow[1].path)
    [absent] = problems(report())
    assert absent.startswith("Not started")
