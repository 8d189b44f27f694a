"""The original's datasets and world models, read as data: no pickle is run."""

import re
from functools import partial
from pathlib import Path

import numpy as np

from hrleval import checkpoints
from hrleval.agents.meta_dt.layers import Scaler
from hrleval.agents.meta_dt.world import WorldModel, WorldShape
from hrleval.errors import UserError
from hrleval.io.files import read_json, read_limited
from hrleval.io.pickles import load_inert, reading, to_array
from hrleval.nn.networks import with_weights
from hrleval.trees import Array

KEYS = ("observations", "actions", "rewards", "next_observations")
"""The same as in our trajectories."""
MAX_MEGABYTES = 1024

_OTHER_KEYS = {"states": "observations", "next_states": "next_observations"}
_LAYERS = {
    "encoder.state.{}": "context_encoder.state_encoder.0.{}",
    "encoder.action.{}": "context_encoder.action_encoder.0.{}",
    "encoder.reward.{}": "context_encoder.reward_encoder.0.{}",
    "encoder.from_input.{}": "context_encoder.gru.{}_ih_l0",
    "encoder.from_hidden.{}": "context_encoder.gru.{}_hh_l0",
    "encoder.head.{}": "context_encoder.context_output.{}",
    "decoder.state.{}": "decoder.state_encoder.0.{}",
    "decoder.action.{}": "decoder.action_encoder.0.{}",
    "decoder.first.{}": "decoder.linear1.{}",
    "decoder.second.{}": "decoder.linear2.{}",
    "decoder.head.{}": "decoder.linear3.{}",
}


def dataset_files(folder: Path) -> dict[int, Path]:
    """By the task's number."""
    matches = (re.fullmatch(r"dataset_task_([0-9]+)\.pkl", path.name) for path in folder.iterdir())
    return dict(sorted((int(match[1]), folder / match[0]) for match in matches if match))


def read_task(path: Path) -> dict[str, Array]:
    """All of a task's steps."""
    with reading(path, "dataset"):
        saved = load_inert(read_limited(path, "dataset", MAX_MEGABYTES))
        named = {_OTHER_KEYS.get(key, key): values for key, values in saved.items()}
        arrays = {key: to_array(named[key]) for key in KEYS}
        return arrays | {"rewards": arrays["rewards"].reshape(len(arrays["observations"]))}


def read_goals(folder: Path) -> dict[int, list[float]]:
    """The numbers of each task, where `task_info.json` has them."""
    if not (path := folder / "task_info.json").exists():
        return {}
    with reading(path, "task list"):
        return {
            int(name.removeprefix("task ")): np.array(info["goal"], float).ravel().tolist()
            for name, info in read_json(path, "task list").items()
            if "goal" in info
        }


def read_world_model(path: Path, horizon: int) -> WorldModel:
    """Its inputs are raw, so its scalers change nothing."""
    checkpoints.check_torch_file(path)
    saved = checkpoints.read_torch_file(path)
    kinds = [kind for kind in ("reward", "state") if f"{kind}_decoder" in saved]
    if "context_encoder" not in saved or not kinds:
        raise UserError(f"'{path}' is not a world model: it needs a context_encoder and a decoder")
    with reading(path, "world model"):
        parts = {
            "context_encoder": saved["context_encoder"],
            "decoder": saved[f"{kinds[0]}_decoder"],
        }
        theirs = {f"{part}.{key}": t for part, own in parts.items() for key, t in own.items()}
        weights = {
            ours.format(kind): theirs[name.format(kind)]
            for ours, name in _LAYERS.items()
            for kind in ("weight", "bias")
        }
        embedding, states = weights["encoder.state.weight"].shape
        context, hidden = weights["encoder.head.weight"].shape
        actions = weights["encoder.action.weight"].shape[1]
        for i, size in enumerate([states, actions, 1]):
            weights |= Scaler(size).state_dict(prefix=f"scalers.{i}.")
        shape = WorldShape(
            states=states,
            actions=actions,
            horizon=horizon,
            embedding=embedding,
            hidden=hidden,
            context=context,
            predicts="reward" if kinds[0] == "reward" else "state",
        )
        return with_weights(partial(WorldModel, shape), weights)
