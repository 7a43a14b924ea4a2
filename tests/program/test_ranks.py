"""Several processes with uneven shards do what one does."""

import csv
import os
import signal

import psutil
import pytest
import torch
from support.trees import make_tree

from carom.engine.minibatch import Minibatch
from carom.engine.ranks import Ranks

# Three sources, so that no batch, sample or split divides evenly.
UNEVEN = ["trainer.precision=64-true", "batch_size=5", "sample_size=31", "trainer.micro_batch=4", "hvp=exact"]


@pytest.fixture
def four_domains(learnable, tmp_path):
    make_tree(tmp_path / "tree", ["d"], images=9)
    return [*learnable, *UNEVEN]


def state(outcome):
    assert outcome.code == 0, outcome.err
    tuning, billiard = (torch.load(outcome.folder / f"{stage}.ckpt") for stage in ("tuning", "billiard"))
    assert billiard["trajectory"].pop("status") == "complete"
    rows = csv.DictReader((outcome.folder / "metrics.csv").read_text().splitlines())
    metrics = [[float(value or 0) for key, value in row.items() if key != "stage"] for row in rows]
    return tuning["state_dict"], billiard["trajectory"], metrics, outcome.result["target_accuracy"]


@pytest.mark.parametrize(
    ("devices", "changes"),
    [
        (2, []),
        pytest.param(2, ["warmup=coral", "warmup.gamma=0.01", "trainer.workers=1"], marks=pytest.mark.slow),
        pytest.param(2, ["warmup=swad", "hvp=finite_difference", "search=golden"], marks=pytest.mark.slow),
        # More processes than images in a batch, the sample or a split.
        pytest.param(
            4,
            ["warmup=disam", "batch_size=1", "sample_size=3", "eval_images=2", "bounces=1"],
            marks=pytest.mark.slow,
        ),
    ],
)
def test_steps_basis_and_trajectory_equal_one_processs(train, four_domains, devices, changes):
    one = train(*four_domains, *changes, into="one")
    several = train(*four_domains, *changes, f"trainer.devices={devices}", into="several")
    torch.testing.assert_close(state(several), state(one), atol=1e-7, rtol=1e-7)
    assert several.result["cost"]["devices"] == devices
    assert several.folder.name == one.folder.name


@pytest.mark.parametrize("count", [0, 1, 5, 31])
@pytest.mark.parametrize("size", [1, 2, 4])
def test_shares_hold_each_sample_once(count, size):
    assert [n for rank in range(size) for n in range(count)[Ranks(rank, size).share(count)]] == [
        *range(count)
    ]


@pytest.mark.slow
def test_a_helper_that_dies_fails_the_run_which_one_process_then_finishes(train, learnable, monkeypatch):
    calls, gradient = [], Minibatch.loss_and_gradient

    def killing(*arguments):
        calls.append(None)
        if len(calls) == 7:
            [helper] = [p for p in psutil.Process().children() if "carom.engine.helper" in p.cmdline()]
            os.kill(helper.pid, signal.SIGKILL)
        return gradient(*arguments)

    monkeypatch.setattr(Minibatch, "loss_and_gradient", killing)
    failed = train(*learnable, "trainer.devices=2")
    assert (failed.code, "A helper process ended with status -9" in failed.err) == (1, True)
    resumed = train(*learnable)
    assert (resumed.code, "Resuming tuning after step 2" in resumed.out) == (0, True)


@pytest.mark.slow
def test_several_processes_reuse_and_extend_a_basis(train, four_domains):
    alone = train(*four_domains, "K=5", into="alone")
    train(*four_domains, "K=3", "method=boa")
    outcome = train(*four_domains, "K=5", "trainer.devices=2")
    assert "Reusing 3 basis vectors" in outcome.out
    outcome.folders = [folder for folder in outcome.folders if folder.name == alone.folder.name]
    torch.testing.assert_close(state(outcome), state(alone), atol=1e-7, rtol=1e-7)
