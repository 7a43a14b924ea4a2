import itertools

import numpy as np
import pytest
import torch

import carom
from carom.errors import InputError
from carom.transfer.mixing.similarity import panda_similarity, spot_similarity, spot_weights
from carom.transfer.mixing.tokens import matching_order, reordered

LABELS = np.arange(120) % 4


def sources(strengths, seed=0):
    random = np.random.RandomState(seed)
    signal = random.randn(4, 10)[LABELS]
    return np.stack([strength * signal + random.randn(120, 10) for strength in strengths])


def variances(*scales):
    return np.array(scales)[:, None] * np.random.RandomState(1).uniform(0.9, 1.1, (len(scales), 30))


@pytest.mark.parametrize("form", ["loo", "plain"])
@pytest.mark.parametrize("planted", [0, 3, 7])
def test_a_planted_source_is_found_among_noise(form, planted):
    features = sources([float(place == planted) for place in range(8)], seed=planted)
    alone = carom.mixture_weights(features, LABELS, h_score=form)
    both = carom.mixture_weights(features, LABELS, variances(*[1] * 8), h_score=form)
    assert (alone.argmax(), both.argmax()) == (planted, planted)
    assert alone[planted] > 0.5


@pytest.mark.parametrize(("form", "power"), [("variance", 1), ("deviation", 0.5)])
def test_the_alignment_term_is_the_spread_of_what_each_source_receives(form, power):
    alpha, given = np.array([0.5, 0.3, 0.2]), variances(1, 4, 2)
    received = (alpha[:, None] ** 2 * given) ** power
    assert float(carom.alignment_loss(alpha, given, form)) == pytest.approx(received.var(0).sum())


@pytest.mark.parametrize("form", ["variance", "deviation"])
def test_alignment_alone_gives_weights_near_the_inverse_deviations(form):
    given = np.array([1.0, 4, 16])[:, None] * np.linspace(1, 2, 5)
    found = carom.mixture_weights(variances=given, alignment=form)
    np.testing.assert_allclose(found, np.array([4, 2, 1]) / 7, atol=2e-3)


def test_weights_change_with_the_alignment_term_and_with_the_data():
    features, given = sources([0.6, 0.3, 0.1]), variances(9, 1, 1)
    firsts = [float(carom.mixture_weights(features, LABELS, given, balance=b)[0]) for b in (0, 1, 10, 100)]
    assert all(more - less > 0.02 for more, less in itertools.pairwise(firsts))
    assert carom.mixture_weights(features, LABELS, variances(1, 9, 1))[0] > firsts[1] + 0.05
    assert carom.mixture_weights(sources([0.1, 0.3, 0.6]), LABELS, given)[0] < firsts[1] - 0.2


@pytest.mark.parametrize("seed", range(3))
def test_no_point_of_a_grid_beats_the_solver(seed):
    features, given = sources([0.5, -0.5, 0.3], seed), variances(3, 1, 2)

    def terms(alpha):
        mixed = np.tensordot(alpha, features, 1)
        return np.array([-float(carom.h_score_loo(mixed, LABELS)), float(carom.alignment_loss(alpha, given))])

    ranges = np.ptp([terms(alpha) for alpha in (*np.eye(3), np.full(3, 1 / 3))], axis=0)
    grid = [np.array([i, j, 16 - i - j]) / 16 for i in range(17) for j in range(17 - i)]
    found = carom.mixture_weights(features, LABELS, given).numpy()
    assert (found.min() >= 0, found.sum()) == (True, pytest.approx(1))
    assert (terms(found) / ranges).sum() <= min((terms(alpha) / ranges).sum() for alpha in grid) + 1e-8


def test_the_terms_units_do_not_count():
    features, given = sources([0.6, 0.3, 0.1]), variances(9, 1, 1)
    scaled = carom.mixture_weights(1e3 * features, LABELS, 1e-9 * given)
    np.testing.assert_allclose(scaled, carom.mixture_weights(features, LABELS, given), atol=1e-4)


def test_sources_that_nothing_tells_apart_are_mixed_uniformly():
    wide = np.random.RandomState(0).randn(4, 12, 20)
    assert carom.mixture_weights(wide, LABELS[:12], h_score="plain").tolist() == [0.25] * 4
    assert carom.mixture_weights(sources([1])[[0, 0]], LABELS).tolist() == [0.5, 0.5]
    assert carom.mixture_weights(sources([1]), LABELS, variances(1)).tolist() == [1]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({}, "features, variances or both"),
        ({"features": sources([1, 1]), "labels": LABELS, "variances": variances(1)}, "same number"),
        ({"features": sources([1])[0], "labels": LABELS}, "sources, samples, width"),
        ({"features": sources([1])}, "labels"),
        ({"variances": -variances(1, 1)}, "below 0"),
        ({"variances": variances(1, 1), "balance": -1}, "balance"),
    ],
)
def test_bad_input_is_named(arguments, cause):
    with pytest.raises(InputError, match=cause):
        carom.mixture_weights(**arguments)


def test_matching_undoes_any_shuffle_of_each_blocks_tokens():
    torch.manual_seed(0)
    prompts = torch.randn(2, 6, 32) + 0.2 * torch.randn(4, 2, 6, 32)
    shuffles = torch.rand(4, 2, 6).argsort()
    shuffles[0] = torch.arange(6)
    shuffled = reordered(prompts, shuffles)
    assert not torch.equal(shuffled, prompts)
    assert torch.equal(reordered(shuffled, matching_order(shuffled)), prompts)


def test_spot_weighs_the_three_nearest_mean_tokens():
    target = torch.tensor([[[2.0, 1], [0, -1]]])
    means = torch.tensor([[3.0, 4], [1, 0], [-1, 0], [4, 3], [5, 12]])
    similarity = spot_similarity(means[:, None, None] + torch.tensor([[1.0], [-1]]), target)
    assert similarity.tolist() == pytest.approx([0.6, 1, -1, 0.8, 5 / 13])
    assert spot_weights(similarity).tolist() == pytest.approx([0.25, 1 / 2.4, 0, 1 / 3, 0])
    assert spot_weights(torch.tensor([0.5, -0.2, -0.1])).tolist() == [1, 0, 0]
    assert spot_weights(torch.tensor([-0.5, -0.2])).tolist() == [0, 1]


def test_panda_compares_what_prompts_add_to_the_features():
    bare = torch.tensor([[5.0, 9], [7, 1]])
    shifted = bare + torch.tensor([[3.0, 4], [-1, 0]])[:, None]
    assert panda_similarity(shifted, bare + torch.tensor([2.0, 0]), bare).tolist() == pytest.approx([0.6, -1])
