from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
import torch
from PIL import Image
from support.trees import make_tree

from carom import InputError
from carom.data.batches import FixedBatches, TrainingBatches
from carom.data.decoding import decode
from carom.data.partition import partition
from carom.data.source import DataSource


@pytest.fixture
def parts(tmp_path):
    return partition(DataSource("mine", str(make_tree(tmp_path, "abc"))).catalog(), "b", 0, None)


def test_a_batch_depends_on_its_step_and_not_on_the_workers_or_a_restart(parts):
    batches = TrainingBatches(parts.sources, per_domain=3, image_size=8, flip=True)
    whole = list(islice(batches.starting_at(0, workers=0), 4))
    torch.testing.assert_close(list(islice(batches.starting_at(2, workers=2), 2)), whole[2:])
    assert whole[0][0].shape == (6, 3, 8, 8)
    assert not torch.equal(whole[0][0], whole[1][0])


@pytest.mark.parametrize(("flip", "sides"), [(False, {True}), (True, {True, False})])
def test_images_are_mirrored_only_where_the_dataset_allows(parts, flip, sides):
    dark_on_the_left = Image.linear_gradient("L").rotate(90).convert("RGB")
    source = parts.sources[0]
    source = replace(source, domain=replace(source.domain, open=lambda _: dark_on_the_left))
    images, _ = TrainingBatches([source], 40, 8, flip).batch(0)
    assert {bool(image[..., 0].sum() < image[..., -1].sum()) for image in images} == sides


@pytest.mark.parametrize(("keep", "decodes"), [(True, 5), (False, 10)])
def test_kept_batches_are_decoded_once(parts, keep, decodes):
    opened, original = [], parts.target.domain
    domain = replace(original, open=lambda index: opened.append(index) or original.open(index))
    batches = FixedBatches([(domain, index) for index in range(5)], 8, batch_size=2, workers=0, keep=keep)
    torch.testing.assert_close([batch for batch in batches], [batch for batch in batches])  # noqa: C416
    assert len(opened) == decodes


@pytest.mark.parametrize("workers", [0, 1])
def test_an_unreadable_image_is_named(tmp_path, parts, workers):
    (tmp_path / "b" / "Bike" / "001.png").write_text("<html>Not found</html>")
    batches = FixedBatches([(parts.target.domain, index) for index in range(4)], 8, 2, workers, keep=True)
    with pytest.raises(InputError, match=r"^The image .*001\.png cannot be read"):
        list(batches)


def test_a_truncated_jpeg_is_read_as_domainbed_reads_it(tmp_path):
    Image.effect_noise((64, 64), 50).save(path := tmp_path / "cut.jpg")
    path.write_bytes(path.read_bytes()[:-200])
    assert (decode(path).mode, decode(path).size) == ("RGB", (64, 64))


@pytest.mark.parametrize("ending", ["png", "tif", "pgm"])
def test_sixteen_bit_grey_is_scaled_and_not_clipped(tmp_path, ending):
    Image.fromarray(np.array([[0, 257 * 100, 65535]], dtype=np.uint16)).save(
        path := tmp_path / f"deep.{ending}"
    )
    assert np.asarray(decode(path)).tolist() == [[[0] * 3, [100] * 3, [255] * 3]]
