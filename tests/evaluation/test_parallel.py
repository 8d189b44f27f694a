import threading
from contextlib import closing

import pytest
import torch

import hrleval
from hrleval.agents.external import External
from hrleval.agents.random import Random
from hrleval.envs.bipedal import Bipedal
from hrleval.envs.bipedal.batch import BipedalBatch
from hrleval.envs.external import Gym
from hrleval.evaluation.few_shot import linked
from hrleval.evaluation.parallel import _halves, open_rollouts
from hrleval.evaluation.session import resolve
from hrleval.evaluation.settings import Evaluation
from hrleval.perturbations.noise import ActionNoise
from hrleval.protocols import Episode


def run(**settings):
    noisy = {"perturbation": ActionNoise(std=0.5), "deterministic": False}
    return hrleval.evaluate("hsd3", Bipedal(), episodes=70, max_steps=30, **noisy | settings)


@pytest.fixture
def stepping_threads(monkeypatch):
    seen = set()

    def step(self, slots, action, step=BipedalBatch.step):
        seen.add(threading.current_thread())
        return step(self, slots, action)

    monkeypatch.setattr(BipedalBatch, "step", step)
    return seen


def test_two_threads_give_the_rows_of_one(stepping_threads, tmp_path):
    two = run(threads=2, num_envs=49, folder=tmp_path, trajectories=True)
    assert len(stepping_threads) == 2
    assert two.manifest.num_envs == 49
    assert len(list(tmp_path.glob("trajectories/*.npz"))) == 70
    assert two.episodes.equals(run(threads=1).episodes)


def test_each_thread_gets_half_of_each_of_two_cases_even_if_one_draws_first():
    episodes = (Episode(i, i, labels={"case": i % 2}) for i in range(40))
    for half in map(list, _halves(episodes)):
        assert [sum(e.labels["case"] == case for e in half) for case in (0, 1)] == [10, 10]


def test_the_rounds_of_a_task_stay_in_one_thread():
    episodes = (Episode(i, i, labels={"round": i % 3}) for i in range(9))
    first, second = ([e.index for e in half] for half in _halves(linked(episodes)))
    assert (first, second) == ([0, 1, 2], [3, 4, 5, 6, 7, 8])


def test_saving_trajectories_limits_the_episodes_that_are_held_at_once():
    job = {"agent": Random(), "env": Bipedal(), "episodes": 5000}
    assert Evaluation(**job, trajectories=True).slots(2) == 256 < Evaluation(**job).slots(2)


def test_an_exception_in_a_thread_stops_the_run_and_its_threads(monkeypatch):
    def broken(self, slots, action):
        raise ZeroDivisionError

    monkeypatch.setattr(BipedalBatch, "step", broken)
    before = set(threading.enumerate())
    with pytest.raises(ZeroDivisionError):
        run(threads=2)
    assert not [thread for thread in {*threading.enumerate()} - before if "Pool" in thread.name]


def test_a_consumer_that_stops_early_leaves_no_thread_waiting_for_the_other():
    job = Evaluation(agent=Random(), env=Bipedal(), episodes=200, num_envs=48, threads=2)
    with open_rollouts(job) as rollouts:
        with closing(rollouts.rows(job.episode_list())) as finishing:
            first = next(rows for rows in finishing if rows)[0]
        alone = [episode for episode in job.episode_list() if episode.index == first["episode"]]
        with rollouts.session() as session:
            assert [row for rows in session.rows(alone) for row in rows] == [first]


def test_an_exported_file_with_memory_gives_the_same_rows_on_two_threads(tmp_path):
    class Smoothing(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("last", torch.zeros(1, 3))

        def forward(self, seen):
            self.last = 0.5 * self.last + seen[:, 2:5]
            return self.last

    torch.jit.script(Smoothing()).save(path := tmp_path / "smoothing.pt")
    job = Evaluation(agent=External(checkpoint=path), env=Gym(id="Hopper-v5"), trust=True)
    with open_rollouts(resolve(job)[0]) as rollouts:
        assert len(rollouts.sessions) == 2
    two, one = (
        hrleval.evaluate(path, "Hopper-v5", trust=True, num_envs=slots).episodes
        for slots in (50, 7)
    )
    assert two.equals(one)
