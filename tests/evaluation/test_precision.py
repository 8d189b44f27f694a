import numpy as np
import pytest

import hrleval
from hrleval.agents.random import Random
from hrleval.evaluation.intervals import mean_interval, rate_interval
from hrleval.evaluation.precision import FIRST_ROUND, next_round
from tests.toys import Countdown

LAWS = {
    "normal": (lambda random, n: random.normal(size=n), 0, 0.12),
    "skewed": (lambda random, n: random.exponential(size=n), 1, 0.1),
    "rare falls": (
        lambda random, n: 15 * (random.random(n) > 0.1) + random.normal(size=n),
        13.5,
        0.5,
    ),
    "success": (lambda random, n: random.random(n) < 0.9, 0.9, 0.04),
}


def run(**settings):
    return hrleval.evaluate(
        Random(), Countdown(), **{"episodes": 5000, "precision": 0.3} | settings
    )


@pytest.mark.parametrize("law", LAWS)
def test_the_interval_at_the_stop_covers_the_truth(law):
    draw, truth, precision = LAWS[law]
    random, covered = np.random.default_rng(0), []
    for _ in range(2000):
        values, played, wanted = draw(random, 2000), 0, FIRST_ROUND
        while wanted > played:
            played, seen = wanted, values[:wanted]
            found = rate_interval(seen.sum(), played) if law == "success" else mean_interval(seen)
            wanted = next_round(played, (found.high - found.low) / 2, precision, len(values))
        covered.append(found.low <= truth <= found.high)
    print(f"{law}: {np.mean(covered):.3f}")
    assert 0.93 <= np.mean(covered) <= 0.97


def test_it_stops_once_narrow_enough_at_the_same_row_for_any_batch():
    result = run(num_envs=256)
    low, high = result.summary["return_ci"]
    assert (high - low) / 2 <= 0.3
    assert FIRST_ROUND < len(result.episodes) < 500
    assert result.summary["complete"]
    assert result.summary["precision_reached"]
    assert run(num_envs=3).episodes.equals(result.episodes)


def test_a_resumed_run_stops_at_the_same_row(tmp_path):
    whole = run(folder=tmp_path).episodes
    lines = (tmp_path / "episodes.csv").read_text().splitlines(keepends=True)
    (tmp_path / "episodes.csv").write_text("".join(lines[:70] + lines[90:100]))
    assert run(folder=tmp_path, resume=True).episodes.equals(whole)


def test_episodes_is_the_most_that_is_played():
    summary = run(episodes=100, precision=0.01).summary
    assert (summary["episodes"], summary["precision_reached"]) == (100, False)
