"""Runs with `views`: the frozen part is computed once, and what follows is what pixels would give."""

import re
import shutil
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from support.configs import planned
from support.disk import room_for
from support.trees import make_tree

import carom
from carom.api.assemble import build_data, build_model, read_splits
from carom.api.estimate import _duration
from carom.data.cache.features import list_stores
from carom.data.cache.folder import Cache
from carom.engine.devices import one_device
from carom.models.classifier import Classifier
from carom.records.metrics import read_metrics

LAST = ["tuning=lora", "tuning.blocks=1"]


@pytest.fixture
def computed(monkeypatch):
    """The sizes of the batches of real images that went through the frozen part."""
    sizes, frozen = [], Classifier.frozen

    def counted(model, images):
        if images.dtype == torch.uint8:
            sizes.append(len(images))
        return frozen(model, images)

    monkeypatch.setattr(Classifier, "frozen", counted)
    return sizes


def parts(*overrides):
    settings = planned("experiment=smoke", "trainer.accelerator=cpu", *overrides)
    splits = read_splits(settings)
    with one_device(settings.hardware, settings.output_dir) as runtime:
        model = build_model(settings, splits.class_words)
        return model, build_data(settings, splits, runtime, model)


def stored_files(folder):
    return sorted(folder.glob("features/*/*/*"))


@pytest.mark.slow
@pytest.mark.parametrize("tuning", ["head", "deep", "lora tuning.blocks=1", "norm"])
def test_one_view_gives_the_run_that_unaugmented_pixels_give(train, learnable, monkeypatch, tuning):
    def squashed(_, image, size):
        return image.resize((size, size), Image.Resampling.BILINEAR)

    overrides = [*learnable, *f"tuning={tuning}".split(), "trainer.precision=64-true", "bounces=1", "K=2"]
    stored = train(*overrides, "views=1", into="stored").result
    monkeypatch.setattr("carom.data.augmentation.Augmentation.apply", squashed)
    plain = train(*overrides, into="plain").result
    assert stored["candidates"] == plain["candidates"]
    assert stored["billiard"]["walls"] == [
        pytest.approx(wall, rel=1e-6) for wall in plain["billiard"]["walls"]
    ]
    assert {*stored["settings"]} - {*plain["settings"]} == {"views"}


@pytest.mark.slow
def test_methods_seeds_domains_analyses_and_copies_share_it(
    train, analyze, learnable, computed, cache_folder
):
    assert len(train(*learnable, *LAST, "views=1", "method=erm", "-m").results) == 3
    assert sum(computed) == len(stored_files(cache_folder)) == 180
    shutil.copytree("tree", "copy")
    others = ["views=1", "seed=1", "dataset.root=copy", "tuning.blocks=1", "bounces=1"]
    assert train(*learnable, *others, "tuning=deep", "warmup=mixup", into="other").result["billiard"]["walls"]
    assert analyze(*learnable, *others, "tuning=full", "lr=0.003", into="analysis").code == 0
    assert sum(computed) == 180
    # Only the sources' training images get augmented views.
    outcome = train(*learnable, *LAST, "views=3", "method=erm")
    assert (sum(computed), "for 192 views: 786 kB in" in outcome.out) == (180 + 2 * 2 * 48, True)


@pytest.mark.parametrize(
    "change",
    ["arch.mean=[0,0,0]", "arch.resize=native", "tuning.blocks=2", "trainer.precision=bf16-mixed", "weights"],
)
def test_other_weights_or_preprocessing_get_another_store(train, learnable, change):
    model, _ = parts(*learnable, *LAST, "views=1", "max_images=2")
    if change == "weights":
        weights = model.features.backbone.state_dict()
        torch.save(weights | {"blocks.0.norm1.bias": torch.ones(32)}, "weights.pt")
        change = "arch.pretrained=weights.pt"
    parts(*learnable, *LAST, "views=1", "max_images=2", change)
    assert [store.views for store in list_stores(Cache())] == [12, 12]


def test_a_changed_image_is_computed_again(train, learnable, computed):
    parts(*learnable, "views=1")
    Image.new("RGB", (9, 9), "red").save("tree/a/Mug/000.png")
    parts(*learnable, "views=1")
    assert sum(computed) == 181


def test_views_are_fixed_augmentations_of_the_sources_alone(train, learnable, cache_folder):
    def drawn(data):
        batches = data.training_batches(0)
        return Counter(image.numpy().tobytes() for _ in range(40) for image in next(batches)[0])

    # With nothing frozen, the store holds the pixels themselves.
    overrides = [*learnable, "tuning=full", "views=3", "max_images=2", "sample_size=4"]
    _, data = parts(*overrides)
    plain = {image.numpy().tobytes() for images, _ in data.sample for image in images}
    seen = drawn(data)
    assert (len(seen), len(plain), plain < {*seen}) == (2 * 2 * 3, 4, True)
    shutil.rmtree(cache_folder)
    shutil.rmtree("tree/c")
    make_tree(Path("tree"), ["c"], seed=5)
    assert drawn(parts(*overrides, "trainer.workers=2", "trainer.micro_batch=1")[1]) == seen


def test_a_stopped_fill_goes_on_and_lost_files_are_made_again(
    train, learnable, computed, cache_folder, monkeypatch
):
    overrides = [
        *learnable,
        *LAST,
        "views=2",
        "method=erm",
        "trainer.precision=64-true",
        "trainer.micro_batch=4",
    ]
    frozen = Classifier.frozen
    with monkeypatch.context() as patch:
        patch.setattr(Classifier, "frozen", lambda *both: 1 / (len(computed) < 5) and frozen(*both))
        with pytest.raises(ZeroDivisionError):
            train(*overrides)
    assert len(stored_files(cache_folder)) == 20
    resumed = train(*overrides)
    assert sum(computed) == 180 + 96

    # Those that the run reads are made again.
    for path in stored_files(cache_folder)[::2]:
        path.write_bytes(path.read_bytes()[:100] + b"?" + path.read_bytes()[101:])
    again = train(*overrides, into="again")
    # In a batch of another size, a product may round differently.
    for row, expected in zip(
        *(read_metrics(run.folder / "metrics.csv") for run in (again, resumed)), strict=True
    ):
        assert row.pop("stage") == expected.pop("stage")
        assert row == pytest.approx(expected, rel=1e-9)
    assert 0 < sum(computed) - 276 <= 138


def test_work_that_another_job_stores_meanwhile_is_not_repeated(train, learnable, computed, monkeypatch):
    overrides, frozen = [*learnable, "views=1", "trainer.micro_batch=4"], Classifier.frozen

    def overtaken(model, images):
        if images.dtype == torch.uint8:
            monkeypatch.setattr(Classifier, "frozen", frozen)
            parts(*overrides)
            return frozen(model, images) + 1
        return frozen(model, images)

    monkeypatch.setattr(Classifier, "frozen", overtaken)
    model, data = parts(*overrides)
    # It had two batches in hand, and the other job's numbers stay.
    assert sum(computed) <= 188
    _, pixels = parts(*learnable, "trainer.micro_batch=4")
    for name, split in (data.out_splits | data.held_out_in).items():
        images = torch.cat([part for part, _ in (pixels.out_splits | pixels.held_out_in)[name]])
        tokens = torch.cat([part for part, _ in split])
        torch.testing.assert_close(tokens.float(), model.frozen(images), atol=0.01, rtol=0)


def test_tokens_beyond_float16_are_kept_whole(train, learnable):
    weights = parts(*learnable)[0].features.backbone.state_dict()
    torch.save(weights | {"cls_token": torch.full((1, 1, 32), 1e6)}, "weights.pt")
    tokens, _ = next(iter(parts(*learnable, "views=1", "arch.pretrained=weights.pt")[1].sample))
    assert float(tokens.max()) == pytest.approx(1e6, rel=1e-5)


def test_bf16_leaves_the_first_convolution_in_float32(train, learnable):
    exact, rounded = (
        next(iter(parts(*learnable, "views=1", f"trainer.precision={name}")[1].sample))[0]
        for name in ("32-true", "bf16-mixed")
    )
    assert torch.equal(exact, rounded)


def test_a_disk_that_cannot_hold_it_is_refused_before_any_work(train, learnable, computed, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=10**6))
    outcome = train(*learnable, "views=1")
    assert re.search(r"needs 737 kB more.* has 1 MB free.*carom cache clear", outcome.err)
    assert (outcome.code, computed) == (1, [])
    assert "needs 393,216.0 GB more" in train(*learnable, f"views={10**9}").err
    assert "393,216.0 GB in the cache" in train(*learnable, f"views={10**9}", "--dry-run").out


def test_a_disk_that_fills_up_is_named(train, learnable):
    with room_for(3000), pytest.raises(carom.InputError, match=r"cannot be written \(File too large\)"):
        parts(*learnable, "views=1")


def test_a_method_that_changes_pixels_is_refused(train):
    assert "Pass views=null" in train("views=1", "method=randconv").err


def test_the_command_lists_and_clears_it(train, command, cache_folder):
    for tuning in ("head", "deep"):
        parts("views=1", f"tuning={tuning}")
    rows = [re.split(r"\s\s+", line) for line in command("cache", "list").out.splitlines()[1:3]]
    assert sorted((row[2], *row[-2:]) for row in rows) == [
        ("features", "30", "123 kB"),
        ("input of block 1", "30", "123 kB"),
    ]
    assert "has no '..'" in command("cache", "clear", "..").err
    assert command("cache", "clear", rows[0][0]).code == 0
    assert [store.folder.name for store in list_stores(Cache())] == [rows[1][0]]
    assert "Cleared" in command("cache", "clear").out
    assert ("is empty" in command("cache", "list").out, stored_files(cache_folder)) == (True, [])


@pytest.mark.slow
def test_transfers_read_it_and_find_what_pixels_give(transfer, computed):
    overrides = ["target=c", "task.only=[a,b,c]", "tuning.blocks=1", "trainer.precision=64-true"]
    stored = transfer(*overrides, "views=1", into="stored")
    once = sum(computed)
    plain = transfer(*overrides, into="plain").record
    weights = [[source["weight"] for source in record["sources"]] for record in (stored.record, plain)]
    assert (np.allclose(*weights, atol=1e-6), stored.record["test_accuracy"]) == (
        True,
        plain["test_accuracy"],
    )
    assert carom.load_model(stored.model).features.prompts.shape == (1, 10, 32)
    assert transfer(*overrides, "views=1", "weighting=spot", into="other").record
    assert sum(computed) == once > 0
    assert transfer(*overrides, "views=1", "weighting=linear_probe", into="probe").record
    assert sorted(store.about["holds"] for store in list_stores(Cache())) == ["features", "input of block 2"]


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(119, "119 seconds"), (120, "2 minutes"), (9e4, "25 hours"), (4e7, "463 days"), (1e8, "3 years")],
)
def test_a_dry_run_gives_its_time_in_a_unit_that_fits(seconds, text):
    assert _duration(seconds) == text


@pytest.mark.slow
def test_a_dry_run_foretells_its_size_and_counts_only_what_is_left(
    train, learnable, cache_folder, monkeypatch
):
    monkeypatch.setattr("carom.api.estimate.size_text", str)
    overrides = [*learnable, *LAST, "views=2", "method=erm", "-m"]

    def seconds(*more):
        monkeypatch.setattr("carom.api.estimate._duration", str)
        monkeypatch.setattr("carom.engine.cost._operations_a_second", lambda *_: 1e6)
        return float(re.search(r"roughly ([\d.]+)", train(*overrides, *more, "--dry-run").out)[1])

    [foretold] = re.findall(r"(\d+) in the cache", train(*overrides, "--dry-run").out)
    assert seconds("steps=600", "eval_every=200") - seconds() == pytest.approx(
        2 * (seconds("steps=303", "eval_every=101") - seconds())
    )
    assert seconds() < seconds("views=null")
    assert not list(cache_folder.glob("features"))
    assert len(train(*overrides).results) == 3
    assert [int(foretold)] == [store.size for store in list_stores(Cache())]
    assert "Time:" not in train(*overrides, "--dry-run").out


@pytest.mark.slow
@pytest.mark.parametrize(
    ("how", "domains"), [("trainer.devices=2", "a"), ("hydra/launcher=gpus hydra.launcher.n_jobs=2", "ab")]
)
def test_processes_that_fill_it_together_give_one_processs_losses(train, learnable, how, domains):
    overrides = [
        *learnable,
        *LAST,
        "views=2",
        "trainer.precision=64-true",
        f"test_domain={','.join(domains)}",
        "bounces=1",
        "-m",
    ]
    together = train(*overrides, *how.split(), "cache_dir=shared", into="together")
    alone = train(*overrides, into="alone")
    losses = [[run["billiard"]["walls"][0]["loss"] for run in each.results] for each in (together, alone)]
    assert (len(losses[0]), losses[0]) == (len(domains), pytest.approx(losses[1], rel=1e-6)), together.err
