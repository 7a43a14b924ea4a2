"""A dataset as its config describes it: where it lies and what its domains are called."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from carom.data import digits, folders
from carom.data.catalog import Catalog, spelling_key
from carom.errors import InputError, require_flag


@dataclass(frozen=True)
class DataSource:
    """`domains` are in DomainBed's order, or None to take the root's folders. `aliases` map to them."""

    name: str
    root: str | None = None
    domains: Sequence[str] | None = None
    aliases: dict[str, str] = field(default_factory=dict)
    classes: int | None = None
    flip: bool = True
    builtin: bool = False

    def __post_init__(self) -> None:
        require_flag("dataset.flip", self.flip)

    def domain_names(self) -> list[str]:
        """Checks that the domains are there, without listing their images."""
        return list(digits.DOMAINS if self.builtin else self._folders())

    def resolve_domain(self, spelling: str) -> str:
        names = self.domain_names()
        for name in names:
            if spelling_key(spelling) in self._spellings(name):
                return name
        raise InputError(f"{self.name} has no domain {spelling!r}. Its domains are {', '.join(names)}.")

    def catalog(self) -> Catalog:
        return digits.catalog() if self.builtin else folders.catalog(self._folders(), self.classes)

    def _spellings(self, name: str) -> set[str]:
        return {spelling_key(name), *(spelling_key(a) for a, meant in self.aliases.items() if meant == name)}

    def _folders(self) -> dict[str, Path]:
        if self.root is None:
            raise InputError("Pass dataset.root=PATH, a folder laid out as <domain>/<class>/<image>.")
        root = Path(self.root).expanduser()
        if not root.is_dir():
            raise InputError(
                f"The dataset {self.name} is not at {root.absolute()}, and carom cannot download it. Put it "
                "there as <domain>/<class>/<image>, or say where it is: data_dir (or CAROM_DATA) names the "
                "folder that holds datasets, and dataset.root this dataset's own folder."
            )
        present = folders.subfolders(root)
        found = {}
        for name in self.domains or [folder.name for folder in present]:
            matches = [folder for folder in present if spelling_key(folder.name) in self._spellings(name)]
            if not matches:
                holds = ", ".join(folder.name for folder in present[:12]) or "no folders"
                raise InputError(
                    f"{root} has no folder for the domain {name!r}; it holds {holds}. "
                    "Set dataset.root to the folder that holds the domains."
                )
            if len(matches) > 1:
                raise InputError(f"{matches[0]} and {matches[1]} are both the domain {name!r}. Keep one.")
            if not folders.subfolders(matches[0]):
                raise InputError(
                    f"The domain {matches[0]} has no class folders. Under {root}, the layout must be "
                    "<domain>/<class>/<image>."
                )
            found[name] = matches[0]
        if len(found) < 2:
            raise InputError(f"{root} must hold at least two domains, as <domain>/<class>/<image>.")
        return found
