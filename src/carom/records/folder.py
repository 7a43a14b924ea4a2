"""A run's folder: where it lies, what it holds, and who may write to it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from carom.errors import InputError
from carom.records.files import read_json, write_json
from carom.records.identity import digest

DATA_FORMAT = 1
FAILURE_FORMAT = 1


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def of(cls, root: Path, settings: dict[str, Any]) -> "RunFolder":
        """root/dataset/arch/method/test_domain/seed-hash. Equal settings share it, so a rerun resumes."""
        names = (_path_part(settings[key]) for key in ("dataset", "arch", "method", "test_domain"))
        return cls(root.joinpath(*names, f"seed{settings['seed']}-{digest(settings)}"))

    @property
    def config(self) -> Path:
        return self.path / "config.yaml"

    @property
    def metrics(self) -> Path:
        return self.path / "metrics.csv"

    @property
    def result(self) -> Path:
        return self.path / "result.json"

    @property
    def confusion(self) -> Path:
        return self.path / "confusion.csv"

    @property
    def failure(self) -> Path:
        return self.path / "failure.json"

    @property
    def state(self) -> str:
        if self.result.exists():
            return "finished"
        return "failed" if self.failure.exists() else "unfinished" if self.path.exists() else "not started"

    def neighbours(self) -> list["RunFolder"]:
        """The finished runs of any method with this one's dataset, backbone and held-out domain."""
        found = self.path.parents[2].glob(f"*/{self.path.parent.name}/*/result.json")
        return [RunFolder(path.parent) for path in sorted(found)]

    def checkpoint(self, stage: str) -> Path:
        return self.path / f"{stage}.ckpt"

    def selected(self, rule: str) -> Path:
        return self.path / "selected" / f"{rule}.safetensors"

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Keeps other processes out. The system frees the lock however this one ends."""
        self.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.path / ".lock")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise InputError(f"Another process is running {self.path}. Wait for it, or stop it.") from None
        try:
            yield
        finally:
            lock.release()

    @contextmanager
    def noting_failure(self) -> Iterator[None]:
        """Lets a report tell a run that failed from one that was stopped."""
        self.failure.unlink(missing_ok=True)
        try:
            yield
        except Exception as error:
            cause = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
            with suppress(OSError):
                write_json(self.failure, {"format": FAILURE_FORMAT, "error": cause})
            raise

    def bind_data(self, record: dict[str, Any]) -> None:
        """Records the data that the run uses, and refuses to go on with a run made from other data."""
        path = self.path / "data.json"
        has_work = self.result.exists() or any(self.path.glob("*.ckpt"))
        if has_work and path.exists():
            if same_data(read_json(path, DATA_FORMAT), record):
                return
            raise InputError(
                f"The run in {self.path} was made from other images or labels than the dataset holds now. "
                "Pass another output_dir or dataset.name to keep it, or delete its folder to start again."
            )
        write_json(path, {"format": DATA_FORMAT, **record})


def same_data(stored: dict[str, Any], record: dict[str, Any]) -> bool:
    # `content` was added within the format, so a stored run may lack it.
    same_content = stored.get("content", record.get("content")) == record.get("content")
    return bool(same_content and stored.get("fingerprint") == record["fingerprint"])


def _path_part(name: str) -> str:
    """A user's name as one harmless folder name. The hash keeps apart any two that this merges."""
    return re.sub(r"[^\w-]+", "_", name)[:48] or "_"
