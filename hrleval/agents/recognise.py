"""Which agent reads a file, when the user has not said."""

from pathlib import Path

import yaml

from hrleval import checkpoints
from hrleval.agents import external, sb3
from hrleval.errors import UserError, unknown
from hrleval.protocols import AgentSettings
from hrleval.settings import CONF, from_config


def recognise(path: Path) -> str:
    """The choice of `agent=` for a checkpoint. A damaged file goes by its suffix.

    Whatever is wrong with it is then reported by that agent, in that file's own job.
    """
    try:
        if checkpoints.is_safetensors(path):
            return checkpoints.read_header(path).method
        if sb3.recognises(path):
            return "sb3"
        if external.recognises(path):
            return "external"
    except (UserError, OSError):
        pass
    return _BY_SUFFIX.get(path.suffix.lower(), "hsd3")


def agent_named(name: str, **settings: object) -> AgentSettings:
    """The settings that `agent=NAME` stands for."""
    files = {path.stem: path for path in CONF.glob("agent/*.yaml")}
    if name not in files:
        raise unknown("agent", name, files)
    target = yaml.safe_load(files[name].read_bytes())["_target_"]
    return from_config({"_target_": target, **settings})


def reader_of(path: Path) -> AgentSettings:
    """The settings that play this checkpoint."""
    return agent_named(recognise(path), checkpoint=path)


_BY_SUFFIX = {".zip": "sb3", ".pkl": "sb3", ".onnx": "external", ".pt2": "external"}
