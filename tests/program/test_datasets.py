"""Whole runs on data as people have it."""

import json
import shutil
from pathlib import Path

import pytest
from support.configs import planned
from support.samples import (
    OWN,
    STAND_INS,
    catalog_of,
    listing,
    of,
    parquet,
    picture,
    samples_in,
    shuffled,
    tree,
    write,
)
from support.trees import make_tree

from carom.api.assemble import read_splits

SHARD = "data/train-00000-of-00001.parquet"


@pytest.mark.slow
def test_every_form_of_the_same_images_gives_the_same_run(train, learnable):
    samples = samples_in(catalog_of("tree"))
    rows = "".join(f"tree/{'/'.join(s[:3])};{s.kind};{s.domain}\r\n" for s in shuffled(samples))
    files = {
        f"lists/{d}.txt": listing(of(samples, d), path=lambda s: "tree/" + "/".join(s[:3])) for d in "abc"
    }
    write(Path(), files | {"m.csv": "Path;Label;Domain\r\n" + rows, "t.parquet": parquet(shuffled(samples))})
    results = [
        train(*learnable, f"dataset.root={root}", *more, into=f"runs of {root}").result
        for root, *more in (["tree", "cache_gb=0"], ["lists"], ["m.csv"], ["t.parquet", "trainer.workers=1"])
    ]
    assert [result["data"].pop("layout") for result in results] == ["tree", "lists", "manifest", "parquet"]
    assert len(results[0]["billiard"]["walls"]) == 4
    for key in ("data", "candidates", "billiard"):
        assert [result[key] for result in results] == [results[0][key]] * 4


def test_a_sweep_holds_out_each_domain_of_a_manifest(train):
    lines = [json.dumps({"path": "/".join(s[:3]), "label": s.kind, "domain": len(s.domain)}) for s in OWN]
    write(Path(), tree(OWN) | {"m.jsonl": "\n".join(lines)})
    outcome = train("dataset=folder", "dataset.root=m.jsonl", "method=erm", "-m")
    assert [result["test_domain"] for result in outcome.results] == ["3", "5"]


@pytest.mark.parametrize("mapping", ["{chién:dog}", "{chién: dog}", "{'chién': \"dog\"}"])
def test_a_class_map_on_the_command_line(train, mapping):
    (write(Path("tree"), tree(OWN)) / "night/dog").rename("tree/night/chién")
    overrides = ["dataset=folder", "dataset.root=tree", "method=erm"]
    assert "night: chién" in train(*overrides).err
    result = train(*overrides, f"dataset.class_map={mapping}").result
    assert result["data"]["classes"] == ["cat", "dog", "snow fox"]
    assert result["settings"]["dataset.class_map"] == {"chién": "dog"}


def test_nothing_is_written_to_a_read_only_tree(train, learnable, cache_folder):
    def state():
        return {path: path.stat().st_ctime_ns for path in (Path("tree"), *Path("tree").rglob("*"))}

    for path in state():
        path.chmod(0o555)
    before = state()
    assert train(*learnable).result
    assert state() == before
    assert list(cache_folder.glob("pixels/*/*/*"))


def test_unreadable_images_are_all_named_before_training(train, learnable):
    write(Path("tree"), {"a/Mug/003.png": "", "c/Bike/017.png": "<html>"})
    outcome = train(*learnable)
    assert outcome.code == 1
    assert all(
        text in outcome.err
        for text in ("a/Mug/003.png: empty", "c/Bike/017.png: not an image", "skip_unreadable")
    )
    assert not Path("runs").exists()
    skipping = train(*learnable, "dataset.skip_unreadable=true")
    assert [d["skipped"] for d in skipping.result["data"]["domains"].values()] == [
        ["Mug/003.png"],
        [],
        ["Bike/017.png"],
    ]
    assert "Unreadable images left out: 2" in skipping.out


def test_skipping_moves_no_other_image(tmp_path):
    def splits():
        overrides = [
            "dataset=folder",
            f"dataset.root={tmp_path}",
            "arch=tiny",
            "dataset.skip_unreadable=true",
        ]
        parts = read_splits(planned(*overrides)).partition.domains
        return [
            [f"{p.domain.name}/{p.domain.keys[i]}" for i in s]
            for p in parts
            for s in (p.in_split, p.out_split)
        ]

    make_tree(tmp_path, "abc")
    before = splits()
    broken = {split[1]: "" for split in before}
    write(tmp_path, broken)
    assert splits() == [[name for name in split if name not in broken] for split in before]


def test_an_edit_to_any_one_image_stops_a_resume(train, learnable):
    fingerprint = train(*learnable, "method=erm").result["data"]["fingerprint"]
    write(Path("tree"), {"a/Bike/001.png": picture(0)})
    assert catalog_of("tree").fingerprint == fingerprint, "the probes pass this image by"
    assert "other images or labels" in train(*learnable, "method=erm").err


def test_a_run_stored_without_the_later_data_keys_still_opens(train, learnable):
    first = train(*learnable, "method=erm")
    for name in ("data.json", "result.json"):
        content = json.loads((first.folder / name).read_text())
        record = content.get("data", content)
        for key in ("content", "layout", "domainbed_split", "split_differs", "notes"):
            del record[key]
        for domain in record["domains"].values():
            del domain["skipped"]
        (first.folder / name).write_text(json.dumps(content))
    again = train(*learnable, "method=erm")
    assert again.out.partition("already finished.\n")[2] == first.out[first.out.index("\ndataset=") :]


def test_copies_of_the_target_among_the_sources_are_reported(train, learnable):
    shutil.copy("tree/c/Mug/000.png", "tree/a/Mug/copy.png")
    assert "exact copies of 1 image of c" in train(*learnable, "method=erm").result["data"]["notes"][0]


def test_a_missing_benchmark_is_downloaded_once_and_its_other_split_is_recorded(train, server):
    content = parquet(STAND_INS["office_home"], path=lambda s: None)
    server.publish("flwrlabs/office-home", {SHARD: content})
    small = "experiment=cpu arch=tiny arch.image_size=28 steps=1 method=erm"
    outcome = train("dataset=office_home", "data_dir=new", *small.split(), "-m")
    assert len(outcome.results) == 4, outcome.err
    assert server.sent == len(content)
    assert "non-commercial" in outcome.out
    record = outcome.results[0]["data"]
    assert record["domainbed_split"] is False
    assert "lack their original names" in record["split_differs"][1]
    assert "The splits are not DomainBed's" in outcome.out.partition("\nmean")[2]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("", "downloads are off"),
        ("download=true", "downloads are off"),
        ("experiment=cpu arch=tiny download=false", "downloads are off"),
        ("experiment=cpu arch=tiny dataset.download=false", "downloads are off"),
        ("dataset.download=true dataset.root=typo", "no such file or folder"),
        ("dataset.download=true test_domain=mars", "no domain 'mars'"),
        ("dataset.download=true K=3,0 -m", "K must be"),
        ("dataset.download=true dataset=pacs,vlcs -m", "no dependable public source"),
    ],
)
def test_when_nothing_may_be_downloaded(train, server, overrides, message):
    server.publish("flwrlabs/pacs", {SHARD: parquet(STAND_INS["pacs"])})
    chosen = [] if "dataset=" in overrides else ["dataset=pacs"]
    assert message in train(*chosen, "data_dir=new", *overrides.split()).err
    assert not server.requests
    assert not Path("new").exists()


def test_a_benchmark_under_another_name_is_not_downloaded_again(train, server):
    write(Path("here/OfficeHomeDataset_10072016"), tree(STAND_INS["office_home"]))
    assert train("dataset=office_home", "data_dir=here", "dataset.download=true", "method=erm").result
    assert not server.requests
