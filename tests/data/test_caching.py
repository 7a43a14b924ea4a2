"""The scan and the pixel cache: work is done once, and nothing stale or half-written is ever used."""

import os
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from support.samples import OWN, catalog_of, picture, tree, write

from carom.data import decoding
from carom.data.cache import scans as scan_cache
from carom.data.cache.folder import Cache
from carom.data.cache.pixels import PixelCache
from carom.data.resizing import Resize
from carom.data.scan import scan

FILL_THE_CACHE = """
import itertools, sys, numpy as np
from carom.data.cache.folder import Cache
from carom.data.cache.pixels import PixelCache
from carom.data.resizing import Resize
from carom.data.scan import scan
from carom.data.source import DataSource
parts = [(d, np.arange(len(d))) for d in DataSource("mine", sys.argv[1]).catalog().domains]
for size in itertools.count(200):
    pixels = PixelCache(Cache(), Resize(size), scan(parts, Cache()), 1e9)
    pixels.admit(parts)
    for domain, indices in parts:
        for index in indices:
            pixels.pixels(domain, index)
"""


@pytest.fixture
def root(tmp_path):
    return write(tmp_path / "tree", tree(OWN))


@pytest.fixture
def decodes(monkeypatch):
    """Grows by one for each file that Pillow opens."""
    calls, original = [], decoding._opened
    monkeypatch.setattr(decoding, "_opened", lambda data: calls.append(data) or original(data))
    return calls


def everything(root):
    return [(domain, np.arange(len(domain))) for domain in catalog_of(root).domains]


def one_pass(root, size=6, limit=1e9):
    parts = everything(root)
    pixels = PixelCache(Cache(), Resize(size), scan(parts, Cache()), limit)
    pixels.admit(parts)
    return np.stack([pixels.pixels(domain, index) for domain, indices in parts for index in indices])


def fresh(root, size=6):
    return np.stack([Resize(size)(domain.open(i)) for domain, indices in everything(root) for i in indices])


def stored(cache_folder, kind):
    return [path for path in cache_folder.glob(f"{kind}*/**/*") if path.is_file()]


def test_a_second_run_decodes_nothing(root, decodes):
    first = one_pass(root)
    assert len(decodes) == 2 * len(OWN), "once for the scan, and once for the pixels"
    np.testing.assert_array_equal(one_pass(root), first)
    assert len(decodes) == 2 * len(OWN)
    np.testing.assert_array_equal(first, fresh(root))


def test_pixels_are_keyed_by_content_and_size(root, tmp_path, decodes):
    one_pass(root)
    decodes.clear()
    one_pass(shutil.copytree(root, tmp_path / "copy"))
    assert len(decodes) == len(OWN), "the copy is scanned, and its pixels are there"
    np.testing.assert_array_equal(one_pass(root, size=5), fresh(root, size=5))


def test_an_edit_that_keeps_the_size_and_the_time_is_seen(root):
    before, path = one_pass(root), root / "day/cat/00001.jpg"
    status = path.stat()
    assert len(picture(99)) == status.st_size
    path.write_bytes(picture(99))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert not np.array_equal(one_pass(root), before)
    np.testing.assert_array_equal(one_pass(root), fresh(root))


def test_an_edit_after_the_scan_poisons_nothing(root):
    original, parts = fresh(root), everything(root)
    pixels = PixelCache(Cache(), Resize(6), scan(parts, Cache()), 1e9)
    pixels.admit(parts)
    write(root, {"day/cat/00000.jpg": picture(99)})
    pixels.pixels(parts[0][0], 0)
    np.testing.assert_array_equal(one_pass(write(root, tree(OWN))), original)


@pytest.mark.parametrize("damage", [lambda b: b[:-9], lambda b: bytes(len(b)), lambda b: b""])
def test_what_a_power_cut_leaves_is_made_again(root, cache_folder, decodes, damage):
    expected = one_pass(root)
    for path in stored(cache_folder, ""):
        path.write_bytes(damage(path.read_bytes()))
    np.testing.assert_array_equal(one_pass(root), expected)
    decodes.clear()
    one_pass(root)
    assert not decodes


def test_the_cache_keeps_to_its_limit(root, cache_folder, caplog):
    np.testing.assert_array_equal(one_pass(root, limit=5 * 4096), fresh(root))
    np.testing.assert_array_equal(one_pass(root, size=7, limit=5 * 4096), fresh(root, size=7))
    assert len(stored(cache_folder, "pixels")) == 5
    assert "no room for 13 images" in caplog.text


def test_a_cache_that_cannot_be_written_costs_only_time(root, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("CAROM_CACHE", str(write(tmp_path, {"a file": ""}) / "a file" / "cache"))
    np.testing.assert_array_equal(one_pass(root), fresh(root))
    assert "cannot be written" in caplog.text


def test_an_interrupted_scan_keeps_what_it_has_and_its_pieces_are_merged(
    root, cache_folder, decodes, monkeypatch
):
    monkeypatch.setattr(scan_cache, "_MOST_SEGMENTS", 4)
    for domain, indices in everything(root):
        for index in indices:
            scan([(domain, np.array([index]))], Cache())
    assert len(stored(cache_folder, "scans")) <= 5
    scan(everything(root), Cache())
    assert len(decodes) == len(OWN)


def test_the_scan_names_each_kind_of_fault_and_sees_a_repair(root):
    write(root, {"day/cat/00000.jpg": b"", "day/cat/00002.jpg": picture(0)[:-60]})
    (root / "day/cat/00001.jpg").unlink()
    (root / "day/cat/00001.jpg").symlink_to("gone.jpg")
    os.mkfifo(root / "night/cat/0.jpg")
    for _ in range(2):
        day, night = scan(everything(root), Cache()).values()
        assert (day.unreadable, day.damaged) == ({0: "empty", 1: "a link to a missing file"}, [2])
        assert night.unreadable == {0: "not a file"}
    write(root, {"day/cat/00000.jpg": picture(0), "day/cat/gone.jpg": picture(1)})
    assert not scan(everything(root), Cache())["day"].unreadable


def test_jobs_that_race_and_are_killed_leave_only_whole_files(root, cache_folder):
    jobs = [subprocess.Popen([sys.executable, "-c", FILL_THE_CACHE, root]) for _ in range(3)]
    try:
        while len(stored(cache_folder, "pixels")) < 4 * len(OWN) and all(job.poll() is None for job in jobs):
            time.sleep(0.01)
    finally:
        for job in jobs:
            job.kill()
    assert [job.wait() for job in jobs] == [-signal.SIGKILL] * 3
    assert all(Cache().fetch(path) for kind in ("pixels", "scans") for path in stored(cache_folder, kind))
    for size in range(200, 206):
        np.testing.assert_array_equal(one_pass(root, size), fresh(root, size))
