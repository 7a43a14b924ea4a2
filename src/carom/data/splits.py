"""DomainBed's split of a domain into its in and out parts."""

import hashlib

import numpy as np
from numpy.typing import NDArray

from carom.errors import require_integer

Indices = NDArray[np.int64]


def domainbed_split(n: int, seed: int, domain_index: int) -> tuple[Indices, Indices]:
    """(in_indices, out_indices) of a domain's n images, as DomainBed draws them for a trial seed.

    The out split is a fifth, rounded down. `domain_index` is the domain's place in the sorted order of
    DomainBed's folder names.
    """
    for name, value in (("n", n), ("seed", seed), ("domain_index", domain_index)):
        require_integer(name, value, least=0)
    digest = hashlib.md5(f"({int(seed)}, {int(domain_index)})".encode(), usedforsecurity=False).hexdigest()
    order = np.random.RandomState(int(digest, 16) % 2**31).permutation(n).astype(np.int64)
    return order[n // 5 :], order[: n // 5]
