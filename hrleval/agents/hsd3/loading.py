"""Puts a hierarchy together from files and settings, and checks that it fits its environment."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces

from hrleval import checkpoints
from hrleval.agents.hsd3 import goal_space, original, subsets
from hrleval.agents.hsd3.goal_space import GoalSpace, ObservationView
from hrleval.agents.hsd3.hierarchy import Hierarchy, Wiring
from hrleval.agents.hsd3.original import Sidecar
from hrleval.agents.vectors import action_scaler, part_sizes, unbounded
from hrleval.errors import UserError
from hrleval.io.trust import refuse_foreign_code
from hrleval.nn.networks import Network
from hrleval.protocols import AgentContext
from hrleval.settings import to_config
from hrleval.trees import zeros_for

if TYPE_CHECKING:
    from hrleval.agents.hsd3 import Hsd3


class LevelSpaces(NamedTuple):
    """What the levels observe, and what the high level chooses."""

    high_level_observation: spaces.Box
    """Every part but the goal features, in the keys' alphabetical order, then a time of 0."""
    high_level_action: spaces.Dict
    """A `subset`, and a `goal` with an entry for each feature that the skill steers."""
    skill_observation: spaces.Box
    """The displacement still to go, the robot without its hidden entries, and the subset's mask."""


def load_hierarchy(settings: "Hsd3", context: AgentContext) -> Hierarchy:
    """Load the agent to evaluate. `settings.skill`, if it is set, replaces its own skill."""
    path = settings.checkpoint_for(context.env_name)
    networks, stored = _read(path, settings.method)
    if not {"subset", "goal", "skill"} <= set(networks):
        raise UserError(f"'{path}' is a skill with no high level; it belongs in agent.skill")
    skill_wiring = stored
    if settings.skill is not None:
        networks["skill"], skill_wiring = _read_skill(settings.skill)
    sidecar = _sidecar(settings, skill_wiring)
    wiring = wire(settings, context.observation_space, stored, sidecar)
    if not context.trust:
        refuse_functions(wiring.goal_space)
    hierarchy = for_method(settings, Hierarchy(wiring, networks))
    check_fit(hierarchy, context.observation_space, context.action_space)
    if stored and _features_of(hierarchy.wiring) != _features_of(stored):
        raise UserError(
            f"'{path}' was trained on other subsets, or on these in another order, and each of "
            "its heads stands for one of those; leave out agent.subsets"
        )
    return hierarchy


def _features_of(wiring: Wiring) -> list[list[int]]:
    return [subsets.feature_ids(subset) for subset in wiring.subsets]


def load_skill(settings: "Hsd3", path: Path, observation_space: Space[Any]) -> Hierarchy:
    """Load a skill to train a high level over.

    The interval between decisions comes from the settings or the task, and not from the skill's
    file, which may have been trained for another task.
    """
    skill, stored = _read_skill(path)
    wiring = wire(settings, observation_space, stored, _sidecar(settings, stored))
    interval = settings.interval or _usual_interval(observation_space)
    return Hierarchy(dataclasses.replace(wiring, interval=interval), {"skill": skill})


def load_skill_alone(settings: "Hsd3", context: AgentContext) -> Hierarchy:
    """Load the skill to evaluate on a task that sets its goals."""
    path = settings.skill or settings.checkpoint_for(context.env_name)
    skill = load_skill(settings, path, context.observation_space)
    check_fit(skill, context.observation_space, context.action_space)
    return skill


def refuse_functions(space: GoalSpace) -> None:
    """Refuse a goal space that names code to run. It is not called under `trust=true`."""
    refuse_foreign_code(to_config(space), "the goal space")


def refuse_code(settings: "Hsd3") -> None:
    """Refuse functions in the goal space that training would use: the user's, or the skill's."""
    if isinstance(settings.goal_space, GoalSpace):
        refuse_functions(settings.goal_space)
    elif not settings.goal_space and settings.skill:
        _, stored = _read(settings.skill)
        if stored:
            refuse_functions(stored.goal_space)


def for_method(settings: "Hsd3", hierarchy: Hierarchy) -> Hierarchy:
    """Narrow the hierarchy to one subset if the method is SD.

    Unless the user names that subset, it has every feature that the skill steers.
    """
    wiring = hierarchy.wiring
    if settings.method != "sd" or len(wiring.subsets) == 1:
        return hierarchy
    if settings.subsets not in (None, "from_lo"):
        raise UserError(
            f"SD has one subset, but agent.subsets={settings.subsets} gives "
            f"{len(wiring.subsets)}; join its features with +, as in 0+1+2"
        )
    everything = "+".join(map(str, sorted(wiring.task_map)))
    return Hierarchy(dataclasses.replace(wiring, subsets=(everything,)), hierarchy.networks)


def wire(
    settings: "Hsd3",
    observation_space: Space[Any],
    stored: Wiring | None = None,
    sidecar: Sidecar | None = None,
) -> Wiring:
    """Decide how the levels are joined.

    Each value is the user's, or else the one in `stored`, or else the original's default. `sidecar`
    says what the skill was trained on.
    """
    space = choose_goal_space(settings, observation_space, stored)
    chosen = _choose_subsets(settings, space, stored, sidecar)
    task_map = sidecar.task_map if sidecar else settings.task_map or subsets.task_map(chosen)
    options: dict[str, Any] = {"interval": _usual_interval(observation_space)}
    for source in (stored, settings):
        for name in ("interval", "delta_actions", "mask_feats"):
            if (value := getattr(source, name, None)) is not None:
                options[name] = value
    return Wiring(goal_space=space, subsets=tuple(chosen), task_map=dict(task_map), **options)


def choose_goal_space(
    settings: "Hsd3", observation_space: Space[Any], stored: Wiring | None = None
) -> GoalSpace:
    """Return the user's goal space, else the stored one, else the built-in one that fits."""
    given = settings.goal_space or (stored and stored.goal_space)
    if given:
        return goal_space.BUILT_IN[given]() if isinstance(given, str) else given
    # If none fits, `ObservationView` refuses the Walker's and says what the environment lacks.
    return goal_space.built_in_for(part_sizes(observation_space)) or goal_space.walker()


def spaces_of(wiring: Wiring, observation_space: Space[Any]) -> LevelSpaces:
    """The levels' spaces under this wiring, on a task with this observation space."""
    blank = zeros_for(ObservationView(wiring.goal_space, observation_space).observation_space, 1)
    interface = wiring.interface
    low = interface.skill_input(np.zeros(1, int), interface.features(blank), blank)
    goal = spaces.Box(-1, 1, (interface.goal_size,), np.float32)
    return LevelSpaces(
        unbounded(interface.high_level_input(blank).shape[1]),
        spaces.Dict(subset=spaces.Discrete(len(wiring.subsets)), goal=goal),
        unbounded(low.shape[1]),
    )


def check_fit(
    hierarchy: Hierarchy, observation_space: Space[Any], action_space: Space[Any]
) -> None:
    """Refuse networks whose sizes are not what the environment and the wiring give them."""
    wiring, count = hierarchy.wiring, len(hierarchy.wiring.subsets)
    high, _, low = map(spaces.flatdim, spaces_of(wiring, observation_space))
    action_scaler(action_space)
    needed = {
        "skill": (low, 2 * spaces.flatdim(action_space)),
        "subset": (high, count),
        "goal": (high, 2 * count * wiring.interface.goal_size),
    }
    for name, network in hierarchy.networks.items():
        found = network.architecture.inputs, network.architecture.outputs
        if found != needed.get(name):
            raise UserError(
                f"the {name} network has (inputs, outputs) {found}, but this environment with "
                f"{count} subsets needs {needed.get(name)}; is it for another robot or task?"
            )


def _usual_interval(observation_space: Space[Any]) -> int:
    """The original decides at every step on PoleBalance."""
    return 1 if "pole" in part_sizes(observation_space) else Wiring.interval


def _read_skill(path: Path) -> tuple[Network, Wiring | None]:
    networks, stored = _read(path)
    if "skill" not in networks:
        raise UserError(f"'{path}' is a flat agent, and has no skill")
    return networks["skill"], stored


def _read(path: Path, method: str | None = None) -> tuple[dict[str, Network], Wiring | None]:
    """A file's networks, and its wiring if it is one of hrleval's."""
    if not checkpoints.is_safetensors(path):
        return original.read_networks(path, method), None
    hierarchy = Hierarchy.load(path)
    return hierarchy.networks, hierarchy.wiring


def _sidecar(settings: "Hsd3", skill_wiring: Wiring | None) -> Sidecar | None:
    """What the skill was trained on, from the original's sidecar or from our own header."""
    if skill_wiring is not None:
        return Sidecar(dict.fromkeys(skill_wiring.subsets, 1.0), skill_wiring.task_map)
    path = settings.sidecar()
    return original.read_sidecar(path) if path else None


def _choose_subsets(
    settings: "Hsd3", space: GoalSpace, stored: Wiring | None, sidecar: Sidecar | None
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
