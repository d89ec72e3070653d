from math import inf, isnan

import numpy as np
import pytest
from scipy import stats

from memefield.analysis.statistics import BySeed, compute_interval
from memefield.reports.claims import Check, Claim


def build_values(*values):
    return BySeed(enumerate(values))


def test_arithmetic_pairs_by_seed_and_drops_missing_values():
    first = BySeed([(3, 30), (1, 10), (2, 20), (4, None), (5, float("nan"))])
    second = BySeed([(2, 0), (3, 3), (4, 4), (5, 5)])
    assert (first - second).values == {2: 20, 3: 27}
    assert (first / second).values == {3: 10}


def test_one_seed_has_a_mean_and_no_interval():
    mean, low, high = build_values(4).estimate()
    assert mean == 4
    assert isnan(low)
    assert isnan(high)


def test_arithmetic_keeps_labels_of_both_operands():
    assert (BySeed(labels=["a"]) / BySeed(labels=["b"]) * 2).labels == {"a", "b"}


@pytest.mark.parametrize("seed_count", [2, 3, 30])
def test_interval_equals_student_t_interval(seed_count):
    values = np.random.default_rng(1).normal(size=seed_count)
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert build_values(*values).estimate()[1:] == pytest.approx(expected)


@pytest.mark.parametrize("seed_count", [2, 3, 4, 5, 8, 15, 30, 200])
def test_interval_coverage_is_95_percent_at_every_seed_count(seed_count):
    rng, shape = np.random.default_rng(2), (seed_count, 10_000)
    # Each seed draws a success probability from Beta(60, 30), and plays 1,500 games.
    rates = rng.binomial(1500, rng.beta(60, 30, shape)) / 1500
    for values, true_mean, bounds in (
        (rng.normal(size=shape), 0, (-inf, inf)),
        (rates, 2 / 3, (0, 1)),
    ):
        _, low, high = compute_interval(values, bounds)
        assert np.mean((low <= true_mean) & (true_mean <= high)) == pytest.approx(0.95, abs=0.01)


def test_interval_is_clipped_to_bounds():
    assert BySeed(enumerate([60, 90]), bounds=(0, 100)).estimate() == (75, 0, 100)


@pytest.mark.parametrize(
    ("check", "verdict"),
    [
        (Check("", build_values(1, 2, 3, 2, 1)), "holds"),
        (Check("", build_values(-1, -2, -3, -2, -1)), "does not hold"),
        (Check("", build_values(-2, 2, -3, 3, 1)), "undecided"),
        (Check("", build_values(0, 0, 0, 0, 0)), "does not hold"),
        (Check("", build_values(9, 9, 9, 9)), "undecided"),
        (Check("", build_values()), "not tested"),
        (Check("", build_values(0, 0, 0, 0, 0), untested_reason="it never came on"), "not tested"),
        (Check("", build_values(1, 2, 3, 2, 1), -5, 5), "holds"),
        (Check("", build_values(6, 7, 8, 7, 6), -5, 5), "does not hold"),
        (Check("", build_values(4, 5, 6, 5, 4), -5, 5), "undecided"),
        (Check("", build_values(99, 99, 99, 99, 100), 99, every_seed=True), "holds"),
        (Check("", build_values(*[100] * 29, 98), 99, every_seed=True), "does not hold"),
        (Check("", build_values(98), 99, every_seed=True), "does not hold"),
    ],
)
def test_check_verdict_follows_documented_rule(check, verdict):
    assert check.verdict == verdict


def test_claim_has_verdict_of_its_weakest_check():
    passing, undecided, failing = (
        Check("", build_values(*[value] * seed_count))
        for value, seed_count in ((1, 5), (1, 1), (-1, 5))
    )
    missing = Check("", build_values())
    claims = ([passing] * 2, [passing, undecided], [undecided, missing], [missing, failing])
    verdicts = [Claim("", "", checks).verdict for checks in claims]
    assert verdicts == ["holds", "undecided", "not tested", "does not hold"]
