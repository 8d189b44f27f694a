import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.envs.bipedal.staging import idle, only, restart, stand, started


def throw(env, position, velocity, robot_x=0.0):
    """Positions and velocities are along the ball's own joints."""
    stand(env, robot_x)
    qpos, dofs = (-3, -3) if env.task.robot.planar else (-7, -6)
    env.physics.qpos[0, qpos:][: len(position)] = position
    env.physics.qvel[0, dofs:][: len(velocity)] = velocity


def test_the_walkers_ball_rolls():
    env = started("goal_wall")
    throw(env, [2.5, 0.15], [4], robot_x=-5)
    balls = np.array([idle(env).observation["ball"][0] for _ in range(40)])
    assert env.physics.qpos[0, -3] - 2.5 == pytest.approx(2.95, abs=0.1)
    assert balls[-1, 3] == pytest.approx(0.15 * balls[-1, 5], rel=0.05)
    assert 3 < np.abs(balls[:, 2]).max() <= np.pi


@pytest.mark.parametrize(
    ("robot", "position", "score"),
    [
        ("walker", [6.3, 1.35], 1),
        ("walker", [6.3, 1.45], 0),
        ("humanoid", [6.3, -1.2, 0.5], 1),
        ("humanoid", [6.3, 1.2, 1.5], 2),
        ("humanoid", [6.3, 0, 1], 0),
    ],
)
@pytest.mark.parametrize("robot_x", [3.9, 4.1])
def test_a_shot_scores_by_target_and_pays_only_from_behind_the_line(
    robot, position, score, robot_x
):
    env = started("goal_wall", robot)
    throw(env, position, [10], robot_x)
    step = idle(env)
    assert (step.terminated[0], step.info["score"][0]) == (True, score)
    assert step.reward[0] == (score if robot_x < 4 else 0)


@pytest.mark.parametrize(("robot", "chest"), [("walker", [0.3, 1.3]), ("humanoid", [0.3, 0, 1.3])])
def test_the_first_touch_of_the_ball_pays_and_shows(robot, chest):
    env = started("goal_wall", robot, touch_ball_reward=0.5)

    def after(step):
        return step.reward[0], step.info["score"][0], step.observation["touched_ball"][0, 0]

    assert {after(idle(env)) for _ in range(8)} == {(0, 0, 0)}  # It bounces on the floor.
    for reward in (0.5, 0):
        throw(env, chest, [-8])
        assert after(idle(env)) == (reward, 0, 1)
    seen = restart(env, 0)
    assert list(seen)[:3] == ["ball", "touched_ball", "observation"]
    assert seen["touched_ball"] == 0


@pytest.mark.parametrize("robot", ["walker", "humanoid"])
def test_the_poles_true_velocity_can_be_observed(robot):
    env = started("pole_balance", robot, pole_velocity=True)
    seen, joint = only(idle(env).observation)["pole"], env.physics.batch.joint("pole")
    assert_allclose(seen, np.append(joint.qpos, joint.qvel), rtol=1e-6)


@pytest.mark.parametrize(("tilt", "reward"), [(35, 1), (38, 0)])
def test_the_pole_drops_at_its_tilt_in_the_world(tilt, reward):
    env = started("pole_balance")
    stand(env, 0, z=3)
    env.physics.qpos[0, [2, 9]] = np.radians([20, tilt - 20])
    step = idle(env)
    assert (step.reward[0], step.terminated[0]) == (reward, not reward)
    drop = 1 - np.cos(np.radians(tilt))
    assert step.info["nearness"][0] == pytest.approx(1 - np.sqrt(drop / 0.2), abs=0.02)
