"""Where the packages that are built on MuJoCo keep their model, and how each is best filmed.

Gymnasium, Gymnasium-Robotics and OGBench give an environment a `model` and `data`. dm_control,
through Shimmy, gives it `physics`. Nothing here imports MuJoCo before the environment has.
"""

import enum
import os
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from hrleval.envs.physics import opengl
from hrleval.trees import Array

_HEIGHT, _WIDTH = 480, 640
_FREE_CAMERA = -1


def model_and_data(env: Any) -> tuple[Any, Any] | None:
    """Return the `MjModel` and `MjData` that an unwrapped environment uses now, if it has any."""
    if not (mujoco := sys.modules.get("mujoco")):
        return None
    if is_dm_control(env):
        return env.physics.model.ptr, env.physics.data.ptr
    with suppress(AttributeError):
        if isinstance(env.model, mujoco.MjModel) and isinstance(env.data, mujoco.MjData):
            return env.model, env.data
    return None


def steps_per_second(env: Any) -> float | None:
    """Return the control rate of an environment whose `render_fps` is known not to be that."""
    if is_dm_control(env) or type(env).__module__.startswith("ogbench.manipspace."):
        return 1 / env.control_timestep()
    return 1 / _robot_of(env).dt if _is_maze(env) else None


def gymnasium_renderer(env: Any) -> Any:
    """Return the `MujocoRenderer` of an environment or of its robot, or `None`."""
    return getattr(_robot_of(env), "mujoco_renderer", None)


@contextmanager
def robot_in_view(env: Any, keywords: Mapping[str, Any]) -> Iterator[None]:
    """Film a maze from above, and any other robot through its camera `track`, for a while.

    Gymnasium defaults to a camera that stands still, and a robot soon leaves its picture. A view
    that the user chose is kept, and so is the one in which the environment draws its observations.
    """
    renderer = gymnasium_renderer(env)
    is_chosen = keywords.keys() & {"camera_id", "default_camera_config"}
    if not renderer or renderer.camera_id != _FREE_CAMERA or is_chosen:
        yield
        return
    if _is_maze(env):  # This is read only as the first picture is drawn.
        size = max(env.maze.map_length, env.maze.map_width) * env.maze.maze_size_scaling
        above = {"lookat": np.zeros(3), "distance": 1.3 * size, "elevation": -90.0}
        renderer.default_cam_config = above
    else:
        mujoco = sys.modules["mujoco"]
        renderer.camera_id = mujoco.mj_name2id(renderer.model, mujoco.mjtObj.mjOBJ_CAMERA, "track")
    try:
        yield
    finally:
        renderer.camera_id = _FREE_CAMERA


def _robot_of(env: Any) -> Any:
    """Return the `MujocoEnv` that an environment is or holds, as the mazes and the kitchen do."""
    holders = (env, *vars(env).values())
    return next((h for h in holders if "mujoco_renderer" in getattr(h, "__dict__", ())), None)


def _is_maze(env: Any) -> bool:
    return type(env).__module__.startswith("gymnasium_robotics.envs.maze.")


class DmControlCamera:
    """Films one episode of dm_control, whose own drawing needs a window unless `MUJOCO_GL` is set.

    It takes `camera_id`, `height` and `width` from Shimmy's `render_kwargs`. By default it looks
    through the model's first camera, which follows the robot wherever that can move far.
    """

    def __init__(self, env: Any) -> None:
        model, self._data = env.physics.model.ptr, env.physics.data.ptr
        chosen, most = getattr(env, "render_kwargs", {}), model.vis.global_
        self._camera = chosen.get("camera_id", 0 if model.ncam else _FREE_CAMERA)
        height = chosen.get("height", min(most.offheight, _HEIGHT))
        width = chosen.get("width", min(most.offwidth, _WIDTH))
        self._renderer = sys.modules["mujoco"].Renderer(model, height, width)

    def picture(self) -> Array:
        """Return a picture (height, width, 3) of the episode as it is now."""
        self._renderer.update_scene(self._data, self._camera)
        return self._renderer.render()

    def close(self) -> None:
        """Free the OpenGL context."""
        self._renderer.close()


def mend_packages() -> None:
    """Work around what keeps loaded packages from running with our MuJoCo, or with no display."""
    if utilities := sys.modules.get("gymnasium_robotics.utils.mujoco_utils"):
        _mend_joint_types(vars(utilities))
    # `mujoco.Renderer`, which OGBench and `DmControlCamera` draw with, would ask for a window.
    contexts = sys.modules.get("mujoco.rendering.classic.gl_context")
    if contexts and opengl.is_headless() and not os.environ.get("MUJOCO_GL"):
        vars(contexts)["GLContext"] = opengl.open_context


def remove_temporary_model(env: Any) -> None:
    """Delete the XML file that a maze wrote for its model, which MuJoCo has read by now.

    Gymnasium-Robotics and OGBench leave one for each instance. OGBench also leaves it open, so that
    a few hundred episodes would use up the process's file descriptors.
    """
    is_ogbench = type(env).__module__ == "ogbench.locomaze.maze"
    if not (is_ogbench or _is_maze(env)):
        return
    path = Path(getattr(env, "fullpath" if is_ogbench else "tmp_xml_file_path", ""))
    if path.parent != Path(tempfile.gettempdir()):
        return
    for entry in Path("/dev/fd").glob("*"):
        with suppress(OSError):  # The listing's own descriptor is among them, and is closed.
            if os.path.samestat(os.fstat(int(entry.name)), path.stat()):
                os.close(int(entry.name))
    with suppress(OSError):  # Windows lists no descriptors, and keeps a file that is open.
        path.unlink()


def _mend_joint_types(module: dict[str, Any]) -> None:
    """Give a module of Gymnasium-Robotics joint types that are equal to NumPy's integers.

    MuJoCo's own have not been since its version 3.12. That fails an assertion in the constructor of
    every Fetch, Shadow hand and kitchen environment, up to Gymnasium-Robotics 1.4.2 at least.
    """
    mujoco = sys.modules["mujoco"]
    if module.get("mujoco") is mujoco:
        values = {name: int(member) for name, member in mujoco.mjtJoint.__members__.items()}
        joint_types = enum.IntEnum("mjtJoint", values)  # type: ignore[misc]
        module["mujoco"] = SimpleNamespace(**vars(mujoco) | {"mjtJoint": joint_types})


def is_dm_control(env: Any) -> bool:
    """Whether an unwrapped environment is one of dm_control's."""
    engine = sys.modules.get("dm_control.mujoco.engine")
    return engine is not None and isinstance(getattr(env, "physics", None), engine.Physics)
