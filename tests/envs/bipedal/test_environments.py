"""What holds for every robot and task."""

import dataclasses
import subprocess
import sys
from contextlib import closing

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from numpy.testing import assert_allclose

import hrleval
from hrleval.agents.random import Random
from hrleval.envs.bipedal import Bipedal
from hrleval.envs.bipedal.batch import BipedalBatch
from hrleval.errors import UserError
from hrleval.protocols import EnvContext, Episode
from hrleval.settings import from_config, to_config
from tests.envs.bipedal.staging import SLOT, TASKS, idle, restart, stand, started

each_task = pytest.mark.parametrize("task", TASKS)
SIZES = {  # Of the task's key, for the Walker and the humanoids.
    "Hurdles": (3, 3),
    "Limbo": (3, 3),
    "HurdlesLimbo": (4, 4),
    "Gaps": (3, 3),
    "Stairs": (3, 3),
    "GoalWall": (6, 9),
    "PoleBalance": (2, 7),
    "Flat": (0, 0),
}


@pytest.mark.filterwarnings("ignore:.*infinity")
@pytest.mark.parametrize("task", SIZES)
@pytest.mark.parametrize("robot", ["Walker", "Humanoid", "HumanoidPC"])
def test_each_id_is_a_gymnasium_environment(robot, task):
    env = gymnasium.make(f"hrleval/{robot}{task}-v0")
    check_env(env.unwrapped, skip_render_check=True)
    size = 60 + SIZES[task][0] if robot == "Walker" else 151 + SIZES[task][1]
    assert gymnasium.spaces.flatdim(env.observation_space) == size
    assert list(env.observation_space)[-1] == "observation"
    limit = 250 if task == "GoalWall" else 1000
    assert env.spec.max_episode_steps == env.unwrapped.batch.max_steps == limit
    assert env.metadata["render_fps"] == pytest.approx(40)


@pytest.mark.parametrize(
    ("task", "key", "expected"),
    [
        ("hurdles", "next_hurdle", [5.9923, 0.4940, 1]),
        ("limbo", "next_bar", [5.9923, 1.6205, 1]),
        ("hurdles_limbo", "next_obstacle", [0, 5.9923, 0.2983, 1]),
        ("gaps", "next_gap_platform", [3.9063, 4.4540, 1]),
        ("stairs", "next_steps", [3.3301, 4.2200, 1]),
        ("goal_wall", "ball", [2.4050, 0.2466, -0.0051, 0.0018, -0.2426, -0.0088]),
        ("pole_balance", "pole", [-0.0037, -0.0037]),
    ],
)
def test_seed_zero_starts_as_the_original_does(task, key, expected):
    assert_allclose(restart(started(task), 0)[key], expected, atol=1e-4)


@pytest.mark.parametrize(
    ("option", "task", "wrong_task"),
    [
        ("fixed_height", "hurdles", "stairs"),
        ("notouch", "hurdles_limbo", "hurdles"),
        ("fixed_size", "gaps", "stairs"),
        ("touch_ball_reward", "goal_wall", "limbo"),
        ("pole_velocity", "pole_balance", "goal_wall"),
    ],
)
def test_an_option_is_refused_on_other_tasks_but_the_flat_floor(option, task, wrong_task):
    chosen = Bipedal(task=task, **{option: 1})
    with pytest.raises(UserError, match=f"^{option} would change nothing on {wrong_task}.*{task}"):
        from_config(to_config(chosen) | {"task": wrong_task})

    floor = dataclasses.replace(chosen, task="flat").build(EnvContext(1))
    assert list(restart(floor, 0)) == ["observation", "goal_features"]
    assert floor.physics.model.body_geomnum[0] == floor.physics.model.ngeom - 7 == 1
    assert idle(floor).reward[0] == 0


@each_task
@pytest.mark.parametrize("robot", ["walker", "humanoid_pc"])
def test_a_slot_owes_nothing_to_its_neighbours_or_its_past(robot, task):
    options = {"limbo": {"notouch": True}, "goal_wall": {"touch_ball_reward": 1}}.get(task, {})

    def play(env, slots, seeds, mass, force):
        env.set_dynamics(slots, {"mass": np.array(mass), "friction": np.array(mass)}, {})
        env.reset(slots, [Episode(0, seed) for seed in seeds])
        env.physics.qpos[slots, env.task.robot.x_index] += 2 if task == "goal_wall" else 3.9
        env.push(slots, None, np.outer(force, [1, 0, 0]))
        actions = np.random.default_rng(0).uniform(-1, 1, (25, 1, *env.action_space.shape))
        steps = [env.step(slots, action.repeat(len(slots), axis=0)) for action in actions]
        return np.array([np.c_[*s.observation.values(), s.reward][-1] for s in steps])

    settings = Bipedal(robot=robot, task=task, **options)
    alone, crowd = settings.build(EnvContext(1)), settings.build(EnvContext(3, threads=2))
    expected = play(alone, SLOT, [7], [1.2], [200])
    play(crowd, np.arange(3), [1, 2, 3], [0.5, 1, 2], [400, 400, 400])
    found = play(crowd, np.array([0, 2]), [4, 7], [0.7, 1.2], [-50, 200])
    np.testing.assert_array_equal(found, expected)
    assert not np.allclose(play(alone, SLOT, [7], [1.0], [200]), expected)
    assert not np.allclose(play(alone, SLOT, [7], [1.2], [0]), expected)


@each_task
def test_pictures_show_the_robot_and_the_task(task):
    try:
        env = Bipedal(robot="humanoid", task=task).build(EnvContext(1, render=True))
    except UserError as error:
        pytest.skip(str(error))
    with closing(env):
        restart(env, 0)
        stand(env, 4 if task == "goal_wall" else 27)
        red, _, blue = env.render(0)[40:].astype(int).T
    assert (red > 2 * blue + 20).sum() > 500
    assert (blue > 1.7 * red).sum() > 50


def test_registering_the_ids_loads_no_simulator():
    code = "import sys, hrleval; print('mujoco' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


@pytest.mark.parametrize("task", ["hurdles", "gaps"])
def test_a_divergence_is_an_error_row_and_spares_the_others(task, monkeypatch, tmp_path):
    def rows():
        env = Bipedal(task=task)
        return hrleval.evaluate(Random(), env, episode_seeds=[0, 1, 2], num_envs=2).episodes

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


def test_the_vector_form_equals_gymnasiums_own_until_it_resets():
    ours, theirs = (
        gymnasium.make_vec(
            "hrleval/WalkerHurdles-v0", 3, vectorization_mode=mode, max_episode_steps=12
        )
        for mode in ("vector_entry_point", "sync")
    )
    assert gymnasium.utils.env_checker.data_equivalence(ours.reset(seed=4), theirs.reset(seed=4))
    actions = np.full((3, 6), 0.1, np.float32)
    for _ in range(12):
        found, expected = ours.step(actions), theirs.step(actions)
        assert gymnasium.utils.env_checker.data_equivalence(found[:4], expected[:4])
    assert found[3].all()
    _, reward, terminated, truncated, _ = ours.step(actions)
    assert not np.any([reward, terminated, truncated])
