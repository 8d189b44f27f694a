"""The six robots in each version, with the figures of Gymnasium's own classes."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from hrleval.envs.locomotion import mujoco_py
from hrleval.envs.locomotion.task import LocomotionTask, Quantity
from hrleval.envs.physics.stock import is_stock, same_kind


def _terms(**terms: str) -> dict[str, Quantity]:
    """Entries of `info` for terms of the reward, in which costs are negative."""
    return {name: _TERMS[term] for name, term in terms.items()}


_TERMS: dict[str, Quantity] = {
    "forward": lambda xp, o: o.forward,
    "survive": lambda xp, o: o.survive,
    "control": lambda xp, o: -o.control,
    "contact": lambda xp, o: -o.contact,
}
_LINE: dict[str, Quantity] = {
    "x_position": lambda xp, o: o.position[:, 0],
    "x_velocity": lambda xp, o: o.velocity[:, 0],
}
_PLANE: dict[str, Quantity] = _LINE | {
    "y_position": lambda xp, o: o.position[:, 1],
    "y_velocity": lambda xp, o: o.velocity[:, 1],
    "distance_from_origin": lambda xp, o: xp.linalg.norm(o.position, axis=1),
}
# Version 5 reports where the root is, but still the velocity of the tracked point.
_ROOT_ON_PLANE: dict[str, Quantity] = _PLANE | {
    "x_position": lambda xp, o: o.qpos[:, 0],
    "y_position": lambda xp, o: o.qpos[:, 1],
    "distance_from_origin": lambda xp, o: xp.linalg.norm(o.qpos[:, :2], axis=1),
}
_STANDING_HEIGHT = 1.25
_RISE: dict[str, Quantity] = {
    "z_distance_from_origin": lambda xp, o: o.qpos[:, 1] - _STANDING_HEIGHT
}
_RUNNING = _terms(reward_forward="forward", reward_ctrl="control")
_UPRIGHT = _RUNNING | _terms(reward_survive="survive")
_ON_FEET = _UPRIGHT | _terms(reward_contact="contact")

_COMMON = frozenset(
    {
        "frame_skip",
        "reset_noise_scale",
        "forward_reward_weight",
        "ctrl_cost_weight",
        "exclude_current_positions_from_observation",
    }
)
_HEALTH = _COMMON | {"healthy_reward", "terminate_when_unhealthy", "healthy_z_range"}
_CONTACT = {"contact_cost_weight", "include_cfrc_ext_in_observation"}
_BODY_OBSERVATIONS = {
    f"include_{name}_in_observation" for name in ("cinert", "cvel", "qfrc_actuator")
}

_HOPPER = LocomotionTask(
    model_file="hopper.xml",
    keywords=_HEALTH | {"healthy_angle_range", "healthy_state_range"},
    info=_LINE | _RISE | _UPRIGHT,
    observed_velocity_range=(-10.0, 10.0),
    frame_skip=4,
    reset_noise_scale=5e-3,
    ctrl_cost_weight=1e-3,
    healthy_reward=1.0,
    healthy_z_range=(0.7, math.inf),
    healthy_angle_range=(-0.2, 0.2),
    healthy_state_range=(-100.0, 100.0),
)
_WALKER = replace(
    _HOPPER,
    model_file="walker2d_v5.xml",
    keywords=_HEALTH | {"healthy_angle_range"},
    healthy_z_range=(0.8, 2.0),
    healthy_angle_range=(-1.0, 1.0),
    healthy_state_range=None,
)
_CHEETAH = LocomotionTask(
    model_file="half_cheetah.xml",
    keywords=_COMMON,
    info=_LINE | _RUNNING,
    velocity_noise="normal",
    frame_skip=5,
    reset_noise_scale=0.1,
    ctrl_cost_weight=0.1,
)
_SWIMMER = LocomotionTask(
    model_file="swimmer.xml",
    keywords=_COMMON,
    info=_PLANE | _RUNNING,
    ground_axes=2,
    frame_skip=4,
    reset_noise_scale=0.1,
    ctrl_cost_weight=1e-4,
)
_ANT = LocomotionTask(
    model_file="ant.xml",
    keywords=_HEALTH | _CONTACT | {"contact_force_range"},
    info=_ROOT_ON_PLANE | _ON_FEET,
    ground_axes=2,
    tracked="torso",
    velocity_noise="normal",
    healthy_at_z_limits=True,
    frame_skip=5,
    reset_noise_scale=0.1,
    ctrl_cost_weight=0.5,
    contact_cost_weight=5e-4,
    contact_force_range=(-1.0, 1.0),
    healthy_reward=1.0,
    healthy_z_range=(0.2, 1.0),
    healthy_state_range=(-math.inf, math.inf),
    include_cfrc_ext_in_observation=True,
)
_HUMANOID = LocomotionTask(
    model_file="humanoid.xml",
    keywords=_HEALTH | _CONTACT | _BODY_OBSERVATIONS | {"contact_cost_range"},
    info=_ROOT_ON_PLANE | _ON_FEET,
    ground_axes=2,
    tracked="centre_of_mass",
    control_in_float64=True,
    frame_skip=5,
    reset_noise_scale=1e-2,
    forward_reward_weight=1.25,
    ctrl_cost_weight=0.1,
    contact_cost_weight=5e-7,
    contact_cost_range=(-math.inf, 10.0),
    healthy_reward=5.0,
    healthy_z_range=(1.0, 2.0),
    include_cinert_in_observation=True,
    include_cvel_in_observation=True,
    include_qfrc_actuator_in_observation=True,
    include_cfrc_ext_in_observation=True,
)


def _v4(task: LocomotionTask, info: Mapping[str, Quantity], **differences: Any) -> LocomotionTask:
    keywords = differences.pop("keywords", task.keywords) - {"frame_skip"}
    return replace(task, version=4, info=info, keywords=keywords, **differences)


_PLANE_V4 = _PLANE | _terms(forward_reward="forward")
_ANT_V4_KEYWORDS = _HEALTH - {"forward_reward_weight"}
# Under `use_contact_forces`, it reports the contact cost in place of the control cost.
_ANT_V4_WITH_CONTACTS = _v4(
    _ANT,
    _PLANE_V4 | _UPRIGHT | _terms(reward_ctrl="contact"),
    keywords=_ANT_V4_KEYWORDS | {"contact_cost_weight", "contact_force_range"},
)

TASKS = {
    "Hopper-v5": _HOPPER,
    "Walker2d-v5": _WALKER,
    "HalfCheetah-v5": _CHEETAH,
    "Swimmer-v5": _SWIMMER,
    "Ant-v5": _ANT,
    "Humanoid-v5": _HUMANOID,
    "Hopper-v4": _v4(_HOPPER, _LINE),
    "Walker2d-v4": _v4(_WALKER, _LINE, model_file="walker2d.xml"),
    "HalfCheetah-v4": _v4(_CHEETAH, _LINE | _terms(reward_run="forward", reward_ctrl="control")),
    "Swimmer-v4": _v4(_SWIMMER, _PLANE_V4 | _terms(reward_fwd="forward", reward_ctrl="control")),
    "Ant-v4": _v4(
        _ANT,
        _PLANE_V4 | _UPRIGHT,
        keywords=_ANT_V4_KEYWORDS,
        contact_cost_weight=0.0,
        include_cfrc_ext_in_observation=False,
    ),
    "Humanoid-v4": _v4(
        _HUMANOID,
        _PLANE_V4
        | _terms(reward_linvel="forward", reward_quadctrl="control", reward_alive="survive"),
        keywords=_HEALTH,
        contact_cost_weight=0.0,
    ),
}

_HUMANOID_V3 = replace(
    TASKS["Humanoid-v4"],
    keywords=TASKS["Humanoid-v4"].keywords | {"contact_cost_weight", "contact_cost_range"},
    info={**TASKS["Humanoid-v4"].info, **_terms(reward_impact="contact")},
    contact_cost_weight=mujoco_py.HUMANOID_CONTACT_COST_WEIGHT,
)
_BEFORE_V4 = TASKS | {"Ant-v4": _ANT_V4_WITH_CONTACTS, "Humanoid-v4": _HUMANOID_V3}


def find(env_id: str, kwargs: Mapping[str, Any]) -> LocomotionTask | None:
    """The task that `gymnasium.make(env_id, **kwargs)` would pose, if it is one of these."""
    current = mujoco_py.SUCCESSORS.get(env_id, env_id)
    if current not in TASKS or not is_stock(current):
        return None
    task, kwargs = TASKS[current], dict(kwargs)
    if env_id != current:
        task = replace(_BEFORE_V4[current], old_robot=True)
    if env_id == "Ant-v4" and kwargs.pop("use_contact_forces", False):
        task = _ANT_V4_WITH_CONTACTS
    forces = kwargs.pop("contact_forces", True) if env_id in mujoco_py.WITH_CONTACT_FORCES else True
    fits = all(k in task.keywords and same_kind(v, getattr(task, k)) for k, v in kwargs.items())
    if not (fits and isinstance(forces, bool)):
        return None
    if not forces:
        kwargs["contact_force_range"] = (0.0, 0.0)
    return replace(task, **kwargs)
