import json
import os

import pytest
import wandb
from support.wandb_server import wandb_server


@pytest.fixture
def runs(tmp_path, monkeypatch):
    """Points the client at a server on loopback, and away from the user's own account and settings."""
    for name in [name for name in os.environ if name.startswith("WANDB_")]:
        monkeypatch.delenv(name)
    for name in ("HOME", "WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    with wandb_server() as (address, runs):
        monkeypatch.setenv("WANDB_BASE_URL", address)
        yield runs
        wandb.teardown()


def test_online_each_job_is_one_finished_run_with_its_own_metrics(train, learnable, runs, monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
    outcome = train(*learnable, "logger=wandb", "-m")
    assert len(runs) == len(outcome.results) == 3
    for run, result in zip(runs.values(), outcome.results, strict=True):
        assert json.loads(run["config"])["test_domain"]["value"] == result["test_domain"]
        history, summary = run["wandb-history.jsonl"], run["wandb-summary.json"][-1]
        losses = [row["billiard/loss"] for row in history if row.get("billiard/chord")]
        assert losses == [wall["loss"] for wall in result["billiard"]["walls"]]
        assert summary["target_accuracy/source_val"] == result["target_accuracy"]["source_val"]
        assert run["exitcode"] == 0


def test_offline_each_job_leaves_one_run_beside_its_csv_and_needs_no_account(train, learnable, runs):
    outcome = train(*learnable, "logger=wandb", "logger.offline=true", "-m")
    assert (len(outcome.folders), runs) == (3, {})
    for folder in outcome.folders:
        [log] = folder.glob("wandb/offline-run-*/*.wandb")
        assert b"billiard/chord" in log.read_bytes()
        assert (folder / "metrics.csv").exists()


def test_online_without_an_account_is_explained_before_training(train, runs):
    outcome = train("logger=wandb")
    assert outcome.code == 1
    assert "logger.offline=true" in outcome.err
    assert "steps" not in outcome.err
