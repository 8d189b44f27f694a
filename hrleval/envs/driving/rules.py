"""When a drive has succeeded or failed, and what it earns: the same in every simulator."""

import cmath
import math
from collections import deque
from collections.abc import Collection
from typing import Literal, TypeAlias

from hrleval.envs.driving import FPS
from hrleval.envs.driving.routes import REACH, Route
from hrleval.envs.driving.scene import Scene

Offence: TypeAlias = Literal["stuck", "ran_light", "off_road", "wrong_way", "off_route"]
TimeLimit: TypeAlias = Literal["di-drive", "corl2017"]

COLUMNS = ("success", "collided", "timed_out", "completion")
COLLISION_IMPULSE = 400.0

_ALLOWANCES: dict[TimeLimit, tuple[float, float]] = {"di-drive": (0.72, 20), "corl2017": (0.36, 10)}
"""Seconds for each metre of the route, and seconds on top."""
_STUCK_TICKS = 300
_STUCK_SPEED = 0.1 / 3.6
_WRONG_WAY = math.radians(150)
_OFF_ROUTE = 6.0
_REWARD_PER_METRE = 0.1
_STAKE = 10.0
"""Paid for arriving, and charged for the first collision and for an offence."""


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

    def judge(self, scene: Scene) -> tuple[float, bool, bool, dict[str, float]]:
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
        return reward, success or failed, timed_out, columns | offences

    def _stuck(self, scene: Scene) -> bool:
        if scene.light != "red":
            self._speeds.append(abs(scene.ego.speed))
        return len(self._speeds) == _STUCK_TICKS and sum(self._speeds) < _STUCK_SPEED * _STUCK_TICKS

    def _ran_light(self, scene: Scene) -> bool:
        was_at_red, self._was_at_red = self._was_at_red, scene.light == "red"
        return was_at_red and scene.light is None

    def _off_road(self, scene: Scene) -> bool:
        return scene.off_road

    def _wrong_way(self, scene: Scene) -> bool:
        angle = cmath.phase(self.route.direction * cmath.rect(1, -scene.ego.heading))
        return abs(angle) >= _WRONG_WAY and not self.route.in_junction

    def _off_route(self, scene: Scene) -> bool:
        return self.route.offset >= _OFF_ROUTE
