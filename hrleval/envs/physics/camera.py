"""Draws a robot through the camera `track` of a separate model, so scenery costs no physics."""

import copy
from collections.abc import Iterable

import mujoco
import numpy as np

from hrleval.envs.physics.opengl import open_context
from hrleval.trees import Array

_MOVABLE_GROUP = 5
_MAX_GEOMS = 2000
_ARROW_LENGTH, _ARROW_WIDTH = 1.5, 0.04
_ARROW_COLOUR = np.array([0.85, 0.1, 0.1, 1], np.float32)


class Camera:
    """Draws any state of a model. Camera and lights follow the robot over the ground.

    `scale` is a factor on the size of the arrows, which suit a robot as tall as a person.
    """

    def __init__(self, model: mujoco.MjModel, width: int, height: int, scale: float = 1) -> None:
        self._scale = scale
        self._model = model = copy.copy(model)
        model.vis.global_.offwidth, model.vis.global_.offheight = width, height
        model.vis.quality.shadowsize = 2048
        model.mat_reflectance = 0  # A mirror image doubles the cost of a picture.
        _unbound_floor(model)
        model.geom_group[model.body_mocapid[model.geom_bodyid] >= 0] = _MOVABLE_GROUP
        self._resized = model.body_geomadr[model.body_mocapid >= 0]
        self._data = mujoco.MjData(model)
        self._scene = mujoco.MjvScene(model, _MAX_GEOMS)
        self._view = mujoco.MjvCamera()
        self._view.type = mujoco.mjtCamera.mjCAMERA_FIXED
        self._view.fixedcamid = model.camera("track").id
        self._movable = mujoco.MjvOption()
        self._movable.geomgroup = np.arange(mujoco.mjNGROUP) == _MOVABLE_GROUP
        self._movable.sitegroup = 0
        self._frame = mujoco.MjrRect(0, 0, width, height)
        self._opengl = open_context(width, height)
        self._context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_100)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._context)

    def picture(self, qpos: Array, forces: Array, placements: Iterable[Array] = ()) -> Array:
        """Return an image (height, width, 3) of the pose `qpos`.

        Each body's force in `forces` (bodies, 3) is drawn as an arrow, and the mocap bodies are
        drawn once for each of the `placements`.
        """
        model, data, scene = self._model, self._data, self._scene
        everything, untouched = mujoco.mjtCatBit.mjCAT_ALL, mujoco.MjvPerturb()
        data.qpos = qpos
        mujoco.mj_fwdKinematics(model, data)
        ground = data.subtree_com[model.dof_bodyid[0]] * [1, 1, 0]
        data.cam_xpos[model.cam_bodyid == 0] += ground
        data.light_xpos[model.light_bodyid == 0] += ground
        mujoco.mjv_updateScene(
            model, data, mujoco.MjvOption(), untouched, self._view, everything, scene
        )
        for placement in placements:
            data.mocap_pos, model.geom_size[self._resized] = np.hsplit(placement, 2)
            mujoco.mj_kinematics(model, data)
            mujoco.mjv_addGeoms(model, data, self._movable, untouched, everything, scene)
        for body in np.flatnonzero(forces.any(axis=1)):
            self._add_arrow(data.xipos[body], forces[body])

        pixels = np.empty((self._frame.height, self._frame.width, 3), np.uint8)
        self._opengl.make_current()
        mujoco.mjr_render(self._frame, scene, self._context)
        mujoco.mjr_readPixels(pixels, None, self._frame, self._context)
        return pixels[::-1].copy()

    def close(self) -> None:
        """Free the OpenGL context."""
        self._opengl.make_current()
        self._context.free()
        self._opengl.free()

    def _add_arrow(self, start: Array, force: Array) -> None:
        arrow, kind = self._scene.geoms[self._scene.ngeom], mujoco.mjtGeom.mjGEOM_ARROW
        mujoco.mjv_initGeom(arrow, kind, np.zeros(3), start, np.eye(3).ravel(), _ARROW_COLOUR)
        end = start + self._scale * _ARROW_LENGTH * force / np.linalg.norm(force)
        mujoco.mjv_connector(arrow, kind, self._scale * _ARROW_WIDTH, start, end)
        self._scene.ngeom += 1


def _unbound_floor(model: mujoco.MjModel) -> None:
    """Draw the floor as endless, which it is; a good runner would leave a drawn one behind."""
    if mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_GEOM, "floor") < 0:
        return
    floor = model.geom("floor")
    if floor.type == mujoco.mjtGeom.mjGEOM_PLANE and floor.size[:2].all() and floor.matid >= 0:
        tiles = model.material(floor.matid[0])
        tiles.texrepeat, tiles.texuniform = tiles.texrepeat / floor.size[:2], True
        floor.size[:2] = 0
