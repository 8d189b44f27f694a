"""`command=diagnose`, on tasks whose failures have known causes."""

import itertools

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import hrleval
from hrleval.agents.hsd3 import Hsd3
from hrleval.agents.random import Random
from hrleval.envs.bipedal import Bipedal
from hrleval.envs.external import Gym
from hrleval.perturbations import (
    ActionDelay,
    ActionNoise,
    ActionWeak,
    Dynamics,
    ObservationDelay,
    ObservationNoise,
    ObservationStuck,
    Push,
)
from hrleval.perturbations.levels import OptionForce
from hrleval.workflows.diagnose import DiagnosisSettings
from hrleval.workflows.diagnose.branches import Branch, open_replayer
from hrleval.workflows.diagnose.running import diagnose_run
from tests.workflows.cliffs import (
    ACCELERATION,
    Compass,
    Driver,
    Field,
    Road,
    last_chance_to_brake,
    road_length,
)


def evaluated(agent, env, **how):
    return hrleval.evaluate(agent, env, progress=False, **{"episodes": 20, "audit": False} | how)


def diagnosed(agent, env, asked=None, **how):
    result = evaluated(agent, env, **how)
    settings = DiagnosisSettings(**asked or {})
    return diagnose_run(result, settings, result.evaluation, progress=False)


def test_the_point_of_no_return_is_the_last_chance_to_brake_with_or_without_forks():
    forked, replayed = (diagnosed(Driver(), Road(forks=forks)) for forks in (True, False))
    assert (forked.forked, replayed.forked) == (True, False)
    assert forked.failures == replayed.failures
    assert len(forked.failures) == 20
    for failed in forked.failures:
        assert 0 <= last_chance_to_brake(failed.seed) - failed.rescue.step <= 2
        assert (failed.ending, failed.rescue.by) == ("fell", "other actions")
        assert failed.rescue.failed_later == 64


def test_memory_that_a_fork_would_lose_leads_to_replays():
    found = diagnosed(Driver(hides_memory=True), Road())
    assert not found.forked
    for failed in found.failures:  # It waits for three steps.
        assert 0 <= 3 + last_chance_to_brake(failed.seed) - failed.rescue.step <= 2


def test_removing_a_frozen_sensor_saves_the_episode_until_braking_is_too_late():
    found = diagnosed(Driver(careful=True), Road(), perturbation=ObservationStuck(p=1))
    assert len(found.failures) == 20
    for failed in found.failures:
        assert failed.rescue.by == "removing the perturbation"
        assert failed.rescue.step == last_chance_to_brake(failed.seed)


def test_only_the_harmful_perturbation_is_called_a_cause():
    both = {"perturbation": ActionNoise(std=0.01), "also": {"late": ObservationDelay(steps=4)}}
    found = diagnosed(Driver(careful=True), Road(), **both)
    verdicts = {cause.key: (cause.is_cause, cause.cures.value) for cause in found.causes}
    assert verdicts == {
        "perturbation": (False, 0),
        "also.late": (True, 1),
        "all together": (True, 1),
    }
    assert "obs_delay (also.late) cures 100%" in found.findings()["Which cause"]


class Dice(gymnasium.Env):
    """The tenth digit of the action decides the episode, as it would in a chaotic task."""

    observation_space = action_space = spaces.Box(-1, 1, (1,), np.float64)

    def reset(self, *, seed=None, options=None):
        return np.zeros(1), {}

    def step(self, action):
        won = int(abs(action[0]) * 1e10) % 2 == 0
        return np.zeros(1), float(won), True, False, {"success": won}


def test_a_perturbation_that_only_rolls_the_dice_again_is_no_cause():
    noise = ActionNoise(std=1e-4)
    found = diagnosed(Random(), Dice, episodes=100, max_steps=5, perturbation=noise)
    [cause] = found.causes
    assert cause.cures.low > 0.25
    assert not cause.is_cause


class Tightrope(Dice):
    def step(self, action):
        return np.zeros(1), 0.0, True, False, {"ending": "fell" if action[0] else "goal"}


def test_reaching_the_goal_is_a_cure_although_no_episode_of_the_run_did():
    noise, quick = ActionNoise(std=0.1), {"episodes": 5}
    found = diagnosed(np.zeros_like, Tightrope, quick, max_steps=5, perturbation=noise)
    assert [(cause.cures.value, cause.is_cause) for cause in found.causes] == [(1, True)]


def test_episodes_that_do_not_repeat_are_not_diagnosed():
    found = diagnosed(Driver(), Road(forks=False, repeats=False), episodes=4)
    assert (found.failed, found.unrepeated, found.failures) == (4, 4, ())
    assert "did not repeat" in found.findings()["Failures"]


class Silent(Dice):
    def step(self, action):
        return np.zeros(1), float(action[0]), True, False, {}


def test_it_asks_what_a_failure_is_and_takes_the_answer():
    found = diagnosed(Random(), Silent, max_steps=5)
    assert found.failure is None
    assert "fail_below" in found.findings()["Failures"]
    found = diagnosed(Random(), Silent, {"fail_below": 0}, max_steps=5)
    assert 0 < found.failed == len(found.failures) < 20
    assert all(failed.rescue.detour.action[0] > 0 for failed in found.failures)


class Corridor(Dice):
    """It has no step limit, and ends only for an agent that goes forwards."""

    def reset(self, *, seed=None, options=None):
        self.place = 0
        return np.zeros(1), {}

    def step(self, action):
        self.place += action[0]
        return np.zeros(1), 0.0, self.place > 2, False, {"success": False}


def test_a_changed_episode_ends_although_its_task_has_no_step_limit():
    found = diagnosed(lambda seen: seen + 1, Corridor, {"effort": 0.1}, episodes=2)
    assert [(failed.length, failed.rescue) for failed in found.failures] == [(3, None)] * 2


def test_a_failure_that_nothing_saves_gets_no_point():
    found = diagnosed(Driver(), Road(), {"fail_below": 81}, episodes=3)
    assert [failed.rescue for failed in found.failures] == [None] * 3
    assert "cannot tell" in found.findings()["Point of no return"]


def level_named(fault, seed):
    env, quick = Field(gusts=(0.05, 0.3)[seed % 2]), {"effort": 0.3, "episodes": 20}
    return diagnosed(Compass(fault=fault), env, quick, seed=seed).levels.level


def test_the_faulty_level_is_named_in_18_of_20_and_the_other_never():
    faults = {"timid": "high", "never west": "high", "weak legs": "low", "crossed legs": "low"}
    trials = list(itertools.product(faults, range(5)))
    wrong = [named for f, seed in trials if (named := level_named(f, seed)) != faults[f]]
    assert len(wrong) <= 2
    assert set(wrong) <= {"cannot tell"}


def test_a_sound_agent_is_not_blamed_for_gusts_that_hindsight_would_dodge():
    assert {level_named("none", seed) for seed in range(10)} == {"cannot tell"}


def test_a_gentle_skill_that_is_asked_for_more_is_not_blamed_for_its_high_levels_fault():
    quick = {"effort": 0.3, "episodes": 20}
    found = diagnosed(Compass(fault="never west", gentle=True), Field(), quick).levels
    assert found.level != "low"
    assert found.missed.value < 0.25


def test_a_perturbation_inside_the_agent_can_be_removed():
    rule = OptionForce(options=["SW"])
    found = diagnosed(Compass(), Field(), {"effort": 0.1}, perturbation=rule, episodes=8)
    assert {failed.rescue.by for failed in found.failures} == {"removing the perturbation"}


@pytest.mark.parametrize(
    ("agent", "env", "perturbations"),
    [
        (Hsd3(deterministic=False), Bipedal(task="gaps"), [ObservationNoise(std=0.01)]),
        (Hsd3(), Bipedal(task="goal_wall"), [Push(start=8, duration=20), ActionDelay()]),
        (Random(), Gym(id="Ant-v5"), [Dynamics(scale={"mass": (0.8, 1.2)}), ActionWeak()]),
        (Random(), Gym(id="Acrobot-v1"), [ObservationStuck(start=3)]),
    ],
)
def test_a_fork_goes_on_exactly_as_its_episode_did(agent, env, perturbations):
    also = {str(i): perturbation for i, perturbation in enumerate(perturbations)}
    result = evaluated(agent, env, episodes=2, max_steps=40, also=also)
    rows, episodes = result.episodes, list(result.evaluation.episode_list())
    with open_replayer(result.evaluation, 40, count_steps=int) as replayer:
        records = replayer.record(episodes, rows["length"].tolist())
        assert replayer.forks
        # In reverse, each lands in another slot than the one that it was saved from.
        again = replayer.play([Branch.of(record, 12) for record in reversed(records)])[::-1]
    assert [row["return"] for row in again] == pytest.approx(rows["return"].tolist(), rel=1e-12)
    assert [row["ending"] for row in again] == rows["ending"].tolist()


def test_the_known_answer_is_right():
    """Checks `last_chance_to_brake` itself, by driving."""

    def distance(throttle_steps):
        speeds = ACCELERATION * np.r_[1 : throttle_steps + 1, throttle_steps - 1 : 0 : -1]
        return speeds.sum()

    for seed in range(1, 97, 7):
        last = last_chance_to_brake(seed)
        assert distance(last) <= road_length(seed) + 1e-9 < distance(last + 1)
