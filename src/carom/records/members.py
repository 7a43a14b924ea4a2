"""The finished runs that DiWA averages."""

from collections.abc import Collection
from typing import Any, NamedTuple

from carom.records.folder import RunFolder
from carom.records.identity import digest, setting_of, start_of
from carom.records.result import Result, read_result


class Member(NamedTuple):
    folder: RunFolder
    result: Result

    @property
    def setting(self) -> str:
        return digest(setting_of(self.result.settings))


def find_members(folder: RunFolder, settings: dict[str, Any], methods: Collection[str]) -> tuple[Member, ...]:
    """One run for each setting of the methods that shares this run's start. The best on validation first."""
    runs = (Member(neighbour, read_result(neighbour.result)) for neighbour in folder.neighbours())
    members = {
        run.setting: run
        for run in runs
        if run.result.method in methods
        and run.result.uses_target == "none"
        and start_of(run.result.settings) == start_of(settings)
    }
    return tuple(sorted(members.values(), key=lambda run: (-run.result.source_accuracy, run.setting)))
