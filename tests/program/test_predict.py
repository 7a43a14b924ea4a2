"""`carom.predict`, and the likeliest classes in `carom predict`."""

import csv
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from support.colours import CLASSES, colour_model, plain, probabilities, tiny_model

import carom

COLOURS = [(200, 90, 10), (0, 30, 60), (80, 160, 120)]
PIXELS = np.stack([plain(colour) for colour in COLOURS])


@pytest.fixture
def photos(tmp_path):
    (folder := tmp_path / "photos").mkdir()
    for number, colour in enumerate(COLOURS):
        plain(colour).save(folder / f"{number}.png")
    return folder


def test_every_form_of_images_gives_the_likeliest_classes_in_order(photos):
    model, paths = colour_model(), sorted(photos.iterdir())
    tensor = torch.from_numpy(PIXELS).permute(0, 3, 1, 2)
    forms = [photos, str(photos), paths, map(plain, COLOURS), PIXELS, tensor / 255, [paths[0], tensor[1:]]]
    for images in forms:
        found = carom.predict(model, images, top_k=2, batch_size=2)
        assert [[label for label, _ in each.top_k] for each in found] == [
            ["red", "Leaf_Green"],
            ["blue", "Leaf_Green"],
            ["Leaf_Green", "blue"],
        ]
        shares = [[share for _, share in each.top_k] for each in found]
        assert np.allclose(shares, np.sort(probabilities(COLOURS))[:, :0:-1], atol=1e-6)
        assert all((each.label, each.confidence) == each.top_k[0] for each in found)
    assert [each.path for each in found] == [str(paths[0]), None, None]


def test_ties_go_to_the_first_class_and_top_k_stops_at_the_last():
    [found] = carom.predict(colour_model(), plain((9, 9, 9)), top_k=7)
    assert [label for label, _ in found.top_k] == CLASSES


def test_an_unreadable_image_keeps_its_place(photos):
    found = carom.predict(colour_model(), [photos / "gone.png", photos / "1.png"])
    assert [(each.label, each.error) for each in found] == [(None, "missing"), ("blue", None)]
    assert carom.predict(colour_model(), []) == []


def test_a_file_and_its_model_agree_on_a_turned_photograph(tmp_path):
    (model := tiny_model()).save(tmp_path / "m.safetensors")
    exif, path = Image.Exif(), tmp_path / "a.jpg"
    exif[0x0112] = 6
    Image.fromarray(np.random.RandomState(0).randint(0, 255, (6, 9, 3), np.uint8)).save(path, exif=exif)
    expected = model(model.preprocess(path)[None]).softmax(1).max().item()
    with Image.open(path) as image:
        for given in (model.train(), tmp_path / "m.safetensors"):
            found = carom.predict(given, [path, image])
            assert [each.confidence for each in found] == pytest.approx([expected] * 2, abs=1e-5)
    assert model.training


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"top_k": 0}, "top_k must be a whole number of at least 1"),
        ({"device": "tpu"}, "no device 'tpu'"),
        ({"weights": "w"}, "already has its weights"),
        ({"model": torch.nn.Linear(1, 1)}, "not Linear"),
    ],
)
def test_bad_arguments(more, message):
    with pytest.raises(carom.InputError, match=message):
        carom.predict(**{"model": colour_model(), "images": PIXELS} | more)


def test_top_k_adds_columns_after_the_released_ones(command, photos):
    (model := tiny_model()).save("m.safetensors")
    Path(photos, "3.png").write_text("no")
    plain_rows, rows = (
        list(csv.reader(command("predict", "m.safetensors", photos, *more).out.splitlines()))
        for more in ([], ["--top-k", 5])
    )
    assert plain_rows == [row[:4] for row in rows]
    assert rows[0][3:] == ["error", "label_2", "confidence_2", "label_3", "confidence_3"]
    shares = model(model.preprocess(photos / "0.png")[None]).softmax(1)[0].tolist()
    expected = sorted(zip(shares, CLASSES, strict=True), reverse=True)
    assert [rows[1][column] for column in (1, 4, 6)] == [name for _, name in expected]
    assert [float(rows[1][c]) for c in (2, 5, 7)] == pytest.approx([p for p, _ in expected], abs=1e-5)
    assert rows[4][4:] == [""] * 4
    assert "--top-k must be" in command("predict", "m.safetensors", photos, "--top-k", 0).err
