"""A run's model, exported, is that run's model."""

import csv
import json
import shutil
from pathlib import Path

import pytest
import torch
from PIL import Image
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from sklearn.metrics import confusion_matrix
from support.configs import architecture

import carom
from carom.data import digits
from carom.models.backbones.build import build_backbone

CLASSES = ["Bike", "Desk_Lamp", "Mug"]
CLIP = "arch=vit_b32 +arch.options={depth:1,embed_dim:48} head_init=text"
RESNET = "arch=resnet18 +arch.options={channels:[8,8,8,8]}"
STORED = Path(__file__).parents[1] / "stored"


def table(text):
    return list(csv.DictReader(text.splitlines()))


@pytest.mark.slow
@pytest.mark.parametrize(
    "choice",
    [
        *(f"tuning={name}" for name in ("deep", "shallow", "head", "norm", "full")),
        *(f"{RESNET} tuning={name}" for name in ("head", "norm", "full")),
        f"{CLIP} tuning.tokens=2",
        "tuning=lora arch.resize=native",
        "tuning=full tuning.blocks=1 views=2 trainer.precision=64-true",
        "arch=timm arch.model=test_convnext arch.image_size=32 tuning=norm tuning.blocks=2",
    ],
)
def test_boa_runs_on_every_tuning_and_its_export_repeats_its_accuracy(train, learnable, command, choice):
    weights = "arch.pretrained=false"
    if "resnet" in choice:
        state = build_backbone(architecture("resnet18", options={"channels": [8] * 4}), None).state_dict()
        # Statistics of 0 and 1 would hide an export that lost them.
        save_file({key: value + 0.2 * ("running" in key) for key, value in state.items()}, "weights")
        weights = "arch.pretrained=weights"
    rate = ["lr=0.003"] * ("full" in choice)
    run = train(*learnable, *choice.split(), weights, *rate, "bounces=1", "K=2", "delta_loss=0.02")
    assert len(run.result["billiard"]["walls"]) == 1
    assert command("export", "runs", "--rule", "target_last", "-o", "model.safetensors").code == 0
    if choice.endswith("full"):
        Path("weights").unlink(missing_ok=True)

    rows = table(command("predict", "model.safetensors", "tree/c").out)
    rows = [rows[index] for index in carom.domainbed_split(60, 0, 2)[0]]
    true, predicted = [Path(row["path"]).parent.name for row in rows], [row["label"] for row in rows]
    matrix = confusion_matrix(true, predicted, labels=CLASSES)
    assert matrix.trace() / 48 == run.result["target_accuracy"]["target_last"]
    stored = [
        row for row in table((run.folder / "confusion.csv").read_text()) if row["rule"] == "target_last"
    ]
    assert [[int(row[f"predicted/{name}"]) for name in CLASSES] for row in stored] == matrix.tolist()
    assert [float(row["accuracy"]) for row in stored] == (matrix.diagonal() / matrix.sum(axis=1)).tolist()

    # Accuracy alone could agree by luck. The wall's loss cannot.
    model, losses = carom.load_model("model.safetensors").train(), []
    for domain, indices in json.loads((run.folder / "data.json").read_text())["fixed_sample"].items():
        paths = [sorted(Path("tree", domain).glob("*/*"))[index] for index in indices]
        logits = model(torch.stack([model.preprocess(Image.open(path)) for path in paths]))
        losses.append(torch.nn.functional.cross_entropy(logits, torch.tensor(indices) // 20).item())
    assert sum(losses) / 2 == pytest.approx(run.result["billiard"]["walls"][0]["loss"], abs=1e-5)


@pytest.fixture
def model(command):
    assert command("export", STORED / "format-1", "-o", "model.safetensors").code == 0
    return "model.safetensors"


def test_a_stored_run_of_format_1_is_resumed_reported_and_exported(model, command, train):
    shutil.copytree(STORED / "format-1", "runs")
    run = train("steps=60", "batch_size=8", "eval_every=30", "lr=0.02", "max_images=40")
    assert "already finished" in run.out
    accuracy = run.result["target_accuracy"]["source_val"]
    assert f"{100 * accuracy:.1f} (1)" in command("report", "runs").out
    loaded, domain = carom.load_model(model), digits.catalog().domains[-1]
    indices = carom.domainbed_split(len(domain), 0, 2)[0][:40]
    predicted = loaded(torch.stack([loaded.preprocess(domain.open(index)) for index in indices])).argmax(1)
    assert (
        sum(domain.labels[index] == label for index, label in zip(indices, predicted.tolist(), strict=True))
        / 40
        == accuracy
    )


def test_the_file_describes_itself_and_holds_only_what_was_trained(model):
    with safe_open(model, "pt") as file:
        described = {key: json.loads(value) for key, value in file.metadata().items()}
    assert set(load_file(model)) == {"features.prompts", "head.weight", "head.bias"}
    assert (described["classes"], described["backbone"]["name"]) == (list("0123456789"), "tiny")
    assert (described["preprocessing"]["size"], described["run"]["rule"]) == (28, "source_val")


def test_every_image_gets_a_row_and_clutter_none(model, command):
    Path("=in/.ipynb_checkpoints").mkdir(parents=True)
    for name in ('a,"é".PNG', "._a.png", ".ipynb_checkpoints/a.png"):
        Image.new("RGB", (9, 9)).save(f"=in/{name}", "PNG")
    Path("=in/broken.jpg").write_text("no")
    Path("=in/README").touch()
    outcome = command("predict", model, "=in", "-o", "labels.csv")
    good, bad = table(Path("labels.csv").read_text(encoding="utf-8"))
    assert (good["path"], good["label"].isdigit(), good["error"]) == ('./=in/a,"é".PNG', True, "")
    assert (bad["label"], bad["error"]) == ("", "not an image in a format that carom reads")
    assert (outcome.code, "1 image could not be read" in outcome.err) == (1, True)
    assert table(command("predict", model, good["path"]).out) == [good]


def test_a_truncated_image_is_labelled_with_a_warning(model, command):
    Path("in").mkdir()
    Image.effect_noise((64, 64), 60).save("in/whole.jpg")
    Path("in/cut.jpg").write_bytes(Path("in/whole.jpg").read_bytes()[:900])
    outcome = command("predict", model, "in", "-o", "labels.csv")
    assert outcome.code == 0
    assert [line for line in outcome.out.splitlines() if "damaged" in line] == [
        "warning: Reading what there is of the damaged image in/cut.jpg."
    ]
    with pytest.warns(UserWarning, match="damaged image in/cut.jpg"):
        assert all(row.label for row in carom.predict(model, "in"))


@pytest.mark.parametrize(("inside", "path"), [("photos", "."), ("photos/sub", ".."), (".", "photos/sub/..")])
def test_a_folder_named_by_dots(model, command, tmp_path, monkeypatch, inside, path):
    Path("photos/sub").mkdir(parents=True)
    for name in ("a.png", "sub/b.png"):
        Image.new("RGB", (9, 9)).save(f"photos/{name}")
    monkeypatch.chdir(inside)
    rows = table(command("predict", tmp_path / model, path).out)
    assert [Path(row["path"]).name for row in rows] == ["a.png", "b.png"]


def test_local_weights_may_move_but_not_change(train, command, monkeypatch):
    weights = build_backbone(architecture("tiny"), None).state_dict()
    save_file(weights, "mine")
    save_file({key: value + 1 for key, value in weights.items()}, "other")
    run = train("method=erm", "arch.pretrained=mine").folder.absolute()
    monkeypatch.chdir("runs")
    assert command("export", run).code == 0
    Path("../mine").rename("../moved")
    with pytest.raises(carom.InputError, match="--weights PATH"):
        carom.load_model(path := run / "model-source_val.safetensors")
    with pytest.raises(carom.InputError, match="not the file that this model was tuned on"):
        carom.load_model(path, weights="../other")
    assert carom.load_model(path, weights="../moved").classes[0] == "0"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("export nowhere", "no folder nowhere"),
        ("export empty", "no finished run"),
        ("export .", "holds 2 runs"),
        ("export one -o notes.txt", "must end in .safetensors"),
        ("export one -o one/selected/mine.safetensors", "outside the run's selected/"),
        ("export one -o a.png/model.onnx", "a.png is not a folder"),
        ("export one -o model.pth", "Export to FILE.onnx"),
        ("export a.png", "not a whole safetensors file"),
        ("export model.safetensors --rule target_last", "is one model"),
        ("predict one a.png", "carom export one"),
        ("predict empty model.safetensors", "must be a .safetensors file, and empty is a folder"),
        ("predict model.onnx a.png", "the one that model.onnx was exported from"),
        ("predict model.pth a.png", "the one that model.pth was exported from"),
        ("predict a.png a.png", "not a whole safetensors file"),
        ("predict one/selected/source_val.safetensors a.png", "not an exported model"),
        ("predict model.safetensors empty", "holds no images"),
        ("predict model.safetensors a.png -o a.png", "must end in .csv"),
        ("predict model.safetensors a.png --device tpu", "no device 'tpu'"),
        ("predict model.safetensors a.png --batch-size 0", "at least 1"),
    ],
)
def test_mistakes(model, command, arguments, message):
    for name in ("one", "two"):
        shutil.copytree(next(STORED.rglob("result.json")).parent, name)
    Path("empty").mkdir()
    Image.new("RGB", (9, 9)).save("a.png")
    outcome = command(*arguments.split())
    assert (outcome.code, message in outcome.err) == (1, True), outcome.err
