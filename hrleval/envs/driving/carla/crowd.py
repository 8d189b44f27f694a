"""CARLA's other road users."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import carla
import numpy as np

from hrleval.errors import UserError

_SPAWN_ROUNDS = 10
_MIXED_SHARE = 0.3
"""Of `mixed` pedestrians, those who run, and those who may cross the road."""
_WALKING_SPEED, _RUNNING_SPEED = 1.4, 2.8
_SMALL_VEHICLES = ("car", "bicycle", "motorcycle")
"""By CARLA's `base_type`. Lorries and buses, which came after the benchmarks, jam their towns."""


class Crowd:
    """The vehicles and pedestrians of one episode."""

    def __init__(self, client: Any, world: Any, random: np.random.Generator, traffic: str) -> None:
        self._is_di_drive = traffic == "di-drive"
        self._client, self._world, self._random = client, world, random
        self._library = world.get_blueprint_library()
        self.ids: list[int] = []
        """Of every actor that it has spawned."""
        self.members: list[Any] = []
        self.controllers: list[Any] = []

    def add_vehicles(
        self, count: int, two_wheelers: bool, places: Sequence[Any], manager: Any
    ) -> None:
        """Put `count` vehicles down at random `places`, and hand them to the traffic manager."""
        if count > len(places):
            raise UserError(f"vehicles={count}, but this town has room for {len(places)}")
        manager.set_random_device_seed(self._seed())
        manager.set_global_distance_to_leading_vehicle(2.0)
        manager.set_hybrid_physics_mode(True)
        manager.global_percentage_speed_difference(30.0)
        kinds = [kind for kind in self._kinds("vehicle.*") if self._fits(kind, two_wheelers)]
        drive = carla.command.SetAutopilot(carla.command.FutureActor, True, manager.get_port())
        commands = (
            carla.command.SpawnActor(self._one_of(kinds), places[place]).then(drive)
            for place in self._random.permutation(len(places))
        )
        self.members += self._spawn(count, "vehicles", commands)

    def add_pedestrians(self, count: int) -> None:
        """Put `count` pedestrians on the pavements, each on the way to a random place."""
        self._world.set_pedestrians_seed(self._seed())
        self._world.set_pedestrians_cross_factor(1.0 if self._is_di_drive else _MIXED_SHARE)
        kinds = self._kinds("walker.pedestrian.*")
        for kind in kinds:
            if self._is_di_drive and kind.has_attribute("is_invincible"):
                kind.set_attribute("is_invincible", "false")
        commands = (
            carla.command.SpawnActor(self._one_of(kinds), carla.Transform(place))
            for place in self._on_pavements(_SPAWN_ROUNDS * count)
        )
        walkers = self._spawn(count, "pedestrians", commands)
        self.members += walkers
        mind = self._library.find("controller.ai.walker")
        commands = (carla.command.SpawnActor(mind, carla.Transform(), each.id) for each in walkers)
        self.controllers = self._spawn(count, "pedestrians' controllers", commands)
        kind_of = {kind.id: kind for kind in kinds}
        goals = self._on_pavements(_SPAWN_ROUNDS * count)
        for walker, controller, goal in zip(walkers, self.controllers, goals, strict=False):
            controller.start()
            controller.go_to_location(goal)
            controller.set_max_speed(self._speed_of(kind_of[walker.type_id]))

    def _fits(self, kind: Any, two_wheelers: bool) -> bool:
        if not two_wheelers and kind.get_attribute("number_of_wheels").as_int() != 4:
            return False
        if self._is_di_drive and kind.has_attribute("base_type"):
            return kind.get_attribute("base_type").as_str().lower() in _SMALL_VEHICLES
        return True

    def _speed_of(self, kind: Any) -> float:
        """A pedestrian's top speed. A blueprint lists those for standing, walking and running."""
        if not self._is_di_drive:
            return _RUNNING_SPEED if self._random.random() < _MIXED_SHARE else _WALKING_SPEED
        if not kind.has_attribute("speed"):
            return _RUNNING_SPEED
        return float(kind.get_attribute("speed").recommended_values[2])

    def _spawn(self, count: int, what: str, commands: Iterator[Any]) -> list[Any]:
        """A place may be taken, so those that fail are made up for, in a few rounds at most."""
        ids: list[int] = []
        for _ in range(_SPAWN_ROUNDS):
            if batch := list(itertools.islice(commands, count - len(ids))):
                answers = self._client.apply_batch_sync(batch, True)
                ids += [answer.actor_id for answer in answers if not answer.error]
        self.ids += ids
        if len(ids) < count:
            raise RuntimeError(f"only {len(ids)} of {count} {what} could be spawned")
        return list(self._world.get_actors(ids)) if ids else []

    def _on_pavements(self, attempts: int) -> Iterable[Any]:
        places = (self._world.get_random_location_from_navigation() for _ in range(attempts))
        return (place for place in places if place is not None)

    def _kinds(self, pattern: str) -> list[Any]:
        return sorted(self._library.filter(pattern), key=lambda kind: kind.id)

    def _one_of(self, kinds: Sequence[Any]) -> Any:
        return kinds[int(self._random.integers(len(kinds)))]

    def _seed(self) -> int:
        return int(self._random.integers(2**31))
