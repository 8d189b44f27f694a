"""The `ending` column, and what counts as a failure."""

import enum
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces

import hrleval
from hrleval.agents.random import Random
from hrleval.analysis.terminal import print_results
from hrleval.envs.external import Gym
from hrleval.evaluation.endings import failures
from hrleval.evaluation.journal import Journal


class Cause(str, enum.Enum):  # noqa: UP042
    LAVA = "lava"


SAID = [Cause.LAVA, "=SUM(A1)\nx", 7, None, "out of fuel"]


class Teller(gymnasium.Env):
    """Ends in its third step, and says what its seed chooses. The last cause is a truncation."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.kind, self.steps = seed % len(SAID), 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        over, cut = self.steps == 3, self.kind == 4
        return (
            np.zeros(1, np.float32),
            1.0,
            over and not cut,
            over and cut,
            {"ending": SAID[self.kind]},
        )


def test_a_users_info_names_the_ending(tmp_path, capsys):
    result = hrleval.evaluate(
        Random(), Teller, episode_seeds=list(range(5)), max_steps=9, folder=tmp_path / "run"
    )
    expected = ["lava", "ending =SUM(A1) x", "terminated", "terminated", "out of fuel"]
    assert result.episodes["ending"].tolist() == expected
    assert list(result.episodes)[4:6] == ["outcome", "ending"]
    assert result.summary["endings"]["terminated"] == 0.4
    print_results([result])
    assert "40% [12, 77] 2/5" in capsys.readouterr().out


def test_what_info_says_before_the_end_is_no_cause():
    result = hrleval.evaluate(Random(), Teller, episode_seeds=[0, 4], max_steps=2)
    assert result.episodes["ending"].tolist() == ["time_limit"] * 2


def _keep_the_pole_up_and_drift(observation):
    return (observation[:, 2] + 0.5 * observation[:, 3] > -0.1).astype(int)


def _swing(observation):
    return np.where(observation[:, 1] >= 0, 2, 0)


@pytest.mark.parametrize(
    ("env_id", "policy", "ending"),
    [
        ("CartPole-v1", lambda observation: np.zeros(len(observation), int), "dropped_pole"),
        ("CartPole-v1", _keep_the_pole_up_and_drift, "left_track"),
        ("MountainCar-v0", _swing, "goal"),
        ("MountainCar-v0", lambda observation: np.ones(len(observation), int), "time_limit"),
        ("Hopper-v5", lambda observation: -np.ones((len(observation), 3)), "fell"),
    ],
)
def test_native_and_gymnasium_environments_give_the_same_cause(env_id, policy, ending):
    for env in (Gym(id=env_id), lambda: gymnasium.make(env_id)):
        result = hrleval.evaluate(policy, env, episodes=2, audit=False)
        assert set(result.episodes["ending"]) == {ending}


@pytest.mark.parametrize(
    ("line", "endings"),
    [
        ("agent=hsd3 env=walker env.task=gaps episode_seeds=[80941295]", {"stepped_in_gap"}),
        ("agent=random env=walker env.task=pole_balance episodes=4", {"dropped_pole", "fell"}),
        ("agent=unreal env=maze episodes=1", {"goal"}),
        ("agent=random env=vizdoom env.task=health_gathering episodes=1", {"died"}),
        ("agent=random env=point_robot episodes=2", {"time_limit"}),
        ("agent=random env.id=LunarLander-v3 episodes=3", {"collision", "out_of_bounds"}),
    ],
)
def test_built_in_environments_give_their_causes(cli, line, endings):
    code, _, errors = cli(f"{line} logger=none threads=1 audit=false hydra.run.dir=run")
    assert code == 0, errors
    assert set(pd.read_csv("run/episodes.csv")["ending"]) <= endings


def test_options_are_shown_and_chosen_by_readable_names(cli):
    line = "agent=hsd3 episodes=1 max_steps=6 logger=none perturbation=option_force"
    _, output, errors = cli(
        f"{line} hydra.run.dir=run", "perturbation.options=['height + left foot']"
    )
    assert "100.0% height + left foot" in output, errors
    assert pd.read_csv("run/episodes.csv")["use/0,3+4"].tolist() == [1]


def test_an_ending_that_a_wrapper_brings_is_not_taken_for_a_fall():
    class Stop(gymnasium.Wrapper):
        def step(self, action):
            observation, reward, _, cut, info = self.env.step(action)
            return observation, reward, True, cut, info

    result = hrleval.evaluate(Random(), lambda: Stop(gymnasium.make("CartPole-v1")), episodes=2)
    assert set(result.episodes["ending"]) == {"terminated"}


def test_a_journal_from_before_endings_goes_on_without(tmp_path):
    stored = Path(__file__).parents[1] / "fixtures/format_1/run/episodes.csv"
    journal = Journal(Path(shutil.copy(stored, tmp_path)))
    row = {"episode": 99, "seed": 1, "return": 0.0, "length": 1, "outcome": "terminated"}
    journal.append([row | {"ending": "fell", "course.widest_gap": 0.5}])
    assert list(journal.rows()) == list(row)
    journal.clear()
    journal.append([row | {"ending": "fell"}])
    assert journal.rows()["ending"].tolist() == ["fell"]


def test_a_run_from_before_endings_is_reproduced_as_identical(cli):
    cli("agent=random env.id=CartPole-v1 episodes=3 logger=none hydra.run.dir=run")
    table = Path("run/episodes.csv")
    table.write_text(table.read_text().replace(",ending", "").replace(",dropped_pole", ""))
    assert "Verdict: identical" in cli("command=reproduce runs=run")[1]


def _rows(**scores):
    cells = [(name, score) for name, own in scores.items() for score in own]
    rows = pd.DataFrame(cells, columns=["ending", "return"])
    return rows.assign(outcome=np.where(rows["ending"] == "time_limit", "truncated", "terminated"))


@pytest.mark.parametrize(
    ("rows", "failed"),
    [
        (_rows(fell=[9], time_limit=[1]), [True, False]),
        (_rows(goal=[1], time_limit=[0], fell=[0]), [False, True, True]),
        (_rows(goal=[-9], crashed=[-2], time_limit=[-50]), [False, True, True]),
        (_rows(time_limit=[1, 2]), [False, False]),
        (_rows(crashed=[-90, -80], landed=[200]), [True, True, False]),
        (_rows(terminated=[-50], time_limit=[-200]), [False, True]),
        (_rows(terminated=[20], time_limit=[500]).drop(columns="ending"), [True, False]),
        (_rows(fell=[0, 0]).assign(success=[True, False]), [False, True]),
    ],
)
def test_which_episodes_fail(rows, failed):
    assert failures(rows).mask.tolist() == failed


def test_an_unexplained_ending_is_not_guessed_to_be_a_failure():
    assert failures(_rows(terminated=[1, 2, 300])) is None
    assert failures(_rows(terminated=[1, 300], time_limit=[100])) is None
    assert failures(_rows(terminated=[1, 300]), below=2).mask.tolist() == [True, False]
