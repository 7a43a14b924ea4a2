import unicodedata

import pytest
from support.samples import catalog_of, make_samples, picture, samples_in, tree, write

from carom import InputError
from carom.data.names import spelling_key


def dataset(root, **classes):
    return write(
        root,
        {f"{d}/{k}/{n}.png": picture(n) for d, kinds in classes.items() for k in kinds for n in range(5)},
    )


@pytest.mark.parametrize(
    "other",
    [
        "Café_Table",
        "CAFÉ TABLE",
        "cafétable",
        "café-table",
        " café  table",
        "ｃａｆé table",
        unicodedata.normalize("NFD", "café table"),
    ],
)
def test_spellings_of_a_class_are_one_class_in_one_place(tmp_path, other):
    samples = make_samples(["a", "b"], ["bed", "café table", "cage"])
    samples.sort(key=lambda sample: sample[:3])
    respelt = [s._replace(kind=other) if s[:2] == ("b", "café table") else s for s in samples]
    found = catalog_of(write(tmp_path, tree(respelt)))
    assert (samples_in(found), found.notes) == (samples, ())


@pytest.mark.parametrize(
    ("one", "other"), [("-1", "1"), ("B-", "B"), ("1_2", "12"), ("1-2", "12"), ("cafe", "café")]
)
def test_names_that_only_look_alike_stay_apart(one, other):
    assert spelling_key(one) != spelling_key(other)


def test_a_missing_class_is_reported_and_shifts_no_label(tmp_path):
    found = catalog_of(dataset(tmp_path, a="yz", b="xz", c="xy"))
    assert [sorted(set(domain.labels)) for domain in found.domains] == [[1, 2], [0, 2], [0, 1]]
    assert found.notes == ("a has no images of x.", "b has no images of y.", "c has no images of z.")


def test_a_class_of_one_domain_alone_is_reported(tmp_path):
    assert catalog_of(dataset(tmp_path, a="xyz", b="xz")).notes == ("b has no images of y.",)


@pytest.mark.parametrize("homes", ["b", "cd"])
def test_names_that_do_not_match_are_listed_and_a_mapping_resolves_them(tmp_path, homes):
    samples = make_samples("abcd", ["cat", "dog", "owl"])
    renamed = [s._replace(kind="puppy") if s.kind == "dog" and s.domain in homes else s for s in samples]
    with pytest.raises(
        InputError, match=rf"(?s)do not match.*a: dog\n.*{homes[0]}: puppy\n.*class_map="
    ) as refusal:
        catalog_of(write(tmp_path, tree(renamed)))
    assert "cat" not in str(refusal.value)
    assert samples_in(catalog_of(tmp_path, class_map={"Puppy": "dog"})) == samples


def test_classes_that_really_differ_can_be_declared(tmp_path):
    assert catalog_of(dataset(tmp_path, a="xy", b="xz"), uneven_classes=True).classes == ("x", "y", "z")


def test_a_benchmarks_own_classes_are_never_taken_for_each_other(tmp_path):
    root = dataset(
        tmp_path, art_painting=["dog", "horse"], cartoon=["dog", "house"], photo=["dog"], sketch=["dog"]
    )
    assert catalog_of(root, "pacs").classes == ("dog", "horse", "house")
    (root / "cartoon/house").rename(root / "cartoon/pony")
    with pytest.raises(InputError, match="cartoon: pony"):
        catalog_of(root, "pacs")


def test_a_mapping_that_matches_nothing_is_mentioned(tmp_path):
    assert (
        "pupy, which no domain has"
        in catalog_of(dataset(tmp_path, a="xy", b="xy"), class_map={"pupy": "x"}).notes[0]
    )
