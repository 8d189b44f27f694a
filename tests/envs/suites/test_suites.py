import itertools
from collections import Counter

import gymnasium
import pandas as pd
import pytest

import hrleval
from hrleval.agents.random import Random
from hrleval.envs.external import Gym
from hrleval.envs.suites.suite import crossed
from hrleval.errors import UserError
from hrleval.evaluation.episodes import seeded_episodes, with_cases
from hrleval.evaluation.settings import Evaluation
from hrleval.protocols import Case
from hrleval.settings import from_config, to_config
from tests.envs.suites.roads import LINE, WEATHERS, Roads
from tests.loggers.runs import TOYS


def rows(env, **settings):
    return hrleval.evaluate(Random(), env, progress=False, **settings).episodes


def seeds(env, **settings):
    return [
        episode.seed for episode in Evaluation(agent=Random(), env=env, **settings).episode_list()
    ]


def counts(env, label):
    return sorted(Counter(case.labels[label] for case in env.cases()).values())


def test_every_route_is_played_once_in_every_weather():
    played = rows(Roads(suite="Busy-v10"), num_envs=5)
    pairs = sorted(zip(played["start"], played["weather"], strict=True))
    assert pairs == sorted(itertools.product(range(6), WEATHERS))


def test_names_are_found_in_any_case_and_a_suite_named_twice_is_played_once():
    env = Roads(suite=["twice", "ALL", "busy-V2"])
    assert [suite.name for suite in env.suites] == ["Twice", "Busy-v10", "Busy-v2"]
    assert len(env.cases()) == 2 + 24 + 6
    assert from_config(to_config(env)) == env


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"suite": "TWISE"}, "did you mean 'Twice'"),
        ({"suite": "Twice", "weathers": "rian"}, "'Twice', route 1: .*did you mean 'rain'"),
        ({"weathers": "rain"}, "need an env.suite"),
        ({"suite": "gone.csv"}, "does not exist"),
        ({"suite": {"start": []}}, "no values for 'start'"),
        ({"suite": {"seed": [1, 2]}}, "'seed' is a column of the results"),
        ({"suite": {"a": list(range(999)), "b": list(range(999))}}, "998,001 episodes"),
        ({"suite": [{"a": [1]}, {"a": [2]}]}, "two different suites are called 'product'"),
        ({"suite": "Twice", "group_by": "strat"}, "did you mean 'start'"),
    ],
)
def test_mistakes_are_named(given, message):
    with pytest.raises(UserError, match=message):
        Roads(**given).groups  # noqa: B018


def test_a_field_that_a_suite_omits_is_not_inherited_from_another():
    cars = {(c.labels["suite"], c.options["cars"]) for c in Roads(suite="all").cases()}
    assert cars == {("Busy-v10", 9), ("Busy-v2", 0), ("Twice", 0)}


def test_weathers_replace_each_suites_own():
    env = Roads(suite="Busy-v2", weathers=["SNOW", "snow"])
    assert [case.options["weather"] for case in env.cases()] == ["snow"] * 3


@pytest.mark.parametrize(("routes", "weathers"), [(25, 4), (25, 2), (6, 4), (4, 4), (1, 3), (9, 6)])
def test_any_subset_is_balanced_over_routes_and_weathers(routes, weathers):
    pairs = crossed(range(routes), range(weathers))
    assert len(set(pairs)) == routes * weathers
    for size, (side, values) in itertools.product(range(len(pairs)), enumerate([routes, weathers])):
        taken = Counter(pair[side] for pair in pairs[:size])
        assert {taken[value] for value in range(values)} <= {size // values, size // values + 1}


def test_episodes_per_suite_takes_a_subset_of_the_larger_suites():
    assert counts(Roads(suite="all", episodes_per_suite=4), "suite") == [2, 4, 4]
    assert counts(Roads(suite="Busy-v10", episodes_per_suite=4), "weather") == [1] * 4


def test_fewer_episodes_come_from_all_suites_and_weathers():
    played = rows(Roads(suite="all"), episodes=16)
    assert played["suite"].value_counts().to_dict() == {"Busy-v10": 12, "Busy-v2": 3, "Twice": 1}
    assert played[played["suite"] == "Busy-v10"]["weather"].value_counts().tolist() == [3] * 4


def test_more_episodes_than_the_suites_have_are_refused():
    with pytest.raises(UserError, match="have 2 episodes, and each is played once"):
        rows(Roads(suite="Twice"), episodes=3)


def test_a_suite_gives_the_same_rows_alone_in_a_list_as_a_subset_and_in_shards():
    def keyed(played):
        return played.drop(columns="episode").set_index(["suite", "route", "weather"])

    whole = keyed(rows(Roads(suite="all")))
    for part in (
        rows(Roads(suite="Busy-v2"), num_envs=1),
        rows(Roads(suite="Busy-v10", episodes_per_suite=5)),
        rows(Roads(suite="Busy-v10", weathers="fog")),
        rows(Roads(suite="all"), shard="2/3"),
    ):
        pd.testing.assert_frame_equal(keyed(part), whole.loc[keyed(part).index])


def test_a_repeated_route_is_an_episode_of_its_own():
    played = rows(Roads(suite="Twice"))
    assert (played["route"].tolist(), played["seed"].nunique()) == ([1, 2], 2)


def test_seeds_follow_the_runs_seed_and_stay_in_the_range_of_their_purpose():
    env = Roads(suite="all")
    assert not {*seeds(env)} & {*seeds(env, seed=1)}
    assert {seed >> 29 for seed in seeds(env)} == {0}
    assert {seed >> 29 for seed in seeds(env, purpose="validation")} == {2}


def test_seeds_are_unique_even_among_so_many_cases_that_hashes_collide():
    cases = [Case({}, key=str(i)) for i in range(80_000)]
    episodes = itertools.islice(with_cases(seeded_episodes(0), cases), len(cases))
    assert len({episode.seed for episode in episodes}) == len(cases)


def test_training_goes_round_a_suite_with_new_seeds():
    episodes = with_cases(seeded_episodes(0, "training"), Roads(suite="Twice").cases())
    assert len({episode.seed for episode in itertools.islice(episodes, 9)}) == 9


def test_a_file_counts_by_its_content_and_not_by_its_place(tmp_path):
    def identity(folder, text):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "mine.csv").write_text(text)
        return Roads(suite=tmp_path / folder / "mine.csv").identity()

    first = identity("a", "start,weather\n1,rain\n")
    assert first == identity("b", "start;weather\r\n1;Rain\r\n")
    assert first != identity("c", "start,weather\n2,rain\n")


def test_a_file_sorted_by_weather_gives_a_balanced_subset_and_takes_other_weathers(tmp_path):
    lines = [f"{start},{weather}" for weather in WEATHERS for start in range(25)]
    (path := tmp_path / "mine.csv").write_text("\n".join(["start,weather", *lines]))
    subset = Roads(suite=path, episodes_per_suite=12)
    assert (counts(subset, "weather"), counts(subset, "start")) == ([3] * 4, [1] * 12)
    assert counts(Roads(suite=path, weathers="fog"), "start") == [1] * 25


def test_a_route_repeated_under_another_spelling_of_its_weather_is_not_lost(tmp_path):
    (path := tmp_path / "mine.csv").write_text("start,weather\n1,rain\n1,Rain\n")
    assert [case.labels["route"] for case in Roads(suite=path).cases()] == [1, 2]


def test_a_run_with_labels_that_look_like_formulas_is_reproduced(cli, tmp_path):
    (tmp_path / "mine.csv").write_text("weather,side\nrain,-x\nfog,+x\n")
    assert cli(f"{TOYS} {LINE} env.suite=mine.csv logger=none hydra.run.dir=run")[0] == 0
    assert "'-x" in (tmp_path / "run/episodes.csv").read_text()
    assert "Verdict: identical" in cli("command=reproduce runs=run trust=true")[1]


def test_precision_stops_on_a_balanced_beginning_of_the_suites():
    product = {"start": list(range(50)), "weather": list(WEATHERS)}
    played = rows(Roads(suite=product), precision=10, max_steps=3, metric="success")
    assert len(played) < 200
    assert played["weather"].value_counts().tolist() == [len(played) / 4] * 4


@pytest.mark.parametrize("native", [True, False])
def test_a_product_of_reset_options_reaches_a_gymnasium_environment(native):
    product = {"name": "tilted", "low": [-0.2, 0.1], "high": [0.15, 0.2, 0.25]}
    env = Gym(id="CartPole-v1", suite=product, native=native, workers=0)
    assert env.groups == ("suite", "low", "high")
    played = hrleval.evaluate(lambda seen: [0] * len(seen), env, progress=False).episodes
    assert len(played) == 6
    for row in played.itertuples():
        peer, length = gymnasium.make("CartPole-v1"), 1
        peer.reset(seed=row.seed, options={"low": row.low, "high": row.high})
        while not peer.step(0)[2]:
            length += 1
        assert row.length == length


def test_di_drives_subset_is_each_suites_first_episodes_weather_by_weather():
    env = Roads(suite=["Busy-v10", "Busy-v2"], episodes_per_suite=8, subset="first")
    for suite, routes, weathers in (("Busy-v10", 6, WEATHERS), ("Busy-v2", 3, WEATHERS[:2])):
        labels = [case.labels for case in env.cases() if case.labels["suite"] == suite]
        expected = list(itertools.product(weathers, range(routes)))[:8]
        assert sorted((each["weather"], each["start"]) for each in labels) == sorted(expected)
