"""A simulator and the rules, as a Gymnasium environment."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import gymnasium
import numpy as np
from gymnasium import spaces

from hrleval.envs.driving import FPS
from hrleval.envs.driving.routes import Route
from hrleval.envs.driving.rules import COLLISION_IMPULSE, Referee
from hrleval.envs.driving.scene import Scene, observe, state_space
from hrleval.envs.driving.trips import Trip
from hrleval.trees import Array, Tree

if TYPE_CHECKING:
    from hrleval.envs.driving.settings import Driving

T = TypeVar("T", bound=Trip)

WARM_UP_TICKS = 30
START_ATTEMPTS = 5


class Simulator(ABC, Generic[T]):
    """A world with one car to drive."""

    cameras: Mapping[str, spaces.Box] = {}
    """The space of each of `Scene.images`."""

    @abstractmethod
    def start(self, trip: T, random: np.random.Generator) -> Route | None:
        """Set the world up anew and plan the route; `None` if the car's place is blocked."""

    @abstractmethod
    def tick(self, steer: float, pedal: float) -> Scene:
        """Both are within ±1: right is positive, and a negative pedal brakes."""

    @abstractmethod
    def draw(self, scene: Scene, referee: Referee) -> Array: ...

    def close(self) -> None:
        """Leave a server as it was found."""


class Drive(gymnasium.Env[Tree, Array]):
    """Each episode is one trip, which the reset options describe."""

    metadata: dict[str, Any] = {"render_modes": ["rgb_array"], "render_fps": FPS}  # noqa: RUF012

    def __init__(
        self, simulator: Simulator[Any], chosen: "Driving", render_mode: str | None = None
    ) -> None:
        self.simulator, self._chosen, self.render_mode = simulator, chosen, render_mode
        self.action_space = spaces.Box(-1, 1, (2,), np.float32)
        with_cameras = spaces.Dict({"state": state_space(), **simulator.cameras})
        self.observation_space = with_cameras if simulator.cameras else state_space()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Tree, dict[str, Any]]:
        super().reset(seed=seed)
        chosen = self._chosen
        trip = chosen.trip_type.of(chosen.options | (options or {}))
        route = self._warmed_up(trip)
        self.referee = Referee(route, trip.collision_fails, chosen.fail_on, chosen.time_limit)
        return self._observation(), {}

    def step(self, action: Array) -> tuple[Tree, float, bool, bool, dict[str, Any]]:
        steer, pedal = (min(max(float(control), -1.0), 1.0) for control in action)
        self.scene = self.simulator.tick(steer, pedal)
        verdict = self.referee.judge(self.scene)
        return self._observation(), *verdict

    def render(self) -> Any:
        return self.simulator.draw(self.scene, self.referee) if self.render_mode else None

    def close(self) -> None:
        self.simulator.close()

    def _warmed_up(self, trip: Trip) -> Route:
        for _ in range(START_ATTEMPTS):
            route = self.simulator.start(trip, self.np_random)
            if route is not None and all(self._waits_unhurt() for _ in range(WARM_UP_TICKS)):
                return route
        raise RuntimeError(f"the car was blocked or hit in each of {START_ATTEMPTS} starts")

    def _waits_unhurt(self) -> bool:
        self.scene = self.simulator.tick(0.0, -1.0)
        return self.scene.impulse <= COLLISION_IMPULSE

    def _observation(self) -> Tree:
        state = observe(self.scene, self.referee.route, self.np_random)
        return {"state": state, **self.scene.images} if self.simulator.cameras else state
