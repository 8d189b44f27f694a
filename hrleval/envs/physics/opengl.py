"""An OpenGL context, on machines with no display too.

MuJoCo reads `MUJOCO_GL` once, as it is imported, and then fails to import if that library is
absent. So the variable is left alone, and the back end is loaded here when a picture is wanted.
"""

import importlib
import os
import sys
from typing import Any

from hrleval.errors import UserError

_PACKAGES = "libegl1 libegl-mesa0 libgl1-mesa-dri libopengl0"


def is_headless() -> bool:
    """Return whether this is Linux with no display."""
    return sys.platform == "linux" and not (os.getenv("DISPLAY") or os.getenv("WAYLAND_DISPLAY"))


def backend() -> str:
    """Return the back end that `MUJOCO_GL` names, or else this machine's usual one."""
    chosen = os.environ.get("MUJOCO_GL", "").strip().lower()
    if chosen in ("egl", "osmesa", "glfw", "cgl"):
        return chosen
    if is_headless():
        return "egl"
    return "cgl" if sys.platform == "darwin" else "glfw"


def open_context(width: int, height: int) -> Any:
    """Return a new context, made current. Its `free` method releases it."""
    name = backend()
    try:
        context = importlib.import_module(f"mujoco.{name}").GLContext(width, height)
        context.make_current()
    except Exception as error:  # PyOpenGL has many ways of saying that a library is missing.
        raise UserError(
            f"videos need OpenGL, and {name} did not start ({error})\n"
            f"on Debian or Ubuntu: apt install {_PACKAGES}, then run with MUJOCO_GL=egl"
        ) from error
    return context
