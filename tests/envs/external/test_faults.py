import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

from hrleval import UserError
from hrleval.envs.external import Gym
from tests.envs.external.toy_envs import Walk, context, rows, start, toy

ROOT = Path(__file__).parents[3]


def script(folder, text):
    """Starts a user's script, with no `__main__` guard."""
    (folder / "script.py").write_text(f"import sys; sys.path.append({str(ROOT)!r})\n{text}")
    return subprocess.Popen(
        [sys.executable, "script.py"], cwd=folder, stdout=subprocess.PIPE, text=True
    )


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(
    ("fault", "workers", "cause"),
    [
        ("reset", 0, "reset raised RuntimeError: no route (toy_envs.py:"),
        ("step", 0, "RuntimeError: lost the server (toy_envs.py:"),
        ("step", 2, "RuntimeError: lost the server (toy_envs.py:"),
        ("nan", 0, "non-finite observation"),
        ("exit", 2, "the worker died (exit code 7)"),
    ],
)
def test_a_fault_costs_its_own_episode_and_the_slot_plays_on(fault, workers, cause):
    played = rows(toy(workers=workers, fault=fault, on=[2, 3]), num_envs=2)
    failed = played["outcome"] == "error"
    assert played["seed"][failed].tolist() == [2, 3]
    assert played["error"][failed].str.startswith(cause).all()
    assert played["return"][~failed].tolist() == [1, 2, 5, 1, 2, 3, 4, 5]


def test_a_dead_worker_takes_only_its_own_slots_with_it():
    batch = toy(workers=2, length=9, fault="exit", on=[0]).build(context(4))
    slots, _ = start(batch, 0, 1, 2, 3)
    first = batch.step(slots[:2], np.zeros((2, 1)))
    second = batch.step(slots[1:], np.zeros((3, 1)))
    batch.close()
    assert (list(first.errors), list(second.errors)) == ([0], [2])
    assert second.observation[:, 1].tolist() == [2, 0, 1]


def test_a_mujoco_divergence_is_an_error_and_leaves_no_log(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    batch = toy("Slider").build(context(2))
    slots, _ = start(batch, 0, 1)
    step = batch.step(slots, np.array([[1.0], [9.0]]))
    assert step.errors == {1: "physics diverged (mjWARN_BADQVEL)"}
    start(batch, 0, 1)
    assert not batch.step(slots, np.ones((2, 1))).errors
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("workers", [0, 1])
def test_a_bad_keyword_is_refused_before_the_run(workers):
    with pytest.raises(UserError, match=r"cannot make the environment: TypeError.*'lenght'"):
        rows(toy(workers=workers, lenght=3))


def test_closing_leaves_no_process():
    before = psutil.Process().children()
    batch = toy(pause=0.002, length=2, workers="auto").build(context(4))
    assert batch.workers == 2
    batch.close()
    assert psutil.Process().children() == before


def test_what_cannot_be_sent_to_a_worker_stays_here_unless_workers_were_asked_for(capsys):
    lock = threading.Lock()

    def make():
        with lock:
            return Walk(length=2, pause=0.002)

    assert Gym(make=make).build(context(4)).workers == 0
    assert "staying in one process" in capsys.readouterr().err
    with pytest.raises(UserError, match="cannot be sent to a worker"):
        Gym(make=make, workers=2).build(context(4))


def test_workers_run_what_an_unguarded_script_defines_even_under_joblib(tmp_path):
    process = script(
        tmp_path,
        """
import gymnasium, joblib, numpy as np
from hrleval.envs.external import Gym
from hrleval.protocols import EnvContext, Episode

class Mine(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(9)
    def reset(self, *, seed=None, options=None):
        return seed % 9, {}
    def step(self, action):
        return 0, 0.0, True, False, {}

def first_observations():
    gymnasium.register("Mine-v0", Mine)
    batch = Gym(make=lambda: gymnasium.make("Mine-v0"), workers=2).build(EnvContext(2))
    seen = batch.reset(np.arange(2), [Episode(0, 3), Episode(1, 4)])
    batch.close()
    return seen.tolist()

print(first_observations(), joblib.Parallel(2)([joblib.delayed(first_observations)()]))
""",
    )
    assert process.communicate()[0] == "[3, 4] [[3, 4]]\n"


def test_a_hung_worker_and_its_server_do_not_outlive_a_killed_parent(tmp_path):
    process = script(
        tmp_path,
        """
from tests.envs.external.toy_envs import context, np, start, toy
batch = toy("Hanging", workers=1, on=[5]).build(context(1))
batch.step(start(batch, 5)[0], np.zeros((1, 1)))
""",
    )
    try:
        wait_for((tmp_path / "pids").exists)
        pids = [int(pid) for pid in (tmp_path / "pids").read_text().split()]
        assert not any(map(is_gone, pids))
    finally:
        process.kill()
    wait_for(lambda: all(map(is_gone, pids)))
    process.communicate()
