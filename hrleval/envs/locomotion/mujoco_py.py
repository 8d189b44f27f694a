"""The v2 and v3 MuJoCo environments, which ran on mujoco-py, restored on today's MuJoCo.

Each is Gymnasium's v4 environment with the robot as MuJoCo 2.1 and earlier compiled it. Version 5
is no substitute: it changed Walker2d's foot friction, several observations and the alive bonus.
"""

import dataclasses
import warnings
from typing import TYPE_CHECKING, Any, SupportsFloat

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec, load_env_creator

from hrleval.errors import UserError
from hrleval.trees import Array

if TYPE_CHECKING:
    import mujoco

_WITH_V3 = ("Ant", "HalfCheetah", "Hopper", "Humanoid", "Swimmer", "Walker2d")
_WITHOUT_V3 = ("HumanoidStandup", "InvertedDoublePendulum", "InvertedPendulum", "Reacher")

SUCCESSORS = {
    **{f"{name}-v3": f"{name}-v4" for name in _WITH_V3},
    **{f"{name}-v2": f"{name}-v4" for name in _WITH_V3 + _WITHOUT_V3},
}
"""For each retired id, the current environment that has its task."""

WITH_CONTACT_FORCES = ("Ant-v2", "Ant-v3", "Humanoid-v2", "Humanoid-v3", "HumanoidStandup-v2")
"""These observe contact forces and pay for them, but MuJoCo 2.0 and 2.1 left the forces at zero.

They take the keyword `contact_forces`, which says whether the simulator computes them.
"""

HUMANOID_CONTACT_COST_WEIGHT = 5e-7
HUMANOID_CONTACT_COST_RANGE = (-np.inf, 10.0)


def spec(env_id: str) -> EnvSpec:
    """What `gymnasium.make` takes to make a retired environment."""
    successor = gymnasium.spec(SUCCESSORS[env_id])
    return dataclasses.replace(
        successor, id=env_id, entry_point=f"{__name__}:make", kwargs={"env_id": env_id}
    )


def make(env_id: str, **kwargs: Any) -> gymnasium.Env[Array, Array]:
    """One instance of a retired environment, without a step limit."""
    import mujoco

    robot = env_id.partition("-")[0]
    forces = kwargs.pop("contact_forces", True) if env_id in WITH_CONTACT_FORCES else True
    if not isinstance(forces, bool):
        raise UserError(f"env.kwargs.contact_forces is true or false, not {forces!r}")
    cost = {}
    if robot == "Ant":
        kwargs["use_contact_forces"] = True
        if not forces:
            kwargs["contact_force_range"] = (0.0, 0.0)
    elif robot == "Humanoid":
        cost["weight"] = kwargs.pop("contact_cost_weight", HUMANOID_CONTACT_COST_WEIGHT)
        cost["limits"] = kwargs.pop("contact_cost_range", HUMANOID_CONTACT_COST_RANGE)

    env: Any = load_env_creator(str(gymnasium.spec(SUCCESSORS[env_id]).entry_point))(**kwargs)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "compiler attribute 'settotalmass'")
        model_spec = mujoco.MjSpec.from_file(env.fullpath)
        restore_robot(model_spec)
        model_spec.visual.global_.offwidth = env.model.vis.global_.offwidth
        model_spec.visual.global_.offheight = env.model.vis.global_.offheight
        env.model = env.mujoco_renderer.model = model_spec.compile()
    env.data = env.mujoco_renderer.data = mujoco.MjData(env.model)

    if robot.startswith("Humanoid") and not forces:
        return _WithoutContactForces(env)
    return _WithContactCost(env, **cost) if cost else env


def restore_robot(model_spec: "mujoco.MjSpec") -> None:
    """Edit a model so that today's MuJoCo simulates what MuJoCo 2.1 did.

    The old compiler gave a capsule the mass and inertia of a cylinder that is half a radius longer
    at each end, which is 2 to 8% less than the exact figures for the links of a Hopper.
    """
    import mujoco

    model = model_spec.compile()
    cylinders = model_spec.copy()
    for original, geom in zip(model_spec.geoms, cylinders.geoms, strict=True):
        if geom.type == mujoco.mjtGeom.mjGEOM_CAPSULE:
            compiled = model.geom(original.id)
            radius, half_length, _ = compiled.size
            geom.type = mujoco.mjtGeom.mjGEOM_CYLINDER
            geom.size = [radius, half_length + radius / 2, 0]
            # The compiled pose replaces whichever way the file gave it.
            geom.fromto[0] = np.nan
            geom.alt.type = mujoco.mjtOrientation.mjORIENTATION_QUAT
            geom.pos, geom.quat = compiled.pos, compiled.quat
    old = cylinders.compile()

    model_spec.compiler.inertiafromgeom = mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_FALSE
    for body in model_spec.bodies[1:]:
        weighed = old.body(body.id)
        body.explicitinertial = True
        body.mass, body.inertia = weighed.mass[0], weighed.inertia
        body.ipos, body.iquat = weighed.ipos, weighed.iquat

    # A contact used to take the larger of its two geoms' margins, and now takes their sum. All the
    # geoms of each of these models have the same margin, so half of it gives the old contacts.
    for geom in model_spec.geoms:
        geom.margin /= 2


class _WithoutContactForces(gymnasium.Wrapper[Array, Array, Array, Array]):
    """A humanoid whose contact forces, the last entries of its observation, are always zero."""

    def step(self, action: Array) -> tuple[Array, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        base: Any = self.unwrapped
        observation[-base.data.cfrc_ext.size :] = 0
        # Of the v4 humanoids, only HumanoidStandup charges for impacts.
        reward = float(reward) - info.get("reward_impact", 0.0)
        return observation, reward, terminated, truncated, info | {"reward_impact": 0.0}


class _WithContactCost(gymnasium.Wrapper[Array, Array, Array, Array]):
    """A Humanoid that pays for its contact forces, a term that Humanoid-v4 left out."""

    def __init__(self, env: gymnasium.Env[Array, Array], weight: float, limits: Any) -> None:
        super().__init__(env)
        self._weight, self._limits = weight, limits

    def step(self, action: Array) -> tuple[Array, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, _, terminated, truncated, info = self.env.step(action)
        base: Any = self.unwrapped
        cost = np.clip(self._weight * np.square(base.data.cfrc_ext).sum(), *self._limits)
        reward = (info["reward_linvel"] + info["reward_alive"]) - (cost - info["reward_quadctrl"])
        return observation, reward, terminated, truncated, info | {"reward_impact": -cost}
