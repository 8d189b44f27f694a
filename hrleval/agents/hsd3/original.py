"""Reads the files of the original HSD-3 code into our networks."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hrleval import checkpoints
from hrleval.agents.hsd3.hierarchy import fixed_choice
from hrleval.errors import UserError
from hrleval.io.files import read_json
from hrleval.io.pickles import StandIn
from hrleval.nn.networks import Architecture, Network, restore

_GAUSSIAN = ("mu", "log_std")


class Sidecar(NamedTuple):
    """What a skill was trained on."""

    scores: Mapping[str, float]
    """How well it does on each subset, from 0 to 1."""
    task_map: Mapping[int, int]
    """Each feature's place in the skill's goal."""


def read_sidecar(path: Path) -> Sidecar:
    """Read the `*_abs.json` file that the original writes beside a skill."""
    content = read_json(path, "sidecar")
    try:
        return Sidecar(
            scores={subset: float(score) for subset, score in content["cperf"].items()},
            task_map={int(feature): int(at) for feature, at in content["task_map"].items()},
        )
    except (KeyError, AttributeError, TypeError, ValueError) as error:
        raise UserError(
            f"sidecar '{path}' needs `cperf` and `task_map`, tables of numbers"
        ) from error


def read_networks(path: Path, method: str | None = None) -> dict[str, Network]:
    """Read the acting networks of a `checkpoint.pt`, or the skill of a skill's file, by name.

    If `method` is given, a file of any other method is refused.
    """
    checkpoints.check_torch_file(path)
    with torch.serialization.safe_globals(_stand_ins(path)):
        content = checkpoints.read_torch_file(path)
    with checkpoints.expecting(path, "an agent or skill of the HSD-3 code"):
        found, networks = _recognise(content)
    if method is not None and found != method:
        raise UserError(f"checkpoint '{path}' is for agent={found}, not agent={method}")
    return networks


def _recognise(content: Mapping[str, Any]) -> tuple[str, dict[str, Network]]:
    """The method that wrote a file, which the names of its weights show, and its networks."""
    weights = content.get("_model", content)
    if "pi.0.layers.0.weight" in weights:
        return "sac", {"policy": _network(weights, "pi", _GAUSSIAN, trunk=0)}
    if "pi.1.layers.0.weight" in weights:
        return "hsd3", {"skill": _network(weights, "pi", _GAUSSIAN)}
    goal = _network(weights, "hi.pi_subgoal", _GAUSSIAN)
    networks = {"goal": goal, "skill": _network(weights, "lo.pi", _GAUSSIAN)}
    if "_bandit_d" not in content:
        return "hsd3", networks | {"subset": _network(weights, "hi.pi_task", ("logits",))}
    merits = _merits(content["_bandit_d"]).numpy()
    method = "sd" if len(merits) == 1 else "hsd_bandit"
    return method, networks | {"subset": fixed_choice(goal.architecture.inputs, merits)}


def _stand_ins(path: Path) -> list[Any]:
    """An inert class for each that the file names, such as the bandit's of SD and HSD-Bandit."""
    try:
        names = torch.serialization.get_unsafe_globals_in_checkpoint(path)
    except Exception:  # It is no whole archive, which reading it will report.
        return []
    return [(type("StandIn", (StandIn,), {"name": name}), name) for name in names]


def _merits(bandit: StandIn) -> Tensor:
    """What the original's bandits rank their arms by in evaluation."""
    state = bandit.state
    if "rbuf" in state:
        return state["rbuf"].sum(0) / (state["abuf"].sum(0) + 1)
    return state["q"] / (state["n"] + 1) if "Discounted" in bandit.name else state["q"]


def _network(
    weights: Mapping[str, Any], name: str, heads: tuple[str, ...], trunk: int = 1
) -> Network:
    """Rebuild a D2RL network, whose heads become one layer.

    The original keeps the trunk under `name.TRUNK`, and the heads under the next number.
    """
    width, inputs = weights[f"{name}.{trunk}.layers.0.weight"].shape
    state: dict[str, Tensor] = checkpoints.under(weights, f"{name}.{trunk}")
    depth = len(state) // 2
    for part in ("weight", "bias"):
        pieces = [weights[f"{name}.{trunk + 1}.{head}.{part}"] for head in heads]
        state[f"head.{part}"] = torch.cat(pieces)
    outputs = len(state["head.bias"])
    architecture = Architecture(inputs=inputs, hidden=(width,) * depth, outputs=outputs, skip=True)
    return restore(architecture, state)
