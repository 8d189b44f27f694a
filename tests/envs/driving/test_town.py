"""The town, against highway-env's general code and as users meet it."""

import itertools
import math

import gymnasium
import numpy as np
import pandas as pd
import pytest
from gymnasium.utils.env_checker import check_env

import hrleval
from hrleval import UserError
from hrleval.agents.autopilot import Autopilot
from hrleval.envs.driving.routes import Pose
from hrleval.envs.driving.town import Town
from hrleval.envs.driving.town.plans import PLANS
from hrleval.settings import from_config

pytest.importorskip("highway_env")

from highway_env.utils import are_polygons_intersecting
from highway_env.vehicle.behavior import IDMVehicle

from hrleval.envs.driving.town.streets import streets_of
from hrleval.envs.driving.town.traffic import Car

GO, WAIT = np.array([0.0, 1.0]), np.array([0.0, -1.0])
ROUTE = {"start": 0, "end": 5}


@pytest.fixture
def town():
    return gymnasium.make("hrleval/Town-v0", render_mode="rgb_array").unwrapped


def trace(env, seed, ticks=40, **options):
    env.reset(seed=seed, options=ROUTE | options)
    return np.array([env.step(GO / 2)[0] for _ in range(ticks)])


def test_the_grid_has_24_streets_and_44_links_that_join_up():
    streets = streets_of("grid")
    assert (len(streets.streets), len(streets.ways)) == (24, 24 + 44)
    for way in streets.ways:
        for onward in way.onward:
            assert way.pose_at(way.length).position == pytest.approx(onward.poses[0].position)


def test_a_route_with_a_right_turn_has_its_length_by_hand():
    streets = streets_of("grid")
    route = streets.map.plan(streets.poses[0], streets.poses[32])
    assert route.length == pytest.approx(43.5 + 9 * math.pi / 2 + 14.5, abs=1)


@pytest.mark.parametrize("name", PLANS)
def test_straight_and_turn_suites_are_what_they_say(name):
    streets = streets_of(name)
    for task, turns in {"straight": 0, "turn": 1}.items():
        (suite,) = Town(suite=f"{name}-{task}").suites
        assert len({tuple(route.values()) for route in suite.routes}) == 25
        for route in suite.routes:
            points = streets.map.plan(*(streets.poses[n] for n in route.values())).points
            turned = np.abs(np.diff(np.unwrap(np.angle(np.diff(points[:-1]))))).sum()
            assert turned == pytest.approx(turns * math.pi / 2, abs=0.01)


def test_the_quick_searches_agree_with_highway_envs():
    random, streets, still = np.random.default_rng(0), streets_of("borough"), np.zeros(2)
    for _ in range(200):
        a, b = (Car(Pose(complex(*random.normal(0, 2, 2)), random.uniform(0, 7))) for _ in "ab")
        assert a.touches(b) == are_polygons_intersecting(a.polygon(), b.polygon(), still, still)[0]
    for way in streets.ways[::3]:
        car = Car(way.pose_at(0.6 * way.length))
        found, _ = streets.locate(Pose(car.place, car.heading))
        assert found.index == streets.get_closest_lane_index(car.position, car.heading)


@pytest.mark.parametrize("name", PLANS)
def test_dense_traffic_flows_in_its_lanes_and_never_hits_itself(town, name):
    town.reset(seed=0, options={"town": name, "vehicles": 40, **ROUTE})
    drivers, speeds = town.simulator.traffic.drivers, []
    for tick in range(400):
        town.step(WAIT)
        speeds += [driver.speed for driver in drivers]
        for a, b in itertools.combinations(drivers if tick % 4 == 0 else [], 2):
            assert abs(a.place - b.place) > 6 or not a.touches(b)
    assert len(drivers) == 40
    assert np.mean(speeds) > 3
    assert max(abs(driver.lane_offset[1]) for driver in drivers) < 0.5
    assert not town.referee.collided


def test_an_episode_depends_on_its_seed_and_options_alone(town):
    first = trace(town, 1, vehicles=20, weather="rain")
    assert not np.array_equal(trace(town, 2, vehicles=20, weather="rain"), first)
    assert not trace(town, 1)[:, 27:].any()
    assert np.array_equal(trace(town, 1, vehicles=20, weather="rain"), first)


def test_highway_envs_class_constants_leak_neither_in_nor_out(town, monkeypatch):
    def constants():
        return [(c, k, v) for c in IDMVehicle.__mro__ for k, v in vars(c).items() if k.isupper()]

    before = constants()
    expected = trace(town, 1, vehicles=30)
    assert constants() == before
    assert IDMVehicle.TAU_PURSUIT == 0.1
    for owner, name, value in before:
        if isinstance(value, float):
            monkeypatch.setattr(owner, name, 0.5 * value + 0.01)
    assert np.array_equal(trace(town, 1, vehicles=30), expected)


def test_conditions_limit_sight_blur_it_and_lengthen_braking(town):
    def furthest(weather):
        others = trace(town, 1, vehicles=40, weather=weather)[:, 27:].reshape(-1, 6)
        return 10 * np.hypot(others[:, 0], others[:, 1]).max()

    assert furthest("fog") < 16 < 40 < furthest("clear")
    seen = trace(town, 1, weather="snow")
    assert 10 * seen[:, 4:27:2].std() == pytest.approx(0.15, rel=0.1)
    assert 10 * (seen[-1, 0] - town.step(WAIT)[0][0]) == pytest.approx(0.1 * 8 * 0.35, abs=1e-4)


@pytest.mark.parametrize("collision_fails", [False, True])
def test_running_into_a_car_is_a_collision(town, collision_fails):
    town.reset(seed=0, options=ROUTE | {"vehicles": 1, "collision_fails": collision_fails})
    (slow,) = town.simulator.traffic.drivers
    slow.__init__(slow.road, streets_of("grid").streets[0], 40.0, np.random.default_rng(0))
    slow.target_speed = 1.0
    while not any((step := town.step(GO))[2:4]):
        pass
    assert (step[4]["collided"], step[4]["success"]) == (True, not collision_fails)


def test_a_block_cannot_be_driven_through(town):
    town.reset(seed=0, options=ROUTE)
    steps = [town.step(np.array([0.2, 1.0])) for _ in range(60)]
    assert steps[-1][4]["collided"]
    assert town.scene.ego.position.imag < 4 + 3.1


def test_it_passes_gymnasiums_checks(town):
    check_env(town)


def test_the_picture_shows_the_car_where_it_is(town, monkeypatch):
    def car_at():
        rows, columns = np.nonzero((town.render() == (0x2F, 0x8C, 0xFF)).all(axis=2))
        return columns.min(), rows.min()

    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    trace(town, 0, ticks=0)
    (x, y), metres = car_at(), town.scene.ego.position.real
    trace(town, 0)
    assert car_at() == pytest.approx(
        (x + (town.scene.ego.position.real - metres) * 640 / 180, y), abs=2
    )


def test_rows_do_not_depend_on_the_batch_or_on_workers():
    def rows(num_envs, workers):
        env = Town(
            suite=["borough-turn", "grid-straight"],
            episodes_per_suite=2,
            options={"vehicles": 10},
            workers=workers,
        )
        return hrleval.evaluate(Autopilot(), env, num_envs=num_envs, progress=False).episodes

    pd.testing.assert_frame_equal(rows(1, 0), rows(3, 1), check_exact=True)


def test_the_autopilot_finishes_empty_routes_and_dense_traffic_is_measurably_harder():
    def summary(suite, **settings):
        env = Town(suite=suite, workers=0, **settings)
        return hrleval.evaluate(Autopilot(), env, progress=False).summary

    empty = summary("borough-nocrash-empty", weathers="snow")
    dense = summary("borough-nocrash-dense", weathers="snow", episodes_per_suite=12)
    assert empty["success_rate"] >= 0.95
    assert dense["success_ci"][1] < empty["success_ci"][0]


def test_the_command_line_plays_every_suite(cli, tmp_path):
    code, output, _ = cli(
        "agent=autopilot env=town env.suite=all env.episodes_per_suite=1 threads=1 logger=none "
        "hydra.run.dir=run"
    )
    rows = pd.read_csv(tmp_path / "run/episodes.csv")
    assert code == 0
    assert rows["suite"].nunique() == len(rows) == 14
    assert all(suite in output for suite in rows["suite"])
    assert {"start", "end", "weather", "success", "collided", "length"} <= {*rows}
    assert rows["success"][~rows["suite"].str.contains("regular|dense")].all()


def test_stable_baselines3_trains_there_and_its_file_is_evaluated(town, cli, tmp_path):
    sb3 = pytest.importorskip("stable_baselines3")
    env = gymnasium.make("hrleval/Town-v0", options={"vehicles": 4})
    model = sb3.PPO("MlpPolicy", env, n_steps=32, batch_size=32, n_epochs=1, seed=0, device="cpu")
    model.learn(64).save(tmp_path / "ppo.zip")
    code, *_ = cli(
        "agent=sb3 agent.checkpoint=ppo.zip env=town env.episodes_per_suite=2 max_steps=20 "
        "threads=1 logger=none hydra.run.dir=run"
    )
    assert code == 0
    assert pd.read_csv(tmp_path / "run/episodes.csv")["length"].tolist() == [20, 20]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"suite": "grid-ful"}, "did you mean 'grid-full'"),
        ({"suite": "all", "weathers": "foggy"}, "unknown condition 'foggy'; did you mean 'fog'"),
        ({"suite": {"start": 48, "end": 0}}, "poses are 0 to 47"),
        ({"suite": {"start": 3, "end": 3}}, "both 3"),
        ({"options": {"vehicle": 3}}, "did you mean 'vehicles'"),
        ({"options": {"vehicles": 61}}, "less than or equal to 60"),
        ({"fail_on": "ran_light"}, "no traffic lights"),
    ],
)
def test_mistakes_are_named(settings, message):
    with pytest.raises(UserError, match=message):
        from_config({"_target_": "hrleval.envs.driving.town.Town", **settings}).cases()
