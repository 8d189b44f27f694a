"""What every environment batch over `CpuPhysics` shares."""

from abc import ABC
from collections.abc import Iterable

from hrleval.envs.physics.camera import Camera
from hrleval.envs.physics.cpu import CpuPhysics
from hrleval.protocols import Columns, EnvBatch
from hrleval.trees import Array


class MujocoBatch(EnvBatch, ABC):
    """Base of the batches that MuJoCo simulates. It gives them dynamics, pushes and pictures."""

    physics: CpuPhysics
    camera: Camera | None = None
    """Present if the batch was built to be drawn."""

    def set_dynamics(self, slots: Array, scale: Columns, values: Columns) -> None:
        self.physics.set_dynamics(slots, scale, values)

    def push(self, slots: Array, body: str | None, force: Array) -> None:
        self.physics.push(slots, body, force)

    def render(self, slot: int) -> Array:
        if self.camera is None:
            return super().render(slot)
        qpos, forces = self.physics.qpos[slot], self.physics.forces[slot]
        return self.camera.picture(qpos, forces, self.placements_in_view(slot))

    def placements_in_view(self, slot: int) -> Iterable[Array]:
        """Return positions and sizes (mocap bodies, 6). The picture draws the bodies at each."""
        return ()

    def close(self) -> None:
        if self.camera is not None:
            self.camera.close()
            self.camera = None
