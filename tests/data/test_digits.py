from collections import Counter

import numpy as np
from sklearn.linear_model import LogisticRegression

from carom.data import digits


def pixels(domain, indices):
    return np.stack([np.asarray(domain.open(i).convert("L").resize((10, 10))).ravel() / 255 for i in indices])


def test_three_balanced_domains_with_the_synthetic_ones_called_so():
    domains = digits.catalog().domains
    assert [domain.name for domain in domains] == ["handwritten", "synthetic_photo", "synthetic_print"]
    assert all(Counter(domain.labels) == dict.fromkeys(range(10), 60) for domain in domains)


def test_images_are_distinct_and_the_same_every_time():
    for domain in digits.catalog().domains:
        images = [domain.open(index).tobytes() for index in range(600)]
        assert len(set(images)) == 600
        assert domain.open(321).tobytes() == images[321]


def test_the_handwritten_labels_belong_to_their_images():
    domain = digits.catalog().domains[0]
    even, odd = range(0, 600, 2), range(1, 600, 2)
    model = LogisticRegression(max_iter=500).fit(pixels(domain, even), domain.labels[::2])
    assert model.score(pixels(domain, odd), domain.labels[1::2]) > 0.9


def test_no_glyph_serves_two_domains(monkeypatch):
    used, ink = [], digits._ink

    def spy(digit, number):
        used.append((digit, number % len(digits._glyphs()[digit])))
        return ink(digit, number)

    monkeypatch.setattr(digits, "_ink", spy)
    for domain in digits.catalog().domains[:2]:
        for index in range(600):
            domain.open(index)
    assert len(set(used)) == 1200
