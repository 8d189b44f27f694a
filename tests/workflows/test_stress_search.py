import math

import numpy as np
import pytest

from hrleval.errors import UserError
from hrleval.workflows.stress import StrengthGrid
from hrleval.workflows.stress.search import play_baselines, search_grids

NOISE = StrengthGrid.of("std", "own", 0.0, 10.0, 0.1)
SIZES = {"search": 12, "confirm": 50}


class World:
    """Plays `score(trial, n)`, and keeps the batches that it was asked for."""

    def __init__(self, score):
        self.score, self.batches = score, []

    def __call__(self, trials):
        self.batches.append(trials)
        return [np.asarray(self.score(t, SIZES[t.stage]), float) for t in trials]

    @property
    def episodes(self):
        return sum(SIZES[trial.stage] for batch in self.batches for trial in batch)


def exact(curve, floor=0.0):
    return World(lambda t, n: np.full(n, floor if t.player == "random" else curve(t.value or 0)))


def ends(found):
    values = found.grid.values
    return values[found.low], values[found.end] if found.end else math.inf


def search(grids, world, share, floor, clusters=None):
    baselines = play_baselines(world, share, floor, clusters or dict.fromkeys(SIZES))
    return search_grids(grids, world, baselines)


def search_of(world, grid=NOISE, share=0.5, floor=None):
    (found,) = search([grid], world, share, floor)
    return found


def noisy(kind, truth, rng):
    """The mean score is exactly half way from the floor to nominal at `truth`."""
    luck = {n: rng.normal(0, 100, n) for n in SIZES.values()}

    def score(trial, n):
        power = {"gentle": 1, "steep": 6}.get(kind, 3)
        kept = 0 if trial.player == "random" else 1 / (1 + ((trial.value or 0) / truth) ** power)
        if kind == "success":
            return rng.random(n) < 0.8 * kept
        if kind == "falls":  # Most episodes are either whole or cut short.
            return np.where(rng.random(n) < kept, 3000, rng.exponential(200, n))
        return -1200 + 1000 * kept + luck[n] + rng.normal(0, 200, n)

    return World(score)


@pytest.mark.parametrize("kind", ["gentle", "steep", "success", "falls"])
def test_the_interval_covers_the_true_breaking_point_and_stays_narrow(kind):
    rng = np.random.default_rng(0)
    covered, ratios, batches, episodes = [], [], [], []
    for truth in np.geomspace(0.03, 2, 400):
        world = noisy(kind, truth, rng)
        low, high = ends(search_of(world))
        covered.append(low <= truth <= high)
        ratios.append(high / low if low else math.inf)
        batches.append(len(world.batches))
        episodes.append(world.episodes)
    assert np.mean(covered) >= 0.95
    assert np.median(ratios) < 2.5
    assert np.median(batches) <= 7
    assert max(episodes) < NOISE.top * SIZES["confirm"] / 3


def test_without_noise_the_interval_is_one_level():
    for truth in np.geomspace(0.002, 9, 60):
        found = search_of(exact(lambda s, truth=truth: 1.0 if s < truth else 0.0))
        low, high = ends(found)
        assert low < truth <= high
        assert found.end == found.low + 1


@pytest.mark.parametrize(("offset", "gain"), [(0, 1), (-1200, 1000), (5000, 10)])
def test_the_answer_does_not_depend_on_the_offset_or_scale_of_the_score(offset, gain):
    world = exact(lambda s: offset + gain * (1 - s / 4), floor=offset)
    assert NOISE.value_at(search_of(world).crossing) == pytest.approx(2)
    assert NOISE.value_at(search_of(world, share=0.9).crossing) == pytest.approx(0.4)


def test_a_given_floor_replaces_the_random_agent():
    world = exact(lambda s: -100 - 100 * s)
    assert NOISE.value_at(search_of(world, floor=-500).crossing) == pytest.approx(2)
    assert {trial.player for batch in world.batches for trial in batch} == {"agent"}


def test_an_agent_that_never_breaks_is_confirmed_at_the_limit():
    found = search_of(exact(lambda s: 1 - s / 100))
    assert (ends(found), found.crossing) == ((10, math.inf), None)
    assert list(found.curves["confirm"]) == [0, NOISE.top]


def test_an_agent_that_breaks_at_once_holds_only_at_nominal():
    assert ends(search_of(exact(lambda s: float(s == 0)))) == (0, 0.001)


def test_the_first_break_is_found_although_the_score_recovers():
    low, high = ends(search_of(exact(lambda s: float(not (0.1 < s < 0.4 or s > 5)))))
    assert low <= 0.1 < high < 0.12


def test_a_plateau_at_the_threshold_leaves_the_interval_open():
    def score(trial, n):
        return np.resize([-1, 1], n) * bool(trial.value) + max(1 - (trial.value or 0), 0.5)

    low, high = ends(search_of(World(score), floor=0))
    assert (low < 0.5, high) == (True, math.inf)


@pytest.mark.parametrize("misleading", [0.005, 100])
def test_fresh_episodes_overrule_the_search(misleading):
    def score(trial, n):
        return np.full(n, (trial.value or 0) < (misleading if trial.stage == "search" else 0.5))

    low, high = ends(search_of(World(score), floor=0))
    assert 0.45 < low < 0.5 <= high < 0.55


def test_errors_end_the_search_and_are_no_break():
    found = search_of(exact(lambda s: 1.0 if s < 2 else math.nan))
    low, high = ends(found)
    assert 1.8 < low < 2 <= high < 2.2
    assert (found.curves["confirm"][found.end].verdict, found.crossing) == ("errors", None)


def test_a_rare_error_is_left_out():
    def score(trial, n):
        return [math.nan, *[1 - (trial.value or 0) / 4] * (n - 1)]

    found = search_of(World(score), floor=0)
    assert NOISE.value_at(found.crossing) == pytest.approx(2)
    assert found.curves["confirm"][found.end].margin.n == 49


def test_crashes_never_make_an_agent_hold():
    def score(trial, n):  # Perturbed, 46 episodes are just above the threshold, and 4 crash.
        return np.ones(n) if trial.value is None else np.resize([0.52] * 12 + [math.nan], n)

    found = search_of(World(score), floor=0)
    assert (found.low, found.end) == (0, None)


def test_the_task_is_the_unit_where_episodes_share_one():
    rng = np.random.default_rng(0)
    tasks = {stage: np.arange(n) % 5 for stage, n in SIZES.items()}
    covered = {"tasks": [], "episodes": []}
    for _ in range(60):
        slopes = rng.normal(0.5, 0.1, 5)  # Over all tasks, half of the score is gone at 1.

        def score(trial, n, slopes=slopes):
            return 1 - slopes[tasks[trial.stage]] * (trial.value or 0)

        for unit, clusters in [("tasks", tasks), ("episodes", None)]:
            low, high = ends(search([NOISE], World(score), 0.5, 0, clusters)[0])
            covered[unit].append(low <= 1 <= high)
    assert np.mean(covered["tasks"]) >= 0.9 > np.mean(covered["episodes"])


def test_errors_without_any_perturbation_are_refused():
    with pytest.raises(UserError, match="even unperturbed, the agent got no score in 12 of 12"):
        search_of(exact(lambda s: math.nan))


def test_grids_share_their_batches():
    alone, together = exact(lambda s: 1 - s), exact(lambda s: 1 - s)
    search([NOISE], alone, 0.5, 0)
    search([StrengthGrid(key, "own", NOISE.values) for key in "abc"], together, 0.5, 0)
    assert len(together.batches) == len(alone.batches)


@pytest.mark.parametrize(
    ("unit", "neutral", "limit"),
    [("own", 0.0, 10.0), ("own", 0.0, -3.0), ("own", 9.8, 20.0), ("factor", 1.0, 0.1)],
)
def test_levels_lead_from_neutral_to_the_limit_at_the_resolution(unit, neutral, limit):
    grid = StrengthGrid.of("x", unit, neutral, limit, 0.1)
    distances = np.array([grid.distance(value) for value in grid.values[1:]])
    assert (grid.values[0], grid.values[-1]) == (neutral, limit)
    ratios = distances[1:] / distances[:-1]
    assert ratios.min() > 1
    assert ratios.max() < 1.115  # Rounding moves a level a little.
    assert {1, grid.top} <= grid.coarse()


def test_whole_numbers_have_a_level_each_until_the_resolution_is_coarser():
    assert StrengthGrid.of("x", "steps", 0, 100, 0.1).values[:11] == tuple(range(11))
    assert StrengthGrid.of("x", "steps", 0, 1, 0.1).values == (0, 1)
