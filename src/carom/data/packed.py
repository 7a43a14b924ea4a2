"""Many strings in one buffer."""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any


class PackedStrings(Sequence[str]):
    """Half a list's size. Forked workers share it, where reading a list's strings would copy their pages."""

    def __init__(self, strings: Iterable[str] = ()) -> None:
        self._buffer = bytearray()
        self._bounds = array("q", [0])
        for string in strings:
            self.append(string)

    def append(self, string: str) -> None:
        # A file name that is not UTF-8 reaches Python with surrogates in it.
        self._buffer += string.encode(errors="surrogatepass")
        self._bounds.append(len(self._buffer))

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def __getitem__(self, index: Any) -> Any:
        place = range(len(self))[index]
        if isinstance(place, range):
            return [self[number] for number in place]
        return self._buffer[self._bounds[place] : self._bounds[place + 1]].decode(errors="surrogatepass")

    def __iter__(self) -> Iterator[str]:
        buffer = self._buffer
        return (buffer[start:end].decode(errors="surrogatepass") for start, end in pairwise(self._bounds))
