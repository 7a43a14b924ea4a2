"""Which of a table's columns hold the path, the label and the domain."""

import re
from collections.abc import Iterable

from carom.data.names import spelling_key

# Where a table has several of a role's names, the earliest here wins.
_NAMES = {
    "path": ("path", "filepath", "imagepath", "imgpath", "file", "filename", "image", "img"),
    "label": ("label", "class", "classname", "labelname", "category"),
    "domain": ("domain", "domainname", "environment", "env"),
}
ROLES = tuple(_NAMES)
_LIKE_DOMAINS = ("site", "location", "camera", "hospital", "center", "centre", "scanner", "source")


def find_columns(header: Iterable[str]) -> dict[str, str]:
    """The header's name for each role that it fills."""
    names = {spelling_key(name.strip().lstrip("#").rstrip(":")): name for name in header}
    found = {role: [names[key] for key in keys if key in names] for role, keys in _NAMES.items()}
    return {role: matches[0] for role, matches in found.items() if matches}


def domain_hints(table: object, header: Iterable[str]) -> list[str]:
    """A note, if a table without a domain column has one that may be meant as such."""
    return [
        f"{table} is read as one domain. If its column {name.strip()!r} holds the domains, name it domain."
        for name in header
        if spelling_key(name).startswith(_LIKE_DOMAINS)
    ][:1]


def cell_text(value: object) -> str:
    """A label or domain as text. A spreadsheet or pandas writes the class 3 as 3.0."""
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        return str(value).lower() if isinstance(value, bool) else ""
    if value != value:
        return ""
    text = str(value).strip()
    return text[:-2] if text.endswith(".0") and re.fullmatch(r"-?\d+\.0", text) else text
