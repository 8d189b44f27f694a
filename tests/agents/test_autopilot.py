"""The autopilot, on observations that the driving environments make."""

import math

import numpy as np
import pytest
from gymnasium import spaces

from hrleval import UserError
from hrleval.agents.autopilot import Autopilot
from hrleval.envs.driving.routes import Route
from hrleval.envs.driving.scene import Body, RoadScene, observe, state_space
from hrleval.protocols import AgentContext

CONTROLS = spaces.Box(-1, 1, (2,))


def act(*others, corners=(0, 100), light=None, **settings):
    """Its steering and pedal at 5 m/s."""
    route = Route(np.array(corners, complex), np.zeros(len(corners)))
    seen = observe(
        RoadScene(Body(0, 0, 5, 5), others, light=light), route, np.random.default_rng(0)
    )
    agent = Autopilot(**settings).build(AgentContext("Town", state_space(), CONTROLS, 1))
    return agent.act(np.arange(1), seen[None])[0].tolist()


def test_it_holds_its_speed_on_a_free_road():
    assert act() == [0, 1]
    assert act(speed=5) == [0, 0]


def test_it_steers_into_a_bend_and_slows_for_it():
    (right, pedal), (left, _) = (act(corners=(0, 3, 3 + side * 50j)) for side in (1, -1))
    assert right == -left > 0
    assert pedal < 0


def test_it_stops_for_a_red_light():
    assert act(light="red")[1] == -1
    assert act(light="go")[1] == 1


@pytest.mark.parametrize(
    ("other", "brakes"),
    [
        (Body(9, 0, 0, 5), True),
        (Body(6 + 1j, math.pi / 2, 0, 0.4), True),
        (Body(7 + 12j, -math.pi / 2, 6, 5), True),
        (Body(7 + 12j, math.pi / 2, 6, 5), False),
        (Body(9 - 4j, math.pi, 8, 5), False),
        (Body(-8, 0, 9, 5), False),
    ],
    ids=["queue", "pedestrian", "about to cross", "has crossed", "oncoming", "follower"],
)
def test_it_brakes_only_for_what_will_be_in_its_way(other, brakes):
    assert act(other)[1] == (-1 if brakes else 1)


def test_without_foresight_it_misses_a_car_about_to_cross():
    assert act(Body(7 + 12j, -math.pi / 2, 6, 5), foresight=0)[1] == 1


def test_other_environments_are_refused():
    context = AgentContext("CartPole-v1", spaces.Box(-1, 1, (4,)), spaces.Discrete(2), 1)
    with pytest.raises(UserError, match="drives in env=town and env=carla, but CartPole-v1"):
        Autopilot().build(context)
