"""Few-shot rounds, with an agent whose returns can be worked out by hand."""

import dataclasses

import numpy as np
import pandas as pd
import pytest

import hrleval
from hrleval.evaluation.session import open_session
from hrleval.evaluation.settings import Evaluation
from hrleval.protocols import Agent, AgentSettings, Case, Provenance
from hrleval.protocols.families import Adaptive
from hrleval.settings import settings
from tests.agents.meta_dt.models import saved
from tests.toys import Countdown


@settings
class Thrice(Countdown):
    @property
    def groups(self):
        return ("round",)

    def cases(self):
        return [Case({}, {"round": number}) for number in range(3)]


@settings
class Counting(AgentSettings):
    """Acts 1 plus the steps of all the rounds that it remembers."""

    def provenance(self, env_name):
        return Provenance(method="counting")

    def build(self, context):
        return CountingAgent(context.num_slots)


class CountingAgent(Agent, Adaptive):
    def __init__(self, num_slots):
        self._value, self._steps = np.zeros((2, num_slots))
        self.episodes = 0

    def reset(self, slots, episodes):
        self._value[slots], self._steps[slots] = [1 + sum(e.memories) for e in episodes], 0
        self.episodes += len(slots)

    def act(self, slots, observation):
        self._steps[slots] += 1
        return self._value[slots, None]

    def memory(self, slot, last_observation):
        return self._steps[slot]


SEEDS = 1, 2, 3, 4, 5, 6  # Episodes of 2 to 7 steps.
RETURNS = [2, 3 * 3, 4 * 6, 5, 6 * 6, 7 * 12]


def returns(env=None, **settings):
    result = hrleval.evaluate(
        Counting(), env or Thrice(), episode_seeds=SEEDS, progress=False, **settings
    )
    return result.episodes["return"].tolist()


@pytest.mark.parametrize("num_envs", [1, 2, 4, 6])
def test_a_round_remembers_the_earlier_ones_of_its_own_visit(num_envs):
    assert returns(num_envs=num_envs) == RETURNS


def test_a_shard_plays_the_rounds_that_it_lacks_unseen():
    assert returns(shard="2/2") == RETURNS[1::2]
    assert returns(shard="3/3") == RETURNS[2::3]


def test_no_round_of_a_whole_run_is_played_twice():
    job = Evaluation(agent=Counting(), env=Thrice(), episodes=30, num_envs=4)
    with open_session(job) as session:
        assert sum(map(len, session.rows(job.episode_list()))) == session.agent.episodes == 30


def test_a_failed_round_is_not_remembered():
    found = returns(Thrice(failing_seeds=(2,)), retries=0)
    np.testing.assert_array_equal(found, [2, np.nan, 4 * 3, *RETURNS[3:]])


def test_memories_are_not_shared_between_strengths():
    job = Evaluation(agent=Counting(), env=Thrice(), episode_seeds=SEEDS[:2])
    first, second = job.episode_list()
    with open_session(job) as session:
        list(session.rows([first, dataclasses.replace(second, parameters={"strength": 1})]))
        assert session.agent.episodes == 3


def test_a_resumed_run_a_reproduction_and_a_video_agree_with_the_whole_run(cli, tmp_path):
    pytest.importorskip("imageio_ffmpeg")
    line = (
        f"agent=meta_dt agent.checkpoint={saved(tmp_path)} agent.prompt=sampled env=point_robot "
        "env.test_tasks=2 env.rounds=3 logger=none hydra.run.dir=run"
    )
    assert cli(line)[0] == 0
    table = tmp_path / "run" / "episodes.csv"
    whole = pd.read_csv(table)
    assert whole["round"].tolist() == [0, 1, 2, 0, 1, 2]
    assert whole["return"].is_unique

    table.write_text("".join(table.read_text().splitlines(keepends=True)[:3]))
    assert cli(f"{line} resume=true")[0] == 0
    pd.testing.assert_frame_equal(pd.read_csv(table), whole)

    code, output, _ = cli("command=reproduce runs=run episode=5 video=true")
    assert (code, "identical" in output) == (0, True)
    assert (tmp_path / "run" / "videos" / "episode-5.mp4").exists()
