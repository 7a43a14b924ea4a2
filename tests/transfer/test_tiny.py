"""A task of a few images trains on every class, and a model that has learnt nothing is called that."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from support.trees import make_tree

import carom
from carom.records.transfer import read_transfer
from carom.transfer.advice import caveats
from carom.transfer.tasks.suite import Suite

SCRATCH = "weighting=scratch", "task.only=[few]"


def few(images, classes=("cup", "jar", "mug")):
    make_tree(Path("tasks"), ["few"], classes, images)
    return sorted(Path("tasks/few").glob("*/*"))


@pytest.mark.parametrize(("images", "most"), [(1, None), (2, None), (3, None), (4, 5)])
def test_every_class_is_trained_on_and_no_image_is_in_two_splits(tmp_path, images, most):
    tasks = Suite((make_tree(tmp_path, ["few"], "abcdefghij", images),), None, (800, 200, 1000))
    for seed in range(10):
        task = tasks.open("few", seed, most)
        assert {task.domain.labels[i] for i in task.splits["train"]} == set(range(10))
        used = [i for own in task.splits.values() for i in own.tolist()]
        assert len(used) == len(set(used))
        assert most or len(used) == 10 * images


def test_a_given_test_split_gives_no_image_to_training(tmp_path):
    tasks = Suite((make_tree(tmp_path / "few", ["train", "test"], "abcde", 1),), None, None)
    task = tasks.open("few", 0, None)
    places = list(task.domain.files.places)
    origins = {split: [places[i].partition("/")[0] for i in own] for split, own in task.splits.items()}
    assert origins == {"train": ["train"] * 5, "val": [], "test": ["test"] * 5}


def test_two_images_a_class_give_a_trained_model_and_a_pointer_to_adapt(transfer):
    paths = few(2)
    outcome = transfer("task.only=[few,c]", "target=few", "weighting=uniform", "epochs=8", "sources.epochs=1")
    record, model = outcome.record, carom.load_model(outcome.model)
    labels = model(torch.stack([model.preprocess(path) for path in paths])).argmax(1)
    assert [model.classes[label] for label in labels] == [path.parent.name for path in paths]
    assert (record["epoch"], record["data"]["selection"], record["data"]["train_accuracy"]) == (8, "last", 1)
    assert "too few to choose an epoch" in outcome.out
    assert "carom adapt MODEL --labels DATA" in outcome.out.splitlines()[-1]
    assert "warning:" not in outcome.out
    assert "1 test image, so its test accuracy says little" in outcome.out

    good = read_transfer(outcome.folder / "transfer.json")
    assert "is undertrained" in [*caveats(replace(good, data=good.data | {"train_accuracy": 0.6}))][-1]
    assert "than guessing, which gives 33.3%" in [*caveats(replace(good, test_accuracy=1 / 3))][-1]


def test_one_image_a_class_is_all_trained_on_and_said_to_be_untested(transfer, command):
    few(1, ("ash", "oak", "yew"))
    outcome = transfer("task.only=[few,b]", "target=few", "weighting=scratch,hgprompt", "-m")
    assert [(r["val_accuracy"], r["test_accuracy"], r["epoch"]) for r in outcome.records] == [
        (None, None, 2)
    ] * 2
    assert "hgprompt on few: not tested" in outcome.out
    assert ("carom fit DATA" in outcome.out, "carom adapt" in outcome.out) == (True, False)
    report = command("report", "runs")
    assert "has no val or test images" in " ".join((report.out + report.err).split())
    assert "no image to spare" in transfer("task.only=[few,b]", "target=few", "weighting=best_single").err


def test_a_model_that_cannot_tell_its_images_apart_earns_a_warning(transfer, command):
    first, *others = few(4)
    for path in others:
        shutil.copy(first, path)
    for _ in ("made", "found finished"):
        assert "warning: the model of scratch on few is no better than chance" in transfer(*SCRATCH).out
    assert "no better than chance" in " ".join(command("report", "runs").out.split())


def test_a_larger_task_whose_start_stays_the_best_is_called_untrained(transfer):
    first, *others = few(40, ("cup", "jar"))
    for path in others:
        shutil.copy(first, path)
    # All of validation is the class that a zero head names.
    Path("tasks/few").rename("train")
    make_tree(Path("tasks/few"), ["val", "test"], ["cup"], 10)
    Path("train").rename("tasks/few/train")
    outcome = transfer(*SCRATCH, "epochs=1", "batch_size=40")
    assert (outcome.record["epoch"], "few is untrained" in outcome.out) == (0, True)


@pytest.mark.slow
def test_a_transfers_folder_is_exported_as_onnx(transfer, command):
    few(2)
    folder = transfer(*SCRATCH).folder
    assert "needs no export" in command("export", folder).err
    assert "Wrote few.onnx" in command("export", folder, "-o", "few.onnx").out
