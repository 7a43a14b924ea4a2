import random

import pytest
import torch

from carom.methods.diwa import DiWA
from carom.methods.swad import SWAD, Valley

DEFAULT = SWAD(start_patience=3, end_patience=6, tolerance=0.3, eval_every=100)


def averaged(losses, rule=DEFAULT):
    """The segments in the average. Each is a unit vector, and the n-th lasts n + 1 steps."""
    valley, step = Valley(), 0
    for number, (loss, vector) in enumerate(zip(losses, torch.eye(len(losses)), strict=True)):
        valley.add((loss, step + 1, step := step + number + 1, vector), rule)
        assert len(valley.undecided) <= max(rule.start_patience, rule.end_patience)
    first, last, mean = valley.average()
    inside = mean.nonzero().flatten()
    torch.testing.assert_close(mean[inside].double(), (inside.double() + 1) / (last - first + 1))
    return inside.tolist()


def by_the_rule(losses, rule):
    ns, ne = rule.start_patience, rule.end_patience
    starts = [s for s in range(len(losses) - ns + 1) if losses[s] == min(losses[s : s + ns])]
    if not starts:
        return [len(losses) - 1]
    ceiling = (1 + rule.tolerance) * sum(losses[starts[0] : starts[0] + ns]) / ns
    ends = [e for e in range(starts[0], len(losses) - ne + 1) if min(losses[e : e + ne]) > ceiling]
    return list(range(starts[0], ends[0] if ends else len(losses)))


def test_the_worked_example():
    assert averaged([2, 1, 0.6, 0.5, 0.45, 0.4, 0.42, 0.44, 0.46, 0.5, *[0.6] * 7]) == [5, 6, 7, 8, 9]


def test_a_loss_that_keeps_falling_gives_the_last_segment():
    assert averaged([5, 4, 3, 2, 1]) == [4]


def test_the_running_valley_is_the_one_that_the_whole_curve_gives():
    for seed in range(300):
        draw = random.Random(seed)
        rule = SWAD(draw.randint(1, 5), draw.randint(1, 4), draw.uniform(0.01, 0.5), 1)
        losses = [draw.uniform(0.2, 1) + 0.02 * (n - 6) ** 2 for n in range(draw.randint(1, 20))]
        assert averaged(losses, rule) == by_the_rule(losses, rule), seed


@pytest.mark.parametrize(
    ("steps", "count", "last"), [(5001, 50, [4900, 5001]), (200, 15, [182, 200]), (29, 29, [28, 29])]
)
def test_any_budget_gets_fifteen_segments_and_no_stub(steps, count, last):
    ends = [step for step in range(1, steps + 1) if DEFAULT.ends_segment(step, steps)]
    assert (len(ends), ends[-2:]) == (count, last)


@pytest.mark.parametrize(("greedy", "mean", "kept"), [(False, 3.0, [0, 1, 2, 3]), (True, 1.0, [0, 2, 3])])
def test_diwa_keeps_a_run_unless_validation_drops(greedy, mean, kept):
    points = torch.tensor([[2.0], [9.0], [0.0], [1.0]])
    found, members = DiWA(["erm"], greedy).average(points, lambda point: -abs(float(point)))
    assert (float(found), members) == (pytest.approx(mean), kept)
