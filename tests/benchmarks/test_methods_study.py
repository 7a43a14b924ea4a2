"""The methods' study: its rows against the runs' own results, and its weights against the defaults."""

import json
from pathlib import Path

import pytest
import study
from studies import ledger
from studies.ledger import Key
from studies.methods import page, plan
from support.configs import composed
from support.trees import make_tree

from carom.config.compose import CONF_DIR

TINY = ["arch=tiny", "head_init=zero", "tuning.blocks=1", "steps=2", "eval_every=1", "trainer.workers=0"]


def test_the_study_has_every_method():
    assert {key.row for key in plan.every_key()} - {"probe", "fit"} == {
        path.stem for path in (CONF_DIR / "method").glob("*.yaml")
    }


def test_the_default_weights_are_those_that_the_study_chose():
    lines = ledger.read(study.DOCS / "figures/methods.csv")
    chosen = {row: float(lines["weights", "digits", "none", "0", row]["value"]) for row in plan.PUBLISHED}
    assert composed("method=coral").method.gamma == chosen.pop("coral")
    assert {row: composed(f"method={row}", "head_init=text").method.weight for row in chosen} == chosen


def test_a_resnet_has_the_published_weights():
    rows = plan.PUBLISHED.keys() - {"coral", "clipood"}
    assert {row: composed(f"method={row}", "arch=resnet50").method.weight for row in rows} == {
        row: plan.PUBLISHED[row] for row in rows
    }


@pytest.mark.parametrize(
    ("lead", "shown"), [(0, "| +0.0 ± 1.0 |"), (0.5, "| +0.5 ± 1.0 |"), (2, "| **+2.0 ± 1.0** |")]
)
def test_seeds_that_agree_leave_an_interval_of_one_image(tmp_path, lead, shown):
    """That is 1% / √6 over six targets, and Student's 4.30 / √3 of it for three seeds makes 1.01 points."""
    path = tmp_path / "ledger.csv"
    for key in plan.every_key():
        if key.part == "table" and key.row in ("erm", "irm"):
            figures = {"source_val": 50 + lead * (key.row == "irm"), "images": 100}
            ledger.append(path, plan.FIGURES, key, figures)
    assert shown in page.tables([*ledger.read(path).values()])["table"]


def test_a_search_is_set_against_the_method_at_its_defaults(tmp_path):
    path = tmp_path / "ledger.csv"
    accuracies = {("table", "erm"): 50, ("search", "erm"): 53, ("table", "fit"): 60}
    for key in plan.every_key():
        if accuracy := accuracies.get((key.part, key.row)):
            ledger.append(path, plan.FIGURES, key, {"source_val": accuracy, "images": 100})
    heading, _, row = page.tables([*ledger.read(path).values()])["search"].splitlines()
    assert "| Less its defaults | Less `fit` |" in heading
    assert "| **+3.0 ± 1.0** | **−7.0 ± 1.0** |" in row


@pytest.mark.slow
def test_a_search_is_chosen_from_by_the_sources_and_fit_is_scored(tmp_path, monkeypatch):
    monkeypatch.setattr(plan, "BUDGET", 3)
    make_tree(tmp_path / "images" / "aerial5", ["a", "b", "c"], images=12)
    made = plan.make(Key("search", "aerial5", "c", "0", "erm"), tmp_path, TINY)
    results = [json.loads(path.read_text()) for path in Path(tmp_path).rglob("result.json")]
    accuracies = [each["out_accuracy"] for result in results for each in result["candidates"]]
    assert len(results) == 3
    assert made["sources"] == pytest.approx(max(50 * (each["a"] + each["b"]) for each in accuracies))
    averaged = plan.make(Key("search", "aerial5", "c", "0", "diwa"), tmp_path, TINY)
    assert averaged["compute"] == made["compute"] > 0
    # 29 of 36 images are in the in split.
    fitted = plan.make(Key("table", "aerial5", "c", "0", "fit"), tmp_path, TINY)
    assert made["images"] == fitted["images"] == 29
    right = fitted["source_val"] * 29 / 100
    assert right == pytest.approx(round(right))
    assert right > 15
