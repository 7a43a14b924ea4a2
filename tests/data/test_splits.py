import numpy as np
import pytest

import carom


@pytest.mark.parametrize(
    ("seed", "domain", "n", "first", "total"),
    [
        (0, 0, 2048, [548, 677, 1997, 977, 1553], 403957),
        (0, 3, 3929, [2743, 2083, 2744, 3449, 1159], 1569980),
        (1, 1, 2344, [2104, 1634, 329, 1581, 977], 534128),
    ],
)
@pytest.mark.parametrize("integer", [int, np.int64])
def test_the_split_is_domainbeds(integer, seed, domain, n, first, total):
    in_split, out_split = carom.domainbed_split(integer(n), integer(seed), integer(domain))
    assert (out_split[:5].tolist(), out_split.sum()) == (first, total)
    assert sorted([*in_split, *out_split]) == list(range(n))


def test_the_out_split_is_a_fifth_rounded_down():
    assert [len(carom.domainbed_split(n, 0, 0)[1]) for n in (0, 4, 5, 9, 10)] == [0, 0, 1, 1, 2]


@pytest.mark.parametrize("arguments", [(-1, 0, 0), (10, 0.5, 0), (10, 0, "sketch")])
def test_bad_arguments_are_refused(arguments):
    with pytest.raises(carom.InputError, match="whole number"):
        carom.domainbed_split(*arguments)
