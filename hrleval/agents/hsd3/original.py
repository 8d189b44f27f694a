"""Reads the files of the original HSD-3 code into our networks."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hrleval import checkpoints
from hrleval.errors import UserError
from hrleval.files import read_json
from hrleval.networks import Architecture, Network, restore

_GAUSSIAN = ("mu", "log_std")


class Sidecar(NamedTuple):
    """What a skill was trained on."""

    scores: Mapping[str, float]
    """How well it does on each subset, from 0 to 1."""
    task_map: Mapping[int, int]


def read_sidecar(path: Path) -> Sidecar:
    content = read_json(path, "sidecar")
    try:
        return Sidecar(
            scores={subset: float(score) for subset, score in content["cperf"].items()},
            task_map={int(feature): int(slot) for feature, slot in content["task_map"].items()},
        )
    except (KeyError, AttributeError, TypeError, ValueError) as error:
        raise UserError(
            f"sidecar '{path}' needs `cperf` and `task_map`, tables of numbers"
        ) from error


def read_networks(path: Path) -> dict[str, Network]:
    """All three networks of a `checkpoint.pt`, or the skill of a skill file. Critics are left."""
    content = checkpoints.read_torch_file(path)
    weights = content.get("_model", content)
    try:
        if "pi.1.layers.0.weight" in weights:
            return {"skill": _network(weights, "pi", _GAUSSIAN)}
        return {
            "subset": _network(weights, "hi.pi_task", ("logits",)),
            "goal": _network(weights, "hi.pi_subgoal", _GAUSSIAN),
            "skill": _network(weights, "lo.pi", _GAUSSIAN),
        }
    except (KeyError, AttributeError, TypeError, ValueError, RuntimeError) as error:
        cause = f"it has no weight {error}" if isinstance(error, KeyError) else error
        raise UserError(f"checkpoint '{path}' is not an HSD-3 agent or skill: {cause}") from error


def _network(weights: Mapping[str, Any], name: str, heads: tuple[str, ...]) -> Network:
    """A D2RL trunk under `name.1`, and its heads under `name.2`, joined into one layer."""
    width, inputs = weights[f"{name}.1.layers.0.weight"].shape
    state: dict[str, Tensor] = checkpoints.under(weights, f"{name}.1")
    depth = len(state) // 2
    for part in ("weight", "bias"):
        state[f"head.{part}"] = torch.cat([weights[f"{name}.2.{head}.{part}"] for head in heads])
    outputs = len(state["head.bias"])
    architecture = Architecture(inputs=inputs, hidden=(width,) * depth, outputs=outputs, skip=True)
    return restore(architecture, state)
