"""Fingerprints: a few images' hashes, by which a model's file tells what it was trained on."""

from collections.abc import Collection, Sequence

import numpy as np
from numpy.typing import NDArray

_KEPT = 64
# Unrelated datasets may have the odd image in common.
_SAME_DATA = 0.1


def hashes(digests: NDArray[np.void]) -> set[str]:
    """The images' short hashes. Images that were not read, or are drawn on demand, have none."""
    return {digest.tobytes()[:8].hex() for digest in digests} - {"0" * 16}


def short_hashes(digests: NDArray[np.void]) -> NDArray[np.int64]:
    """The same eight bytes of each digest as `hashes` takes, as a number."""
    return np.ascontiguousarray(digests).view(np.int64)[::2]


def fingerprint_images(digests: NDArray[np.void]) -> list[str]:
    """The least hashes, which are a random sample that does not depend on the images' names or order."""
    # Sorted as bytes first, since a domain may have a million.
    known = digests[digests != np.zeros((), digests.dtype)]
    return sorted(hashes(np.sort(known.view("S16"))[:_KEPT].view("V16")))


def overlaps(fingerprint: Sequence[str], images: Collection[str]) -> bool:
    """Whether a tenth or more of the fingerprint's hashes are among the images."""
    return sum(each in images for each in fingerprint) >= max(1, _SAME_DATA * len(fingerprint))
