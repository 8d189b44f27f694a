"""One drive as a Gymnasium environment: the trip that is asked for, the rules and the simulator.

The rules are the same in every simulator, so one agent can be judged in each.
"""

import cmath
import math
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any, Generic, Literal, Self, TypeAlias, TypeVar

import gymnasium
import numpy as np
import pydantic
from gymnasium import spaces

from hrleval.envs.driving import FPS
from hrleval.envs.driving.routes import REACH, Route
from hrleval.envs.driving.scene import RoadScene, observe, state_space
from hrleval.errors import UserError
from hrleval.settings import Index, Settings, describe_invalid, settings
from hrleval.trees import Array, Tree

if TYPE_CHECKING:
    from hrleval.envs.driving.settings import Driving

Offence: TypeAlias = Literal["stuck", "ran_light", "off_road", "wrong_way", "off_route"]
TimeLimit: TypeAlias = Literal["di-drive", "corl2017"]

COLUMNS = ("success", "collided", "timed_out", "completion")
COLLISION_IMPULSE = 400.0
WARM_UP_TICKS = 30
START_ATTEMPTS = 5

_ALLOWANCES: dict[TimeLimit, tuple[float, float]] = {"di-drive": (0.72, 20), "corl2017": (0.36, 10)}
"""Seconds for each metre of the route, and seconds on top."""
_STUCK_TICKS = 300
_STUCK_SPEED = 0.1 / 3.6
_WRONG_WAY = math.radians(150)
_OFF_ROUTE = 6.0
_REWARD_PER_METRE = 0.1
_STAKE = 10.0
"""Paid for arriving, and charged for the first collision and for an offence."""


@settings
class Trip(Settings):
    """The reset options of one episode. A simulator adds its towns and weathers.

    An option that an episode omits has its default, whatever the episode before had.
    """

    start: Index | None = None
    """The number of the pose at which the car starts; by default one is drawn."""
    end: Index | None = None
    """The number of the pose that is the goal; by default one is drawn."""
    vehicles: Index = 0
    """How many other vehicles are about."""
    collision_fails: bool = False
    """Whether a collision ends the episode as a failure, or is only recorded."""

    def __post_init__(self) -> None:
        if self.start is not None and self.start == self.end:
            raise UserError(f"start and end are both {self.start}")

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> Self:
        """The trip that these reset options describe. A wrong one is a `UserError`."""
        try:
            return cls(**options)
        except pydantic.ValidationError as error:
            raise UserError(describe_invalid(error)) from None

    def check_poses(self, count: int) -> None:
        """Refuse a start or an end that a town with `count` poses does not have."""
        for name, pose in {"start": self.start, "end": self.end}.items():
            if pose is not None and pose >= count:
                raise UserError(f"{name}={pose}, but this town's poses are 0 to {count - 1}")

    def poses(self, count: int, random: np.random.Generator) -> tuple[int, int]:
        """The start and the end, among a town's `count` poses."""
        self.check_poses(count)
        drawn = (int(n) for n in random.permutation(count) if n not in (self.start, self.end))
        start, end = (next(drawn) if pose is None else pose for pose in (self.start, self.end))
        return start, end


class Referee:
    """Judges one episode, tick by tick."""

    def __init__(
        self,
        route: Route,
        collision_fails: bool = False,
        fail_on: Collection[Offence] = (),
        time_limit: TimeLimit = "di-drive",
    ) -> None:
        self.route, self._collision_fails, self._fail_on = route, collision_fails, fail_on
        per_metre, extra = _ALLOWANCES[time_limit]
        self.limit = math.ceil(round(FPS * (per_metre * route.length + extra), 6))
        self.ticks = 0
        self.collided = False
        self._speeds: deque[float] = deque(maxlen=_STUCK_TICKS)
        self._was_at_red = False

    def judge(self, scene: RoadScene) -> tuple[float, bool, bool, dict[str, Any]]:
        """The reward, whether the episode is terminated or truncated, and its columns."""
        route, remained = self.route, self.route.remaining
        route.follow(scene.ego.position)
        self.ticks += 1
        first_blow = scene.impulse > COLLISION_IMPULSE and not self.collided
        self.collided |= first_blow
        offences = {name: getattr(self, f"_{name}")(scene) for name in self._fail_on}

        offended = any(offences.values())
        failed = offended or (self.collided and self._collision_fails)
        success = route.remaining < REACH and not failed
        timed_out = self.ticks >= self.limit and not (success or failed)
        completion = 1.0 if route.remaining < REACH else 1 - route.remaining / route.length
        reward = _REWARD_PER_METRE * (remained - route.remaining)
        reward += _STAKE * (success - first_blow - offended)
        columns = dict(zip(COLUMNS, (success, self.collided, timed_out, completion), strict=True))
        info: dict[str, Any] = columns | offences
        if success:
            info["ending"] = "goal"
        elif self.collided and self._collision_fails:
            info["ending"] = "collision"
        elif offended:
            info["ending"] = next(name for name in offences if offences[name])
        return reward, success or failed, timed_out, info

    def _stuck(self, scene: RoadScene) -> bool:
        if scene.light != "red":
            self._speeds.append(abs(scene.ego.speed))
        return len(self._speeds) == _STUCK_TICKS and sum(self._speeds) < _STUCK_SPEED * _STUCK_TICKS

    def _ran_light(self, scene: RoadScene) -> bool:
        was_at_red, self._was_at_red = self._was_at_red, scene.light == "red"
        return was_at_red and scene.light is None

    def _off_road(self, scene: RoadScene) -> bool:
        return scene.off_road

    def _wrong_way(self, scene: RoadScene) -> bool:
        angle = cmath.phase(self.route.direction * cmath.rect(1, -scene.ego.heading))
        return abs(angle) >= _WRONG_WAY and not self.route.in_junction

    def _off_route(self, scene: RoadScene) -> bool:
        return self.route.offset >= _OFF_ROUTE


T = TypeVar("T", bound=Trip)


class Simulator(ABC, Generic[T]):
    """A world with one car to drive."""

    cameras: Mapping[str, spaces.Box] = {}
    """The space of each of `RoadScene.images`."""

    @abstractmethod
    def start(self, trip: T, random: np.random.Generator) -> Route | None:
        """Set the world up anew and plan the route; `None` if the car's place is blocked."""

    @abstractmethod
    def tick(self, steer: float, pedal: float) -> RoadScene:
        """Advance 0.1 s. Both controls are within ±1: right is positive, and negative brakes."""

    @abstractmethod
    def draw(self, scene: RoadScene, referee: Referee) -> Array:
        """A picture (height, width, 3) of this tick, for a video."""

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
