import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import gymnasium
import numpy as np
import psutil
import pytest
from gymnasium.utils.env_checker import check_env

import hrleval
from hrleval import UserError
from hrleval.agents.random import Random
from hrleval.envs.navigation import Vizdoom
from hrleval.envs.navigation.floor_plan import ARMOUR, ROOMS, inside, is_free

vizdoom = pytest.importorskip("vizdoom")

from hrleval.envs.navigation.doom import DoomEnv  # noqa: E402

FORWARD, RIGHT, LEFT = range(3)


@pytest.fixture(scope="module")
def envs():
    """One engine for each task, started when it is first needed."""
    tasks = "room_goal", "point_goal", "my_way_home", "health_gathering", "basic"
    made = {task: DoomEnv(task) for task in tasks}
    yield made
    for env in made.values():
        env.close()


def steer(env, target):
    """Turn towards a point, or go there."""
    east, north = np.array(target) - env.task.position
    off = (env.task.engine.read("ANGLE")[0] - np.degrees(np.arctan2(north, east)) + 180) % 360 - 180
    return FORWARD if abs(off) <= 12.5 else RIGHT if off > 0 else LEFT


def play(env, choose, limit):
    steps = []
    while len(steps) < limit and not (steps and steps[-1][2]):
        steps.append(env.step(choose()))
    return steps


def test_the_floor_plan_is_the_engines_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with closing(vizdoom.DoomGame()) as game:
        game.load_config(f"{vizdoom.scenarios_path}/my_way_home.cfg")
        game.set_window_visible(False)
        game.set_sectors_info_enabled(True)
        game.set_objects_info_enabled(True)
        game.init()
        state = game.get_state()
    lines = [
        np.array([[(ln.x1, ln.y1), (ln.x2, ln.y2), (ln.is_blocking,) * 2] for ln in sector.lines])
        for sector in state.sectors
    ]
    for room, sector in zip(ROOMS.values(), lines, strict=False):
        assert room.tolist() == [
            sector[:, :2].min((0, 1)).tolist(),
            sector[:, :2].max((0, 1)).tolist(),
        ]
    every = np.concatenate(lines)
    walls, doors = (np.sort(every[every[:, 2, 0] == flag, :2], axis=1) for flag in (1, 0))
    assert is_free(doors.mean(axis=1)).all()
    points = np.random.default_rng(0).uniform((160, -704), (1120, 128), (20_000, 2))
    assert not inside(points[is_free(points), None], walls + np.array([[-15.9], [15.9]])).any()
    armour = next(thing for thing in state.objects if thing.name == "GreenArmor")
    assert ARMOUR.mean(axis=0).tolist() == [armour.position_x, armour.position_y]


def test_a_room_goal_pays_the_distance_gained_and_ends_in_the_room(envs):
    env = envs["room_goal"]
    observation, _ = env.reset(seed=1, options={"start": [464, -176], "goal": "white"})
    assert observation["objective"].tolist() == [0, 0, 0, 1, 0, 0, 0, 0]
    steps = play(env, lambda: steer(env, (700, -176)), 100)
    info = steps[-1][-1]
    assert (info["start"].tolist(), info["shortest_path"]) == ([14.5, -5.5], 4.5)
    assert [step[-1]["success"] for step in steps] == [False] * (len(steps) - 1) + [True]
    assert inside(32 * info["position"], ROOMS["white"])
    assert sum(step[1] for step in steps) == pytest.approx((4.5 - len(steps) * 4 / 35) / 50)


def test_a_point_goals_objective_leads_to_it(envs):
    env = envs["point_goal"]
    seen = [env.reset(seed=2, options={"start": [184, -232], "goal": [280, -160]})[0]["objective"]]
    assert seen[0][[0, 3]] == pytest.approx([120 / 32 / 40, 0])
    while len(seen) < 100 and not env.task.succeeded():
        _, right, ahead, _ = seen[-1]
        action = FORWARD if ahead > 0.975 else RIGHT if right > 0 else LEFT
        seen.append(env.step(action)[0]["objective"])
    assert seen[-1][0] * 40 <= 0.4
    assert seen[-1][3] == pytest.approx((len(seen) - 1) / 437)


def test_the_armour_does_not_end_a_goal_task(envs):
    env = envs["room_goal"]
    env.reset(seed=0, options={"start": [1040, -280], "goal": "red"})
    steps = play(env, lambda: steer(env, (1040, -400)), 30)
    assert any(inside(32 * step[-1]["position"], ARMOUR) for step in steps)
    assert not any(step[2] for step in steps)
    assert env.task.engine.view() is not None


def test_my_way_home_succeeds_at_the_armour_and_keeps_its_last_frame(envs):
    env = envs["my_way_home"]
    for seed in range(200):
        env.reset(seed=seed)
        if inside(env.task.position, ROOMS["green"]):
            break
    steps = play(env, lambda: {FORWARD: 3, RIGHT: 4, LEFT: 5}[steer(env, (1040, -352))], 150)
    image, _, terminated, truncated, info = steps[-1]
    assert (terminated, truncated, info["success"]) == (True, False, True)
    assert sum(step[1] for step in steps) == pytest.approx(1 - 4e-4 * len(steps), abs=4e-4)
    assert inside(32 * info["position"], ARMOUR)
    assert image.any()
    assert (image == steps[-2][0]).all()
    assert set(np.unique([step[-1]["mask"] for step in steps])) == {0, 1, 2}


def test_basic_is_won_by_shooting_where_the_mask_shows_the_monster(envs):
    env = envs["basic"]

    def aim():
        off = np.nonzero(env.task.engine.view().mask == 2)[1].mean() - 41.5
        return 1 if abs(off) < 4 else 2 if off > 0 else 3

    env.reset(seed=0)
    first = env.task.engine.view().mask
    steps = play(env, aim, 75)
    assert (steps[-1][2], steps[-1][-1]["success"]) == (True, True)
    assert (steps[0][-1]["mask"] == first).all()
    assert (steps[1][-1]["mask"] != first).any()


def test_running_out_of_time_is_no_termination(envs):
    env = envs["basic"]
    env.reset(seed=0)
    steps = play(env, lambda: 0, 80)
    assert (len(steps), steps[-1][-1]["success"]) == (80, False)


def test_health_gathering_fails_by_dying_and_all_medikits_are_one_class(envs):
    env = envs["health_gathering"]
    env.reset(seed=0)
    steps = play(env, lambda: 2, 525)
    assert [step[-1]["success"] for step in steps[-2:]] == [True, False]
    assert set(np.unique([step[-1]["mask"] for step in steps])) == {0, 1, 2}


@pytest.mark.parametrize("task", ["room_goal", "my_way_home", "health_gathering", "basic"])
def test_an_episode_does_not_depend_on_the_one_before(envs, task):
    def trace(env, seed):
        actions = iter(np.random.default_rng(seed).integers(env.action_space.n, size=20))
        seen = [env.reset(seed=seed)[0]] + [s[0] for s in play(env, lambda: next(actions), 20)]
        return np.array([part["image"] if isinstance(part, dict) else part for part in seen])

    with closing(DoomEnv(task)) as new:
        first = trace(new, 5)
    assert not np.array_equal(trace(envs[task], 6), first)
    for action in range(1, envs[task].action_space.n):  # Leave it with a button held down.
        envs[task].reset(seed=7)
        play(envs[task], lambda held=action: held, 3)
        assert np.array_equal(trace(envs[task], 5), first)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"goal": "gren"}, "did you mean 'green'"),
        ({"start": [0, 0]}, "at which the player fits"),
        ({"start": "1; quit"}, "at which the player fits"),
        ({"strat": [240, -176]}, "did you mean 'start'"),
    ],
)
def test_bad_reset_options_are_refused(envs, options, message):
    with pytest.raises(UserError, match=message):
        envs["room_goal"].reset(seed=0, options=options)


@pytest.mark.parametrize("name", ["VizdoomBasic", "VizdoomPointGoal"])
def test_it_passes_gymnasiums_checks(name):
    with gymnasium.make(f"hrleval/{name}-v0", render_mode="rgb_array") as env:
        check_env(env.unwrapped, skip_render_check=True, skip_close_check=True)
        assert env.unwrapped.render().shape == (360, 480, 3)


def test_rows_carry_their_room_whatever_the_batch():
    def rows(slots):
        asked = {"episodes": 3, "max_steps": 12, "num_envs": slots, "threads": slots}
        return hrleval.evaluate(Random(), Vizdoom(), progress=False, **asked).episodes

    one = rows(1)
    assert one.equals(rows(2))
    assert one["room"].tolist() == [case.labels["room"] for case in Vizdoom().cases()[:3]]
    assert one["shortest_path"].gt(0).all()


@pytest.mark.skipif(sys.platform != "linux", reason="looks into /dev/shm")
def test_a_kill_leaves_no_engine_and_no_file(tmp_path):
    script = (
        "import gymnasium, hrleval; env = gymnasium.make('hrleval/VizdoomBasic-v0'); "
        "env.reset(seed=0); print(flush=True); input()"
    )
    places = {"PYTHONPATH": str(Path(hrleval.__file__).parents[1]), "TMPDIR": str(tmp_path)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with psutil.Popen(
        [sys.executable, "-c", script], cwd=tmp_path, env=os.environ | places, **pipes
    ) as user:
        user.stdout.readline()
        (engine,) = (child for child in user.children(recursive=True) if child.name() == "vizdoom")
        words = engine.cmdline()
        user.kill()
    _, alive = psutil.wait_procs([engine], timeout=10)
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in alive)
    assert not list(tmp_path.iterdir())
    assert not list(Path("/dev/shm").glob(f"*{words[words.index('+viz_instance_id') + 1]}"))


def test_a_step_limit_ends_episodes_and_sets_the_objectives_clock():
    env = Vizdoom(task="point_goal", step_limit=4)
    rows = hrleval.evaluate(Random(), env, episodes=1, progress=False).episodes
    assert (rows["length"][0], rows["outcome"][0]) == (4, "truncated")
    with closing(DoomEnv("point_goal", step_limit=4)) as alone:
        alone.reset(seed=0)
        assert alone.step(LEFT)[0]["objective"][3] == 0.25
