import json
import logging
import os
from dataclasses import dataclass
from pathlib import Path

import pytest
from support.trees import make_tree

from carom.cli.main import main


@pytest.fixture(scope="session")
def pacs():
    """The real PACS, where CAROM_DATA holds it."""
    root = Path(os.environ.get("CAROM_DATA", "data"), "PACS").absolute()
    if not root.is_dir():
        pytest.skip("needs PACS under CAROM_DATA")
    return root


@dataclass
class Outcome:
    """What a command printed, and the runs that are finished in its output_dir."""

    code: int
    out: str
    err: str
    folders: list[Path]

    @property
    def results(self):
        return [json.loads((folder / "result.json").read_text()) for folder in self.folders]

    @property
    def result(self):
        assert self.code == 0, self.err
        [result] = self.results
        return result

    @property
    def folder(self):
        [folder] = self.folders
        return folder


@pytest.fixture
def train(tmp_path, capsys, monkeypatch):
    """`carom train experiment=smoke ...` in this process, which spares each test the imports."""
    monkeypatch.chdir(tmp_path)
    # Hydra replaces the root logger's handlers with one on this test's captured output.
    monkeypatch.setattr(logging.root, "handlers", [])

    def run(*overrides, into="runs"):
        code = main(
            ["train", "experiment=smoke", "trainer.accelerator=cpu", f"output_dir={into}", *overrides]
        )
        return Outcome(code, *capsys.readouterr(), sorted(p.parent for p in Path(into).rglob("result.json")))

    return run


@pytest.fixture
def learnable(tmp_path):
    """Overrides for a run of a second on a tree at tmp_path/tree, long enough for candidates to differ."""
    make_tree(tmp_path / "tree", ["a", "b", "c"], images=20)
    scale = (
        "steps=6 eval_every=2 batch_size=8 lr=0.03 bounces=4 sample_size=30 max_images=null eval_images=null"
    )
    return ["dataset=folder", "dataset.root=tree", *scale.split()]
