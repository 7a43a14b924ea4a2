import numpy as np
import pytest
import torch
import torch.nn.functional as F

import carom
from carom.errors import InputError

FORMS = [carom.h_score, carom.h_score_loo]


def vector():
    i, j = np.ogrid[:12, :3]
    return np.sin(0.7 * (i + 1) * (j + 1)) + 0.5 * np.cos((i % 3 + 1) * (j + 2)), np.arange(12) % 3


def uneven(samples=40, width=6):
    random = np.random.RandomState(0)
    labels = random.choice([2, 5, 9], samples, p=[0.6, 0.3, 0.1])
    return random.randn(samples, width) + 0.2 * labels[:, None] * random.randn(width), labels


def test_the_test_vector():
    assert float(carom.h_score(*vector())) == pytest.approx(1.210698869779, abs=1e-11)
    assert float(carom.h_score_loo(*vector())) == pytest.approx(0.296903588370, abs=1e-11)


@pytest.mark.parametrize(("sign", "scores"), [(1, [0.5, 0.8, 1, 0.8, 0.5]), (-1, [0.5, 0.2, 0, 0.2, 0.5])])
def test_h_of_a_mix_is_neither_convex_nor_concave(sign, scores):
    s, e = np.array([[1.0, 1, -1, -1], [1, -1, 1, -1]])[..., None]
    mixes = [(1 - w) * (s + e) + w * sign * (s - e) for w in (0, 0.25, 0.5, 0.75, 1)]
    assert [float(carom.h_score(mix, [0, 0, 1, 1])) for mix in mixes] == pytest.approx(scores)


def test_h_weighs_classes_by_their_frequency():
    x, labels = uneven()
    means = np.stack([x[labels == label].mean(0) for label in labels])
    assert float(carom.h_score(x, labels)) == pytest.approx(
        np.trace(np.linalg.solve(np.cov(x.T), np.cov(means.T)))
    )


@pytest.mark.parametrize("width", [6, 60])
def test_the_leave_one_out_form_equals_refitting_without_each_sample(width):
    x, labels = uneven(width=width)
    members = labels[:, None] == np.unique(labels)
    targets, ridge = (
        (members - members.mean(0)) / np.sqrt(members.mean(0)),
        ((x - x.mean(0)) ** 2).sum() / width,
    )
    errors = []
    for out in range(len(x)):
        rest, wanted = np.delete(x, out, 0), np.delete(targets, out, 0)
        centred = rest - rest.mean(0)
        slopes = np.linalg.solve(centred.T @ centred + ridge * np.eye(width), centred.T @ wanted)
        errors.append(targets[out] - wanted.mean(0) - (x[out] - rest.mean(0)) @ slopes)
    assert float(carom.h_score_loo(x, labels)) == pytest.approx(2 - np.square(errors).sum(1).mean())


@pytest.mark.parametrize("width", [50, 150, 300])
def test_noise_has_a_floor_in_the_plain_form_only(width):
    noise, labels = np.random.RandomState(0).randn(200, width), np.arange(200) % 20
    assert float(carom.h_score(noise, labels)) == pytest.approx(19 * min(width, 199) / 199, abs=0.4)
    assert float(carom.h_score_loo(noise, labels)) < 0


def test_layer_norms_null_direction_is_no_feature():
    x, labels = uneven(width=16)
    exact = F.layer_norm(torch.tensor(x), [16])
    wanted = float(carom.h_score(exact[:, 1:], labels))
    assert float(carom.h_score(F.layer_norm(torch.tensor(x).float(), [16]), labels)) == pytest.approx(
        wanted, rel=1e-4
    )


@pytest.mark.parametrize("form", FORMS)
def test_scale_and_offset_do_not_count_and_the_gradient_is_right(form):
    x, labels = vector()
    assert float(form(1e-3 * x + 7, labels)) == pytest.approx(float(form(x.tolist(), labels.tolist())))
    assert torch.autograd.gradcheck(lambda f: form(f, labels), torch.tensor(x, requires_grad=True))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("features", "labels", "cause"),
    [
        ([1.0, 2.0], [0, 1], "shape"),
        ([[1.0], [float("nan")]], [0, 1], "NaN"),
        ([[1.0], [2.0]], [0, 1, 1], "one a sample"),
        ([[1.0], [2.0]], [0, 0.5], "fractions"),
        ([[1.0], [2.0, 3.0]], [0, 1], "rows of one length"),
    ],
)
def test_bad_input_is_named(form, features, labels, cause):
    with pytest.raises(InputError, match=cause):
        form(features, labels)
