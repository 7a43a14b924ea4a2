from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
import torch
from PIL import Image
from support.trees import make_tree
from torchvision import transforms
from torchvision.transforms.functional import pil_to_tensor, resize

from carom import InputError
from carom.data.augmentation import Augmentation
from carom.data.cache.folder import Cache
from carom.data.cache.pixels import PixelCache
from carom.data.loaders import FixedBatches, Loading, TrainingBatches
from carom.data.resizing import Resize
from carom.data.scan import scan
from carom.data.source import DataSource
from carom.data.splits import partition


@pytest.fixture
def parts(tmp_path):
    return partition(DataSource("mine", str(make_tree(tmp_path, "abc"))).catalog(), "b", 0, None)


def test_a_batch_depends_on_its_step_and_not_on_the_workers_or_a_restart(parts):
    batches = TrainingBatches(parts.sources, per_domain=3, image_size=8, flip=True)
    whole = list(islice(batches.starting_at(0, Loading()), 4))
    torch.testing.assert_close(list(islice(batches.starting_at(2, Loading(2)), 2)), whole[2:])
    assert whole[0][0].shape == (6, 3, 8, 8)
    assert not torch.equal(whole[0][0], whole[1][0])


@pytest.mark.parametrize(("flip", "sides"), [(False, {True}), (True, {True, False})])
def test_images_are_mirrored_only_where_the_dataset_allows(parts, flip, sides):
    dark_on_the_left = Image.linear_gradient("L").rotate(90).convert("RGB")
    source = parts.sources[0]
    source = replace(source, domain=replace(source.domain, open=lambda _: dark_on_the_left))
    images, _ = TrainingBatches([source], 40, 8, flip).batch(0)
    assert {bool(image[..., 0].sum() < image[..., -1].sum()) for image in images} == sides


def fixed(parts, batch_size, workers=0, keep=False):
    scans = scan(parts, Cache())
    return FixedBatches(
        parts, PixelCache(Cache(), Resize(8), scans, limit_bytes=0), batch_size, Loading(workers), keep
    )


def test_fixed_batches_run_on_across_domains_as_domainbed_resizes(parts):
    wanted = [(parts.sources[0].domain, np.array([14, 0, 7])), (parts.target.domain, np.array([5, 1, 12, 3]))]
    batches = list(fixed(wanted, batch_size=2))
    samples = [(domain, index) for domain, indices in wanted for index in indices]
    assert [labels.tolist() for _, labels in batches] == [[2, 0], [1, 1], [0, 2], [0]]
    expected = [pil_to_tensor(resize(domain.open(index), [8, 8])) for domain, index in samples]
    assert torch.equal(torch.cat([images for images, _ in batches]), torch.stack(expected))


@pytest.mark.parametrize(("keep", "decodes"), [(True, 5), (False, 10)])
def test_kept_batches_are_decoded_once(parts, keep, decodes):
    opened, original = [], parts.target.domain
    domain = replace(original, open=lambda index: opened.append(index) or original.open(index))
    batches = fixed([(domain, np.arange(5))], batch_size=2, keep=keep)
    torch.testing.assert_close([batch for batch in batches], [batch for batch in batches])  # noqa: C416
    assert len(opened) == decodes


@pytest.mark.parametrize("workers", [0, 1])
def test_an_image_that_breaks_after_the_scan_is_named(tmp_path, parts, workers):
    batches = fixed([(parts.target.domain, np.arange(4))], 2, workers)
    (tmp_path / "b" / "Bike" / "001.png").write_text("<html>Not found</html>")
    with pytest.raises(InputError, match=r"^The image .*001\.png cannot be read"):
        list(batches)


@pytest.mark.parametrize("workers", [1, 3, 20])
def test_fixed_batches_are_read_ahead_in_order_and_without_a_fork(parts, monkeypatch, workers):
    wanted = [(parts.target.domain, np.arange(13))]
    expected = list(fixed(wanted, 2))
    monkeypatch.setattr("os.fork", lambda: pytest.fail("A child forked beside gloo's threads can hang."))
    torch.testing.assert_close(list(fixed(wanted, 2, workers)), expected)
    torch.testing.assert_close(list(fixed(wanted, 2, workers).starting_at(3)), expected[3:])


@pytest.mark.parametrize("flip", [True, False])
def test_the_augmentation_is_domainbeds_draw_for_draw(flip):
    theirs = transforms.Compose(
        [
            transforms.RandomResizedCrop(16, scale=(0.7, 1.0)),
            transforms.RandomHorizontalFlip(0.5 * flip),
            transforms.ColorJitter(0.3, 0.3, 0.3, 0.3),
            transforms.RandomGrayscale(0.1),
        ]
    )
    image = Image.fromarray(np.random.RandomState(0).randint(256, size=(20, 31, 3), dtype="u1"))
    torch.manual_seed(0)
    expected = [theirs(image) for _ in range(40)]
    torch.manual_seed(0)
    assert [Augmentation.drawn(image, flip).apply(image, 16) for _ in range(40)] == expected
