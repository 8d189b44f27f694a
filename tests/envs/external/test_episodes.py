import copy
import dataclasses
import gc
import itertools
import weakref
from types import SimpleNamespace

import gymnasium
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces, wrappers

from hrleval import UserError
from hrleval.agents.random import Random
from hrleval.envs.external import Gym, trial
from hrleval.evaluation.runner import play_evaluation
from hrleval.evaluation.settings import Evaluation
from hrleval.protocols import Episode
from hrleval.trees import take
from tests.envs.external.toy_envs import Sampling, Walk, context, rows, start, toy

NESTED = spaces.Dict(
    camera=spaces.Box(0, 255, (4, 4, 3), np.uint8),
    body=spaces.Dict(gear=spaces.Discrete(3, start=-1), touch=spaces.MultiBinary(2)),
    cell=spaces.MultiDiscrete([3, 4]),
)


def test_rows_are_those_worked_out_by_hand():
    played = rows(toy(), num_envs=3)
    assert played["length"].tolist() == played["return"].tolist() == [1, 2, 3, 4, 5] * 2
    assert set(played["outcome"]) == {"terminated"}
    assert "success" not in played


def test_lunar_lander_plays_as_in_a_plain_gymnasium_loop():
    actions = np.random.default_rng(0).integers(4, size=(40, 2))
    batch = Gym(id="LunarLander-v3", workers=0).build(context(2))
    slots, first = start(batch, 5, 6)
    steps = [batch.step(slots, action) for action in actions]
    for slot, seed in enumerate([5, 6]):
        env = gymnasium.make("LunarLander-v3")
        np.testing.assert_array_equal(first[slot], env.reset(seed=seed)[0])
        for step, action in zip(steps, actions, strict=True):
            observation, reward, *_ = env.step(action[slot])
            np.testing.assert_array_equal(step.observation[slot], observation)
            assert step.reward[slot] == reward


@pytest.mark.parametrize("env_id", ["LunarLander-v3", "BipedalWalkerHardcore-v3"])
def test_rows_depend_neither_on_slots_nor_on_workers(env_id):
    alone = rows(Gym(id=env_id, workers=0), range(6), num_envs=1, max_steps=150)
    spread = rows(Gym(id=env_id, workers=2), range(6), num_envs=5, max_steps=150)
    pd.testing.assert_frame_equal(alone, spread, check_exact=True)


def test_arrays_are_shared_with_the_environment_in_neither_direction():
    batch = toy(length=9).build(context(1))
    slots, first = start(batch, 0)
    action = np.full((1, 1), 0.5, np.float32)
    steps = [batch.step(slots, action) for _ in range(2)]
    assert [first[0, 1], *(step.observation[0, 1] for step in steps)] == [0, 1, 2]
    assert action[0, 0] == 0.5


@pytest.mark.parametrize("workers", [0, 2])
def test_nested_observations_arrive_whole(workers):
    batch = Gym(make=lambda: Sampling(NESTED, spaces.Discrete(2)), workers=workers).build(
        context(3)
    )
    slots, _ = start(batch, 7, 8, 9)
    seen = batch.step(slots[1:], np.array([0, 1])).observation
    batch.close()
    env = Sampling(NESTED, spaces.Discrete(2))
    env.reset(seed=9)
    np.testing.assert_equal(take(seen, 1), dict(env.step(0)[0]))
    assert take(seen, 0) in NESTED


@pytest.mark.parametrize("space", [*NESTED["body"].values(), NESTED["cell"], Walk.action_space])
def test_actions_arrive_inside_their_space(space):
    env = Gym(make=lambda: Sampling(spaces.Discrete(9), space))
    assert rows(env, range(2), max_steps=4)["return"].tolist() == [4, 4]


def test_other_spaces_are_refused_by_name():
    with pytest.raises(UserError, match=r"observation space Tuple.*FlattenObservation"):
        rows(Gym(id="Blackjack-v1"))
    with pytest.raises(UserError, match="action space Dict"):
        rows(Gym(make=lambda: Sampling(NESTED, NESTED)))


@pytest.mark.parametrize(
    ("options", "message"),
    [({"strat": 1, "label": 2}, "'strat'.*did you mean 'start'"), ({"wind": 1}, "looks for start")],
)
def test_reset_options_that_would_change_nothing_are_refused(options, message):
    batch = toy().build(context(1))
    assert batch.reset(np.arange(1), [Episode(0, 0, {"start": 4, "label": 2})])[0, 0] == 4
    with pytest.raises(UserError, match=message):
        batch.reset(np.arange(1), [Episode(0, 0, options)])


@pytest.mark.parametrize("pass_on", [dict, copy.deepcopy, lambda o: {**o}, lambda o: o | {}])
def test_reset_options_may_be_copied_before_they_are_read(pass_on):
    class Copying(Walk):
        def reset(self, *, seed=None, options=None):
            return super().reset(seed=seed, options=options and pass_on(options))

    batch = Gym(make=Copying, workers=0).build(context(1))
    assert batch.reset(np.arange(1), [Episode(0, 0, {"start": 4})])[0, 0] == 4


def test_the_wrapper_that_a_refusal_names_does_work():
    class Words(gymnasium.Space):
        def sample(self):
            return "go left"

    def make():
        return Sampling(spaces.Dict(cell=NESTED["cell"], mission=Words()), spaces.Discrete(2))

    with pytest.raises(UserError, match=r"FilterObservation\(env, \['cell'\]\)"):
        rows(Gym(make=make))
    filtered = Gym(make=lambda: wrappers.FilterObservation(make(), ["cell"]))
    assert rows(filtered, [0], max_steps=3)["return"].tolist() == [3]


@pytest.mark.parametrize(
    ("space", "good", "bad", "cause"),
    [
        (spaces.Box(0, 9, (2, 3)), np.ones((1, 2, 3)), np.ones(3), "shape (3,), where"),
        (spaces.Box(0, 9, (2,)), [1, 2], 1.0, "shape (), where"),
        (spaces.Box(0, 9, (2,), np.uint8), np.ones(2), np.full(2, 0.5), "uint8 cannot hold"),
        (spaces.Dict(a=spaces.Box(0, 9, (2,))), {"a": [1, 2]}, {"a": np.ones(1)}, "shape (1,)"),
    ],
)
def test_a_late_observation_that_does_not_fit_is_an_error_row(space, good, bad, cause):
    class Changing(Sampling):
        def reset(self, *, seed=None, options=None):
            self.seen = bad if seed == 1 else good
            return good, {}

        def step(self, action):
            return self.seen, 1.0, True, False, {}

    played = rows(Gym(make=lambda: Changing(space, spaces.Discrete(2))), range(3), max_steps=1)
    assert played["outcome"].tolist() == ["terminated", "error", "terminated"]
    assert cause in played["error"][1]


@pytest.mark.parametrize("workers", [0, 2])
def test_flags_in_info_are_told_from_numbers(workers):
    info = {"hit": True, "touch": np.array([False]), "count": 1, "success": 0.25}
    job = context(2, info_keys=("hit", "touch", "count", "absent"))
    batch = Gym(make=lambda: Walk(infos=[info]), workers=workers).build(job)
    step = batch.step(start(batch, 3, 4)[0], np.zeros((2, 1)))
    batch.close()
    assert set(step.flags) == {"hit", "touch"}
    assert step.info["success"].tolist() == [0.25, 0.25]


def test_an_observation_that_does_not_fit_its_space_is_refused():
    wider = spaces.Box(-1, 1, (3,))
    with pytest.raises(UserError, match=r"shape \(2,\) for Box"):
        rows(Gym(make=lambda: wrappers.TransformObservation(Walk(), np.copy, wider)))


@pytest.mark.parametrize(("max_steps", "length"), [(None, 20), (7, 7), (30, 30)])
@pytest.mark.parametrize(
    "env",
    [toy(length=99), Gym(make=lambda: wrappers.ClipReward(wrappers.TimeLimit(Walk(99), 20), 0, 1))],
)
def test_the_jobs_step_limit_replaces_the_registered_one(env, max_steps, length):
    row = rows(env, [0], max_steps=max_steps).iloc[0]
    assert (row["length"], row["outcome"]) == (length, "truncated")


def test_a_time_limit_under_a_wrapper_that_repeats_steps_still_counts_its_own():
    env = Gym(make=lambda: wrappers.MaxAndSkipObservation(wrappers.TimeLimit(Walk(99), 20), 4))
    assert rows(env, [0])["length"].tolist() == [5]


def test_the_environments_own_truncation_ends_the_episode():
    row = rows(toy(length=3, truncates=True), [0]).iloc[0]
    assert (row["length"], row["outcome"]) == (3, "truncated")


def test_an_environment_without_a_limit_plays_to_its_own_ending():
    assert rows(Gym(make=Walk, kwargs={"length": 7}), [0])["length"].tolist() == [7]


@pytest.mark.parametrize(
    ("infos", "settings", "success"),
    [
        ([{}, {}, {"is_success": 1.0}], {}, True),
        ([{"success": True}, {"success": None}, {"success": False}], {}, False),
        ([{"success": True}, {}, {"success": False}], {"success_when": "any"}, True),
        ([{"is_success": False, "success": True}], {}, False),
        ([{"is_success": False, "won": True}], {"success_key": "won"}, True),
    ],
)
def test_success_is_read_from_info(infos, settings, success):
    env = Gym(make=Walk, kwargs={"length": 3, "infos": infos}, **settings)
    assert rows(env, range(3), max_steps=9, num_envs=2)["success"].tolist() == [success] * 3


@pytest.mark.parametrize("workers", [0, 2])
def test_entries_that_were_asked_for_are_passed_on(workers):
    batch = toy(workers=workers, infos=[{"cost": 2.5, "other": "text"}]).build(
        context(2, info_keys=("cost",))
    )
    slots, _ = start(batch, 3, 4)
    costs = [batch.step(slots, np.zeros((2, 1))).info["cost"] for _ in range(2)]
    batch.close()
    np.testing.assert_equal(costs, [[2.5, 2.5], [np.nan, np.nan]])


def test_an_environment_that_remembers_is_made_anew_for_each_episode():
    assert toy("Tiring")._profile.remembers
    assert not toy()._profile.remembers
    for fresh, returns in [("auto", [1.0, 1.0]), (False, [1.0, 0.5])]:
        env = toy("Tiring", fresh=fresh, length=2)
        assert rows(env, range(2), num_envs=1, audit=False)["return"].tolist() == returns


@pytest.mark.parametrize(
    ("name", "warning"),
    [
        ("Walk", ""),
        ("Unseeded", "may ignore its seed"),
        ("Unvarying", "alike for 8 different seeds"),
    ],
)
def test_seeds_that_do_not_hold_or_do_not_vary_are_flagged(name, warning, caplog):
    assert toy(name).preferred_slots
    assert warning in caplog.text
    assert caplog.text.count("WARNING") == bool(warning)


def test_a_heavy_environment_gets_as_many_slots_as_fit(monkeypatch):
    monkeypatch.setattr(trial, "_MEMORY_BUDGET", 100 * 2**20)
    # The process's real size also moves with whatever earlier tests have left to be freed.
    sizes = (SimpleNamespace(rss=count * 40 * 2**20) for count in itertools.count())
    monkeypatch.setattr(trial.psutil.Process, "memory_info", lambda _: next(sizes))
    assert toy("Walk").preferred_slots == 2


@pytest.mark.parametrize(
    ("found", "cores", "slots"),
    [
        ({"make_seconds": 0.001}, 3, 3 * 512),
        ({"make_seconds": 0.01}, 3, 3 * 128),
        ({"make_seconds": 0.1}, 3, 3 * 4),
        ({"step_seconds": 0.0}, 3, 3 * 128),
        ({}, 192, 8192),
        ({"observation_space": spaces.Box(0, 255, (256, 256, 4), np.uint8)}, 192, 256),
    ],
)
def test_slots_are_fewer_for_slow_untimed_and_large_instances(found, cores, slots, monkeypatch):
    monkeypatch.setattr(trial, "available_cores", lambda: cores)
    quick = trial.Profile("", NESTED, NESTED, None, 30.0, step_seconds=1e-5)
    assert dataclasses.replace(quick, **found).preferred_slots == slots


def test_discarded_instances_that_refer_to_themselves_do_not_pile_up(monkeypatch):
    alive, counts = weakref.WeakSet(), []

    def make():
        env = Walk()
        env.itself = env
        alive.add(env)
        counts.append(len(alive))
        return env

    monkeypatch.setattr(trial.Profile, "most_discarded", 20)
    gc.disable()
    try:
        rows(Gym(make=make, fresh=True, workers=0), range(60), num_envs=2, max_steps=5)
    finally:
        gc.enable()
    assert 20 < max(counts) < 30


@pytest.mark.parametrize(
    ("step_seconds", "slots", "threads", "workers"),
    [(5e-6, 256, 8, 0), (1e-4, 2, 8, 0), (1e-4, 128, 8, 8), (0.1, 3, 8, 3), (0.1, 8, 1, 1)],
)
def test_workers_are_used_where_they_pay(step_seconds, slots, threads, workers):
    profile = trial.Profile("", NESTED, NESTED, None, 30.0, step_seconds=step_seconds)
    assert profile.workers_for(context(slots, threads=threads)) == workers


@pytest.mark.parametrize(("episodes", "workers"), [(1000, 0), (10_000, 2)])
def test_cheap_steps_get_workers_only_in_a_job_that_repays_their_start(episodes, workers):
    profile = trial.Profile("", NESTED, NESTED, None, 30.0, step_seconds=5e-6, episode_steps=20)
    assert profile.workers_for(context(256, episodes=episodes)) == workers


@pytest.mark.parametrize("value", ["far", [1, 2]])
def test_an_entry_that_is_no_number_is_refused_by_name(value):
    with pytest.raises(UserError, match=r"info\['goal'\] is .*takes numbers"):
        rows(toy(infos=[{"goal": value}]), [0], metrics={"goal": "last"})


def test_a_longer_limit_is_refused_where_a_wrapper_keeps_the_time_limit_in_force():
    env = Gym(make=stacked_over_a_limit)
    assert rows(env, [0], max_steps=15)["length"].tolist() == [15]
    with pytest.raises(UserError, match=r"max_steps=30 cannot lengthen.* TimeLimit of 20 steps"):
        rows(env, [0], max_steps=30)


def stacked_over_a_limit():
    return wrappers.FrameStackObservation(wrappers.TimeLimit(Walk(99), 20), 2)


def test_a_run_that_began_with_such_a_limit_is_resumed(tmp_path, monkeypatch):
    env = Gym(make=f"{__name__}:stacked_over_a_limit", workers=0)
    job = Evaluation(agent=Random(), env=env, max_steps=30, episodes=2)
    with pytest.raises(UserError, match="cannot lengthen"):
        play_evaluation(job, tmp_path / "run", resume=True)
    with monkeypatch.context() as as_in_format_1:
        as_in_format_1.setattr(Gym, "check_max_steps", lambda *_: None)
        play_evaluation(job, tmp_path / "run")
    resumed = play_evaluation(job, tmp_path / "run", resume=True)
    assert resumed.episodes["length"].tolist() == [20, 20]


def test_an_option_that_reset_passes_over_is_refused_if_misspelt_and_else_named(capsys):
    def play(**options):
        return rows(Gym(id="CartPole-v1", native=False, suite=options, workers=0), [0])

    with pytest.raises(UserError, match="ignores 'hihg'; did you mean 'high'"):
        play(low=[-0.01], hihg=0.01)
    assert play(low=[-0.01], remark=["narrow"])["remark"].tolist() == ["narrow"]
    assert "ignores the option 'remark'" in capsys.readouterr().err
