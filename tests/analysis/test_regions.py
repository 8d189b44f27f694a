import re

import numpy as np
import pytest

from hrleval import UserError
from hrleval.analysis.report.panels.regions import WhereItFailsPanel
from hrleval.analysis.statistics.regions import effect_of, worst_region
from hrleval.analysis.study.variables import sensitivities
from hrleval.analysis.tables import cell_text
from tests.analysis.synthetic import drawn_by, labelled, run, study_of

RANGES = {
    "perturbation.scale.friction": (0.2, 1.0),
    "perturbation.scale.mass": (0.5, 1.8),
    "also.a.scale.damping": (0.5, 2.0),
    "command_x": (-1.0, 1.0),
    "course.widest_gap": (0.2, 0.7),
}
FRICTION, MASS, DAMPING, COMMAND, GAP = RANGES


def slippery_and_heavy(drawn):
    return (drawn[FRICTION] < 0.45) & (drawn[MASS] > 1.3)


def planted(seed, region=slippery_and_heavy, n=300, usual=0.04, **given):
    """A run that falls in 81% of the episodes within the region, and at the usual rate outside."""
    generator = np.random.default_rng(seed)
    drawn = {name: generator.uniform(*ends, n) for name, ends in RANGES.items()}
    falls = generator.random(n) < np.where(region(drawn), 0.81, usual)
    returns = np.where(falls, 200, 1000) + generator.normal(0, 100, n)
    results = {"ending": np.where(falls, "fell", "time_limit"), "distance": returns / 10}
    return run(returns, columns=drawn | results, **given)


def named(results, **settings):
    [found] = sensitivities(study_of(results, **settings))
    return (
        {found.draws.names[edge.column] for edge in found.region.edges} if found.region else set()
    )


@pytest.mark.parametrize(
    ("region", "truth", "n"),
    [
        (slippery_and_heavy, {FRICTION, MASS}, 300),
        (lambda drawn: drawn[GAP] > 0.55, {GAP}, 100),
        (lambda d: (abs(d[COMMAND]) < 0.3) & (d[DAMPING] < 1), {COMMAND, DAMPING}, 600),
    ],
)
def test_exactly_the_true_variables_are_named_in_18_of_20(region, truth, n):
    assert sum(named([planted(seed, region, n)]) == truth for seed in range(20)) >= 18


@pytest.mark.parametrize(("n", "usual"), [(50, 0.3), (300, 0.04), (300, 0.5)])
def test_a_region_is_claimed_in_at_most_2_of_20_where_there_is_none(n, usual):
    runs = [planted(seed, lambda drawn: False, n, usual) for seed in range(20)]
    assert sum(bool(named([result])) for result in runs) <= 2


def test_repeats_of_an_episode_or_a_task_are_not_taken_for_evidence():
    claims = 0
    for seed in range(20):
        generator = np.random.default_rng(seed)
        speeds, luck = generator.random((2, 30)).repeat(10, axis=1)
        claims += bool(named([labelled(luck, {"task": np.arange(30).repeat(10), "speed": speeds})]))
        alike = [
            planted(seed, lambda drawn: False, 60, 0.3, method="ppo", train_seed=i)
            for i in range(5)
        ]
        claims += bool(named(alike))
    assert claims <= 2


def test_a_variable_that_varies_within_tasks_is_found_despite_the_tasks_own_levels():
    generator = np.random.default_rng(0)
    tasks, mass = np.arange(40).repeat(10), generator.uniform(0.5, 1.8, 400)
    returns = generator.normal(0, 100, 40)[tasks] - 300 * (mass > 1.3)
    assert named([labelled(returns, {"task": tasks}, columns={MASS: mass})]) == {MASS}


def test_the_held_out_half_has_no_say_in_where_an_edge_lies():
    generator = np.random.default_rng(0)
    variables, units = generator.random((200, 2)), np.arange(200)
    harm = (variables[:, 0] > 0.7).astype(float)
    region = worst_region(variables, harm, units)
    swapped = worst_region(variables, np.where(region.held_out, 1 - harm, harm), units)
    assert region.held_out.sum() == 100
    assert swapped.edges == region.edges
    assert (region.p < 1e-10, swapped.p) == (True, 1)


def test_an_edge_that_only_the_searching_half_shows_is_dropped():
    variables, units = np.random.default_rng(0).random((400, 2)), np.arange(400)
    high, fluke = (variables > 0.5).T
    held_out = worst_region(variables, 1.0 * high, units).held_out
    region = worst_region(variables, 1.0 * (high & (fluke | held_out)), units)
    assert [edge.column for edge in region.edges] == [0]


def test_an_effect_agrees_with_scipys_analysis_of_variance():
    from scipy import stats

    generator = np.random.default_rng(0)
    level = generator.integers(0, 3, 90)
    result = (level == 1) + generator.normal(0, 1, 90)
    expected = stats.f_oneway(*(result[level == value] for value in range(3))).pvalue
    assert effect_of(level * 0.1, result, np.arange(90)).p == pytest.approx(expected)


def test_the_panel_states_the_region_and_ranks_only_what_was_drawn():
    drawn = drawn_by(WhereItFailsPanel(), study_of([planted(0, n=2000)]))
    [row] = drawn["failing_regions"].rows
    pattern = (
        r"fails in (\d+)% \[(\d+), (\d+)\] of episodes with scale.friction under ([\d.]+) and "
        r"scale.mass over ([\d.]+), against (\d+)% elsewhere \(n=1,000\)"
    )
    _, low, high, friction, mass, rest = map(float, re.fullmatch(pattern, row["finding"]).groups())
    assert low <= 81 <= high
    assert (friction, mass, rest) == pytest.approx((0.45, 1.3, 4), rel=0.3)
    assert "fails if it ends with fell" in drawn["failing_regions"].note
    effects = [(row["variable"], row["effect"]) for row in drawn["variable_effects"].rows]
    assert sorted(effects[:2]) == [("scale.friction", "clear"), ("scale.mass", "clear")]
    assert [effect for _, effect in effects[2:]] == ["not clear"] * 3
    axes = drawn["variable_map"].figure.axes[0]
    assert {axes.get_xlabel(), axes.get_ylabel()} == {"scale.friction", "scale.mass"}
    assert len(drawn["variable_curves"].figure.axes) == 5


@pytest.mark.parametrize(("higher_is_better", "side"), [(True, "over"), (False, "under")])
def test_where_nothing_fails_the_region_is_one_of_bad_scores(higher_is_better, side):
    mass = np.random.default_rng(0).uniform(1, 2, 200)
    result = run(np.where(mass > 1.5, 10, 20), columns={MASS: mass})
    drawn = drawn_by(WhereItFailsPanel(), study_of([result], higher_is_better=higher_is_better))
    [row] = drawn["failing_regions"].rows
    assert re.match(rf"has a mean return of \d0 .* with scale.mass {side} 1.5, ", row["finding"])


def test_a_column_of_the_users_own_counts_once_it_is_named():
    slope = np.random.default_rng(0).random(200)
    results = [run(slope > 0.3, columns={"slope": slope, "terrain": "ice"})]
    assert not sensitivities(study_of(results))
    assert named(results, variables="slope") == {"slope"}
    with pytest.raises(UserError, match="did you mean 'slope'"):
        named(results, variables="slop")
    with pytest.raises(UserError, match="terrain"):
        named(results, variables="terrain")


def test_with_no_effect_it_says_so():
    drawn = drawn_by(WhereItFailsPanel(), study_of([planted(0, lambda drawn: False, usual=0.3)]))
    assert not drawn["failing_regions"].rows
    [row] = drawn["no_failing_region"].rows
    assert cell_text(row["finding"]).startswith(
        "no drawn variable has a clear effect on the return"
    )


@pytest.mark.parametrize(
    "columns",
    [{}, {MASS: 2.0}, {MASS: "heavy"}, {MASS: [np.nan, *range(49)]}, {"command_error": range(50)}],
)
def test_without_variables_that_differ_there_is_no_section(columns):
    drawn = drawn_by(WhereItFailsPanel(), study_of([run(range(50), columns=columns)]))
    assert not any(exhibit and exhibit.rows for exhibit in drawn.values())
