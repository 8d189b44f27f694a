import itertools
import os
import subprocess
import sys
import threading
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pytest

import hrleval
from hrleval import UserError
from hrleval.agents.random import Random
from hrleval.envs.external import Gym
from hrleval.envs.external.batch import batch_of
from hrleval.envs.external.trial import Profile
from hrleval.evaluation.observers import finished_rows
from hrleval.evaluation.parallel import async_rollout
from hrleval.protocols import Episode
from tests.envs.external.flaky import Flaky, is_gone, noted, wait_for
from tests.envs.external.toy_envs import Walk, context, rows, start, toy
from tests.toys import ConstantAgent

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[3]


def script(folder, text):
    """Starts a user's script, with no `__main__` guard."""
    (folder / "script.py").write_text(f"import sys; sys.path.append({str(ROOT)!r})\n{text}")
    return subprocess.Popen(
        [sys.executable, "script.py"], cwd=folder, stdout=subprocess.PIPE, text=True
    )


@pytest.mark.parametrize(
    ("fault", "workers", "cause"),
    [
        ("reset", 0, "reset raised RuntimeError: no route (toy_envs.py:"),
        ("step", 0, "RuntimeError: lost the server (toy_envs.py:"),
        ("step", 2, "RuntimeError: lost the server (toy_envs.py:"),
        ("nan", 0, "non-finite observation"),
        ("quit", 0, "the environment called sys.exit(0) (toy_envs.py:"),
        ("exit", 0, "the environment called os._exit(7)"),
        ("exit", 2, "the worker died (exit code 7)"),
    ],
)
def test_a_fault_costs_its_own_episode_and_the_slot_plays_on(fault, workers, cause):
    played = rows(toy(workers=workers, fault=fault, on=[2, 3]), num_envs=2, retries=0)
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
    assert (first.bystanders, second.bystanders) == ([], [2])
    assert second.observation[:, 1].tolist() == [2, 0, 1]


def flaky_rows(folder, *faults, workers, **settings):
    env = Flaky(folder=str(folder), faults=faults, workers=workers)
    settings = {"episode_seeds": range(4), "num_envs": 3, "step_timeout": 1} | settings
    return hrleval.evaluate(Random(), env, progress=False, **settings).episodes


@pytest.mark.parametrize(
    ("fault", "workers", "slots", "cause"),
    [
        ("1 0 abnormal", 0, 3, "flagged as abnormal"),
        ("1 2 abnormal", 0, 3, "flagged as abnormal"),
        ("1 2 infinite", 0, 3, "non-finite observation"),
        ("1 2 sleep", 0, 1, "the simulator hung for over 1 s"),
        ("1 0 hang", 1, 1, "the simulator hung for over 1 s"),
        ("1 2 hang", 1, 3, "the simulator hung for over 1 s"),
        ("1 2 die", 1, 3, "the worker died (signal 9: Killed"),
    ],
)
def test_only_the_guilty_episode_uses_up_an_attempt(tmp_path, fault, workers, slots, cause):
    undisturbed = flaky_rows(tmp_path, workers=0)
    played = flaky_rows(tmp_path, fault, workers=workers, num_envs=slots, retries=0)
    assert played["error"][1].startswith(cause)
    assert played.drop(index=1, columns="error").equals(undisturbed.drop(index=1))
    assert all(is_gone(pid) for pid in noted(tmp_path, "processes") if pid != os.getpid())


@pytest.mark.parametrize("workers", [0, 1])
def test_an_instance_that_hangs_as_it_is_made_is_replaced_too(tmp_path, workers):
    played = flaky_rows(tmp_path, "1 1 jam", workers=workers)
    assert not (tmp_path / "jam").exists()
    assert played.equals(flaky_rows(tmp_path, workers=0))


def test_resuming_plays_the_errors_again_and_ends_as_an_undisturbed_run(tmp_path):
    def run(name, **settings):
        env = Flaky(folder=str(tmp_path), faults=("1 2 raise",), workers=0)
        how = {"episode_seeds": range(4), "retries": 0, "folder": tmp_path / name}
        return hrleval.evaluate(Random(), env, **how, **settings).summary["errors"]

    assert (run("struck"), run("calm"), run("struck", resume=True)) == (1, 0, 0)
    struck, calm = ((tmp_path / name / "episodes.csv").read_bytes() for name in ("struck", "calm"))
    assert struck == calm


def test_errors_that_helped_decide_when_to_stop_are_kept(tmp_path):
    env = Flaky(folder=str(tmp_path), faults=("1 2 raise",), workers=0)
    how = {"episode_seeds": range(4), "retries": 0, "precision": 9, "folder": tmp_path / "run"}
    for resume in (False, True):
        assert hrleval.evaluate(Random(), env, resume=resume, **how).summary["errors"] == 1


def test_an_environment_that_hangs_from_the_first_is_refused(tmp_path):
    (tmp_path / "jam").touch()
    with pytest.raises(UserError, match="cannot make the environment: the simulator hung"):
        flaky_rows(tmp_path, workers=1)


def test_slow_slots_that_together_pass_the_time_limit_have_not_hung():
    make = partial(Walk, length=1, pause=0.2)
    with closing(batch_of(make, context(8, step_timeout=1), metrics={}, workers=0)) as batch:
        assert not batch.step(start(batch, *range(8))[0], np.zeros((8, 1))).errors


def test_an_asynchronous_worker_plays_on_while_the_other_is_stuck(tmp_path):
    batch = Flaky(folder=str(tmp_path), faults=("0 1 sleep",)).build(context(2))
    agent, episodes = ConstantAgent(1, (1,)), [Episode(i, i) for i in range(9)]
    with closing(batch):
        steps = finished_rows(async_rollout(batch, agent, episodes, 9), [])
        finished = itertools.islice(itertools.chain.from_iterable(steps), 8)
        assert [row["seed"] for row in finished] == list(range(1, 9))


@pytest.mark.parametrize(("step_seconds", "size"), [(0.1, 1), (0.005, 2), (1e-5, 4), (0, 4)])
def test_a_slow_simulator_gives_no_worker_a_tail_of_episodes(step_seconds, size):
    profile = Profile("", None, None, None, 30.0, step_seconds=step_seconds)
    assert min(profile.most_slots(workers=2), 8) == 2 * size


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


def test_what_cannot_be_sent_to_a_worker_stays_here_unless_workers_were_asked_for(caplog):
    lock = threading.Lock()

    def make():
        with lock:
            return Walk(length=2, pause=0.002)

    assert Gym(make=make).build(context(4)).workers == 0
    assert "staying in one process" in caplog.text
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


def test_step_timeout_reaches_a_users_environment():
    played = rows(toy(length=1, pause=0.4), [0], step_timeout=0.1, retries=0)
    assert played["error"][0] == "the simulator hung for over 0.1 s"
