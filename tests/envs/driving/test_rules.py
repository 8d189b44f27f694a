"""Routes, rules and observations, against values worked out by hand."""

import math

import numpy as np
import pytest

from hrleval.envs.driving.drive import Referee
from hrleval.envs.driving.routes import Route
from hrleval.envs.driving.scene import Body, RoadScene, observe, state_space


def route(*corners, junction=False):
    points = np.array(corners or (0, 100), complex)
    return Route(points, np.full(len(points), junction))


def at(position, heading=0.0, speed=5.0, **rest):
    return RoadScene(Body(position, heading, speed, 5.0), **rest)


def approach(referee, up_to):
    return [referee.judge(at(x)) for x in range(5, up_to + 1, 5)]


def test_success_is_less_than_five_metres_from_the_goal():
    referee = Referee(route())
    *earlier, (reward, terminated, _, columns) = approach(referee, 95)
    assert (terminated, columns["completion"]) == (False, 0.95)
    assert reward + sum(verdict[0] for verdict in earlier) == pytest.approx(9.5)
    columns = {"success": True, "collided": False, "timed_out": False, "completion": 1.0}
    assert referee.judge(at(96)) == (pytest.approx(10.1), True, False, columns | {"ending": "goal"})


@pytest.mark.parametrize(("time_limit", "ticks"), [("di-drive", 920), ("corl2017", 460)])
def test_the_time_limit_follows_the_length_of_the_route(time_limit, ticks):
    referee = Referee(route(), time_limit=time_limit)
    verdicts = [referee.judge(at(0)) for _ in range(ticks)]
    assert [truncated for _, _, truncated, _ in verdicts].index(True) == ticks - 1
    assert verdicts[-1][3]["timed_out"]


@pytest.mark.parametrize("collision_fails", [False, True])
def test_arriving_and_colliding_at_once_fails_where_collisions_do(collision_fails):
    referee = Referee(route(), collision_fails)
    approach(referee, 95)
    _, terminated, _, columns = referee.judge(at(99, impulse=401))
    assert (terminated, columns["collided"], columns["success"]) == (
        True,
        True,
        not collision_fails,
    )


def test_a_collision_stays_on_record_and_costs_once():
    referee = Referee(route())
    verdicts = [referee.judge(at(0, impulse=impulse)) for impulse in (400, 401, 0, 900)]
    assert [columns["collided"] for *_, columns in verdicts] == [False, True, True, True]
    assert [verdict[:2] for verdict in verdicts] == [
        (0, False),
        (-10, False),
        (0, False),
        (0, False),
    ]


def test_a_goal_across_the_road_must_be_driven_to():
    referee = Referee(route(0, 100, 100 + 4j, 4j))
    assert not referee.judge(at(4j))[1]
    assert referee.route.remaining == 204


def test_driving_beside_the_route_is_no_progress():
    assert Referee(route()).judge(at(10 + 5j))[3]["completion"] == 0


@pytest.mark.parametrize(
    ("offence", "innocent", "guilty"),
    [
        ("stuck", [at(0, speed=0.02)] * 299 + [at(0, speed=0, light="red")] * 9, at(0, speed=0.02)),
        ("ran_light", [at(0, light="red"), at(0, light="go"), at(1), at(2, light="red")], at(3)),
        ("off_road", [at(0)], at(0, off_road=True)),
        ("wrong_way", [at(0, math.radians(149)), at(0, math.tau)], at(0, math.radians(209))),
        ("off_route", [at(5.9j)], at(6j)),
    ],
)
def test_offences_fail_an_episode_only_when_asked(offence, innocent, guilty):
    for fail_on in ([offence], []):
        referee = Referee(route(), fail_on=fail_on)
        assert not any(referee.judge(scene)[1] for scene in innocent)
        _, terminated, _, columns = referee.judge(guilty)
        assert terminated == columns.get(offence, False) == bool(fail_on)


def test_no_way_is_wrong_in_a_junction():
    assert not Referee(route(junction=True), fail_on=["wrong_way"]).judge(at(0, math.pi))[1]


def test_observations_are_in_the_cars_frame_and_in_tens_of_metres():
    others = [Body(40j, 0, 0, 4), Body(-3 + 10j, math.pi, 2, 5)]
    scene = at(0, math.pi / 2, 7, others=others, light="red")
    seen = observe(scene, route(0, 20j), np.random.default_rng(0))
    assert seen in state_space()
    np.testing.assert_allclose(seen[:7], [0.7, 2, 1, 0.25, 0, 0.5, 0], atol=1e-6)
    np.testing.assert_allclose(seen[25:27], [2, 0], atol=1e-6)
    nearest_first = [[1, 0.3, 0, 1, 0.2, 0.5], [4, 0, 0, -1, 0, 0.4], *[[0] * 6] * 6]
    np.testing.assert_allclose(seen[27:].reshape(8, 6), nearest_first, atol=1e-6)
