"""`logger=tensorboard`, read back by TensorBoard's own reader."""

import csv
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from carom.engine.tuning import TuningModule

pytestmark = pytest.mark.slow


def scalars(root="runs"):
    [folder] = Path(root).rglob("tensorboard")
    events = EventAccumulator(str(folder), purge_orphaned_data=False).Reload()
    return {tag: [(e.step, e.value) for e in events.Scalars(tag)] for tag in events.Tags()["scalars"]}


def test_a_resumed_run_has_each_row_once(train, learnable, monkeypatch):
    def failing(module, *batch):
        if module.global_step == 3:
            raise OSError("power cut")
        return step(module, *batch)

    step = TuningModule.training_step
    with monkeypatch.context() as patch:
        patch.setattr(TuningModule, "training_step", failing)
        assert train(*learnable, "logger=tensorboard", "warmup=dann").code == 1
    outcome, logged = train(*learnable, "logger=tensorboard", "warmup=dann"), scalars()
    rows = list(csv.DictReader((outcome.folder / "metrics.csv").read_text().splitlines()))
    for tag in ("tuning/loss", "tuning/discriminator_loss", "tuning/out_accuracy/a", "billiard/chord"):
        stage, _, column = tag.partition("/")
        own = [row for row in rows if row["stage"] == stage and row[column]]
        assert logged[tag] == [(int(row["step"]), pytest.approx(float(row[column]))) for row in own]
    accuracy = outcome.result["target_accuracy"]["source_val"]
    assert logged["target_accuracy/source_val"] == [(0, pytest.approx(accuracy))]


def test_an_analysis_logs_its_curves(analyze):
    assert analyze("logger=tensorboard", "analysis.parts=alignment").code == 0
    assert [step for step, _ in scalars()["curves/krylov"]] == [1, 2, 3]


def test_a_transfer_logs_its_tuning_and_accuracy(transfer):
    record = transfer("logger=tensorboard", "weighting=scratch").record
    logged = scalars()
    assert logged["transfer/test_accuracy"] == [(0, pytest.approx(record["test_accuracy"]))]
    assert logged["tuning/loss"][0][0] == 1
