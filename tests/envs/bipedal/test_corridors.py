import mujoco
import numpy as np
import pytest
from numpy.testing import assert_allclose

from hrleval.envs.bipedal.corridors import HALF_X, REACH, X, Z
from hrleval.envs.bipedal.tasks import SOLID, Courses
from tests.envs.bipedal.staging import CORRIDORS, SLOT, idle, only, restart, stand, started

each_corridor = pytest.mark.parametrize("task", CORRIDORS)
each_body = pytest.mark.parametrize("robot", ["walker", "humanoid"])


def markers(env):
    return env.courses["markers"][0]


def ground(env, x):
    return 5 - stand(env, x, 5)["observation"][env.task.robot.height_index]


def built_in_place(env, start, end):
    """A model with this stretch of the course compiled in, so that nothing is moved or resized."""
    spec, window = env.task.robot.spec(), env.task.window
    env.task.add_ground(spec)
    for i, row in enumerate(env.courses["obstacles"][0]):
        if start < row[X] < end:
            spec.worldbody.add_geom(
                pos=row[:3], size=row[3:], **window[i % len(window)].shape, **SOLID
            )
    return spec.compile()


@each_corridor
@each_body
def test_a_long_run_far_down_the_course_meets_what_a_whole_model_would(robot, task):
    env, random = started(task, robot), np.random.default_rng(0)
    env.set_dynamics(SLOT, {"mass": np.ones(1)}, {})  # Makes MuJoCo compute its bounds anew.
    restart(env, 5)
    body, start = env.task.robot, 2.0 if task == "stairs" else markers(env)[150]
    model = built_in_place(env, start - 5, start + 40)
    data, scenery = mujoco.MjData(model), np.flatnonzero(model.geom_bodyid == 0)
    obstacles, met = scenery[model.geom_type[scenery] != mujoco.mjtGeom.mjGEOM_PLANE], set()
    route = start + np.arange(0, 25, 0.15)
    levels = [ground(env, x) for x in route]
    stand(env, start)
    for x, level in zip(route, levels, strict=True):
        mujoco.mj_resetData(model, data)
        data.qpos[-model.nu :] = random.uniform(*model.jnt_range[-model.nu :].T) / 2
        data.qpos[[body.x_index, body.height_index]] = x, level + random.uniform(1.1, 1.3)
        data.qvel[body.x_index] = 6
        env.physics.qpos[0], env.physics.qvel[0] = data.qpos, data.qvel
        env.physics.batch.qacc_warmstart[0] = 0
        idle(env)
        mujoco.mj_step(model, data, body.substeps)
        assert_allclose(env.physics.qpos[0], data.qpos, rtol=0, atol=1e-5)
        met |= set(data.contact.geom.flat) & set(obstacles)
    assert len(met) >= 3


@each_body
@pytest.mark.parametrize(
    ("task", "marker", "limb"),
    [
        ("hurdles", 199, "left_foot"),
        ("limbo", 199, "torso"),
        ("hurdles_limbo", 198, "left_foot"),
        ("hurdles_limbo", 199, "torso"),
    ],
)
def test_the_last_barriers_block(robot, task, marker, limb):
    env = started(task, robot, fixed_height=True)

    def slid_from(x):
        stand(env, x, speed=4)
        for _ in range(8):
            idle(env)
        return env.physics.batch.body(limb).xpos[0, 0] - x

    barrier = markers(env)[marker]
    assert slid_from(barrier - 0.3) < slid_from(barrier - 2) - 0.1


@each_corridor
@each_body
def test_the_window_holds_all_within_reach_on_the_densest_course(robot, task):
    class Lowest:
        def uniform(self, low, high, size):
            return np.full(size, float(low))

    task = started(task, robot).task
    course = {name: values[None] for name, values in task.draw_course(Lowest()).items()}
    x, rows = np.arange(0.001, 30, 0.01), course["obstacles"][0]
    held = task.nearby(np, Courses(course, np.zeros(len(x), int)), x)
    in_reach = np.abs(rows[:, X] - x[:, None]) < rows[:, HALF_X] + REACH
    assert (np.take_along_axis(in_reach, held, axis=1).sum(axis=1) == in_reach.sum(axis=1)).all()
    assert (np.diff(np.sort(held)) == 1).all()


@each_corridor
def test_a_marker_pays_once(task):
    env = started(task)

    def leap_from(x):
        stand(env, x, z=5, speed=4)
        step = idle(env)
        return step.reward[0], step.observation[env.task.key][0, -1]

    first = markers(env)[0]
    assert [leap_from(first - back) for back in (0.05, 1, 0.05)] == [(1, 1), (0, 0), (0, 1)]


@pytest.mark.parametrize(
    ("task", "expected"),
    [
        ("hurdles", [10, 0.1, 1]),
        ("limbo", [1, 2, 1]),
        ("hurdles_limbo", [0, 10, 0.1, 1]),
        ("gaps", [1, 1, 1]),
        ("stairs", [10, 20, 1]),
    ],
)
def test_a_course_has_an_end_that_does_not_end_the_episode(task, expected):
    env = started(task)
    stand(env, markers(env)[-1] + 5)
    step = idle(env)
    assert_allclose(step.observation[env.task.key][0], expected)
    assert not step.terminated[0]


@each_body
def test_on_stairs_height_and_falls_are_measured_from_the_step_below(robot):
    env = started("stairs", robot)
    steps = markers(env)
    places = [0, steps[0], steps[9], steps[9] + 3, steps[11], steps[19], steps[19] + 1]
    assert_allclose([ground(env, x) for x in places], [0, 0.2, 2, 2, 1.8, 0.2, 0], atol=1e-6)
    seen = stand(env, steps[19] - 0.1, z=1.5)
    assert seen["goal_features"][env.task.robot.height_index] == pytest.approx(1.3)
    assert_allclose(seen["next_steps"][:2], [0.1, 10])
    stand(env, steps[9] + 3, z=2.3)
    assert idle(env).info["fell_over"][0]


@each_body
def test_the_last_platform_carries_and_the_last_gap_ends_the_episode(robot):
    env = started("gaps", robot, seed=1)
    gap, platform = env.courses["obstacles"][0, -2:]

    def dropped_on(box):
        stand(env, box[X] - 0.05)
        return next((s for s in (idle(env) for _ in range(10)) if s.terminated[0]), None)

    assert dropped_on(platform) is None
    assert env.physics.qpos[0, env.task.robot.height_index] > 1.15
    assert gap[HALF_X] > 0.17  # Long enough for a foot.
    step = dropped_on(gap)
    assert (step.reward[0], step.info["score"][0], step.info["fell_over"][0]) == (-1, 0, False)


@pytest.mark.parametrize("task", ["limbo", "hurdles_limbo"])
@pytest.mark.parametrize("notouch", [False, True])
def test_notouch_takes_a_point_for_the_first_touch_of_each_bar(task, notouch):
    env = started(task, notouch=notouch)

    def bump(marker):
        stand(env, markers(env)[marker] - 0.2, z=1.5, speed=3)
        step = idle(env)
        assert step.reward[0] == step.info["score"][0]
        return step.reward[0]

    assert [bump(marker) for marker in (3, 3, 1, 199, 1)] == [-notouch, 0, -notouch, -notouch, 0]
    restart(env, 0)
    assert bump(3) == -notouch


@pytest.mark.parametrize(("robot", "lowest_bar"), [("walker", 1.2), ("humanoid", 1.0)])
def test_fixed_heights_are_the_hardest_and_leave_the_spacing_alone(robot, lowest_bar):
    env = started("hurdles_limbo", robot, fixed_height=True)
    centres = env.courses["obstacles"][0, :, Z]
    assert_allclose(centres[::2] + 0.25, 0.46)
    assert_allclose(centres[1::2] - 0.1, lowest_bar)
    assert_allclose(markers(env), markers(started("hurdles_limbo", robot)))


def test_fixed_sizes_are_short_gaps_and_long_platforms():
    env = started("gaps", fixed_size=True)
    assert_allclose(stand(env, 4.1 + 2.7 * 100)["next_gap_platform"][:2], [2.6, 0.1], atol=1e-5)


@pytest.mark.parametrize(("axis", "wall"), [(0, -4), (1, 8), (1, -8)])
def test_walls_keep_the_humanoid_in_the_corridor(axis, wall):
    env = started("limbo", "humanoid")
    stand(env, 0)
    env.physics.qpos[0, axis], env.physics.qvel[0, axis] = 0.9 * wall, np.sign(wall) * 6
    farthest = max(abs(only(idle(env).observation)["observation"][axis]) for _ in range(12))
    assert abs(wall) - 0.4 < farthest < abs(wall)
