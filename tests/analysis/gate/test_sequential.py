"""The gate's error rates and its savings, in seeded simulations."""

import math

import numpy as np
import pytest
from scipy import stats

from hrleval.analysis.gate.sequential import ErrorRates, bounds_of_lead, bounds_of_mean, lower_bound
from hrleval.evaluation.looks import LAST, episodes_at, share_of_error

TRIALS = 500


def looks(ceiling, cases=0):
    return sorted({episodes_at(look, ceiling, cases) for look in range(LAST)})


def play(bounds, limit, ceiling, checks=1):
    """The verdict, and the episodes that it took. `bounds` gives those of the first n."""
    for n in looks(ceiling):
        low, high = bounds(n, ErrorRates.at(n if n < ceiling else None, checks))
        if high < limit or low >= limit:
            return "below" if high < limit else "above", n
    return "unsure", ceiling


def simulate(ours, theirs, ceiling, margin=0, is_rate=False, contenders=1, is_strict=False):
    """The share of gates in which any contender got each verdict, and the mean episodes."""
    random, verdicts, episodes = np.random.default_rng(0), [], []
    for _ in range(TRIALS):
        base, found = theirs(random, ceiling), set()
        for _ in range(contenders):
            own = ours(random, ceiling)

            def bounds(n, rates, own=own, base=base):
                return bounds_of_lead(own[:n], base[:n], margin, rates, is_rate, is_strict)

            verdict, n = play(bounds, -margin, ceiling, contenders)
            found.add(verdict)
            episodes.append(n)
        verdicts.append(found)
    shares = {kind: np.mean([kind in found for found in verdicts]) for kind in ("below", "above")}
    return shares | {"episodes": np.mean(episodes)}


def normal(mean, std):
    return lambda random, n: random.normal(mean, std, n)


def falling(chance, score, std):
    return lambda random, n: random.normal(score, std, n) * (random.random(n) >= chance)


def flags(rate):
    return falling(1 - rate, 1, 0)


def lognormal(random, n):
    return random.lognormal(0, 1.5, n)


EQUAL_MEANS = {
    "normal": (normal(1000, 10), normal(1000, 10), {}),
    "skewed": (lognormal, lognormal, {}),
    "rare failures": (falling(0.03, 500, 0), falling(0.03, 500, 0), {}),
    "flags": (flags(0.5), flags(0.5), {"is_rate": True}),
    "flags at the margin": (flags(0.9), flags(0.95), {"is_rate": True, "margin": 0.05}),
    "skewed against steady": (lambda random, n: random.exponential(1, n), normal(1, 0), {}),
    "steady against rare failures": (normal(3395, 5), falling(0.03, 3500, 5), {}),
    "rare failures against steady": (falling(0.03, 3500, 5), normal(3395, 5), {}),
    "no spread at the margin": (falling(0.02, 500, 0), normal(500, 0), {"margin": 10}),
    "no score at the margin": (normal(0, 0), falling(0.95, 1, 0), {"margin": 0.05}),
}


@pytest.mark.parametrize("case", EQUAL_MEANS)
def test_neither_verdict_is_wrong_more_than_5_percent_of_the_time(case):
    ours, theirs, settings = EQUAL_MEANS[case]
    found = simulate(ours, theirs, ceiling=300, **settings)
    assert found["below"] <= 0.05
    assert found["above"] <= 0.05


@pytest.mark.parametrize(("chance", "margin"), [(0.03, 0), (0.05, 10)])
def test_a_strict_gate_does_not_pass_a_lead_that_rare_failures_undo(chance, margin):
    ours, theirs = falling(chance, 3500, 75), normal(3395, 75)
    assert simulate(ours, theirs, 300, margin, is_strict=True)["above"] <= 0.05


def test_a_strict_gate_still_stops_early_for_a_large_lead():
    found = simulate(normal(2000, 75), normal(1000, 75), ceiling=300, is_strict=True)
    assert (found["above"], found["episodes"]) == (1, 20)


def test_several_equal_contenders_together_fail_at_most_5_percent_of_gates():
    assert simulate(normal(0, 1), normal(0, 1), ceiling=100, contenders=5)["below"] <= 0.05


@pytest.mark.parametrize(("lead", "verdict"), [(-1, "below"), (1, "above")])
def test_one_standard_deviation_takes_under_half_of_a_fixed_test_for_a_third(lead, verdict):
    # The smallest such test: one-sided at 5%, with a power of 80%, and with a known variance.
    fixed = math.ceil((3 * (stats.norm.ppf(0.95) + stats.norm.ppf(0.8))) ** 2)
    found = simulate(normal(1000 + lead, 0.5**0.5), normal(1000, 0.5**0.5), ceiling=fixed)
    assert found[verdict] > 0.99
    assert found["episodes"] <= fixed / 2


@pytest.mark.parametrize(
    ("scores", "floor", "is_rate"),
    [(flags(0.9), 0.9, True), (falling(0.03, 3500, 5), 3395, False), (flags(0.05), 0.05, False)],
)
def test_a_mean_at_its_floor_is_seldom_surely_on_either_side(scores, floor, is_rate):
    random, verdicts = np.random.default_rng(0), []
    for own in (scores(random, 300) for _ in range(TRIALS)):

        def bounds(n, rates, own=own):
            return bounds_of_mean(own[:n], floor, rates, is_rate)

        verdicts.append(play(bounds, floor, 300)[0])
    assert max(verdicts.count("below"), verdicts.count("above")) <= 0.05 * TRIALS


@pytest.mark.parametrize(("successes", "n"), [(0, 10), (7, 20), (50, 50)])
def test_the_bound_on_flags_is_clopper_and_pearsons(successes, n):
    expected = stats.binomtest(successes, n).proportion_ci(0.95, "exact").low
    assert lower_bound((np.arange(n) < successes) * 1.0, 0, 0.025) == pytest.approx(expected)


@pytest.mark.parametrize("cases", [0, 7, 50])
def test_any_number_of_looks_uses_at_most_half_of_the_error_rate(cases):
    early = looks(100_000_000, cases)[:-1]
    assert sum(map(share_of_error, early)) <= 0.5
    assert not any(n % max(cases, 1) for n in early)
