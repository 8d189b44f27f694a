"""Which agent reads a file, and where it plays, when the user has not said."""

from pathlib import Path

import safetensors
import yaml

from hrleval import checkpoints
from hrleval.agents import external, libraries, sb3
from hrleval.agents.external.weights import describe_weights, torch_names
from hrleval.errors import UserError
from hrleval.protocols import AgentSettings
from hrleval.settings import choices, chosen, locate

_BY_SUFFIX = {".zip": "sb3", ".pkl": "sb3", checkpoints.SUFFIX: "hsd3"}
_HSD3_KEYS = (b"pi.0.layers.0.weight", b"pi.1.layers.0.weight")
"""One of these is in every agent and skill that the original HSD-3 code saves."""


def usual_env(agent: str) -> str:
    """Return the choice of `env=` that goes without saying for this choice of `agent=`."""
    if (file := choices("agent").get(agent)) is None:
        return AgentSettings.usual_env
    return str(locate(yaml.safe_load(file.read_bytes())["_target_"]).usual_env)


def recognise(path: Path) -> str:
    """Return the choice of `agent=` for a checkpoint. A damaged file goes by its suffix.

    Whatever is wrong with it is then reported by that agent, in that file's own job. Weights that
    no agent rebuilds go to `external`, which says what they are and how to load them.
    """
    path = checkpoints.by_name(path).expanduser()
    try:
        if path.is_dir():  # Only Brax saves a checkpoint as a folder.
            return libraries.library_of(path) or "external"
        if checkpoints.is_safetensors(path):
            return _reader_of_safetensors(path)
        if sb3.recognises(path):
            return "sb3"
        if external.recognises(path):
            return "external"
        if any(key in torch_names(path) for key in _HSD3_KEYS):
            return "hsd3"
        if library := libraries.library_of(path):
            return library
        weights = describe_weights(path)
        # Stable-Baselines 2 saved its agents as plain pickles.
        if weights and not (weights.reader == "pickle.load" and path.suffix == ".pkl"):
            return "external"
    except (UserError, OSError, safetensors.SafetensorError):
        pass
    return _BY_SUFFIX.get(path.suffix.lower(), "external")


def _reader_of_safetensors(path: Path) -> str:
    with safetensors.safe_open(path, "numpy") as file:
        if "hrleval" not in (file.metadata() or {}):
            return "external"
    method = checkpoints.read_header(path).method
    return method if method in choices("agent") else "hsd3"  # It may name any YAML file.


def reader_of(path: Path) -> AgentSettings:
    """Return the settings that play this checkpoint."""
    return chosen("agent", recognise(path), checkpoint=path)
