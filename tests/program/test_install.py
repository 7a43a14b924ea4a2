"""`carom train` works when installed away from the checkout."""

import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow
CHECKOUT = Path(__file__).parents[2]


def call(*command, cwd):
    return subprocess.check_output(command, cwd=cwd, text=True)


def wheel(source):
    call(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", "dist", ".", cwd=source)
    return str(next(source.glob("dist/*.whl")))


def git_url(source):
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for arguments in (["init"], ["add", "."], [*author, "commit", "-m", "Copy"]):
        call("git", *arguments, cwd=source)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("package", [wheel, git_url])
def test_an_installed_carom_sweeps(tmp_path, package):
    source, environment = tmp_path / "source", tmp_path / "environment"
    for folder in ("src", "conf"):
        shutil.copytree(CHECKOUT / folder, source / folder)
    for file in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(CHECKOUT / file, source)
    venv.create(environment, symlinks=True)
    python = environment / "bin" / "python"
    call(
        sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", package(source), cwd=tmp_path
    )
    shutil.rmtree(source)
    # Lends the gigabytes of dependencies. Python reads no further .pth there, so the checkout stays unseen.
    (next(environment.glob("lib/*/site-packages")) / "lent.pth").write_text(sysconfig.get_path("purelib"))

    assert call(python, "-c", "import carom; print(carom.__file__)", cwd=tmp_path).startswith(
        str(environment)
    )
    out = call(environment / "bin" / "carom", "train", "experiment=smoke", "-m", cwd=tmp_path)
    assert "\nmean " in out
    assert len(list(tmp_path.glob("multirun/digits/tiny/boa/*/*/result.json"))) == 3
