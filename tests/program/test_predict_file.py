"""`carom predict -o`: stopping and going on, and accounting for every file."""

import csv
import io
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from support.colours import colour_model, plain, tiny_model

import carom
from carom.api import predict as api
from carom.data.levels import INTEGERS, Levels, Window

PREDICT = ["predict", "m.safetensors", "photos", "--batch-size", "2", "--top-k", "2", "-o", "out.csv"]
DIE_IN_THE_THIRD_BATCH = """
import os, signal, sys
from carom.api import predict
from carom.cli.main import main
calls, logits_of = [], predict.logits_of
def dying(*arguments):
    calls.append(1)
    return os.kill(os.getpid(), signal.SIGKILL) if len(calls) == 3 else logits_of(*arguments)
predict.logits_of = dying
main(sys.argv[1:])
"""


class Passes:
    """Counts the images that the model sees, and does something before a chosen batch."""

    def __init__(self):
        self.real, self.images, self.events = api.logits_of, 0, []

    def __call__(self, model, pixels):
        if self.events and (event := self.events.pop(0)):
            event()
        self.images += len(pixels)
        return self.real(model, pixels)


@pytest.fixture
def passes(command, monkeypatch):
    Path("photos").mkdir()
    for number in range(7):
        plain((30 * number, 90, 200 - 20 * number)).save(f"photos/{number}.png")
    tiny_model().save("m.safetensors")
    monkeypatch.setattr(api, "logits_of", counter := Passes())
    return counter


def stopped(command, passes, batches=2, number=signal.SIGINT, arguments=PREDICT):
    passes.events = [*[None] * batches, lambda: signal.raise_signal(number)]
    outcome = command(*arguments)
    assert outcome.code == 128 + number
    passes.images = 0
    return outcome


def assert_as_unbroken(command, arguments=PREDICT):
    assert Path("out.csv").read_text() == command(*arguments[:-2]).out


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_stopped_job_goes_on_to_the_same_file(command, passes, number):
    Path("photos/0.png").write_text("unreadable")
    assert "Run the same command to go on" in stopped(command, passes, 1, number).err
    [saved] = Path().glob(".*.resume")
    # As a kill in the middle of a write leaves it.
    saved.write_bytes(saved.read_bytes() + saved.read_bytes()[:50])
    stopped(command, passes, 1, number)
    assert not Path("out.csv").exists()
    assert "Took 4 of 7 rows" in command(*PREDICT).out
    assert passes.images == 3
    assert_as_unbroken(command)
    assert not list(Path().glob(".*"))


@pytest.mark.slow
def test_a_killed_job_goes_on_to_the_same_file(command, passes):
    assert subprocess.run([sys.executable, "-c", DIE_IN_THE_THIRD_BATCH, *PREDICT]).returncode == -9
    assert (command(*PREDICT).code, passes.images) == (0, 3)
    assert_as_unbroken(command)
    assert not list(Path().glob(".*"))


@pytest.mark.parametrize(("change", "anew"), [("model", 7), ("classes", 7), ("top-k", 7), ("image", 5)])
def test_rows_are_not_reused_after_a_change(command, passes, change, anew):
    stopped(command, passes)
    arguments = [*PREDICT[:-3], "3", *PREDICT[-2:]] if change == "top-k" else PREDICT
    if change == "image":
        plain((255, 255, 0)).save("photos/1.png")
    elif change != "top-k":
        model = tiny_model(["a", "b", "c"]) if change == "classes" else tiny_model()
        model.head.bias.data[0] += change == "model"
        model.save("m.safetensors")
    assert (command(*arguments).code, passes.images) == (0, anew)
    assert_as_unbroken(command, arguments)


@pytest.mark.parametrize(("batches", "arguments"), [(0, PREDICT), (2, PREDICT[:-2])])
def test_going_on_is_not_promised_without_saved_rows(command, passes, batches, arguments):
    assert stopped(command, passes, batches, arguments=arguments).err == "Stopped.\n"


def test_two_jobs_to_one_file_each_write_a_whole_one(command, passes):
    def second_job():
        assert command("predict", "m.safetensors", "photos/3.png", "-o", "out.csv").code == 0
        assert [line[:12] for line in Path("out.csv").read_text().splitlines()[1:]] == ["photos/3.png"]

    passes.events = [None, second_job]
    assert command(*PREDICT).code == 0
    assert_as_unbroken(command)


def test_a_file_that_appears_meanwhile_is_kept(command, passes):
    passes.events = [lambda: Path("out.csv").write_text("mine")]
    assert "exists and is not" in command(*PREDICT).err
    assert Path("out.csv").read_text() == "mine"


def test_every_file_under_a_folder_has_a_row_or_a_warning(command, passes):
    Path("odd/.cache").mkdir(parents=True)
    for name in ("bare", "scan.0001", ".hidden.png", ".cache/copy.png"):
        plain((9, 9, 9)).save(f"odd/{name}", "PNG")
    unreadable = {
        "a.dcm": b"?",
        "b.CR2": b"?",
        "c.dng": b"?",
        "d.svg": b"<svg/>",
        "IM1": bytes(128) + b"DICM",
    }
    for name, content in (unreadable | {"notes.txt": b"Hello", "._bare": b"", ".DS_Store": b""}).items():
        Path("odd", name).write_bytes(content)
    outcome = command("predict", "m.safetensors", "odd")
    rows = {Path(row["path"]).name: bool(row["error"]) for row in csv.DictReader(io.StringIO(outcome.out))}
    assert rows == {"bare": False, "scan.0001": False} | dict.fromkeys(unreadable, True)
    assert all(words in outcome.err for words in ("(1 .txt): odd/notes.txt", "2 hidden images"))
    with pytest.warns(UserWarning, match="Passed over") as warned:
        assert [Path(found.path).name for found in carom.predict(colour_model(), ["odd"])] == list(rows)
    assert len(warned) == 2


def test_logits_that_are_not_finite_are_an_error(command, passes):
    (model := tiny_model()).head.bias.data[1] = torch.inf
    with pytest.raises(carom.InputError, match="NaN or infinity"):
        carom.predict(model, "photos")
    model.save("m.safetensors")
    assert (command(*PREDICT).code, Path("out.csv").exists()) == (1, False)


def test_a_lack_of_memory_names_the_image(command, passes, monkeypatch):
    def exhausted(*_):
        raise MemoryError

    monkeypatch.setattr("PIL.ImageFile.ImageFile.load", exhausted)
    [line] = command(*PREDICT).err.splitlines()
    assert "photos/0.png" in line
    assert "memory" in line


def test_an_image_that_lacked_memory_is_tried_again(command, passes):
    def exhausted(*_):
        patch.undo()
        raise MemoryError

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("carom.models.exported.read_given", exhausted)
        stopped(command, passes)
    assert (command(*PREDICT).code, passes.images) == (0, 5)


def test_deep_images_are_read_by_the_models_rule(command):
    Path("deep").mkdir()
    Image.fromarray(np.arange(0, 1080, 10, np.uint16).reshape(9, 12)).save("deep/a.png")
    (model := tiny_model()).levels = Levels({INTEGERS: Window(0, 4095, 1000)})
    expected = model(model.preprocess("deep/a.png")[None]).softmax(1).max().item()
    assert carom.predict(model, "deep")[0].confidence == pytest.approx(expected, abs=1e-5)
