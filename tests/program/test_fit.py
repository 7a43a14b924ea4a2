"""`carom fit` and `carom adapt`, as commands and from Python."""

import copy
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from support.colours import tiny_model

import carom
from carom.api import fit as fitting
from carom.cli.signals import Stopped
from carom.heads import finetuning
from carom.models.classifier import Classifier

CLASSES = ["ant", "<b>ee", "cow", "doe"]
COLOURS = np.array([[150, 90, 90], [90, 150, 90], [90, 90, 150], [140, 140, 70]])


def pixels(count, tint=0, seed=0):
    """Images of each class's colour in turn, and their labels."""
    random, labels = np.random.RandomState(seed), np.arange(count) % 4
    colours = COLOURS[labels] + tint + random.normal(0, 6, (count, 3))
    noisy = colours[:, None, None] + random.normal(0, 15, (count, 12, 12, 3))
    return noisy.clip(0, 255).astype(np.uint8), [CLASSES[label] for label in labels]


def write(folder, count, tint=0, seed=0):
    for number, (image, name) in enumerate(zip(*pixels(count, tint, seed), strict=True)):
        (folder / name).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / name / f"{number}.png")


@pytest.fixture
def sites(tmp_path):
    for seed, name in enumerate(["east", "north", "west"]):
        write(tmp_path / "sites" / name, 16, 5 * seed, seed)


@pytest.fixture
def fit(command):
    return lambda data, *more: command("fit", data, "-o", "m.safetensors", "--arch", "tiny", *more)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CAROM_CACHE", str(tmp_path_factory.mktemp("cache")))
        return carom.fit(pixels(120), arch="tiny")


@pytest.fixture
def passes(monkeypatch):
    """The sizes of the batches that go through the frozen part, without the blank images that try it out."""
    sizes, frozen = [], Classifier.frozen

    def counting(model, images):
        sizes.extend([len(images)] if images.any() else [])
        return frozen(model, images)

    monkeypatch.setattr(Classifier, "frozen", counting)
    return sizes


def test_fit_writes_a_model_and_a_report_of_what_a_held_out_site_gets(sites, fit, command):
    write(Path("sites/south"), 16, (45, 0, -30), 7)
    outcome = fit("sites")
    assert outcome.code == 0, outcome.err
    report, page = json.loads(Path("m.json").read_text()), Path("m.html").read_text()
    assert report["validation"] == "leave_one_site_out"
    assert report["sites"] == dict.fromkeys(["east", "north", "south", "west"], 16)
    assert f"expect about {100 * report['accuracy']:.1f}%" in outcome.out
    assert "&lt;b&gt;ee" in page
    assert "<b>" not in page
    with pytest.warns(UserWarning, match="trained on 64 of the 64"):
        assert carom.evaluate("m.safetensors", "sites").accuracy > 0.9

    shutil.move("sites/south", "south")
    assert fit("sites").code == 0
    held_out = carom.evaluate("m.safetensors", "south").accuracy
    assert held_out == report["expected"]["by_site"]["south"]["fit"]["value"] < 1
    assert command("export", "m.safetensors", "-o", "m.pth").code == 0


def test_one_site_gives_an_in_domain_figure(model):
    assert model.report.validation == "in_domain"
    assert "in-domain" in str(model.report)
    assert [each.label for each in carom.predict(model, pixels(8, seed=1)[0])] == 2 * CLASSES


def test_heads_that_agree_on_every_image_get_no_interval_of_zero_width(model):
    assert "+0.0 points against a plain probe" in " ".join(str(model.report).split())


def test_a_stopped_fit_goes_on_from_its_features(sites, fit, passes, monkeypatch):
    counting = Classifier.frozen

    def stopping(model, images):
        if sum(passes) >= 32:
            raise Stopped(15)
        return counting(model, images)

    with monkeypatch.context() as patch:
        patch.setattr(Classifier, "frozen", stopping)
        assert fit("sites").code == 143
    assert not list(Path().glob("m.*"))
    assert fit("sites").code == fit("sites").code == 0
    assert sum(passes) == 48


@pytest.mark.slow
@pytest.mark.parametrize("bf16", [False, True])
def test_lora_is_kept_where_frozen_features_fail_and_resumes(bf16, monkeypatch, tmp_path):
    """The verdict is forced, so that the model which it leads to can be checked."""
    monkeypatch.setattr("carom.engine.devices.bf16_is_fast", lambda _: bf16)
    monkeypatch.setattr(finetuning, "_STEPS", (4,))
    monkeypatch.setattr(finetuning, "beyond_noise", lambda _: True)
    data = (*pixels(48), 24 * ["a"] + 24 * ["b"])
    tuned = carom.fit(data, arch="tiny", minutes=30)
    assert "The model uses it" in tuned.report.lora
    assert all(update.up.any() for update in tuned.features.lora.values())
    tuned.save(tmp_path / "m.safetensors")
    loaded = carom.load_model(tmp_path / "m.safetensors")
    features = loaded(torch.stack([loaded.preprocess(Image.fromarray(a)) for a in data[0]]), True)[1]
    means = loaded.head_inputs(features).detach().unflatten(0, (12, 4)).mean(0)
    order = [CLASSES.index(name) for name in loaded.classes]
    torch.testing.assert_close(loaded.statistics["means"], means[order], atol=0.02 if bf16 else 1e-3, rtol=0)
    assert carom.evaluate(carom.adapt(loaded, labels=pixels(8, seed=2)), pixels(40, seed=1)).accuracy > 0.9

    monkeypatch.setattr(finetuning.FineTuner, "_descend", None)
    assert torch.equal(carom.fit(data, arch="tiny", minutes=30).head.weight, tuned.head.weight)


def test_lora_is_dropped_without_a_gain_and_skipped_without_time(model, monkeypatch):
    monkeypatch.setattr(finetuning, "_STEPS", (2,))
    tried, hurried = (carom.fit(pixels(120), arch="tiny", minutes=minutes) for minutes in (30, 1e-4))
    assert "stays frozen" in tried.report.lora
    assert "lora" in tried.report.expected.mean
    assert "needs --minutes 1 or more" in hurried.report.lora
    assert torch.equal(tried.head.weight, model.head.weight)


def test_class_names_give_a_zero_shot_baseline(monkeypatch):
    head = torch.randn(4, 32, generator=torch.Generator().manual_seed(0))
    monkeypatch.setattr(fitting, "_text_head", lambda *_: fitting.Head(head, torch.zeros(4)))
    report = carom.fit(pixels(40), arch="tiny").report
    assert list(report.expected.gains) == ["zero_shot", "probe"]
    assert report.expected.mean["zero_shot"].value < 0.6 < 0.9 < report.accuracy


@pytest.mark.parametrize("name", ["resnet18", "test_convnext.r160_in1k"])
def test_other_backbones_get_middle_blocks(name):
    arch = replace(fitting.named_architecture(name), pretrained=False, image_size=32)
    model = fitting.frozen_model(arch, CLASSES)
    assert len(model.widths) == 3
    assert model.frozen(torch.zeros(2, 3, 32, 32)).shape == (2, model.head.in_features)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["one"], "one class"),
        (["empty"], "empty"),
        (["absent"], "no file or folder"),
        (["sites", "--minutes", "0"], "minutes"),
        (["sites", "--arch", "vit_b33"], "Did you mean vit_b32?"),
        (["sites", "--device", "tpu"], "no device"),
        (["sites", "-o", "m.onnx"], "must end in .safetensors"),
        (["sites", "-o", "notes.safetensors"], "notes.json exists"),
    ],
)
def test_bad_input_is_named_and_nothing_is_lost(sites, fit, model, arguments, message):
    shutil.copytree("sites/east/ant", "one/ant")
    Path("empty").mkdir()
    Path("notes.json").write_text("{}")
    model.save("m.safetensors")
    before = {path: path.read_bytes() for path in Path().glob("*.*")}
    outcome = fit(*arguments)
    assert outcome.code == 1
    assert message in outcome.err
    assert {path: path.read_bytes() for path in Path().glob("*.*")} == before


def test_doubts_about_the_data_are_in_the_report(sites, fit):
    Path("sites/east/ant/0.png").write_bytes(b"no image")
    shutil.copytree("sites/east/cow", "sites/east/elk")
    assert fit("sites").code == 0
    warned = " ".join(json.loads(Path("m.json").read_text())["warnings"])
    assert all(
        words in warned for words in ("1 unreadable image", "only one site", "4 of the images are copies")
    )


TINT = (25, 0, -15)


@pytest.mark.parametrize(("option", "count"), [("--images", 80), ("--labels", 4)])
def test_adapt_helps_at_a_tinted_site(model, command, option, count):
    model.save("m.safetensors")
    write(Path("new"), count, TINT, 3)
    outcome = command("adapt", "m.safetensors", option, "new", "-o", "n.safetensors")
    assert f"Adapted the head to {count} " in outcome.out, outcome.err
    before, after = (carom.evaluate(f"{name}.safetensors", pixels(120, TINT, 4)).accuracy for name in "mn")
    assert after > before + 0.05
    assert not carom.load_model("n.safetensors").calibrated


def test_adapt_copies_the_model_and_remembers_labelled_images(model):
    weight, (images, labels) = model.head.weight.clone(), pixels(6, TINT, 3)
    adapted = carom.adapt(model, images=torch.from_numpy(images), labels=labels)
    assert torch.equal(model.head.weight, weight)
    assert "adapted" not in model.run
    assert (adapted.report.labelled, adapted.report.unlabelled) == (6, 0)
    with pytest.warns(UserWarning, match="trained on 6 of the 6"):
        carom.evaluate(adapted, (images, labels))
    both = carom.adapt(
        model, images=pixels(10, TINT, 3)[0][:0:-1], labels={"cow": Image.fromarray(images[2])}
    )
    assert both.report.changed
    assert "without labels (<b>ee, ant, doe)" in " ".join(str(both.report).split())


@pytest.mark.parametrize(
    ("chosen", "reason"),
    [(slice(10), "there are 10"), ([0] * 50, "there are 1"), (np.arange(80) % 4 < 2, "two classes")],
)
def test_too_little_evidence_changes_nothing(model, chosen, reason):
    adapted = carom.adapt(model, images=pixels(80, seed=3)[0][chosen])
    assert torch.equal(adapted.head.weight, model.head.weight)
    assert str(adapted.report).startswith("Nothing was changed")
    assert reason in adapted.report.reason


def test_a_model_may_be_frozen_or_in_another_precision(model, tmp_path):
    changed = copy.deepcopy(model).requires_grad_(False).double()
    with torch.autocast("cpu"):
        adapted = carom.adapt(changed, pixels(4, seed=3)[0], range(4))
    adapted.save(tmp_path / "n.safetensors")
    assert torch.equal(carom.load_model(tmp_path / "n.safetensors").head.weight, adapted.head.weight)


def test_one_image_a_class_gives_a_model_and_no_estimate():
    with pytest.warns(UserWarning, match="only one image"), torch.inference_mode(), torch.autocast("cpu"):
        model = carom.fit(pixels(4), arch="tiny", minutes=5)
    assert "cannot be estimated" in str(model.report)
    assert not model.calibrated
    assert carom.evaluate(model, pixels(40, seed=1)).accuracy > 0.9


@pytest.mark.filterwarnings("ignore:The model has no statistics")
def test_an_exported_model_can_be_adapted(tmp_path):
    exported = tiny_model(CLASSES)
    assert carom.adapt(exported, labels=pixels(1)).head.weight.isfinite().all()
    carom.adapt(exported, labels=pixels(40)).save(tmp_path / "n.safetensors")
    before, after = (
        carom.evaluate(each, pixels(40, seed=1)).accuracy for each in (exported, tmp_path / "n.safetensors")
    )
    assert after > before + 0.3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("m.safetensors -o n.safetensors", "--images FOLDER, --labels DATA, or both"),
        ("m.safetensors --labels new -o n.safetensors", "elk"),
        ("m.safetensors --images empty -o n.safetensors", "no images"),
        ("m.safetensors --images new -o m.safetensors", "another name"),
        ("damaged.safetensors --images new -o m.safetensors", "damaged"),
    ],
)
def test_adapt_names_bad_input_and_loses_nothing(model, command, arguments, message):
    write(Path("new"), 4)
    Path("new/doe").rename("new/elk")
    Path("empty").mkdir()
    model.save("m.safetensors")
    Path("damaged.safetensors").write_bytes(Path("m.safetensors").read_bytes()[:-4] + b"1234")
    before = {path: path.read_bytes() for path in Path().glob("*.*")}
    outcome = command("adapt", *arguments.split())
    assert outcome.code == 1
    assert message in outcome.err
    assert {path: path.read_bytes() for path in Path().glob("*.*")} == before
