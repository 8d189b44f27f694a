"""A CARLA server in miniature.

Maps, geometry, controls, settings and most commands are the real client's. Each class here stands
for one that only a server can make, and refuses any call that the real one's signatures would.
"""

import fnmatch
import functools
import itertools
import math
import re
from types import SimpleNamespace

import carla
import numpy as np

from tests.envs.driving.opendrive import FORK, SPAWN_POINTS

PLAIN = {"str": str, "int": int, "float": int | float, "bool": bool, "list": list, "object": object}
REAL_SPAWN = carla.command.SpawnActor
BASE_TYPES = {
    "vehicle.audi.tt": "car",
    "vehicle.bh.crossbike": "bicycle",
    "vehicle.carlamotors.firetruck": "truck",
    "vehicle.mitsubishi.fusorosa": "Bus",
}


def overloads(method):
    """From Boost.Python's docstring: each overload's (type, name, is required), without self."""
    for line in re.findall(r"^\w+\((.*)\) ->", method.__doc__, re.MULTILINE):
        found = re.findall(r"\((\w+)\)(\w+)(=?)", line)[1:]
        yield [(kind, name, not default) for kind, name, default in found]


def fits(parameters, arguments, keywords):
    names = [name for _, name, _ in parameters]
    given = dict(zip(names, arguments, strict=False)) | keywords
    if len(given) != len(arguments) + len(keywords) or not given.keys() <= {*names}:
        return False
    return all(
        is_a(given[name], kind) if name in given else not required
        for kind, name, required in parameters
    )


def is_a(value, kind):
    return issubclass(getattr(value, "_real", type(value)), PLAIN.get(kind) or getattr(carla, kind))


def like(real, *only_recorded):
    """Every public name must be the real class's too, and every call fit one of its overloads."""

    def checked(name, method):
        signatures = list(overloads(getattr(real, name)))

        @functools.wraps(method)
        def call(self, *arguments, **keywords):
            if not any(fits(each, arguments, keywords) for each in signatures):
                raise TypeError(f"{real.__name__}.{name} does not take {arguments} {keywords}")
            Server.current.receive(name, *arguments, *keywords.values())
            return method(self, *arguments, **keywords)

        return call

    def refusing(self, name, value):
        assert name.startswith("_") or hasattr(real, name), f"{real.__name__} has no {name}"
        object.__setattr__(self, name, value)

    def decorate(cls):
        is_constructed = real in (carla.Client, REAL_SPAWN)
        for name, method in (dict.fromkeys(only_recorded, lambda *_: None) | {**vars(cls)}).items():
            if not name.startswith("_") or (name == "__init__" and is_constructed):
                setattr(cls, name, checked(name, method))
        cls._real, cls.__setattr__ = real, refusing
        return cls

    return decorate


class Server:
    """The state behind the stand-ins, with switches for what can go wrong."""

    current = None

    def __init__(self):
        Server.current = self
        self.calls, self.actors, self.ids = [], {}, itertools.count(1)
        self.town, self.frame, self.version = "Town10HD", 0, "0.9.16"
        self.settings = carla.WorldSettings()
        self.blocked = self.no_pavements = self.blind = False
        self.blows = {}
        """Impulses, by the number of ticks since the lights were reset."""
        self.red_ticks = range(0)
        self.dies_at = None
        """The tick, counted over all episodes, that times out."""

    def receive(self, name, *arguments):
        self.calls.append((name, *arguments))

    def called(self, name):
        return [call[1:] for call in self.calls if call[0] == name]

    def spawn(self, blueprint, transform):
        kinds = {"sensor": Sensor, "controller": Controller}
        actor = kinds.get(blueprint.id.split(".")[0], Vehicle)()
        actor.id, actor.type_id, actor.is_alive = next(self.ids), blueprint.id, True
        actor.attributes, actor._transform = blueprint._attributes, transform
        actor.bounding_box = carla.BoundingBox(carla.Location(), carla.Vector3D(2.4, 1, 0.7))
        self.actors[actor.id] = actor
        return actor


@like(carla.Client, "set_timeout")
class Client:
    def __init__(self, host, port):
        self._server = Server.current

    def get_client_version(self):
        return "0.9.16"

    def get_server_version(self):
        return self._server.version

    def get_available_maps(self):
        return [f"/Game/Carla/Maps/Town0{n}" for n in (1, 2, 4)]

    def get_world(self):
        return World()

    def load_world(self, name):
        self._server.town, self._server.settings = name, carla.WorldSettings()
        return World()

    def reload_world(self, reset_settings):
        self._server.actors.clear()
        return World()

    def get_trafficmanager(self, port):
        manager = TrafficManager()
        manager._port = port
        return manager

    def apply_batch_sync(self, commands, do_tick=False):
        answers = [self._obey(command) for command in commands]
        if do_tick:
            World().tick()
        return answers

    def _obey(self, command):
        if isinstance(command, carla.command.DestroyActor):
            return self._server.actors.pop(command.actor_id)
        if not command.parent_id and next(self._server.ids) % 5 == 0:
            return SimpleNamespace(actor_id=0, error="collision at spawn position")
        actor = self._server.spawn(command._blueprint, command.transform)
        return SimpleNamespace(actor_id=actor.id, error="")


@like(carla.World, "set_weather", "set_pedestrians_seed", "set_pedestrians_cross_factor")
class World:
    def reset_all_traffic_lights(self):
        Server.current.frame = 0

    def get_map(self):
        return Map(f"Carla/Maps/{Server.current.town}", FORK)

    def get_settings(self):
        return carla.WorldSettings()

    def apply_settings(self, settings):
        assert not vars(settings), "these are not settings of a world"
        Server.current.settings = settings

    def get_blueprint_library(self):
        return Library()

    def get_random_location_from_navigation(self):
        return None if Server.current.no_pavements else carla.Location(30, -10, 0)

    def get_actors(self, ids):
        return [Server.current.actors[each] for each in ids]

    def try_spawn_actor(self, blueprint, transform):
        return None if Server.current.blocked else Server.current.spawn(blueprint, transform)

    def spawn_actor(self, blueprint, transform, attach_to):
        return Server.current.spawn(blueprint, transform)

    def tick(self):
        server = Server.current
        assert server.settings.synchronous_mode
        if server.dies_at and len(server.called("tick")) == server.dies_at:
            raise RuntimeError("time-out of 60000ms while waiting for the simulator")
        server.frame += 1
        for actor in server.actors.values():
            actor._advance(server)
        return server.frame


class Map(carla.Map):
    def get_spawn_points(self):
        return [place(*point) for point in SPAWN_POINTS]


def place(x, y, yaw):
    return carla.Transform(carla.Location(x, y, 0), carla.Rotation(yaw=yaw))


@like(
    carla.TrafficManager,
    "set_synchronous_mode",
    "set_random_device_seed",
    "set_global_distance_to_leading_vehicle",
    "set_hybrid_physics_mode",
    "global_percentage_speed_difference",
)
class TrafficManager:
    def get_port(self):
        return self._port


@like(carla.BlueprintLibrary)
class Library:
    def find(self, name):
        return Blueprint(name)

    def filter(self, pattern):
        names = [*BASE_TYPES, "walker.pedestrian.0001"]
        return [Blueprint(name) for name in fnmatch.filter(names, pattern)]


@like(carla.ActorBlueprint)
class Blueprint:
    def __init__(self, name):
        self.id, self._attributes = name, {"number_of_wheels": "2" if "bike" in name else "4"}
        if name in BASE_TYPES:
            self._attributes["base_type"] = BASE_TYPES[name]
        if name.startswith("walker"):
            self._attributes |= {"is_invincible": "true", "speed": ["0.0", "1.7", "4.0"]}

    def has_attribute(self, name):
        return name in self._attributes

    def set_attribute(self, name, value):
        self._attributes[name] = value

    def get_attribute(self, name):
        return Attribute(self._attributes[name])


@like(carla.ActorAttribute)
class Attribute:
    def __init__(self, value):
        self._value = self.recommended_values = value

    def as_str(self):
        return self._value

    def as_int(self):
        return int(self._value)


@like(REAL_SPAWN)
class SpawnActor:
    def __init__(self, blueprint, transform, parent_id=None):
        self._blueprint, self.transform, self.parent_id = blueprint, transform, parent_id

    def then(self, command):
        return self


@like(carla.Vehicle)
class Vehicle:
    """A bicycle with a Model 3's wheelbase and 70 degrees of lock, so unlike the town's car."""

    _speed, _control = 0.0, carla.VehicleControl()

    def apply_control(self, control):
        self._control = control

    def get_transform(self):
        return self._transform

    def get_velocity(self):
        return self._transform.get_forward_vector() * self._speed

    def is_at_traffic_light(self):
        return Server.current.frame in Server.current.red_ticks

    def get_traffic_light_state(self):
        return carla.TrafficLightState.Red

    def _advance(self, server):
        dt, control, at = server.settings.fixed_delta_seconds, self._control, self._transform
        self._speed = max(self._speed + dt * (4 * control.throttle - 8 * control.brake), 0)
        slip = math.atan(math.tan(math.radians(70) * control.steer) / 2)
        way, step = math.radians(at.rotation.yaw) + slip, self._speed * dt
        x, y = at.location.x + step * math.cos(way), at.location.y + step * math.sin(way)
        self._transform = place(x, y, at.rotation.yaw + math.degrees(step * math.sin(slip) / 1.45))


@like(carla.Sensor, "stop")
class Sensor:
    def listen(self, callback):
        self._callback = callback

    def _advance(self, server):
        if "camera" in self.type_id and not server.blind:
            size = int(self.attributes["image_size_x"]) * int(self.attributes["image_size_y"])
            bgra = np.tile(np.uint8([server.frame % 256, 100, 7, 255]), size)
            self._callback(SimpleNamespace(frame=server.frame, raw_data=bgra.data))
        if "collision" in self.type_id and server.frame in server.blows:
            impulse = carla.Vector3D(0.6, 0.8, 0) * server.blows[server.frame]
            self._callback(SimpleNamespace(normal_impulse=impulse))


@like(carla.WalkerAIController, "start", "stop", "go_to_location", "set_max_speed")
class Controller:
    def _advance(self, server):
        pass
