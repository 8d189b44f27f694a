"""Which agent reads a file, and where it plays, when the user has not said."""

from pathlib import Path

from hrleval import checkpoints
from hrleval.agents import external, sb3
from hrleval.errors import UserError
from hrleval.protocols import AgentSettings
from hrleval.settings import choices, chosen

_USUAL_ENVS = {
    "sb3": "gym",
    "external": "gym",
    "multipolar": "gym",
    "meta_dt": "point_robot",
    "unreal": "maze",
    "autopilot": "town",
}


def usual_env(agent: str) -> str:
    """The choice of `env=` that goes without saying."""
    return _USUAL_ENVS.get(agent, "walker")


def recognise(path: Path) -> str:
    """The choice of `agent=` for a checkpoint. A damaged file goes by its suffix.

    Whatever is wrong with it is then reported by that agent, in that file's own job.
    """
    try:
        if checkpoints.is_safetensors(path):
            method = checkpoints.read_header(path).method
            return method if method in choices("agent") else "hsd3"  # It may name any YAML file.
        if sb3.recognises(path):
            return "sb3"
        if external.recognises(path):
            return "external"
    except (UserError, OSError):
        pass
    return _BY_SUFFIX.get(path.suffix.lower(), "hsd3")


def reader_of(path: Path) -> AgentSettings:
    """The settings that play this checkpoint."""
    return chosen("agent", recognise(path), checkpoint=path)


_BY_SUFFIX = {".zip": "sb3", ".pkl": "sb3", ".onnx": "external", ".pt2": "external"}
