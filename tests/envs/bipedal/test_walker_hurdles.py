import gzip
import json

import gymnasium
import mujoco
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from numpy.testing import assert_allclose

import hrleval
from hrleval.agents.random import Random
from hrleval.envs.bipedal import Bipedal
from hrleval.envs.bipedal.batch import BipedalBatch
from hrleval.protocols import EnvContext, Episode

ID = "hrleval/WalkerHurdles-v0"
SLOT = np.zeros(1, int)


@pytest.fixture
def env():
    return Bipedal().build(EnvContext(1))


@pytest.fixture(scope="module")
def recorded(outside):
    def read(name):
        path = outside(f"reference/bipedal/{name}.json.gz")
        return json.loads(gzip.decompress(path.read_bytes()))

    return read


def place(env, qpos, qvel=0.0, passed=0):
    env.physics.qpos[0], env.physics.qvel[0], env.progress[0] = qpos, qvel, passed
    env.physics.batch.qacc_warmstart[0] = 0
    env.physics.batch.forward(SLOT, mujoco.mjtStage.mjSTAGE_VEL)
    return env.observe(SLOT)


def standing_at(x):
    return [1.3, x, 0, 0, 0, 0, 0, 0, 0]


def test_seed_zero_starts_as_the_original_does(env):
    observation = env.reset(SLOT, [Episode(0, 0)])
    assert_allclose(observation["next_hurdle"][0], [5.9923, 0.4940, 1], atol=1e-4)
    assert_allclose(observation["observation"][0, :3], [1.2402, 0.0937, 0.0287], atol=1e-4)
    assert env.physics.model.body_subtreemass[1] == pytest.approx(28.540, abs=1e-3)


def test_resets_match_the_original(env, recorded):
    for case in recorded("Walker-Hurdles")["cases"]:
        observation, expected = env.reset(SLOT, [Episode(0, case["seed"])]), case["reset"]
        assert_allclose(env.physics.qpos[0], expected["qpos"], atol=1e-6)
        assert_allclose(env.physics.qvel[0], expected["qvel"], atol=1e-4)
        assert_allclose(observation["next_hurdle"][0], expected["task_obs"], atol=1e-4)
        assert_allclose(observation["observation"][0, 18:], expected["contact_obs"], atol=1e-4)


def test_steps_match_the_original(env, recorded):
    touches = 0
    for case in recorded("Walker-Hurdles")["cases"]:
        env.reset(SLOT, [Episode(0, case["seed"])])
        for before, after in zip([case["start"], *case["steps"]], case["steps"], strict=False):
            place(env, before["qpos"], before["qvel"], before["passed"])
            step = env.step(SLOT, np.array([after["action"]]))
            seen = {key: values[0] for key, values in step.observation.items()}
            assert_allclose(env.physics.qpos[0], after["qpos"], atol=1e-6)
            assert_allclose(env.physics.qvel[0], after["qvel"], atol=1e-4)
            robot = after["qpos"] + after["qvel"] + after["contact_obs"]
            assert_allclose(seen["observation"], robot, atol=1e-4)
            assert_allclose(seen["next_hurdle"], after["task_obs"], atol=1e-4)
            assert_allclose(seen["goal_features"], after["goal_features"], atol=1e-4)
            assert (step.reward[0], step.terminated[0]) == (after["reward"], after["terminated"])
            assert {k: v[0] for k, v in step.info.items()} == {k: after[k] for k in step.info}
            assert env.progress[0] == after["passed"]
            touches += after["obstacle_contacts"]
    assert touches > 0


def test_courses_match_the_original(env, recorded):
    for course in recorded("courses")["tasks"]["Hurdles"]:
        env.reset(SLOT, [Episode(0, course["seed"])])
        for hurdle in course["obstacles"]:
            x, _, z = hurdle["pos"]
            place(env, standing_at(x - 1))
            boxes, half_height = env.physics.batch.mocap_pos[0], env.physics.model.geom_size[-1, 2]
            nearest = boxes[np.abs(boxes[:, 0] - x + boxes[:, 2].clip(max=-0.5) + 0.5).argmin()]
            assert_allclose([nearest[0], nearest[2] + half_height], [x, z + hurdle["size"][2]])


@pytest.mark.parametrize("hurdle", [0, 150, 199])
def test_hurdles_anywhere_on_the_course_block(env, hurdle):
    def foot_after_sliding(start):
        place(env, standing_at(start), [0, 4, 0, 0, 0, 0, 0, 0, 0])
        for _ in range(8):
            env.step(SLOT, np.zeros((1, 6)))
        return env.physics.batch.xpos[0, env.physics.model.body("left_foot").id, 0] - start

    x = float(env.reset(SLOT, [Episode(0, 5)])["next_hurdle"][0, 0] + env.physics.qpos[0, 1])
    for _ in range(hurdle):
        x += 0.5 + float(place(env, standing_at(x + 0.5))["next_hurdle"][0, 0])
    assert foot_after_sliding(x - 0.3) < 0.25 < 0.35 < foot_after_sliding(x - 2)


def test_a_hurdle_pays_once_and_the_course_has_an_end(env):
    env.reset(SLOT, [Episode(0, 0)])  # The first hurdle is at 6.086.

    def leap_from(x):
        place(env, [3, x, 0, 0, 0, 0, 0, 0, 0], [0, 4, 0, 0, 0, 0, 0, 0, 0], env.progress[0])
        return env.step(SLOT, np.zeros((1, 6)))

    assert leap_from(6.05).reward[0] == 1
    assert leap_from(5).observation["next_hurdle"][0, 2] == 0
    assert leap_from(6.05).reward[0] == 0
    assert_allclose(leap_from(2000).observation["next_hurdle"][0], [10, 0.1, 1])


def test_a_divergence_is_an_error_row_and_spares_the_other_episodes(monkeypatch, tmp_path):
    def rows():
        return hrleval.evaluate(Random(), Bipedal(), episode_seeds=[0, 1, 2], num_envs=2).episodes

    def reset_and_break_seed_one(self, slots, episodes, reset=BipedalBatch.reset):
        observation = reset(self, slots, episodes)
        self.physics.qvel[slots[[episode.seed == 1 for episode in episodes]]] = 1e12
        return observation

    monkeypatch.chdir(tmp_path)
    sound = rows()
    monkeypatch.setattr(BipedalBatch, "reset", reset_and_break_seed_one)
    broken = rows()
    assert broken["outcome"].tolist() == ["terminated", "error", "terminated"]
    assert np.isnan(broken["return"][1])
    assert "diverged" in broken["error"][1]
    assert broken["length"][[0, 2]].equals(sound["length"][[0, 2]])
    assert not list(tmp_path.iterdir())


@pytest.mark.filterwarnings("ignore:.*infinity")
def test_it_is_a_gymnasium_environment():
    env = gymnasium.make(ID)
    check_env(env.unwrapped, skip_render_check=True)
    observation, _ = env.reset(seed=0)
    flat = gymnasium.spaces.flatten(env.observation_space, observation)
    assert flat.shape == (63,)
    assert_allclose(flat[:4], [5.9923, 0.4940, 1, 1.2402], atol=1e-4)
    assert env.spec.max_episode_steps == 1000


def test_the_vector_form_equals_gymnasiums_own_until_it_resets():
    ours, theirs = (
        gymnasium.make_vec(ID, 3, vectorization_mode=mode, max_episode_steps=12)
        for mode in ("vector_entry_point", "sync")
    )
    assert gymnasium.utils.env_checker.data_equivalence(ours.reset(seed=4), theirs.reset(seed=4))
    actions = np.full((3, 6), 0.1, np.float32)
    for _ in range(12):
        found, expected = ours.step(actions), theirs.step(actions)
        assert gymnasium.utils.env_checker.data_equivalence(found[:4], expected[:4])
    assert found[3].all()
    _, reward, terminated, truncated, _ = ours.step(actions)
    assert not (reward.any() or terminated.any() or truncated.any())
