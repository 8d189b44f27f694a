"""The adapter, on the real client's offline map and against a stand-in for the server."""

import math
import socket
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest

import hrleval
from hrleval import UserError
from hrleval.agents.autopilot import Autopilot
from hrleval.envs.driving.carla import Carla
from hrleval.envs.driving.carla.suites import WEATHERS
from hrleval.envs.driving.drive import Drive
from hrleval.envs.driving.routes import Pose
from hrleval.protocols import EnvContext, Provenance

carla = pytest.importorskip("carla")

from hrleval.envs.driving.carla.simulator import road_map  # noqa: E402
from tests.envs.driving import stand_in  # noqa: E402
from tests.envs.driving.opendrive import FORK  # noqa: E402

STRAIGHT_ON = {"start": 0, "end": 2}
GO = np.array([0.0, 1.0])


@pytest.fixture
def port():
    """A loopback port of our own, on which nothing listens yet."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield bound


@pytest.fixture
def address(port):
    return "{}:{}".format(*port.getsockname())


@pytest.fixture
def server(port, monkeypatch):
    port.listen()
    monkeypatch.setattr(carla, "Client", stand_in.Client)
    monkeypatch.setattr(carla.command, "SpawnActor", stand_in.SpawnActor)
    return stand_in.Server()


@pytest.fixture
def drive(server, address):
    def make(**settings):
        chosen = Carla(servers=address, **settings).for_agent(Provenance())
        return Drive(chosen.simulator(0), chosen)

    return make


@pytest.fixture
def evaluate(server, address):
    def rows(suite, **settings):
        env = Carla(servers=address, workers=0, suite=suite, **settings)
        return hrleval.evaluate(Autopilot(), env, progress=False).episodes

    return rows


def test_routes_on_the_offline_map_have_their_lengths_by_hand():
    roads = road_map(carla.Map("fork", FORK))
    left, right = Pose(5 + 2j, 0), Pose(5 + 6j, 0)
    ahead, round_the_corner = Pose(130 + 2j, 0), Pose(70 + 66j, math.pi / 2)
    turning = 55 + 10 * math.pi / 2 + 50
    assert roads.plan(left, ahead).length == pytest.approx(125, abs=0.01)
    assert roads.plan(right, round_the_corner).length == pytest.approx(turning, abs=0.05)
    lane_change = math.hypot(12, 4) - 12
    assert roads.plan(left, round_the_corner).length == pytest.approx(
        turning + lane_change, abs=0.05
    )
    with pytest.raises(UserError, match=r"no road leads from \(130, 2\) to \(5, 2\)"):
        roads.plan(ahead, left)


def test_a_solid_line_is_not_crossed():
    roads = road_map(carla.Map("fork", FORK.replace('laneChange="both"', 'laneChange="none"')))
    with pytest.raises(UserError, match="no road"):
        roads.plan(Pose(5 + 6j, 0), Pose(130 + 2j, 0))


def test_each_weather_is_a_preset_of_the_client():
    assert all(hasattr(carla.WeatherParameters, name) for name in WEATHERS)


def test_the_stand_in_refuses_what_the_real_signatures_do(server):
    world = stand_in.World()
    for wrong in (
        lambda: world.set_weather("ClearNoon"),
        lambda: world.set_pedestrians_seed(np.int64(1)),
        lambda: world.spawn_actor(stand_in.Blueprint("a"), carla.Transform(), parent=None),
        lambda: stand_in.Client("host", 1).set_timeout(),
    ):
        with pytest.raises(TypeError, match="does not take"):
            wrong()
    with pytest.raises(AttributeError, match="fly"):
        stand_in.like(carla.World, "fly")(type("World", (), {}))


def test_the_autopilot_drives_a_suite_and_leaves_the_server_as_it_was(evaluate, server, tmp_path):
    (tmp_path / "corl2017/099").mkdir(parents=True)
    (tmp_path / "corl2017/099/turn_Town02.txt").write_text("0 2 \n0 3\n1 2\n")
    offences = ["off_road", "wrong_way", "off_route"]
    rows = evaluate("TurnTown02-noweather", poses=tmp_path, fail_on=offences)
    assert rows["success"].tolist() == [1, 1, 1]
    assert rows["return"].tolist() == pytest.approx([22.0, 21.7, 22.1], abs=0.15)
    assert server.called("load_world") == [("Town02",)]
    assert not server.actors
    assert not server.settings.synchronous_mode
    assert server.called("set_synchronous_mode")[-1] == (False,)


def test_the_world_and_the_traffic_are_in_step_and_seeded_before_anything_spawns(drive, server):
    drive().reset(seed=1, options=STRAIGHT_ON | {"vehicles": 3, "pedestrians": 2, "weather": 6})
    order = [call[0] for call in server.calls]
    stages = [
        *("load_world", "apply_settings", "reset_all_traffic_lights", "set_synchronous_mode"),
        *("try_spawn_actor", "set_random_device_seed", "apply_batch_sync", "set_pedestrians_seed"),
        *("get_random_location_from_navigation", "start", "go_to_location", "apply_control"),
    ]
    assert sorted(stages, key=order.index) == stages
    assert server.called("set_synchronous_mode") == [(True,)]
    assert server.called("set_weather") == [(carla.WeatherParameters.HardRainNoon,)]
    assert (server.settings.fixed_delta_seconds, server.settings.no_rendering_mode) == (0.1, True)
    assert len(server.called("apply_control")) == 30


def test_an_episode_has_its_own_crowd_and_inherits_nothing(drive, server):
    def crowd(seed, **options):
        env.reset(seed=seed, options=STRAIGHT_ON | options)
        kinds = [actor.type_id.split(".")[1] for actor in server.actors.values()]
        return sorted(kinds), server.called("set_random_device_seed")[-1]

    env = drive()
    kinds, seed = crowd(1, vehicles=6, pedestrians=7, two_wheelers=False)
    assert kinds == ["ai"] * 7 + ["audi"] * 6 + ["other"] + ["pedestrian"] * 7 + ["tesla"]
    assert crowd(1) == (["other", "tesla"], seed)
    assert len(server.called("stop")) == 8
    kinds, other_seed = crowd(2, vehicles=6)
    assert "bh" in kinds
    assert other_seed != seed


def test_controls_are_clipped(drive, server):
    env = drive()
    env.reset(options=STRAIGHT_ON)
    env.step(np.array([3.0, 2.0]))
    env.step(np.array([-3.0, -2.0]))
    sent = [(c.steer, c.throttle, c.brake) for (c,) in server.called("apply_control")[-2:]]
    assert sent == [(1, 1, 0), (-1, 0, 1)]


def test_cameras_give_the_picture_of_this_very_tick(drive, server):
    env = drive(cameras=["rgb", "segmentation"], timeout=0.01)
    env.reset(options=STRAIGHT_ON | {"vehicles": 2})
    seen = env.step(GO)[0]
    assert seen in env.observation_space
    assert seen["rgb"][0, 0].tolist() == [7, 100, server.frame]
    assert seen["segmentation"][0, 0].tolist() == [7]
    assert not server.settings.no_rendering_mode
    server.blind = True
    with pytest.raises(RuntimeError, match="rgb camera sent nothing"):
        env.step(GO)


@pytest.mark.parametrize(("impulse", "success"), [(390, 1), (410, 0)])
def test_a_hard_blow_fails_a_nocrash_episode(evaluate, server, impulse, success):
    server.blows = {50: impulse}
    (row,) = evaluate(STRAIGHT_ON | {"collision_fails": True}).itertuples()
    assert (row.success, row.collided, row.length == 20) == (success, not success, not success)


def test_the_autopilot_waits_at_a_red_light(evaluate, server):
    unhindered = evaluate(STRAIGHT_ON, cameras="rgb")["length"][0]
    server.red_ticks = range(31 + 100)
    assert evaluate(STRAIGHT_ON)["length"][0] == unhindered + 101


@pytest.mark.parametrize(
    ("trouble", "cause"),
    [
        ({"blocked": True}, "blocked or hit in each of 5 starts"),
        ({"blows": {20: 1000}}, "blocked or hit in each of 5 starts"),
        ({"no_pavements": True}, "only 0 of 2 pedestrians"),
    ],
)
def test_a_start_that_keeps_failing_is_an_error_row(evaluate, server, trouble, cause):
    vars(server).update(trouble)
    (row,) = evaluate(STRAIGHT_ON | {"pedestrians": 2}).itertuples()
    assert row.outcome == "error"
    assert cause in row.error
    assert not server.actors


def test_an_episode_is_played_again_after_a_time_out(evaluate, server):
    undisturbed = evaluate(STRAIGHT_ON)
    server.dies_at = len(server.called("tick")) + 60
    columns = ["return", "length", "success"]
    assert evaluate(STRAIGHT_ON)[columns].equals(undisturbed[columns])
    assert len(server.called("reset_all_traffic_lights")) == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"town": "Town2"}, "unknown town 'Town2'; did you mean 'Town02'"),
        ({"start": 12}, "poses are 0 to 11"),
        ({"vehicles": 12}, "room for 11"),
    ],
)
def test_what_only_the_server_knows_to_be_wrong_is_a_message(drive, options, message):
    with closing(drive()) as env, pytest.raises(UserError, match=message):
        env.reset(options=STRAIGHT_ON | options)


def test_a_server_of_another_version_is_refused(server, address):
    server.version = "0.9.15"
    with pytest.raises(UserError, match=r"is version 0\.9\.15, but the client is 0\.9\.16"):
        Carla(servers=address).build(EnvContext(1))


@pytest.mark.parametrize(
    ("version", "warned"), [("7c1d2ab", True), ("0.9.15-212-g0c3d2e1f", True), ("0.9.16.1", False)]
)
def test_a_server_built_from_source_is_played(evaluate, server, caplog, version, warned):
    server.version = version
    assert evaluate(STRAIGHT_ON)["success"].tolist() == [1]
    assert (f"is version {version}" in caplog.text) == warned


@pytest.mark.parametrize(
    ("traffic", "crossing", "speeds", "invincible", "makes"),
    [
        (None, 1.0, {4.0}, "false", {"audi", "bh"}),
        ("mixed", 0.3, {1.4, 2.8}, "true", {"audi", "bh", "carlamotors", "mitsubishi"}),
    ],
)
def test_the_traffic_is_di_drives_unless_a_mix_is_asked_for(
    drive, server, traffic, crossing, speeds, invincible, makes
):
    env, seen = drive(traffic=traffic), set()
    for seed in range(3):
        env.reset(seed=seed, options=STRAIGHT_ON | {"vehicles": 7, "pedestrians": 8})
        seen |= {actor.type_id for actor in server.actors.values()}
    assert {name.split(".")[1] for name in seen if name in stand_in.BASE_TYPES} == makes
    assert set(server.called("set_pedestrians_cross_factor")) == {(crossing,)}
    assert {speed for (speed,) in server.called("set_max_speed")} == speeds
    walkers = [actor for actor in server.actors.values() if actor.type_id.startswith("walker")]
    assert {walker.attributes["is_invincible"] for walker in walkers} == {invincible}


def test_a_world_is_loaded_only_when_the_town_changes(drive, server):
    env = drive()
    for town in ("Town02", "Town02", "Town04", "Town04"):
        env.reset(options=STRAIGHT_ON | {"town": town})
    assert server.called("load_world") == [("Town02",), ("Town04",)]
    assert not server.called("reload_world")


def test_the_actors_that_a_killed_job_left_are_cleared(drive, server):
    drive().reset(options=STRAIGHT_ON | {"vehicles": 3})
    drive().reset(options=STRAIGHT_ON)
    assert len(server.actors) == 2  # The car and its collision sensor.


def test_a_traffic_manager_gets_a_port_that_is_free(drive, server):
    drive().reset(options=STRAIGHT_ON)
    (first,) = server.called("get_trafficmanager")[-1]
    with socket.create_server(("127.0.0.1", first)):
        drive().reset(options=STRAIGHT_ON)
    assert server.called("get_trafficmanager")[-1] != (first,)


def test_a_second_job_waits_until_the_server_is_free(server, address):
    script = f"""
from hrleval.envs.driving.carla.server import reserved
with reserved({address!r}):
    print("reserved")
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with closing(Carla(servers=address, workers=0).build(EnvContext(1))):
        other = subprocess.Popen([sys.executable, "-c", script], **pipes)
        assert "waiting for another job" in other.stderr.readline()
    assert other.communicate(timeout=60)[0] == "reserved\n"


def test_each_slot_has_its_own_server_and_traffic_manager(server, address):
    with pytest.raises(UserError, match="num_envs=2 needs as many"):
        Carla(servers=address).build(EnvContext(2))
    with socket.create_server(("127.0.0.1", 0)) as second:
        host, number = second.getsockname()
        chosen = Carla(servers=[address, f"{host}:{number}"], traffic_manager_port=5)
        Drive(chosen.simulator(1), chosen).reset(options=STRAIGHT_ON)
    assert server.called("__init__") == [(host, number)]
    assert server.called("get_trafficmanager") == [(6,)]


def test_a_server_that_stays_away_after_a_fault_stops_the_run(evaluate, server, monkeypatch):
    def version(_):
        if server.called("tick"):
            raise RuntimeError("time-out")
        return server.version

    server.dies_at = 60
    monkeypatch.setattr(stand_in.Client, "get_server_version", version)
    with pytest.raises(UserError, match="no CARLA server answers"):
        evaluate(STRAIGHT_ON)


def test_an_absent_server_is_one_message_and_no_run_folder(cli, address, tmp_path):
    code, _, error = cli(
        f"agent=autopilot env=carla env.suite=null env.servers={address} logger=none"
    )
    assert code
    assert error.count("\n") == 1
    assert f"no CARLA server answers at {address}" in error
    assert not list(tmp_path.glob("outputs/*"))
