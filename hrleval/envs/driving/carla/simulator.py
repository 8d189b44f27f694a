"""The agent's car on a CARLA server. After a `RuntimeError` the episode is played again."""

from contextlib import ExitStack
from typing import Any, Literal

import carla
import numpy as np

from hrleval.envs.driving.carla import Carla, CarlaTrip
from hrleval.envs.driving.carla.crowd import Crowd
from hrleval.envs.driving.carla.lanes import pose_of, road_map
from hrleval.envs.driving.carla.sensors import Sensors, camera_space
from hrleval.envs.driving.carla.server import connect, fresh_world, release
from hrleval.envs.driving.carla.suites import WEATHERS
from hrleval.envs.driving.drive import Simulator
from hrleval.envs.driving.routes import RoadMap, Route
from hrleval.envs.driving.rules import Referee
from hrleval.envs.driving.scene import SIGHT, Body, Scene
from hrleval.trees import Array

_EGO = "vehicle.tesla.model3"
_STOREY = 4.0
"""Whoever is further above or below the car is on another road."""
_PARTING_SECONDS = 1.0


class CarlaSimulator(Simulator[CarlaTrip]):
    def __init__(self, chosen: Carla, slot: int) -> None:
        self._chosen, self._slot = chosen, slot
        self.cameras = {camera: camera_space(camera) for camera in chosen.cameras}
        self._client: Any = None
        self._road_maps: dict[str, RoadMap] = {}
        self._episode = ExitStack()
        """Undoes all that the episode has done to the server, however far it got."""

    def start(self, trip: CarlaTrip, random: np.random.Generator) -> Route | None:
        self._episode.close()
        if self._client is None:
            self._client = connect(self._chosen.servers[self._slot], self._chosen.timeout)
        manager = self._prepare(trip)
        places = self._map.get_spawn_points()
        start, end = trip.poses(len(places), random)
        if trip.town not in self._road_maps:
            self._road_maps[trip.town] = road_map(self._map)
        route = self._road_maps[trip.town].plan(pose_of(places[start]), pose_of(places[end]))
        if not self._put_down_ego(places.pop(start)):
            return None
        self._crowd = crowd = Crowd(self._client, self._world, random)
        self._episode.callback(lambda: self._remove(crowd.ids, crowd.controllers))
        crowd.add_vehicles(trip.vehicles, trip.two_wheelers, places, manager)
        crowd.add_pedestrians(trip.pedestrians)
        return route

    def tick(self, steer: float, pedal: float) -> Scene:
        ego = self._ego
        ego.apply_control(
            carla.VehicleControl(throttle=max(pedal, 0.0), steer=steer, brake=max(-pedal, 0.0))
        )
        images = self._sensors.images(self._world.tick())
        here = ego.get_transform().location
        return Scene(
            _body(ego),
            [_body(actor) for actor in self._crowd.members if _is_in_sight(actor, here)],
            impulse=self._sensors.impulse(),
            off_road=self._map.get_waypoint(here, project_to_road=False) is None,
            light=self._light(),
            images=images,
        )

    def draw(self, scene: Scene, referee: Referee) -> Array:
        return scene.images["rgb"]

    def close(self) -> None:
        if self._client is not None:
            self._client.set_timeout(_PARTING_SECONDS)  # It may be closed because the server died.
            self._episode.close()

    def _prepare(self, trip: CarlaTrip) -> Any:
        """Load the town and its weather, and give the traffic manager."""
        self._world = fresh_world(self._client, trip.town, rendering=bool(self.cameras))
        self._episode.callback(release, self._world)
        self._map = self._world.get_map()
        self._world.set_weather(getattr(carla.WeatherParameters, WEATHERS[trip.weather - 1]))
        manager = self._client.get_trafficmanager(self._chosen.traffic_manager_port + self._slot)
        manager.set_synchronous_mode(True)
        self._episode.callback(manager.set_synchronous_mode, False)
        return manager

    def _put_down_ego(self, place: Any) -> bool:
        blueprint = self._world.get_blueprint_library().find(_EGO)
        blueprint.set_attribute("role_name", "hero")
        self._ego = self._world.try_spawn_actor(blueprint, place)
        if self._ego is None:
            return False
        self._episode.callback(self._remove, [self._ego.id], [])
        self._sensors = Sensors(self._world, self._ego, self._chosen.cameras, self._chosen.timeout)
        sensors = self._sensors.actors
        self._episode.callback(self._remove, [sensor.id for sensor in sensors], sensors)
        return True

    def _remove(self, ids: list[int], running: list[Any]) -> None:
        for actor in running:
            actor.stop()
        self._client.apply_batch_sync([carla.command.DestroyActor(each) for each in reversed(ids)])

    def _light(self) -> Literal["red", "go"] | None:
        if not self._ego.is_at_traffic_light():
            return None
        return "red" if self._ego.get_traffic_light_state() == carla.TrafficLightState.Red else "go"


def _is_in_sight(actor: Any, here: Any) -> bool:
    if not actor.is_alive:
        return False
    there = actor.get_transform().location
    return bool(there.distance(here) < SIGHT and abs(there.z - here.z) < _STOREY)


def _body(actor: Any) -> Body:
    pose, length = pose_of(actor.get_transform()), 2 * actor.bounding_box.extent.x
    return Body(pose.position, pose.heading, actor.get_velocity().length(), length)
