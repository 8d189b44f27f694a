"""Reads `env.file`: a robot file of ours, or what Unitree, mjlab or Isaac Lab wrote.

Each foreign format is translated into the keys of our own. Whatever it leaves unsaid is asked for,
and the user answers with `env.set.KEY=VALUE`.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import pydantic
import yaml

from hrleval.envs.robot.description import Description, term_in_full
from hrleval.errors import UserError, missing_extra, unknown
from hrleval.io.files import read_limited, require_file
from hrleval.settings import describe_invalid

Keys: TypeAlias = dict[str, Any]
"""The keys of a robot file, not yet checked."""

MAX_MEGABYTES = 1
MAX_VALUES = 100_000

_REQUIRED = {
    "control_rate": "the policy's steps in a second",
    "joints": "their names in the policy's order",
    "default_angles": "the policy's rest pose",
    "action_scale": "the factor from an action to a change of target",
    "observation": "the list of its terms",
}
_MANAGERS_HISTORY = {"length": 1, "layout": "by_term", "order": "oldest_first", "fill": "repeat"}
"""How the observation managers of Isaac Lab and mjlab stack a term's steps."""


def read_description(path: Path, answers: Mapping[str, Any]) -> Description:
    """Return what a file of any known format describes. `answers` add to its keys, or replace them.

    A `model` that it names is relative to `folder_of(path)`.
    """
    answers = dict(answers)
    is_onnx = path.suffix.lower() == ".onnx"
    content = _onnx_metadata(path) if is_onnx else _yaml_keys(path)
    try:
        if is_onnx:
            keys = _from_mjlab(content, answers)
        elif {"actions", "observations"} <= content.keys():
            keys = _from_isaac_lab(content, answers)
        elif content.keys() & {"kps", "control_decimation"}:
            keys = _from_unitree(content, answers)
        else:
            keys = content
        keys = {str(key): value for key, value in (keys | answers).items() if value is not None}
        return Description(**keys)
    except pydantic.ValidationError as error:
        raise UserError(f"robot file '{path}': {_problem(error)}") from None
    except UserError as error:
        raise UserError(f"robot file '{path}': {error}") from None


def folder_of(path: Path) -> Path:
    """Return the folder in which a file's model lies: its own, or the root of Unitree's project."""
    folder = path.absolute().parent
    is_unitrees = folder.parts[-3:] == ("deploy", "deploy_mujoco", "configs")
    return folder.parents[2] if is_unitrees else folder


def _yaml_keys(path: Path) -> Keys:
    text = read_limited(path, "robot file", MAX_MEGABYTES)
    try:
        _check_nodes(yaml.compose(text, yaml.SafeLoader))
        content = yaml.safe_load(text)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise UserError(f"robot file '{path}': {' '.join(str(error).split())}") from None
    if not isinstance(content, dict):
        raise UserError(f"robot file '{path}' should be YAML with keys such as control_rate")
    return content


def _check_nodes(root: yaml.Node | None) -> None:
    """Refuse a repeated key, of which YAML keeps the last, and aliases that expand without end."""
    nodes = [root]
    for node in nodes:  # The list grows as nodes are unpacked.
        if isinstance(node, yaml.SequenceNode):
            nodes.extend(node.value)
        elif isinstance(node, yaml.MappingNode):
            nodes.extend(part for pair in node.value for part in pair)
            keys = Counter(key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode))
            if repeated := [key for key, count in keys.items() if count > 1]:
                raise UserError(f"it gives {repeated[0]} twice")
        if len(nodes) > MAX_VALUES:
            raise UserError(f"it has over {MAX_VALUES:,} values")


def _problem(error: pydantic.ValidationError) -> str:
    """Ask for all the keys that are missing at once, or else describe the first bad value."""
    absent = [problem["loc"] for problem in error.errors() if problem["type"] == "missing"]
    if missing := [key for key in _REQUIRED if (key,) in absent]:
        said = ", ".join(f"{key} ({_REQUIRED[key]})" for key in missing)
        return f"it does not say {said}; add env.set.{missing[0]}=VALUE, or put that in the file"
    return describe_invalid(error)


@contextmanager
def _expecting(kind: str) -> Iterator[None]:
    """Turn the errors of a foreign file that is not laid out as documented into a message."""
    try:
        yield
    except UserError:
        raise
    except KeyError as error:
        raise UserError(f"it looks like {kind}, but lacks {error}") from None
    except (ArithmeticError, AttributeError, IndexError, TypeError, ValueError) as error:
        raise UserError(f"it looks like {kind}, but is not laid out like one ({error})") from None


def _named_terms(
    terms: Sequence[tuple[str, Keys]], answers: Keys, hints: Mapping[str, str]
) -> list[Keys]:
    """Complete an export's terms from `env.set.terms`, and ask for those that are still unknown."""
    given = answers.pop("terms", None) or {}
    for name in given.keys() - {name for name, _ in terms}:
        raise unknown("name in env.set.terms", name, [name for name, _ in terms])
    merged = [(name, term | term_in_full(given.get(name, {}))) for name, term in terms]
    unknown_terms = [name for name, term in merged if "term" not in term]
    if unknown_terms and "observation" not in answers:
        asked = [f"env.set.terms.{name}={hints.get(name, 'TERM')}" for name in unknown_terms]
        raise UserError(
            f"it does not say how to compute {', '.join(unknown_terms)}; add {' and '.join(asked)}"
        )
    return [term for _, term in merged]


# Unitree's deploy_mujoco.

_UNITREE_ROOT = "{LEGGED_GYM_ROOT_DIR}/"
_UNITREE_GAIT_PERIOD = 0.8
_UNITREE_KEYS = frozenset(
    {"simulation_dt", "control_decimation", "kps", "kds", "default_angles", "action_scale"}
    | {"ang_vel_scale", "dof_pos_scale", "dof_vel_scale", "cmd_scale", "cmd_init"}
    | {"num_actions", "num_obs", "xml_path", "policy_path", "simulation_duration", "max_cmd"}
)


def _from_unitree(content: Keys, answers: Keys) -> Keys:
    """The file has the numbers, and Unitree's one script fixes what is done with them."""
    content = {key: value for key, value in content.items() if value is not None}
    with _expecting("Unitree's deploy_mujoco config"):
        ignored = answers.pop("ignore", None) or []
        if foreign := sorted(map(str, content.keys() - _UNITREE_KEYS - set(ignored))):
            raise UserError(
                f"Unitree's deploy_mujoco.py reads no {', '.join(foreign)}, so this file is for "
                "another script, which may treat the policy differently. If it does not, add "
                f"env.set.ignore=[{','.join(foreign)}]; otherwise write a robot file"
            )
        timestep, substeps = float(content["simulation_dt"]), content["control_decimation"]
        actions, size = int(content["num_actions"]), int(content["num_obs"])
        for key in ("kps", "kds", "default_angles"):
            if isinstance(content[key], list) and (count := len(content[key])) != actions:
                raise UserError(f"{key} has {count} numbers, but num_actions is {actions}")
        if size != 11 + 3 * actions and "observation" not in answers:
            raise UserError(
                f"num_obs is {size}, but Unitree's script gives {11 + 3 * actions}: "
                f"angular_velocity 3, gravity 3, command 3, joint_positions {actions}, "
                f"joint_velocities {actions}, last_action {actions}, phase 2. List your own terms "
                "in env.set.observation, or write a robot file"
            )
        phase = {"period": _UNITREE_GAIT_PERIOD, "order": "sin_cos", "clock": "simulation"}
        return {
            "model": str(content.get("xml_path") or "").removeprefix(_UNITREE_ROOT) or None,
            "timestep": timestep,
            "control_rate": 1 / (timestep * float(substeps)),
            "start": "qpos0",
            "first_action_after": substeps,
            "joints": "model",
            "default_angles": content["default_angles"],
            "action_scale": content["action_scale"],
            "kp": content["kps"],
            "kd": content["kds"],
            "observation": [
                {"term": "angular_velocity", "scale": content["ang_vel_scale"]},
                {"term": "gravity"},
                {"term": "command", "scale": content["cmd_scale"]},
                {"term": "joint_positions", "scale": content["dof_pos_scale"]},
                {"term": "joint_velocities", "scale": content["dof_vel_scale"]},
                {"term": "last_action"},
                {"term": "phase", **phase},
            ],
            "command": content.get("cmd_init"),
        }


# mjlab's ONNX metadata.

_MJLAB_TERMS = {
    "projected_gravity": "gravity",
    "joint_pos": "joint_positions",
    "joint_vel": "joint_velocities",
    "actions": "last_action",
    "command": "command",
}
_MJLAB_HINTS = {
    "base_lin_vel": "{sensor:imu_lin_vel} (or linear_velocity, if it was the root's own)",
    "base_ang_vel": "{sensor:imu_ang_vel} (or angular_velocity)",
}
"""mjlab has read these from the root under some versions, and from a sensor under others."""


def _onnx_metadata(path: Path) -> Keys:
    try:
        import onnx
        from google.protobuf.message import DecodeError
    except ImportError:
        raise missing_extra("an ONNX file", "onnx") from None
    try:
        model = onnx.load(require_file(path, "robot file"), "protobuf", load_external_data=False)
    except DecodeError:
        raise UserError(f"robot file '{path}' is not a whole ONNX file") from None
    return {entry.key: entry.value for entry in model.metadata_props}


def _from_mjlab(metadata: Keys, answers: Keys) -> Keys:
    """Lists are text between commas, and a list within one has semicolons."""
    if "observation_names" not in metadata:
        raise UserError("it has none of mjlab's metadata; describe the policy in a robot file")

    def numbers(text: str, separator: str = ",") -> float | list[float]:
        values = [float(part) for part in text.split(separator)]
        return values if len(values) > 1 else values[0]

    with _expecting("an mjlab export"):
        names = metadata["observation_names"].split(",")
        terms: list[Keys] = [{"term": _MJLAB_TERMS[n]} if n in _MJLAB_TERMS else {} for n in names]
        for key, option in (("scale", "scale"), ("clip", "clip"), ("history_length", "history")):
            if text := metadata.get(f"observation_terms_{key}"):
                for term, part in zip(terms, text.split(","), strict=True):
                    term[option] = numbers(part, ";")
        observation = _named_terms(list(zip(names, terms, strict=True)), answers, _MJLAB_HINTS)
        unscaled = answers.pop("unscaled", False) or "observation" in answers
        if not (metadata.get("observation_terms_scale") or unscaled):
            raise UserError(
                "this export does not say how its terms are scaled; add env.set.unscaled=true, "
                "and env.set.terms.NAME.scale=FACTOR for any that are"
            )
        return {
            "joints": metadata["joint_names"].split(","),
            "default_angles": numbers(metadata["default_joint_pos"]),
            "action_scale": numbers(metadata["action_scale"]),
            "kp": numbers(metadata["joint_stiffness"]),
            "kd": numbers(metadata["joint_damping"]),
            "observation": [_from_manager(term) for term in observation],
            "history": _MANAGERS_HISTORY,
        }


def _from_manager(term: Keys) -> Keys:
    """Both managers write a history of 0 for none, and infinite bounds for no clipping."""
    clip = term.get("clip") and _finite_range(term["clip"])
    return term | {"history": term.get("history") or None, "clip": clip}


def _finite_range(bounds: Sequence[float]) -> list[float]:
    """A manifest cannot hold infinity, so the largest float32 stands for it."""
    return [math.copysign(min(abs(bound), 3e38), bound) for bound in bounds]


# Isaac Lab's IO descriptors.

_ISAAC_TERMS: dict[str, Keys] = {
    "base_lin_vel": {"term": "linear_velocity", "at_centre_of_mass": True},
    "base_ang_vel": {"term": "angular_velocity"},
    "projected_gravity": {"term": "gravity"},
    "generated_commands": {"term": "command"},
    "joint_pos_rel": {"term": "joint_positions"},
    "joint_pos": {"term": "joint_positions", "relative": False},
    "joint_vel_rel": {"term": "joint_velocities"},
    "joint_vel": {"term": "joint_velocities"},
    "last_action": {"term": "last_action"},
}


def _from_isaac_lab(content: Keys, answers: Keys) -> Keys:
    """The time step is left to the model, as the file's is that of another simulator."""
    with _expecting("Isaac Lab's IO descriptors"):
        action, *others = content["actions"]
        if others or not action["full_path"].endswith(".JointPositionAction"):
            raise UserError("only a policy with one JointPositionAction can be read from it")
        robots = content["articulations"]
        robot = robots["robot"] if len(robots) != 1 else next(iter(robots.values()))
        if not all(robot["default_joint_stiffness"]) and "kp" not in answers:
            raise UserError(
                "it has a stiffness of 0, as Isaac Lab writes for an actuator with a model of its "
                "own; give the gains as env.set.kp and env.set.kd"
            )
        terms = [(each["name"], _isaac_term(each)) for each in content["observations"]["policy"]]
        return {
            "control_rate": 1 / content["scene"]["dt"] if "scene" in content else None,
            "joints": robot["joint_names"],
            "action_joints": action["joint_names"],
            "default_angles": robot["default_joint_pos"],
            "action_scale": _first_row(action["scale"]),
            "action_offset": _first_row(action["offset"]),
            "target_clip": action.get("clip") and list(map(_finite_range, action["clip"])),
            "kp": robot["default_joint_stiffness"],
            "kd": robot["default_joint_damping"],
            "observation": [_from_manager(term) for term in _named_terms(terms, answers, {})],
            "history": _MANAGERS_HISTORY,
        }


def _first_row(values: Any) -> Any:
    """Numbers that differ by joint may have been written once for each parallel environment."""
    return values[0] if isinstance(values, list) and isinstance(values[0], list) else values


def _isaac_term(entry: Keys) -> Keys:
    """A term that is the trainer's own, or that a modifier changes, is for the user to name."""
    overloads = entry.get("overloads") or {}
    term = {"clip": overloads.get("clip"), "history": overloads.get("history_length")}
    if overloads.get("scale") is not None:
        term["scale"] = _first_row(overloads["scale"])
    module, _, function = entry["full_path"].rpartition(".")
    is_stock = module == "isaaclab.envs.mdp.observations" and function in _ISAAC_TERMS
    is_changed = (entry.get("extras") or {}).get("modifiers") or any(
        entry.get("joint_vel_offsets") or ()
    )
    if not is_stock or is_changed:
        return term
    joints = {"joints": entry["joint_names"]} if "joint_names" in entry else {}
    return term | _ISAAC_TERMS[function] | joints
