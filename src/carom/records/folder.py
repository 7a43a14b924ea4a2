"""A run's folder: where it lies, what it holds, and who may write to it."""

import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from carom.errors import InputError
from carom.records import origin
from carom.records.files import read_json, write_json
from carom.records.identity import digest, key_of
from carom.records.locks import locked
from carom.records.result import FORMAT as RESULT_FORMAT
from carom.records.result import read_result

DATA_FORMAT = 1
FAILURE_FORMAT = 1
# In an output_dir.
FIGURES = "figures"
# In place of a held-out domain. No domain can have this folder, since `path_part` leaves no dot.
_NO_TARGET = "all.domains"

View = Callable[[dict[str, Any]], dict[str, Any]]


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def of(cls, root: Path, settings: dict[str, Any]) -> "RunFolder":
        """The folder root/dataset/arch/method/test_domain/seed-hash, which equal settings share."""
        names = (path_part(settings[key]) for key in ("dataset", "arch", "method"))
        target = _NO_TARGET if settings["test_domain"] is None else path_part(settings["test_domain"])
        return cls(root.joinpath(*names, target, f"seed{settings['seed']}-{digest(settings)}"))

    @property
    def config(self) -> Path:
        return self.path / "config.yaml"

    @property
    def data(self) -> Path:
        return self.path / "data.json"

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
    def pending(self) -> Path:
        """An empty file that an analysis keeps while some of its parts are still to come."""
        return self.path / ".pending"

    @property
    def state(self) -> str:
        if self.result.exists():
            return "finished"
        return "failed" if self.failure.exists() else "unfinished" if self.path.exists() else "not started"

    def neighbours(self) -> list["RunFolder"]:
        """The finished runs of any method with this one's dataset, backbone and held-out domain."""
        found = self.path.parents[2].glob(f"*/{self.path.parent.name}/*/result.json")
        return [RunFolder(path.parent) for path in sorted(found)]

    def settings(self) -> dict[str, Any]:
        """The hashed settings of a job that `bind_data` has begun."""
        return dict(read_json(self.data, DATA_FORMAT)["settings"])

    def relatives(self, view: View) -> list["RunFolder"]:
        """Other runs and analyses with this one's data, code and settings in `view`. Finished first."""
        own = read_json(self.data, DATA_FORMAT)
        wanted, found = key_of(view(own["settings"])), []
        for path in sorted(self.path.parents[2].glob(f"*/{self.path.parent.name}/*/data.json")):
            other = RunFolder(path.parent)
            # Another folder's damage is no reason to stop this run.
            with suppress(InputError, OSError, LookupError, TypeError, AttributeError):
                data = read_json(path, DATA_FORMAT)
                # `settings` was added within the format. A finished run without it has them in its result.
                settings = data.get("settings") or read_result(other.result).settings
                if other != self and origin.proven_same(data, own) and key_of(view(settings)) == wanted:
                    found.append(other)
        return sorted(found, key=lambda folder: not folder.result.exists())

    def stage_lock(self, shared: dict[str, Any], waiting: str) -> AbstractContextManager[None]:
        """Waits until no other process works on the stage that `shared` describes."""
        (locks := self.path.parents[2] / ".stages").mkdir(exist_ok=True)
        return locked(locks / f"{digest(shared)}.lock", waiting=waiting)

    def checkpoint(self, stage: str) -> Path:
        return self.path / f"{stage}.ckpt"

    def drop_spares(self) -> None:
        for path in self.path.glob("*.ckpt"):
            spare_of(path).unlink(missing_ok=True)

    def selected(self, rule: str) -> Path:
        return self.path / "selected" / f"{rule}.safetensors"

    def claimed(self) -> AbstractContextManager[None]:
        """Keeps other processes out. The system frees the lock however this one ends."""
        self.path.mkdir(parents=True, exist_ok=True)
        refusal = f"Another process is running {self.path}. Wait for it, or stop it."
        return locked(self.path / ".lock", refusal=refusal)

    @contextmanager
    def noting_failure(self) -> Iterator[None]:
        """Records an error in failure.json, so that a report can tell a failed run from a stopped one."""
        self.failure.unlink(missing_ok=True)
        try:
            yield
        except Exception as error:
            cause = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
            with suppress(OSError):
                write_json(self.failure, {"format": FAILURE_FORMAT, "error": cause})
            raise

    def bind_data(self, record: dict[str, Any]) -> None:
        """Records what the job is made from, and refuses to go on with work made from anything else."""
        if self._has_work():
            stored = self.require_origin(record)
            if self.data.exists() and "settings" in stored:
                return
            # What is lost is written again, and what was never recorded is not made up.
            record = {
                key: value
                for key, value in record.items()
                if key in stored or key not in (*origin.KEYS, "levels")
            }
            record |= stored
        write_json(self._origin, {"format": DATA_FORMAT} | {k: record[k] for k in origin.KEYS if k in record})
        write_json(self.data, {"format": DATA_FORMAT, **record})

    def require_origin(self, record: dict[str, Any]) -> dict[str, Any]:
        """Refuses stored work that was made from other data or code, and writes nothing."""
        stored = self._stored_origin()
        origin.require_same(self.path, stored, record, self.result.exists())
        return stored or {}

    def outside_code(self) -> str | None:
        """The hash of the code that made the stored work, if that was a method from outside carom."""
        with suppress(InputError, OSError, LookupError, TypeError):
            code = read_json(self._origin, DATA_FORMAT)["method_code"]
            if not code["shipped"] and self._has_work():
                return str(code["source"])
        return None

    def has_origin_of(self, other: "RunFolder") -> bool:
        """Whether both jobs record the same data and code."""
        with suppress(OSError):
            return self._origin.read_bytes() == other._origin.read_bytes()
        return False

    @property
    def _origin(self) -> Path:
        """A copy of data.json's hashes, since a user is told to delete that file if it is damaged."""
        return self.path / ".origin.json"

    def _has_work(self) -> bool:
        # An analysis keeps its work in KIND-HASH.json.
        return self.result.exists() or any([*self.path.glob("*.ckpt"), *self.path.glob("*-*.json")])

    def _stored_origin(self) -> dict[str, Any] | None:
        if self.data.exists():
            return read_json(self.data, DATA_FORMAT)
        # Results and measurements describe their data too.
        for path in (self._origin, self.result, *sorted(self.path.glob("*-*.json"))):
            with suppress(InputError, OSError):
                content = read_json(path, RESULT_FORMAT if path == self.result else DATA_FORMAT)
                if "fingerprint" in (described := content.get("data", content)):
                    return {key: described[key] for key in origin.KEYS if key in described}
        return None


def spare_of(checkpoint: Path) -> Path:
    """Where an unfinished run keeps the checkpoint before the latest."""
    return checkpoint.with_suffix(".previous")


def path_part(name: str) -> str:
    """A user's name as one harmless folder name. The hash keeps apart any two that this merges."""
    return re.sub(r"[^\w-]+", "_", name)[:48] or "_"
