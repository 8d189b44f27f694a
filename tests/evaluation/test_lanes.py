import threading

import pytest

import hrleval
from hrleval.envs.bipedal import Bipedal
from hrleval.envs.bipedal.batch import BipedalBatch
from hrleval.perturbations.noise import ActionNoise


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


def test_two_lanes_give_the_rows_of_one(stepping_threads, tmp_path):
    two = run(threads=2, num_envs=49, folder=tmp_path, trajectories=True)
    assert len(stepping_threads) == 2
    assert two.manifest.num_envs == 49
    assert len(list(tmp_path.glob("trajectories/*.npz"))) == 70
    assert two.episodes.equals(run(threads=1).episodes)


def test_an_exception_in_a_lane_stops_the_run_and_its_threads(monkeypatch):
    def broken(self, slots, action):
        raise ZeroDivisionError

    monkeypatch.setattr(BipedalBatch, "step", broken)
    with pytest.raises(ZeroDivisionError):
        run(threads=2)
    assert not [thread for thread in threading.enumerate() if "ThreadPool" in thread.name]
