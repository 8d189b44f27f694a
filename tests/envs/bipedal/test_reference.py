"""Against recordings of the original benchmark, on the last MuJoCo in which it worked."""

import gzip
import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

from hrleval.envs.bipedal import Bipedal
from tests.envs.bipedal.staging import CORRIDORS, SLOT, TASKS, only, place, restart, stand, started


@pytest.fixture(scope="module")
def recorded(reference):
    def read(name):
        path = reference(f"bipedal/{name}.json.gz")
        return json.loads(gzip.decompress(path.read_bytes()))

    return read


@pytest.fixture(
    scope="module",
    params=[(task, robot) for robot in ("walker", "humanoid_pc") for task in TASKS],
    ids="-".join,
)
def pair(request, recorded):
    """An environment, the key of its task and the recorded cases."""
    task, robot = request.param
    name = Bipedal(robot=robot, task=task).name
    record = recorded(name.replace("Walker", "Walker-").replace("PC", "PC-"))
    return started(task, robot), record["task_obs_key"], record["cases"]


def assert_state(env, expected, loosened=1):
    assert_allclose(env.physics.qpos[0], expected["qpos"], rtol=0, atol=1e-6 * loosened)
    assert_allclose(env.physics.qvel[0], expected["qvel"], rtol=0, atol=1e-4 * loosened)


def assert_seen(seen, key, expected):
    assert_allclose(seen[key], expected["task_obs"], atol=1e-4)
    if "goal_features" in expected:
        assert_allclose(seen["goal_features"], expected["goal_features"], atol=1e-4)
    if contacts := expected.get("contact_obs"):
        assert_allclose(seen["observation"][-len(contacts) :], contacts, atol=1e-4)


def assert_step(env, key, expected, loosened=1):
    step = env.step(SLOT, np.array([expected["action"]]))
    assert_state(env, expected, loosened)
    assert_seen(only(step.observation), key, expected)
    found = {"reward": step.reward, "terminated": step.terminated, **step.info}
    for ours_alone in ("obstacle_distance", "nearness"):
        found.pop(ours_alone, None)
    assert only(found) == {name: expected[name] for name in found}
    assert expected["passed"] is None or env.progress[0] == expected["passed"]


def test_resets_match(pair):
    env, key, cases = pair
    for case in cases:
        seen, expected = restart(env, case["seed"]), case["reset"]
        assert list(seen) == [key, "observation", "goal_features"]
        if not expected["version_dependent"]:
            assert_state(env, expected)
            assert_seen(seen, key, expected)
            joints = slice(-len(expected["contact_obs"]))
            assert_allclose(seen["observation"][joints], expected["robot_obs"][joints], atol=1e-4)


def test_single_steps_match(pair):
    env, key, cases = pair
    for case in cases:
        restart(env, case["seed"])
        for before, after in zip([case["start"], *case["steps"]], case["steps"], strict=False):
            seen = place(env, before["qpos"], before["qvel"], before["passed"])
            assert_seen(seen, key, before | {"contact_obs": None})
            if not after["version_dependent"]:
                assert_step(env, key, after)


def test_whole_cases_match(pair):
    env, key, cases = pair
    for case in cases:
        restart(env, case["seed"])
        place(env, *(case["start"][name] for name in ("qpos", "qvel", "passed")))
        for expected in case["steps"]:
            if expected["version_dependent"]:
                break
            assert_step(env, key, expected, loosened=10)


@pytest.mark.parametrize("task", CORRIDORS)
def test_the_simulator_holds_the_fifty_evaluation_courses(recorded, task):
    env = started(task)
    for course in recorded("courses")["tasks"][task.title().replace("_", "")]:
        restart(env, course["seed"])
        assert_allclose(env.courses["markers"][0, :10], course["markers"])
        for obstacle in course["obstacles"]:
            (x, _, z), size = obstacle["pos"], [*obstacle["size"], 0][:3]
            stand(env, x - 1)
            centres = env.physics.batch.mocap_pos[0]
            body = np.abs(centres - obstacle["pos"]).sum(axis=1).argmin()
            geom = env.physics.batch.get_model(0).geom(f"{obstacle['kind']}{body}")
            # A hurdle is sunk into the floor rather than resized, so tops are compared.
            found = [*centres[body, :2], centres[body, 2] + geom.size[2], *geom.size[:2]]
            assert_allclose(found, [x, 0, z + size[2], *size[:2]], atol=1e-12)
