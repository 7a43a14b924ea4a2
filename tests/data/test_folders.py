import shutil
from pathlib import Path

import pytest
from PIL import Image
from support.trees import OFFICE_HOME, PACS, make_tree
from torchvision.datasets import ImageFolder

from carom import InputError
from carom.data.partition import partition
from carom.data.source import DataSource


def catalog(root):
    return DataSource("mine", str(root)).catalog()


def assert_listed_like_image_folder(root):
    """DomainBed reads each domain with torchvision's ImageFolder, so its splits index that order."""
    for domain in catalog(root).domains:
        folder = root / domain.name
        theirs = [(Path(path).relative_to(folder).as_posix(), y) for path, y in ImageFolder(folder).samples]
        assert list(zip(domain.keys, domain.labels, strict=True)) == theirs


def test_samples_are_in_domainbeds_order(tmp_path):
    make_tree(tmp_path, ["b", "a"], classes=["apple", "Zebra", "apple pie", "apple_2", "éclair"], images=2)
    for name in (
        "10.PNG",
        "9.jpeg",
        "B.jpg",
        "a.jpg",
        "more/1.png",
        "more 2/1.png",
        "more/on/1.png",
        "x.gif",
    ):
        (path := tmp_path / "a" / "apple" / name).parent.mkdir(exist_ok=True)
        Image.new("RGB", (4, 4)).save(path)
    assert_listed_like_image_folder(tmp_path)


def test_real_pacs_has_the_published_counts_in_domainbeds_order(pacs):
    assert {d.name: len(d) for d in catalog(pacs).domains} == dict(
        zip(PACS, [2048, 2344, 1670, 3929], strict=True)
    )
    assert_listed_like_image_folder(pacs)


def test_other_images_under_the_same_names_have_another_fingerprint(tmp_path):
    clean = catalog(make_tree(tmp_path, ["a", "b"])).fingerprint
    for path in tmp_path.glob("b/Mug/*.png"):
        Image.open(path).rotate(180).save(path)
    assert catalog(tmp_path).fingerprint != clean


def test_split_folders_in_the_place_of_classes_are_pointed_out(tmp_path):
    [note] = catalog(make_tree(tmp_path, ["a", "b"], classes=["train/cat", "train/dog", "test/cat"])).notes
    assert "'train' are taken for classes" in note


def test_clutter_changes_nothing(tmp_path):
    clean = catalog(make_tree(tmp_path, ["a", "b"])).fingerprint
    for name in (".DS_Store", "a/Mug/._000.png", "a/Mug/Thumbs.db", "__MACOSX/a/Mug/0.png", "a/.cache/0.png"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(b"clutter")
    (tmp_path / "a/Mug/again").symlink_to(tmp_path / "a/Mug")
    assert catalog(tmp_path).fingerprint == clean


def test_a_class_that_one_domain_lacks_is_reported_and_shifts_no_label(tmp_path):
    shutil.rmtree(make_tree(tmp_path, ["a", "b"]) / "b" / "Bike")
    found = catalog(tmp_path)
    assert set(found.domains[1].labels) == {1, 2}
    assert found.notes == ("b has no images of Bike.",)


@pytest.mark.parametrize("spelling", ["Real World", "real_world", "RealWorld"])
def test_a_domain_is_found_in_any_spelling_and_keeps_domainbeds_name(tmp_path, spelling):
    make_tree(tmp_path, ["Art", "Clipart", "Product", spelling], images=1)
    source = DataSource("office_home", str(tmp_path), OFFICE_HOME)
    assert source.domain_names() == OFFICE_HOME
    assert source.resolve_domain("real-world") == "Real World"


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda root: make_tree(root, ["a"]), "at least two domains"),
        (lambda root: make_tree(root, ["a", "b"], classes=["one"]), "one class"),
        (lambda root: make_tree(root, ["a", "b"], images=0), "holds no <class>/<image>"),
        (lambda root: make_tree(root, ["a", "b"], images=1), "needs at least 5"),
        (lambda root: make_tree(make_tree(root, ["a"]), ["b"], classes="012"), "shares no class"),
        (lambda root: make_tree(root, ["a", "real world", "Real_World"]), "Keep one"),
    ],
)
def test_a_tree_that_cannot_be_trained_on_is_explained(tmp_path, build, message):
    build(tmp_path)
    with pytest.raises(InputError, match=message):
        partition(catalog(tmp_path), "a", seed=0, max_images=None)
