"""The random-subspace theory, against sampled subspaces and 60-digit arithmetic."""

import mpmath
import numpy as np
import pytest
from scipy import stats

import carom

SIZES = [(1, 2), (2, 3), (10, 50), (59, 61), (60, 61), (10, 95_751), (1, 10**9), (10, 10**9)]
SIZES += [(5 * 10**8, 10**9), (10**9 - 1, 10**9)]


def sampled_cosines(n, N, start, draws=6000):
    """Projects onto the span of Gaussian vectors, and so assumes nothing of the Beta law."""
    spans = np.random.default_rng(0).standard_normal((draws, N, n))
    vector = np.zeros(N)
    vector[:2] = start or 0, np.sqrt(1 - (start or 0) ** 2)
    if start is not None:
        spans[:, :, 0] = np.eye(N)[0]
    return np.linalg.norm(vector @ np.linalg.qr(spans).Q, axis=1)


@pytest.mark.parametrize(
    ("n", "N", "start"), [(1, 3, None), (5, 40, None), (10, 200, None), (2, 30, 0.0), (10, 200, -0.4)]
)
def test_sampled_subspaces_follow_the_law(n, N, start):
    law, cosines = carom.RandomCosine(n, N, start), sampled_cosines(n, N, start)
    error = np.sqrt(law.variance / len(cosines))
    assert cosines.mean() == pytest.approx(law.mean, abs=4 * error)
    assert cosines.var() == pytest.approx(law.variance, rel=0.08)
    assert stats.kstest(cosines, np.vectorize(lambda cosine: 1 - law.tail(cosine))).pvalue > 0.001
    inside = (law.quantile(0.05) <= cosines) & (cosines <= law.quantile(0.95))
    assert inside.mean() == pytest.approx(0.9, abs=0.015)
    if start is not None:
        assert cosines.mean() <= abs(start) + carom.random_subspace_gain(n, N) + 4 * error


@pytest.mark.parametrize(("n", "N"), SIZES)
def test_mean_and_variance_keep_their_digits(n, N):
    with mpmath.workdps(60):
        a, c = mpmath.mpf(n) / 2, mpmath.mpf(N) / 2
        mean = mpmath.gammaprod([a + 0.5, c], [a, c + 0.5])
        variance = a / c - mean**2
    law = carom.RandomCosine(n, N)
    assert law.mean == pytest.approx(float(mean), rel=1e-13, abs=0)
    assert law.variance == pytest.approx(float(variance), rel=1e-10, abs=0)
    assert carom.random_subspace_gain(n + 1, N + 1) == law.mean


@pytest.mark.parametrize("N", [50, 95_751, 10**9])
def test_far_tails_and_quantiles_match_the_closed_form_for_a_plane(N):
    law = carom.RandomCosine(2, N)
    for tail in (0.5, 1e-3, 1e-100):
        cosine = np.sqrt(-np.expm1(np.log(tail) / (N / 2 - 1)))
        assert law.tail(cosine) == pytest.approx(tail, rel=1e-6, abs=0)
        if tail > 1e-9:
            assert law.quantile(1 - tail) == pytest.approx(cosine, rel=1e-7)


def test_a_known_direction_leaves_a_tiny_rise_its_digits():
    """For large N the rise is (1 − c²)·χ²ₙ₋₁ / (2cN)."""
    law, scale = carom.RandomCosine(10, 10**9, 0.5), 0.75 / 10**9
    assert law.mean - 0.5 == pytest.approx(9 * scale, rel=1e-5, abs=0)
    assert law.variance == pytest.approx(18 * scale**2, rel=1e-5, abs=0)


@pytest.mark.parametrize(("n", "N", "start", "cosine"), [(1, 9, -0.3, 0.3), (9, 9, None, 1), (4, 9, 1, 1)])
def test_where_nothing_is_left_to_chance(n, N, start, cosine):
    law = carom.RandomCosine(n, N, start)
    assert (law.mean, law.variance, law.quantile(0.1)) == (cosine, 0, cosine)
    assert (law.tail(cosine), law.tail(cosine + 0.01)) == (1, 0)


def test_the_gain_is_nothing_at_one_dimension_and_all_at_N():
    assert (carom.random_subspace_gain(1, 1000), carom.random_subspace_gain(7, 7)) == (0, 1)


@pytest.mark.parametrize(("n", "N"), [(0, 5), (6, 5), (2.5, 5), (2, None), (2, 10**17)])
def test_impossible_dimensions_are_refused(n, N):
    with pytest.raises(carom.InputError):
        carom.random_subspace_gain(n, N)


@pytest.mark.slow
def test_table_1_comes_from_the_models_and_corrects_office_home(command):
    rows = {row[0]: row[2:] for row in map(str.split, command("theory").out.splitlines()[3:])}
    published = {
        "vlcs": ("94,725", "9.48e-03", "249,605", "5.84e-03"),
        "pacs": ("95,751", "9.43e-03", "251,143", "5.82e-03"),
        "office_home": ("125,505", "8.24e-03", "295,745", "5.37e-03"),
        "terra_incognita": ("97,290", "9.36e-03", "253,450", "5.80e-03"),
        "domain_net": ("269,145", "5.62e-03", "511,065", "4.08e-03"),
    }
    assert rows == {name: [*row[:2], *row] for name, row in published.items()}


def test_the_command_gives_the_law_for_any_size(command):
    assert "9.7535e-05" in command("theory", "-N", "1e9").out
    assert "0.50943\n" in command("theory", "-N", "95,751", "--start", "0.5").out
    assert "does not fit" in command("theory", "-N", "5").err
