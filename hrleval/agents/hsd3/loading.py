"""Puts a hierarchy together from files and settings, and checks that it fits its environment."""

from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from hrleval import checkpoints
from hrleval.agents.hsd3 import Hsd3, goal_space, original, subsets
from hrleval.agents.hsd3.goal_space import GoalSpace
from hrleval.agents.hsd3.hierarchy import Hierarchy, Wiring
from hrleval.agents.hsd3.original import Sidecar
from hrleval.errors import UserError
from hrleval.networks import Network
from hrleval.protocols import AgentContext
from hrleval.trees import zeros_for


def load_hierarchy(settings: Hsd3, context: AgentContext) -> Hierarchy:
    """The agent to evaluate."""
    path = settings.checkpoint_for(context.env_name)
    networks, stored = _read(path)
    if not {"subset", "goal", "skill"} <= set(networks):
        raise UserError(f"'{path}' is a skill with no high level; it belongs in agent.skill")
    skill_wiring = stored
    if settings.skill is not None:
        others, skill_wiring = _read(settings.skill)
        networks["skill"] = others["skill"]
    sidecar = _sidecar(settings, skill_wiring)
    hierarchy = Hierarchy(wire(settings, context.observation_space, stored, sidecar), networks)
    check_fit(hierarchy, context.observation_space, context.action_space)
    return hierarchy


def load_skill(settings: Hsd3, path: Path, observation_space: Space[Any]) -> Hierarchy:
    """A skill to train a high level over."""
    networks, stored = _read(path)
    wiring = wire(settings, observation_space, stored, _sidecar(settings, stored))
    return Hierarchy(wiring, {"skill": networks["skill"]})


def wire(
    settings: Hsd3,
    observation_space: Space[Any],
    stored: Wiring | None = None,
    sidecar: Sidecar | None = None,
) -> Wiring:
    """Each value is the user's, or else the stored one, or else the original's default."""
    space = choose_goal_space(settings, observation_space, stored)
    chosen = _choose_subsets(settings, space, stored, sidecar)
    task_map = sidecar.task_map if sidecar else settings.task_map or subsets.task_map(chosen)
    options = {
        name: value
        for source in (stored, settings)
        for name in ("interval", "delta_actions", "mask_feats")
        if (value := getattr(source, name, None)) is not None
    }
    if "pole" in part_sizes(observation_space):  # The original decides at every step there.
        options.setdefault("interval", 1)
    return Wiring(goal_space=space, subsets=tuple(chosen), task_map=dict(task_map), **options)


def choose_goal_space(
    settings: Hsd3, observation_space: Space[Any], stored: Wiring | None = None
) -> GoalSpace:
    """The user's, the stored one, or the built-in one with as many features as are observed."""
    given = settings.goal_space or (stored and stored.goal_space)
    if isinstance(given, str):
        given = goal_space.BUILT_IN[given]()
    candidates = [given] if given else [make() for make in goal_space.BUILT_IN.values()]
    sizes = part_sizes(observation_space)
    for space in candidates:
        robot_size = sizes.get(space.robot_key, 0)
        if (
            sizes.get(space.key) == len(space.features)
            and max(space.hidden, default=0) < robot_size
        ):
            return space
    first = candidates[0]
    raise UserError(
        f"HSD-3 needs observations with '{first.robot_key}' and {len(first.features)} "
        f"'{first.key}', as env=walker has; this one gives {sizes or observation_space.shape}"
    )


def part_sizes(observation_space: Space[Any]) -> dict[str, int]:
    parts = observation_space.spaces if isinstance(observation_space, spaces.Dict) else {}
    return {key: spaces.flatdim(part) for key, part in parts.items()}


def check_fit(
    hierarchy: Hierarchy, observation_space: Space[Any], action_space: Space[Any]
) -> None:
    """Refuse networks whose sizes are not what the environment and the wiring give them."""
    interface, blank = hierarchy.wiring.interface, zeros_for(observation_space, 1)
    low = interface.skill_input(np.zeros(1, int), interface.features(blank), blank).shape[1]
    high, count = interface.high_level_input(blank).shape[1], len(interface.subsets)
    needed = {
        "skill": (low, 2 * spaces.flatdim(action_space)),
        "subset": (high, count),
        "goal": (high, 2 * count * interface.goal_size),
    }
    for name, network in hierarchy.networks.items():
        found = network.architecture.inputs, network.architecture.outputs
        if found != needed.get(name):
            raise UserError(
                f"the {name} network has (inputs, outputs) {found}, but this environment with "
                f"{count} subsets needs {needed.get(name)}; is it for another robot or task?"
            )


def _read(path: Path) -> tuple[dict[str, Network], Wiring | None]:
    if not checkpoints.is_safetensors(path):
        return original.read_networks(path), None
    hierarchy = Hierarchy.load(path)
    return hierarchy.networks, hierarchy.wiring


def _sidecar(settings: Hsd3, skill_wiring: Wiring | None) -> Sidecar | None:
    """What the skill was trained on, from the original's sidecar or from our own header."""
    if skill_wiring is not None:
        return Sidecar(dict.fromkeys(skill_wiring.subsets, 1.0), skill_wiring.task_map)
    path = settings.sidecar()
    return original.read_sidecar(path) if path else None


def _choose_subsets(
    settings: Hsd3, space: GoalSpace, stored: Wiring | None, sidecar: Sidecar | None
) -> list[str]:
    ranks = settings.rank_min, settings.rank_max
    if settings.subsets not in (None, "from_lo"):
        return subsets.parse(str(settings.subsets), space, *ranks)
    if stored and settings.subsets is None:
        return subsets.within_ranks(stored.subsets, *ranks)
    if sidecar:
        return subsets.from_scores(sidecar.scores, settings.from_lo_eps, *ranks)
    raise UserError(
        "the original's files do not list their subsets: give agent.skill=SKILL.pt with "
        "SKILL_abs.json beside it, or agent.subsets=0#1#2#3+4#5+6"
    )
