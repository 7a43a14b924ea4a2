"""What a scan found, put into words and records."""

import hashlib
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from carom.data.catalog import Catalog, Domain
from carom.data.names import counted, some
from carom.data.scan import Scan

_SHOWN = 10


@dataclass(frozen=True)
class Findings:
    catalog: Catalog
    scans: dict[str, Scan]

    @cached_property
    def content(self) -> str:
        """A hash of the bytes of every image that was scanned."""
        digest = hashlib.sha256()
        for found in self.scans.values():
            digest.update(found.digests.tobytes())
        return digest.hexdigest()[:16]

    @cached_property
    def unreadable(self) -> list[str]:
        """A line `file: reason` for each unreadable image."""
        return [
            f"{self.describe(name, index)}: {reason}"
            for name, found in self.scans.items()
            for index, reason in sorted(found.unreadable.items())
        ]

    @cached_property
    def damaged(self) -> list[str]:
        return [self.describe(name, index) for name, found in self.scans.items() for index in found.damaged]

    @cached_property
    def duplicates(self) -> list[list[tuple[str, int]]]:
        """Groups of (domain, index) with the same bytes, where a group reaches into several domains."""
        digests = np.concatenate([np.unique(found.digests[found.readable]) for found in self.scans.values()])
        values, counts = np.unique(digests, return_counts=True)
        groups: dict[bytes, list[tuple[str, int]]] = {}
        for name, found in self.scans.items():
            for index in np.flatnonzero(np.isin(found.digests, values[counts > 1])).tolist():
                groups.setdefault(found.digests[index].tobytes(), []).append((name, index))
        return list(groups.values())

    @property
    def repeats(self) -> dict[str, int]:
        """How many of each domain's images repeat another of its own, and so may cross its split."""
        digests = {name: found.digests[found.readable] for name, found in self.scans.items()}
        return {name: count for name, own in digests.items() if (count := len(own) - len(np.unique(own)))}

    def describe(self, name: str, index: int) -> str:
        [files] = (domain.files for domain in self.catalog.domains if domain.name == name)
        assert files is not None
        return files.describe(index)

    def skipped(self, domain: Domain) -> list[str]:
        return [domain.keys[index] for index in sorted(self.scans[domain.name].unreadable)]

    def listing(self, rest: str = "") -> str:
        lines = "".join(f"\n  {line}" for line in self.unreadable[:_SHOWN])
        if (more := len(self.unreadable) - _SHOWN) > 0:
            lines += f"\n  and {more:,} more{rest}"
        return f"{counted(len(self.unreadable), 'image')} cannot be read:{lines}"

    def refusal(self) -> str:
        return (
            f"{self.listing(', which `carom data check --all` lists')}\nReplace them with good copies, or "
            "pass dataset.skip_unreadable=true to leave them out. Deleting one changes its domain's split."
        )

    def notes(self, target: str) -> list[str]:
        """The warnings for a run that holds out `target`."""
        notes = [
            f"{doing} {counted(len(files), noun)}: {some(files, 3)}."
            for doing, noun, files in (
                ("Leaving out", "unreadable image", self.unreadable),
                ("Reading what there is of", "damaged image", self.damaged),
            )
            if files
        ]
        if shared := Counter(name for group in self.duplicates for name, _ in group)[target]:
            notes.append(
                f"The source domains hold exact copies of {counted(shared, 'image')} of {target}, which may "
                "flatter its accuracy. `carom data check` lists them."
            )
        return notes
