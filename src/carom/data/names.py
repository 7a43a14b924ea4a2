"""Comparing and listing the names that people give to domains, classes and splits."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache

SPLITS = frozenset(
    {"train", "training", "val", "valid", "validation", "crossval", "dev", "test", "testing", "full"}
)


@lru_cache(maxsize=65536)
def spelling_key(name: str) -> str:
    """A key that ignores a name's case, spaces, underscores, Unicode form and hyphens within a word.

    Signs and the gaps between digits count: -1 is not 1, B- is not B, and 1_2 is not 12.
    """
    folded = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", name).casefold())
    spaced = re.sub(r"[\s_]+|(?<=\w)-(?=\w)", " ", folded)
    return re.sub(r"(?<!\d) | (?!\d)", "", spaced)


def composed(name: str) -> str:
    """A name in Unicode's composed form.

    macOS stores an accent apart from its letter, which would change how a name sorts.
    """
    return name if name.isascii() else unicodedata.normalize("NFC", name)


def usual_spellings(counts: Counter[str]) -> dict[str, str]:
    """The commonest spelling of each name, by its key, so that one typo renames nothing."""
    usual: dict[str, str] = {}
    for name in sorted(counts, key=lambda name: (-counts[name], name)):
        usual.setdefault(spelling_key(name), composed(name))
    return usual


def counts_from_one(labels: set[str], others: set[str]) -> bool:
    """Whether the labels are 1 to n, where the others are 0 to n − 1."""
    numbers = [str(number) for number in range(len(labels) + 1)]
    return len(labels) > 1 and labels == {*numbers[1:]} and others == {*numbers[:-1]}


def some(names: Iterable[object], limit: int = 8) -> str:
    listed = [str(name) for name in names]
    return ", ".join(listed[:limit]) + (f" and {len(listed) - limit:,} more" if len(listed) > limit else "")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "es" if noun.endswith("s") else "s")
