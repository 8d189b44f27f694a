"""The Walker's tasks on MJX."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from hrleval.envs.bipedal import Bipedal
from hrleval.envs.bipedal.batch import BipedalBatch
from hrleval.envs.bipedal.robots import BodyState
from hrleval.envs.bipedal.tasks import Courses, Touches
from hrleval.envs.physics.mjx import MjxPhysics, Worlds
from hrleval.envs.physics.mjx_batch import Advanced, MjxBatch
from hrleval.protocols import EnvContext


class MjxBipedalBatch(MjxBatch, BipedalBatch):
    def __init__(self, settings: Bipedal, context: EnvContext) -> None:
        super().__init__(settings, context)
        self.move(repr(settings), self.courses, context.device)

    def advance(self, physics: MjxPhysics, worlds: Worlds, kept: Worlds, live: Any) -> Advanced:
        courses = Courses(kept, np.arange(self.num_slots))
        obstacles = self._obstacles(courses, worlds["qpos"][:, self._robot.x_index])
        stepped = physics.step({**worlds, **obstacles}, live, self._robot.substeps)
        fields = BodyState(*(getattr(stepped, name) for name in BodyState._fields))
        state, outcome = self._score(jnp, courses, fields, Touches(stepped.touches))
        step = self._step(jnp, state, outcome, self._course_info(courses), errors={})
        return Advanced(stepped, step, outcome.achieved)

    def _obstacles(self, courses: Courses, x: Any) -> Worlds:
        if (obstacles := self.task.obstacles(jnp, courses, x)) is None:
            return {}
        if not self.task.resizes:
            return {"mocap_pos": obstacles[..., :3]}
        model = self.physics.model
        sizes = jnp.tile(model.geom_size, (self.num_slots, 1, 1))
        sizes = sizes.at[:, -model.nmocap :].set(obstacles[..., 3:])
        return {"mocap_pos": obstacles[..., :3], "geom_size": sizes}
