import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from carom.cli.main import main

SHOW_HELP_AND_LIST_IMPORTS = """
import atexit, sys
import carom, hydra_plugins.carom_sweeper
from carom.cli.main import main
atexit.register(lambda: print("heavy:", sorted({"torch", "lightning", "wandb"} & set(sys.modules))))
main(["train", "--help"])
"""

RUN_AND_LIST_IMPORTS = """
import sys
from carom.cli.main import main
code = main(sys.argv[1:])
print(code, sorted({"torch", "matplotlib", "wandb"} & set(sys.modules)))
"""
RELEASE = Path(__file__).parents[1] / "stored" / "release-1"

STOP_WITH_A_LOCK_HELD = """
import signal, threading
from carom.cli import signals
signals.GRACE_SECONDS, lock = 0.1, threading.Lock()
with signals.stopping_on_signals(), lock:
    try:
        signal.raise_signal(signal.SIGTERM)
    finally:
        lock.acquire()
"""


def test_a_stop_ends_the_process_even_if_its_clean_up_hangs():
    done = subprocess.run([sys.executable, "-c", STOP_WITH_A_LOCK_HELD], capture_output=True, timeout=60)
    assert (done.returncode, done.stderr) == (143, b"Stopped. Run the same command to go on.\n")


def test_help_lists_groups_and_keys_without_loading_torch():
    out = subprocess.check_output([sys.executable, "-c", SHOW_HELP_AND_LIST_IMPORTS], text=True)
    assert all(word in out for word in ("usage: carom train", "office_home", "vit_l14", "delta_loss: 0.05"))
    assert out.endswith("heavy: []\n")


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        (["report", RELEASE / "runs"], 0),
        (["data", "check", RELEASE / "images", "--cache-dir", "cache"], 0),
        (["export", RELEASE / "runs/folder/tiny/erm", "-o", "notes.txt"], 1),
        (["predict", "model.safetensors", "nowhere"], 1),
    ],
)
def test_text_output_and_bad_arguments_load_nothing_slow(arguments, code, tmp_path):
    command = [sys.executable, "-c", RUN_AND_LIST_IMPORTS, *arguments]
    assert subprocess.check_output(command, cwd=tmp_path).endswith(f"{code} []\n".encode())


def test_an_unknown_command_lists_the_known_ones(capsys):
    assert main(["trian"]) == 2
    error = capsys.readouterr().err
    assert "no command 'trian'" in error
    assert "\n  train" in error


def test_the_version_is_the_projects(capsys):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text(encoding="utf-8"))
    assert main(["--version"]) == 0
    assert capsys.readouterr().out == f"carom {project['project']['version']}\n"
