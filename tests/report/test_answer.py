"""What a report concludes: the best method, its lead, what to export, and its warnings."""

import shlex
from dataclasses import replace
from pathlib import Path

import pytest
from scipy import stats
from support.configs import composed
from support.results import figure, flat, rows_of, store
from support.trees import make_tree

from carom.api.job import prepare_run
from carom.api.report import report as made
from carom.config.overrides import as_typed
from carom.records.csv_files import write_confusion
from carom.records.result import read_result
from carom.records.selection import Candidate
from carom.report.held_out.command import train_command
from carom.report.held_out.curves import curve
from carom.report.runs import from_result
from carom.report.summary import answer, summarise

ERM = [0.60, 0.70, 0.65]
CLOSE = [0.62, 0.69, 0.67]
CLEAR = [0.80, 0.905, 0.845]
SIZES = {
    "domains": {
        name: {"in": size, "selected_on": 400} for name, size in zip("abc", (900, 300, 600), strict=True)
    }
}


def seeds(**rows):
    return [
        store(flat(value), method=name, seed=seed)
        for name, row in rows.items()
        for seed, value in enumerate(row)
    ]


def text(form="terminal", **options):
    found = made([Path("runs")], form=form, **options).text
    return " ".join(found.split()) if form == "terminal" else found


def notes(outcome, quantity):
    return [row["note"] for row in rows_of(outcome, quantity=quantity)]


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_clear_lead_is_said_and_bold_in_each_format():
    seeds(erm=ERM, sam=CLOSE, swad=CLEAR)
    assert text().startswith(
        "Accuracy on held-out domains ############################ Under source_val, the best of 3"
    )
    assert "is swad: 85.0%" in text()
    assert "is beyond noise. It is ahead of erm beyond noise." in text()
    # The winner's accuracy, and its difference from the baseline.
    for form, mark in (("terminal", " *"), ("markdown", "| **"), ("latex", r"\textbf{")):
        assert text(form).count(mark) == 2
    assert "| swad | **85.0 ± 3.0 (3)** | 50.0 |" in text("markdown")


@pytest.mark.parametrize(
    ("rows", "said"),
    [
        (
            {"erm": ERM, "sam": CLOSE},
            "Its lead over erm, 1.0 points (95% interval -3.3 to +5.3), is within noise.",
        ),
        ({"erm": ERM[:1], "sam": CLEAR[:1]}, "cannot be told with 1 seed in common"),
        ({"erm": ERM[:2], "sam": CLEAR}, "cannot be told with 2 seeds in common"),
        ({"erm": ERM, "sam": ERM}, "It ties with sam."),
        ({"erm": ERM, "sam": ERM, "swad": ERM}, "It ties with sam, swad."),
        ({"erm": ERM}, "There is nothing to compare it with."),
        ({"sam": [0.5, 0.605, 0.545, 1, 1], "swad": ERM}, "it is behind swad beyond noise"),
    ],
)
def test_a_lead_that_the_seeds_do_not_support(rows, said):
    seeds(**rows)
    assert said in text()
    assert ") | 50.0 |" in text("markdown")
    assert ")** |" not in text("markdown")


def test_the_baseline_and_its_intervals(report):
    seeds(erm=ERM, sam=CLOSE, swad=CLEAR)
    for flags, name, values in (((), "erm", ERM), (("--baseline", "SAM"), "sam", CLOSE)):
        [row] = rows_of(report(*flags), quantity="minus_baseline", method="swad", note=name)
        expected = stats.ttest_rel(CLEAR, values).confidence_interval(0.975)
        assert [float(row["low"]), float(row["high"])] == pytest.approx(list(expected))
    assert "names no row. The rows are 'erm', 'sam', 'swad'" in report("--baseline", "irm").err
    store(flat(0.5), method="sam", tuning="norm")
    assert "one of 'sam tuning=deep', 'sam tuning=norm'" in report("--baseline", "sam").err


def test_domains_that_move_together_add_no_evidence(report):
    for domain in "abc":
        for name, row in (("erm", ERM), ("sam", CLOSE)):
            for seed, value in enumerate(row):
                store(flat(value), method=name, seed=seed, test_domain=domain)
    outcome, test = report(), stats.ttest_rel(CLOSE, ERM)
    assert figure(outcome, "low", "minus_baseline", domain="") == pytest.approx(
        test.confidence_interval().low
    )
    of_three = test.confidence_interval(1 - 0.05 / 3).low
    assert figure(outcome, "low", "minus_baseline", domain="a") == pytest.approx(of_three)


def test_the_export_has_the_best_setting_and_seed_on_the_sources_and_most_images(report):
    folders = {}
    for domain, ease in (("a", 0.1), ("b", 0.0)):
        store(flat(0.1), method="sam", test_domain=domain, data=SIZES)
        for lr, seed, source, target in (
            (1, 0, 0.7, 0.9),
            (1, 1, 0.85, 0.9),
            (2, 0, 0.8, 0.9),
            (2, 1, 0.82, 0.2),
        ):
            steps = [(source + ease, target, target)]
            folders[domain, lr, seed] = store(steps, lr=lr, seed=seed, test_domain=domain, data=SIZES).path
    assert notes(report(), "export") == [str(folders["b", 2, 1])]
    assert f"carom export {folders['b', 2, 1]} That run held out b." in text()
    steps = [Candidate("tuning", 0, dict.fromkeys("abc", 0.5))]
    store(steps, test_domain=None, protocol="all_domains", lr=1)
    assert notes(report(), "export") == [str(folders["b", 2, 1])]
    final = store(steps, test_domain=None, protocol="all_domains", lr=2)
    assert f"trained on all domains in the best setting: carom export {final.path}" in text()
    assert "carom train" not in text()


def test_single_runs_are_not_chosen_by_their_targets(report):
    store([(0.8, 0.9, 0.9)])
    better = store([(0.85, 0.2, 0.2)], method="sam")
    assert notes(report(), "export") == [str(better.path)]
    assert "source accuracy picks the method. Export sam" in text()


@pytest.mark.parametrize(
    "overrides",
    [
        ["method=carom", "warmup=gsam", "warmup.rho=0.00001", "scheduler=cosine", "optimizer=sgd", "seed=4"],
        [
            *("dataset=folder", "dataset.root=my é", "dataset.name='1e3'", "dataset.aliases={a: x}"),
            *(
                "method=swad",
                'output_dir="it\'s $HOME"',
                "+arch.options.mlp_ratio=2",
                "arch.mean=[0.5,0.4,0.3]",
            ),
        ],
    ],
    ids=["billiard", "names"],
)
def test_the_train_command_gives_the_same_setting_on_all_domains(overrides):
    make_tree(Path("my é"), "abc")
    held_out, config_text = prepare_run(composed("experiment=smoke", *map(as_typed, overrides)))
    stored, settings = read_result(store(flat(0.5)).result), held_out.identity()
    result = replace(stored, settings=settings, **{key: settings[key] for key in ("dataset", "seed")})
    held_out.folder.path.mkdir(parents=True)
    held_out.folder.config.write_text(config_text, encoding="utf-8")
    words = shlex.split(train_command(held_out.folder.path, result))
    final, _ = prepare_run(composed(*map(as_typed, words[2:])))
    assert final.identity() == held_out.identity() | {"test_domain": None, "protocol": "all_domains"}
    assert final.output_dir == held_out.output_dir


@pytest.mark.parametrize(
    ("sources", "warning"),
    [
        ([0.3, 0.6, 0.7, 0.8], "still rising"),
        ([0.3, 0.6, 0.79, 0.8], None),
        ([0.3, 0.8], None),
        ([0.2, 0.26], "near chance"),
        ([0.8, 0.7, 0.8], "no step better"),
        ([0.995, 1.0], None),
    ],
)
def test_undertrained_runs(report, sources, warning):
    store([(source, 0.5, 0.5) for source in sources], data=SIZES | {"classes": list("wxyz")})
    assert [warning in note for note in notes(report(), "warning")] == ([True] if warning else [])
    assert ("Take care. On mine, erm is undertrained" in text()) == bool(warning)


def test_a_start_that_leaves_nothing_to_gain_is_called_untrained():
    store([(1.0, 0.5, 0.5), (1.0, 0.6, 0.6)])
    assert "Take care. On mine, erm is the untrained start" in text()


def test_a_trial_on_random_weights_comes_last():
    store(flat(0.5), **{"arch": "a_trial", "arch.pretrained": False})
    store(flat(0.5), **{"arch": "real", "arch.pretrained": True})
    assert text().index("Best with real") < text().index("Best with a_trial")


def test_warnings_from_comparing_rows(report):
    for domain, accuracies in (("a", (0.7, 0.68, 0.65, 0.9)), ("b", (0.7, 0.7, 0.9, 0.9))):
        for method, accuracy in zip(("zero_shot", "erm", "sam", "swad"), accuracies, strict=True):
            store([(0.3 if method == "swad" else 0.5, accuracy, 0.5)], method=method, test_domain=domain)
    assert [
        (row["method"], row["note"].partition("(")[2]) for row in rows_of(report(), quantity="warning")
    ] == [
        ("erm", "by 1.0 points)"),
        ("sam", "on a by 5.0 points)"),
        ("swad", "by 20.0 points)"),
    ]


@pytest.mark.parametrize(("head", "expected"), [({"head_init": "text"}, 1), ({}, 0)])
def test_a_text_heads_start_stands_for_zero_shot(report, head, expected):
    store([(0.5, 0.8, 0.8), (0.9, 0.95, 0.7)], **head)
    assert ["out split (by 10.0 points)" in note for note in notes(report(), "warning")] == [True] * expected
    assert figure(report(), quantity="source_accuracy") == 0.9


def test_classes_come_from_the_chosen_runs_and_a_run_without_them_has_no_section(report):
    data = {"classes": ["=cat", "dog", "owl"]}
    store([(0.1, 0.5, 0.5)], lr=2, data=data)
    first, second = (store(flat(0.5), seed=seed, lr=1, data=data) for seed in range(2))
    wrong = [[0, 0, 9]] * 3
    write_confusion(
        first.confusion,
        data["classes"],
        {"source_val": [[3, 1, 0], [0, 2, 0], [0] * 3], "target_last": wrong},
    )
    assert "By class" not in text()
    write_confusion(second.confusion, data["classes"], {"source_val": [[1, 3, 0], [0, 2, 0], [0] * 3]})
    assert "| =cat | 50.0 | dog (50%) |\n| dog | 100.0 | – |\n\n" in text("markdown")
    assert {row["note"]: row["value"] for row in rows_of(report(), quantity="class_accuracy")} == {
        "'=cat": "0.5",
        "dog": "1.0",
    }
    second.confusion.write_text(second.confusion.read_text()[:-9])
    assert "taken for" not in text()
    assert f"{second.confusion} is not as carom wrote it" in " ".join(text().split())


def test_a_curve_averages_runs_of_different_lengths():
    rows = ([(0.2, 0.5, 0.1), (0.4, 0.5, 0.3)], [(0.4, 0.5, 0.1), (0.8, 0.5, 0.5), (0.9, 0.5, 0.9)])
    folders = [store(steps, seed=seed) for seed, steps in enumerate(rows)]
    found = curve([from_result(folder.path, read_result(folder.result)) for folder in folders])
    assert [*found.steps, *found.source, *found.target] == pytest.approx([0, 1, 30, 60, 10, 40])


def test_sections_are_those_with_content_and_rules_in_full_are_asked_for():
    store([(0.2, 0.5, 0.1), (0.9, 0.6, 0.3)])

    def headings(**options):
        return [line[4:] for line in text("markdown", **options).splitlines() if line.startswith("### ")]

    assert headings() == ["Selection by source_val", "Cost", "Rules that see the target"]
    assert "target_last (oracle)" in text()
    assert headings(rules=["target_best", "leave_one_out"]) == ["Cost", "Selection by target_best"]
    assert "source_val" not in text(rules=["target_best"])


def test_many_settings_take_one_line():
    for seed in range(5):
        for number in (1, 2):
            store([(number / 4, 0.5, 0.5)], seed=seed, hparams_seed=number, lr=number + seed / 10)
    assert "- For erm, of 2 settings: lr 2 to 2.4, median 2.2\n" in text("markdown")


def test_a_long_sweep_ends_with_one_table_and_the_answer():
    results = [read_result(folder.result) for folder in seeds(erm=ERM * 3, swad=CLEAR * 3)]
    assert len(summarise(results).splitlines()) < 10
    assert "*85.0 ± 1.5 (9)" in summarise(results)
    said = " ".join(answer(results).split())
    assert "is beyond noise" in said
    assert f"carom export {results[9].folder} " in said
    assert "carom train" not in said


@pytest.mark.slow
def test_the_page_has_its_figures_and_a_report_on_two_backbones_replaces_itself(command):
    for method, row in (("erm", ERM), ("<i>", CLEAR)):
        for seed, value in enumerate(row):
            store([(0.1, None, 0.1), (0.9, value, value)], method=method, seed=seed)
    assert command("report", "runs", "-o", "page.html").code == 0
    page = Path("page.html").read_text(encoding="utf-8")
    assert [page.count(part) for part in ("<img", "<strong>", "<i>")] == [3, 2, 0]
    store(flat(0.5), arch="other")
    assert [command("report", "runs", "-o", "twice.md").code for _ in range(2)] == [0, 0]


@pytest.mark.slow
def test_a_sweeps_answer_leads_to_a_final_model(train, command):
    swept = train("method=erm", "seed=0,1", "test_domain=handwritten", "-m").out
    assert "Under source_val, erm reaches" in swept
    lines = [
        line.split() for line in command("report", "runs").out.splitlines() if line.startswith("  carom ")
    ]
    assert [words[1] for words in lines] == ["export", "train"]
    assert " ".join(lines[0]) in swept
    assert [command(*words[1:]).code for words in lines] == [0, 0]
    assert "all.domains" in notes(command("report", "runs", "--format", "csv"), "export")[0]
