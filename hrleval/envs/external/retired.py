"""Gymnasium ids that no longer exist, and what plays in their place."""

from typing import Any

from hrleval.envs.locomotion import mujoco_py
from hrleval.errors import UserError
from hrleval.io.console import note
from hrleval.protocols import Provenance

RETIRED = {
    "CarRacing-v2": "CarRacing-v3",
    "CliffWalking-v0": "CliffWalking-v1",
    "FrozenLake-v0": "FrozenLake-v1",
    "FrozenLake8x8-v0": "FrozenLake8x8-v1",
    "LunarLander-v2": "LunarLander-v3",
    "LunarLanderContinuous-v2": "LunarLanderContinuous-v3",
    "Pendulum-v0": "Pendulum-v1",
    "Taxi-v3": "Taxi-v4",
}
"""Ids whose successor has the same dynamics. The retired MuJoCo ids are in `mujoco_py`."""


def resolve(
    env_id: str | None, kwargs: dict[str, Any], provenance: Provenance
) -> tuple[str | None, dict[str, Any]]:
    """The id and keywords that give the agent the environment that it knew under `env_id`."""
    if env_id in RETIRED:
        note(f"{env_id} is retired; using {RETIRED[env_id]}, which has the same dynamics")
        return RETIRED[env_id], kwargs
    if env_id not in mujoco_py.SUCCESSORS:
        if env_id and provenance.env_id in mujoco_py.SUCCESSORS:
            note(f"playing {env_id}; for the robot of training, set env.id={provenance.env_id}")
        return env_id, kwargs

    robot = "the robot as mujoco-py simulated it"
    if env_id in mujoco_py.WITH_CONTACT_FORCES:
        if "contact_forces" not in kwargs:
            kwargs = kwargs | {"contact_forces": _saw_contact_forces(env_id, provenance)}
        robot += f", {'with' if kwargs['contact_forces'] else 'without'} contact forces"
    note(f"{env_id} is retired; using the task of {mujoco_py.SUCCESSORS[env_id]} and {robot}")
    return env_id, kwargs


def _saw_contact_forces(env_id: str, provenance: Provenance) -> bool:
    if "contact_forces" in provenance.env_wrappers:
        return bool(provenance.env_wrappers["contact_forces"]["seen"])
    if "checkpoint" not in provenance.files:
        return True  # With no trained weights to suit, the task is as gym documented it.
    raise UserError(
        f"{env_id} had contact forces under MuJoCo 1.5 and zeros in their place under 2.0 and 2.1, "
        "and the agent's files do not show which it was trained on; set "
        "env.kwargs.contact_forces=true or env.kwargs.contact_forces=false"
    )
