"""The agent's car on a CARLA server, with its sensors and the lanes that its route follows.

After a `RuntimeError` the episode is played again.
"""

import math
import queue
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import carla
import numpy as np
from gymnasium import spaces

from hrleval.envs.driving.carla.crowd import Crowd
from hrleval.envs.driving.carla.server import connect, free_port, release, world_in
from hrleval.envs.driving.carla.suites import WEATHERS
from hrleval.envs.driving.drive import Referee, Simulator
from hrleval.envs.driving.routes import Lane, Pose, RoadMap, Route
from hrleval.envs.driving.scene import SIGHT, Body, RoadScene
from hrleval.trees import Array

if TYPE_CHECKING:
    from hrleval.envs.driving.carla import Camera, Carla, CarlaTrip

_EGO = "vehicle.tesla.model3"
_STOREY = 4.0
"""Whoever is further above or below the car is on another road."""
_PARTING_SECONDS = 1.0


class CarlaSimulator(Simulator["CarlaTrip"]):
    """Plays one episode at a time on the server of its slot."""

    def __init__(self, chosen: "Carla", slot: int) -> None:
        self._chosen, self._slot = chosen, slot
        self.cameras = {camera: camera_space(camera) for camera in chosen.cameras}
        self._client: Any = None
        self._is_tidy = False
        """Whether the world is known to hold no actors but those of the running episode."""
        self._road_maps: dict[str, RoadMap] = {}
        self._episode = ExitStack()
        """Undoes all that the episode has done to the server, however far it got."""

    def start(self, trip: "CarlaTrip", random: np.random.Generator) -> Route | None:
        was_tidy, self._is_tidy = self._is_tidy, False
        self._episode.close()
        if self._client is None:
            self._client = connect(self._chosen.servers[self._slot], self._chosen.timeout)
            first = self._chosen.traffic_manager_port
            self._manager_port = first + self._slot if first else free_port()
        manager = self._prepare(trip, was_tidy)
        places = self._map.get_spawn_points()
        start, end = trip.poses(len(places), random)
        if trip.town not in self._road_maps:
            self._road_maps[trip.town] = road_map(self._map)
        route = self._road_maps[trip.town].plan(pose_of(places[start]), pose_of(places[end]))
        if not self._put_down_ego(places.pop(start)):
            self._is_tidy = True
            return None
        self._crowd = crowd = Crowd(
            self._client, self._world, random, self._chosen.traffic or "mixed"
        )
        self._episode.callback(lambda: self._remove(crowd.ids, crowd.controllers))
        crowd.add_vehicles(trip.vehicles, trip.two_wheelers, places, manager)
        crowd.add_pedestrians(trip.pedestrians)
        self._is_tidy = True
        return route

    def tick(self, steer: float, pedal: float) -> RoadScene:
        ego = self._ego
        ego.apply_control(
            carla.VehicleControl(throttle=max(pedal, 0.0), steer=steer, brake=max(-pedal, 0.0))
        )
        images = self._sensors.images(self._world.tick())
        here = ego.get_transform().location
        return RoadScene(
            _body(ego),
            [_body(actor) for actor in self._crowd.members if _is_in_sight(actor, here)],
            impulse=self._sensors.impulse(),
            off_road=self._map.get_waypoint(here, project_to_road=False) is None,
            light=self._light(),
            images=images,
        )

    def draw(self, scene: RoadScene, referee: Referee) -> Array:
        return scene.images["rgb"]

    def close(self) -> None:
        if self._client is not None:
            self._client.set_timeout(_PARTING_SECONDS)  # It may be closed because the server died.
            self._episode.close()

    def _prepare(self, trip: "CarlaTrip", is_tidy: bool) -> Any:
        """Load the town and its weather, and give the traffic manager."""
        self._world = world_in(self._client, trip.town, bool(self.cameras), is_tidy)
        self._episode.callback(release, self._world)
        self._map = self._world.get_map()
        self._world.set_weather(getattr(carla.WeatherParameters, WEATHERS[trip.weather - 1]))
        manager = self._client.get_trafficmanager(self._manager_port)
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


_WIDTH, _HEIGHT = 384, 160
_BLUEPRINTS = {"rgb": "sensor.camera.rgb", "segmentation": "sensor.camera.semantic_segmentation"}
_CHANNELS = {"rgb": [2, 1, 0], "segmentation": [2]}
"""Of CARLA's BGRA; the class of a pixel is in its red."""


def camera_space(camera: "Camera") -> spaces.Box:
    """The space of a camera's pictures, (height, width, channels)."""
    return spaces.Box(0, 255, (_HEIGHT, _WIDTH, len(_CHANNELS[camera])), np.uint8)


class Sensors:
    """The collision sensor and the cameras on the agent's car, which report on other threads."""

    def __init__(self, world: Any, ego: Any, cameras: Sequence["Camera"], timeout: float) -> None:
        self._world, self._ego, self._timeout = world, ego, timeout
        self.actors: list[Any] = []
        self._collisions = self._attach("sensor.other.collision", carla.Location())
        lens = {"image_size_x": _WIDTH, "image_size_y": _HEIGHT, "fov": 90}
        self._pictures = {
            camera: self._attach(_BLUEPRINTS[camera], carla.Location(2.0, 0.0, 1.4), **lens)
            for camera in cameras
        }

    def impulse(self) -> float:
        """The hardest blow since the last call."""
        events = [self._collisions.get() for _ in range(self._collisions.qsize())]
        return max((event.normal_impulse.length() for event in events), default=0.0)

    def images(self, frame: int) -> dict[str, Array]:
        """Wait for each camera's picture (height, width, channels) of this frame."""
        return {camera: self._image(camera, frame) for camera in self._pictures}

    def _image(self, camera: "Camera", frame: int) -> Array:
        try:
            while (image := self._pictures[camera].get(timeout=self._timeout)).frame < frame:
                pass
        except queue.Empty:
            raise RuntimeError(f"the {camera} camera sent nothing for frame {frame}") from None
        pixels = np.frombuffer(image.raw_data, np.uint8).reshape(_HEIGHT, _WIDTH, 4)
        return pixels[:, :, _CHANNELS[camera]]

    def _attach(self, kind: str, place: Any, **attributes: int) -> queue.Queue[Any]:
        blueprint = self._world.get_blueprint_library().find(kind)
        for name, value in attributes.items():
            blueprint.set_attribute(name, str(value))
        sensor = self._world.spawn_actor(blueprint, carla.Transform(place), attach_to=self._ego)
        self.actors.append(sensor)
        reports: queue.Queue[Any] = queue.Queue()
        sensor.listen(reports.put)
        return reports


_Key: TypeAlias = tuple[int, int, int]


def pose_of(transform: Any) -> Pose:
    """The position, heading and height of a CARLA transform."""
    place = transform.location
    return Pose(complex(place.x, place.y), math.radians(transform.rotation.yaw), place.z)


def road_map(carla_map: Any) -> RoadMap:
    """CARLA's map as lanes to plan routes over, since its client comes with no planner."""
    topology = carla_map.get_topology()
    # A dead end may be listed only as what follows another lane, or with its own last waypoint.
    entries = {_key(following): following for _, following in topology}
    entries |= {_key(entry): entry for entry, _ in topology}
    numbers = {key: number for number, key in enumerate(sorted(entries))}
    lanes = []
    for key in numbers:
        waypoints = _along(entries[key])
        poses = [pose_of(waypoint.transform) for waypoint in waypoints]
        beside = [numbers[k] for k in _beside(waypoints[len(waypoints) // 2]) if k in numbers]
        lanes.append(Lane(poses, entries[key].is_junction, beside=beside))
    for entry, following in topology:
        if _key(following) != _key(entry):
            lanes[numbers[_key(entry)]].onward.append(numbers[_key(following)])
    return RoadMap(lanes)


def _key(waypoint: Any) -> _Key:
    return waypoint.road_id, waypoint.section_id, waypoint.lane_id


def _along(entry: Any) -> list[Any]:
    """A waypoint for each metre, up to the lane's end, even if it then leads into itself."""
    waypoints = [entry]
    while True:
        onward = [each for each in waypoints[-1].next(1.0) if _key(each) == _key(entry)]
        if not onward or abs(onward[0].s - entry.s) <= abs(waypoints[-1].s - entry.s):
            return waypoints
        waypoints.append(onward[0])


def _beside(waypoint: Any) -> Iterator[_Key]:
    """The lanes in the same direction that the markings let a car change to."""
    sides = {
        carla.LaneChange.Left: waypoint.get_left_lane(),
        carla.LaneChange.Right: waypoint.get_right_lane(),
    }
    for side, other in sides.items():
        is_allowed = waypoint.lane_change & side and not waypoint.is_junction
        if is_allowed and other and other.lane_id * waypoint.lane_id > 0:
            yield _key(other)
