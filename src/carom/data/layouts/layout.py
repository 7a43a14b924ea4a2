"""What every reader gives: the samples of each domain, in any order, under the names that it found."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import NamedTuple

from carom.data.names import SPLITS, spelling_key, usual_spellings
from carom.data.store import Store

MAX_ROWS = 5_000_000
# For those who bring one domain to a command that holds one out.
USE_FIT = "To train on one domain, use `carom fit`."

_SPLIT = rf"(?:(?:train|val|test)\d*)+|{'|'.join(sorted(SPLITS))}"
_SPLIT_AFFIX = rf"(?:{_SPLIT})(?:[\W_]*(?:set|data|images|split))?"
_SPLIT_NAME = re.compile(rf"^{_SPLIT_AFFIX}(?:[\W_]+|$)|[\W_]+{_SPLIT_AFFIX}$", re.IGNORECASE)


class Entry(NamedTuple):
    """One image: its class (`kind`), its `name`, and its `place` in the store.

    `name` is what the image's path would be below its class folder. It decides the order.
    """

    kind: str
    name: str
    place: str


@dataclass
class Layout:
    """A dataset as one reader found it. A domain's entries are listed on demand, which may add to `notes`."""

    name: str
    found: str
    store: Store
    domains: dict[str, Callable[[], Iterable[Entry]]]
    notes: list[str] = field(default_factory=list)


def by_domain(rows: dict[str, list[Entry]]) -> dict[str, Callable[[], Iterable[Entry]]]:
    """Joins the spellings of each domain in a table's column."""
    usual = usual_spellings(Counter({name: len(entries) for name, entries in rows.items()}))
    groups: dict[str, list[list[Entry]]] = {name: [] for name in sorted(usual.values())}
    for name, entries in rows.items():
        groups[usual[spelling_key(name)]].append(entries)
    return {name: partial(chain, *lists) for name, lists in groups.items()}


def without_split(name: str) -> str:
    """A name less the split that it starts or ends with: seg for seg_train, and nothing for train2017."""
    return _SPLIT_NAME.sub("", name, count=1)


def name_below(kind: str, parts: Sequence[str]) -> str:
    """The name that a tree of the same files would give to the image at this path."""
    key = spelling_key(kind)
    for depth in range(len(parts) - 2, -1, -1):
        if spelling_key(parts[depth]) == key:
            return "/".join(parts[depth + 1 :])
    return parts[-1]
