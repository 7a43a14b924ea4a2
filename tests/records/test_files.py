import csv

import pytest

from carom import InputError
from carom.records.files import read_json, replacing
from carom.records.folder import RunFolder
from carom.records.metrics import out_accuracy, write_metrics

SETTINGS = {"dataset": "pacs", "arch": "tiny", "method": "boa", "test_domain": "sketch", "seed": 0, "h": 1}


def test_a_write_that_fails_leaves_the_old_file_and_nothing_else(tmp_path):
    def write_half():
        with replacing(tmp_path / "result.json") as file:
            file.write(b"ne")
            raise OSError("No space left on device")

    (tmp_path / "result.json").write_text("old")
    with pytest.raises(OSError, match="No space"):
        write_half()
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"result.json": "old"}


@pytest.mark.parametrize(
    ("text", "message"), [("{", "damaged"), ("[]", "no format version"), ('{"format": 2}', "Upgrade carom")]
)
def test_a_record_that_cannot_be_read_is_explained(tmp_path, text, message):
    (tmp_path / "result.json").write_text(text)
    with pytest.raises(InputError, match=message):
        read_json(tmp_path / "result.json", newest_format=1)


def test_equal_numbers_name_one_folder(tmp_path):
    assert RunFolder.of(tmp_path, SETTINGS) == RunFolder.of(tmp_path, SETTINGS | {"h": 1.0})
    assert RunFolder.of(tmp_path, SETTINGS) != RunFolder.of(tmp_path, SETTINGS | {"h": 1.5})


@pytest.mark.parametrize("name", ["..", "../../etc", "/root", "a\\b", "画" * 200, ""])
def test_a_users_name_is_one_folder_under_the_root(tmp_path, name):
    folder = RunFolder.of(tmp_path, SETTINGS | {"dataset": name, "test_domain": name})
    with folder.claimed():
        assert len(folder.path.resolve().relative_to(tmp_path).parts) == 5


def test_a_folder_has_one_writer_at_a_time(tmp_path):
    with RunFolder(tmp_path).claimed(), pytest.raises(InputError, match="Another process"):
        RunFolder(tmp_path).claimed().__enter__()


def test_a_domains_name_stays_text_in_the_metrics(tmp_path):
    write_metrics(tmp_path / "metrics.csv", [{"step": 0}, {"step": 1, out_accuracy('=a,"é"'): 0.5}])
    with (tmp_path / "metrics.csv").open(encoding="utf-8") as file:
        assert [row['out_accuracy/=a,"é"'] for row in csv.DictReader(file)] == ["", "0.5"]
