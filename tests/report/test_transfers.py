"""Reports on made-up transfers, whose right figures can be worked out by hand."""

import csv
import io
import json
import re
import shutil
from pathlib import Path

import pytest

from carom.records.transfer import Mixing, Share, Transfer, TransferFolder, write_transfer
from carom.report.transfer.draw import ablation_figure, lambda_figure
from carom.transfer.mixing.settings import USUAL, WEIGHTINGS


def stored(weighting, test, target="dtd", seed=0, val=0.5, sources=None, mixing=None, split="", **changes):
    settings = {
        "target": target,
        "seed": seed,
        "arch": "vit",
        "arch.image_size": 32,
        "tuning": "deep",
        "epochs": 3,
    }
    settings |= {"weighting": weighting, **{key: USUAL[key] for key in WEIGHTINGS[weighting]}, **changes}
    if sources is None:
        sources = [] if weighting == "scratch" else shares([1 / 3] * 3)
    data = {"fingerprint": target, "content": target, "target_content": f"{split}{seed}{target}", "notes": []}
    cost = {"forward_passes": 3, "gradient_passes": 3, "tuning_seconds": 9.0, "device": "cpu"}
    (folder := TransferFolder.under(Path("runs"), weighting, settings)).path.mkdir(parents=True)
    write_transfer(
        folder.result,
        Transfer(target, "vit", weighting, seed, settings, 3, val, test, sources, mixing, data, cost),
    )
    return folder


def shares(weights, known=False, names="pqrs", **columns):
    return [
        Share(names[n], known, weight, **{key: values[n] for key, values in columns.items()})
        for n, weight in enumerate(weights)
    ]


@pytest.fixture
def report(command):
    def run(*arguments):
        outcome = command("report", "runs", *arguments)
        assert outcome.code == 0, outcome.err
        return outcome.out

    return run


def lines(text, start):
    return [re.split(r"  +", line)[1:] for line in text.splitlines() if line.startswith(f"{start}  ")]


def test_means_and_leads_use_whole_seeds_and_keep_shared_labels_apart(report):
    for seed, (dtd, svhn) in enumerate([(0.6, 0.8), (0.7, 0.9)]):
        for task, accuracy in (("dtd", dtd), ("svhn", svhn)):
            stored("hgprompt", accuracy, task, seed, val=0.4)
            stored("scratch", 0.5, task, seed)
    stored("hgprompt", 1.0, "dtd", seed=2)
    stored("hgprompt", 0.99, "photo", sources=shares([1.0], known=True))
    new, shared, _ = lines(report(), "hgprompt")
    assert new == ["76.7 ± 12.0 (3)", "85.0 ± 5.0 (2)", "75.0 ± 5.0 (2)", "+25.0 ± 5.0 (2)", "40.0 ± 0.0 (2)"]
    assert shared == ["99.0 (1)", "99.0 (1)", "–", "50.0 (1)"]


def test_lambda_is_chosen_on_validation_and_never_on_the_test(report):
    for value, val, test in ((0.1, 0.6, 0.3), (1.0, 0.5, 0.4), (10.0, 0.4, 0.9)):
        stored("hgprompt", test, val=val, **{"lambda": value})
    text = report()
    assert [lines(text, label)[0][0] for label in ("hgprompt", "lambda=10", "chosen on validation")] == [
        "40.0 (1)",
        "90.0 (1)",
        "30.0 (1)",
    ]


def test_other_budgets_and_settings_never_share_a_cell(report):
    stored("hgprompt", 0.1), stored("hgprompt", 0.2, h_score="plain"), stored("hgprompt", 0.3, epochs=9)
    text = report()
    assert (text.count("Prompt transfer: "), lines(text, "hgprompt h_score=plain")[0][0]) == (2, "20.0 (1)")


def test_spearman_is_against_the_same_seeds_single_sources_with_ties_sharing_a_rank(report):
    stored("best_single", 0.4, sources=shares([0, 0, 0, 1], test_accuracy=[0.1, 0.2, 0.3, 0.4]))
    stored("hgprompt", 0.5, sources=shares([0, 0, 0.3, 0.7], affinity=[0, 0, 0.3, 0.7]))
    stored("hgprompt", 0.5, seed=1, sources=shares([1, 0, 0, 0], affinity=[1, 0, 0, 0]))
    stored("spot", 0.5, sources=shares([0.5, 0.3, 0.2, 0], affinity=[0.9, 0.5, 0.4, -0.1]))
    rows = csv.DictReader(io.StringIO(report("--format", "csv")))
    found = {row["method"]: float(row["value"]) for row in rows if row["quantity"] == "transfer/spearman"}
    assert found == {"hgprompt": pytest.approx(0.9**0.5), "spot": -1}


def test_mixing_has_hurt_when_the_real_mix_scores_below_a_source(report):
    stored("hgprompt", 0.5, "dtd", mixing=Mixing("loo", predicted=9, mixed=2, uniform=1, best_single=3))
    stored("hgprompt", 0.5, "svhn", mixing=Mixing("loo", predicted=1, mixed=3, uniform=4, best_single=3))
    text = report()
    assert [lines(text, f"hgprompt: {task}")[0][4] for task in ("dtd", "svhn")] == ["yes", "no"]


def test_each_experiment_has_its_figure_and_names_stay_text(report):
    task, names = "<b>$x_$", ["=1+1", "a&b", "$\\frac"]
    stored("scratch", 0.2, task)
    stored("best_single", 0.4, task, sources=shares([0, 0, 1], names=names, test_accuracy=[0.1, 0.2, 0.4]))
    weights = shares([0.1, 0.2, 0.7], names=names, affinity=[0.1, 0.2, 0.7])
    for weighting, changes in (("hgprompt", {}), ("h_only", {}), ("hgprompt", {"lambda": 0})):
        stored(weighting, 0.5, task, sources=weights, **changes)
    stored("hgprompt", 0.3, task, sources=weights[:1], **{"sources.count": 1})
    report("--format", "figures", "-o", "figures")
    tables = {
        p.stem.rpartition("-")[2]: [*csv.DictReader(p.read_text().splitlines())]
        for p in Path("figures").glob("*.csv")
    }
    assert (sorted(tables), len([*Path("figures").glob("*.p??")])) == (
        ["ablation", "lambda", "source_count", "weights"],
        8,
    )
    points = [(row["sources"], row["test_accuracy"]) for row in tables["source_count"]]
    assert points == [("1", "0.3"), ("3", "0.5"), ("0", "0.2")]
    assert [tables["weights"][0][key] for key in ("source", "accuracy_alone", "weight")] == [
        "'=1+1",
        "0.1",
        "0.1",
    ]
    page = report("--format", "html")
    assert (page.count("<img"), task in page, "&lt;b&gt;$x_$" in page) == (4, False, True)


@pytest.mark.parametrize(
    "damage", [{"test_accuracy": "high"}, {"val_accuracy": 70}, {"data": {}}, {"sources": 3}, {"format": 2}]
)
def test_a_damaged_or_repeated_record_costs_only_itself(report, damage):
    shutil.copytree(stored("scratch", 0.5).path, "runs/copy")
    path = stored("uniform", 0.9).result
    path.write_text(json.dumps(json.loads(path.read_text()) | damage))
    text = report()
    assert (lines(text, "scratch")[0][0], lines(text, "uniform")) == ("50.0 (1)", [])
    assert ("Unreadable: " in text, "Not counted: " in text) == (True, True)


@pytest.mark.parametrize(("split", "minus_scratch"), [("old", "+40.0 (1)"), ("new", "–")])
def test_accuracies_are_subtracted_only_on_the_same_split(report, split, minus_scratch):
    stored("scratch", 0.5, split="old"), stored("uniform", 0.9, split=split)
    assert lines(report(), "uniform")[0] == ["90.0 (1)", "90.0 (1)", "–", minus_scratch, "50.0 (1)"]


@pytest.mark.parametrize("draw", [ablation_figure, lambda_figure])
@pytest.mark.parametrize(
    ("accuracies", "limits"),
    [
        ((0.81, 0.814), (78.2, 84.2)),
        ((0, 0), (-0.5, 5.5)),
        ((0.99, 1), (94.5, 100.5)),
        ((0, 1), (-0.5, 100.5)),
    ],
)
def test_an_accuracy_axis_magnifies_no_noise_and_stays_a_percentage(draw, accuracies, limits):
    row = {"task": "dtd", "weighting": "hgprompt", "terms": "both", "standard_error": None}
    figure = draw([row | {"lambda": n, "test_accuracy": value} for n, value in enumerate(accuracies)])
    assert figure.axes[0].get_ylim() == pytest.approx(limits)
