"""A stored run is never taken for one of other code or data, and a finished one is only read."""

import errno
import fcntl
import shutil
import sys
from functools import partial
from pathlib import Path

import pytest
from filelock import FileLock

from carom.config import methods

pytestmark = pytest.mark.slow

SOURCE = """
import carom

class Mine(carom.Method):
    def loss(self, outputs, batch, step):
        return helper(outputs.losses)

class Other(Mine):
    pass

def helper(losses):
    return losses.{}()
"""


@pytest.fixture
def mine(train, tmp_path, monkeypatch):
    """Runs a user's method from its source, as a new process would import it."""
    Path("conf/method").mkdir(parents=True)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def run(source, *overrides, yaml="name: mine\n_target_: mine.Mine"):
        Path("mine.py").write_text(source)
        Path("conf/method/mine.yaml").write_text(yaml)
        sys.modules.pop("mine", None)
        return train("method=mine", *overrides, "--config-dir", "conf")

    return run


def test_an_edit_to_a_method_is_refused_but_a_comment_is_not(mine):
    first = mine(SOURCE.format("max")).result
    assert "already finished" in mine(f'"""Words."""\n# More.\n{SOURCE.format("max")}').out
    edited = mine(SOURCE.format("min"))
    assert (edited.code, edited.results, "The code of Mine has changed" in edited.err) == (1, [first], True)
    assert "made by the class Mine, not Other" in mine(SOURCE.format("max"), "method._target_=mine.Other").err


@pytest.mark.parametrize("flags", [["--dry-run"], ["-m", "method=erm,mine"]])
def test_an_edit_is_found_before_any_job_starts(mine, flags):
    folder = mine(SOURCE.format("max")).folder
    edited = mine(SOURCE.format("min"), *flags)
    assert (edited.code, edited.folders) == (1, [folder])
    assert edited.err.strip().endswith(str(Path("runs/digits/tiny/mine")))


def test_a_method_that_failed_before_its_first_checkpoint_may_be_mended(mine):
    sweep = ["test_domain=handwritten", "-m"]
    folder = mine(SOURCE.format("max"), *sweep).folder
    for path in (folder / "result.json", *folder.glob("*.ckpt")):
        path.unlink()
    assert mine(SOURCE.format("min"), *sweep).code == 0


def test_a_report_warns_of_a_row_with_two_versions_of_a_method(mine, command):
    def report():
        return " ".join(command("report", "runs").out.split())

    mine(SOURCE.format("max"))
    mine(SOURCE.format("max"), "lr=0.02")
    assert ("an edit to its code" in report(), "add the --config-dir" in report()) == (False, True)
    mine(SOURCE.format("min"), "lr=0.03")
    assert "mine is a mix of runs from before and after an edit to its code (2 versions)" in report()


def test_a_warm_up_is_shared_only_with_the_same_code(mine):
    mine(SOURCE.format("max"))
    assert "Reusing the tuning" in mine(SOURCE.format("max"), "method=boa", "warmup=mine").out
    edited = mine(SOURCE.format("min"), "method=boa", "warmup=mine", "K=2")
    assert (edited.code, "Reusing" in edited.out) == (0, False)


def test_a_change_in_caroms_own_code_is_only_warned_of(train, monkeypatch):
    train("method=sam")
    monkeypatch.setattr(methods, "_code_of", lambda _: {"class": "SAM", "source": "new", "shipped": True})
    again = train("method=sam")
    assert (again.code, "The code of SAM has changed since this run" in again.out) == (0, True)


@pytest.mark.parametrize(
    ("yaml", "message"),
    [
        ("name: mine\ntarget: mine.Mine", "has no _target_, only name, target"),
        ("name: mine", "has no _target_"),
        ("name:\n_target_: mine.Mine", "needs a name"),
        ("```yaml\nname: mine\n```", "is not valid YAML"),
    ],
)
def test_a_methods_yaml_that_describes_no_method_is_an_error(mine, yaml, message):
    outcome = mine("", yaml=yaml)
    assert (outcome.code, message in outcome.err, outcome.folders) == (1, True, []), outcome.err


def test_middles_follow_their_setting_and_not_the_name(train, mine):
    def stage(outcome):
        return outcome.result["candidates"][-1]["stage"]

    assert stage(mine("", yaml="name: mine\nmiddles: true")) == "path"
    assert stage(train("method=carom", "method.middles=false", into="walls")) == "billiard"
    both = train("test_domain=handwritten", "method.middles=false,true", "-m", into="both")
    assert (len(both.results), both.out.count("Reusing the billiard")) == (2, 1)


@pytest.mark.parametrize("finished", [True, False])
@pytest.mark.parametrize("lost", [["data.json"], ["data.json", ".origin.json"]])
def test_changed_labels_are_refused_after_data_json_is_deleted(train, learnable, finished, lost):
    folder = train(*learnable, "method=sam").folder
    for name in lost if finished else [*lost, "result.json"]:
        (folder / name).unlink()
    shutil.move("tree/a/Mug/000.png", "tree/a/Bike/moved.png")
    again = train(*learnable, "method=sam")
    assert (again.code, "made from other images or labels" in again.err) == (1, True)
    assert "Reusing" not in train(*learnable, "bounces=0").out


@pytest.mark.parametrize("finished", [True, False])
def test_with_the_same_data_a_deleted_data_json_is_made_again(train, finished):
    folder = train("method=sam").folder
    before = (folder / "data.json").read_text()
    for name in ["data.json"] if finished else ["data.json", "result.json"]:
        (folder / name).unlink()
    assert (train("method=sam").code, (folder / "data.json").read_text()) == (0, before)


@pytest.mark.parametrize("sweep", [[], ["-m"]])
def test_a_finished_run_is_only_read_and_needs_no_gpu(train, sweep):
    def files():
        return {path: path.stat().st_mtime_ns for path in [Path("runs"), *Path("runs").rglob("*")]}

    train("method=erm", *sweep)
    for lock in Path("runs").rglob("*.lock"):
        lock.unlink()
    before = files()
    again = train("method=erm", "trainer.accelerator=cuda", "trainer.devices=[7]", *sweep)
    assert (again.code, "already finished" in again.out, files()) == (0, True, before)


def test_so_are_a_finished_analysis_and_transfer(analyze, transfer, monkeypatch):
    def read_only(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system")

    jobs = partial(analyze, "analysis.parts=alignment"), partial(transfer, "weighting=scratch")
    assert [job().code for job in jobs] == [0, 0]
    monkeypatch.setattr(FileLock, "acquire", read_only)
    monkeypatch.setattr(Path, "replace", read_only)
    assert [(again.code, "already finished" in again.out) for again in (job() for job in jobs)] == [
        (0, True)
    ] * 2


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK])
def test_a_disk_without_locks_is_named(train, monkeypatch, number):
    def flock(*_):
        raise OSError(number, "no locks")

    monkeypatch.setattr(fcntl, "flock", flock)
    outcome = train()
    assert (outcome.code, "has no file locks" in outcome.err) == (1, True), outcome.err


def test_under_slurm_a_strangers_hpc_checkpoint_is_ignored(train, monkeypatch):
    expected = train("method=erm", into="plain").result["candidates"]
    for name, value in {"NTASKS": "4", "JOB_NAME": "batch", "PROCID": "0", "LOCALID": "0"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    Path("hpc_ckpt_1.ckpt").write_text("another program's")
    assert train("method=erm").result["candidates"] == expected


@pytest.mark.parametrize(
    ("added", "hint"),
    [
        ("+stpes=10", "the key stpes, so it has no effect. Did you mean steps?"),
        ("+micro_batch=1", "Did you mean trainer.micro_batch?"),
        ("+scheduler.warmpu=0.1", "Did you mean scheduler.warmup?"),
        ("+method.K=5", "Did you mean K?"),
        ("+tag=monday", "the key tag, so it has no effect."),
    ],
)
def test_a_key_that_nothing_reads_is_warned_of_and_still_runs(train, added, hint):
    outcome = train(added, "bounces=0")
    assert (outcome.code, hint in outcome.out) == (0, True), outcome.out


def test_a_key_that_another_refers_to_is_read(train):
    assert "nothing reads" not in train("+rate=0.1", "lr=${rate}", "--dry-run").out


def test_a_key_that_users_once_had_to_add_now_takes_effect(train, caplog):
    outcome = train("method=erm", "+weight_decay=0.05", "+optimizer=adamw")
    assert {"weight_decay": 0.05, "optimizer": "adamw"}.items() <= outcome.result["settings"].items()
    assert "so +weight_decay=0.05 sets it" in caplog.text
