"""The collision sensor and the cameras on the agent's car, which report on other threads."""

import queue
from collections.abc import Sequence
from typing import Any

import carla
import numpy as np
from gymnasium import spaces

from hrleval.envs.driving.carla import Camera
from hrleval.trees import Array

_WIDTH, _HEIGHT = 384, 160
_BLUEPRINTS = {"rgb": "sensor.camera.rgb", "segmentation": "sensor.camera.semantic_segmentation"}
_CHANNELS = {"rgb": [2, 1, 0], "segmentation": [2]}
"""Of CARLA's BGRA; the class of a pixel is in its red."""


def camera_space(camera: Camera) -> spaces.Box:
    return spaces.Box(0, 255, (_HEIGHT, _WIDTH, len(_CHANNELS[camera])), np.uint8)


class Sensors:
    def __init__(self, world: Any, ego: Any, cameras: Sequence[Camera], timeout: float) -> None:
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
        return {camera: self._image(camera, frame) for camera in self._pictures}

    def _image(self, camera: Camera, frame: int) -> Array:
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
