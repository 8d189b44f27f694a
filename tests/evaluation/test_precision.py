import numpy as np
import pandas as pd
import pytest

import hrleval
from hrleval.agents.random import Random
from hrleval.evaluation.precision import FIRST_ROUND, is_reached, next_stop
from hrleval.evaluation.summary import Labels, estimate
from tests.toys import Countdown

LIMIT = 20_000


def failing(rate, usual=500, noise=0):
    """Scores that are `usual` but for a rare loss of 480, and their true mean."""

    def draw(random):
        return usual - 480.0 * (random.random(LIMIT) < rate) + random.normal(0, noise, LIMIT)

    return draw, usual - 480 * rate


LAWS = {
    "normal": (lambda random: random.normal(size=LIMIT), 0, 0.08),
    "skewed": (lambda random: random.exponential(size=LIMIT), 1, 0.08),
    "success": (lambda random: random.random(LIMIT) < 0.9, 0.9, 0.04),
    "1% fail": (*failing(0.01), 1),
    "2% fail": (*failing(0.02), 1),
    "5% fail": (*failing(0.05), 1),
    "0.3% fail": (*failing(0.003), 1),
    "1% fail, loose precision": (*failing(0.01), 20),
    "1% fail, noisy scores around zero": (*failing(0.01, usual=0, noise=2), 1),
}


def rows_of(scores):
    return pd.DataFrame(
        {
            "score": scores,
            "outcome": pd.Categorical.from_codes(
                np.zeros(len(scores), int), ["terminated", "error"]
            ),
        }
    )


def played_until_precise(scores, precision):
    rows, played, wanted = rows_of(scores), 0, FIRST_ROUND
    while wanted > played:
        played = wanted
        wanted = next_stop(rows.head(played), "score", precision, len(rows), Labels())
    return rows.head(played)


def run(**settings):
    return hrleval.evaluate(
        Random(), Countdown(), **{"episodes": 5000, "precision": 0.3} | settings
    )


@pytest.mark.parametrize("law", LAWS)
def test_the_interval_at_the_stop_covers_the_truth(law):
    draw, truth, precision = LAWS[law]
    random = np.random.default_rng(0)
    stops = [played_until_precise(draw(random), precision) for _ in range(150)]
    found = [estimate(rows["score"]) for rows in stops]
    assert np.mean([each.low <= truth <= each.high for each in found]) >= 0.88


def test_scores_with_no_spread_are_played_until_a_failure_would_not_matter():
    rows = played_until_precise(np.full(LIMIT, 200.0), 0.5)
    assert 200 * (1 - 0.05 ** (1 / len(rows))) <= 0.5
    assert len(rows) < 1500
    assert not is_reached(rows.head(FIRST_ROUND), "score", 0.5, Labels())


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
