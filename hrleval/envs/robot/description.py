"""What a robot file says: how a policy is wired to the joints and sensors of a model.

Every format that `env.file` takes becomes a `Description`. Nothing here needs the model, against
which the names and lengths are checked when the environment is built.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias, get_args

import numpy as np
from pydantic import BeforeValidator, Field

from hrleval.errors import UserError, unknown
from hrleval.settings import NonNegative, Positive, Settings, settings
from hrleval.trees import Array

MAX_SUBSTEPS = 1000
MAX_HISTORY = 1000
MAX_TERMS = 200
AXES = ("x", "y", "yaw")
"""The entries of a command: the forward and leftward speeds, and the turning rate."""

TermName: TypeAlias = Literal[
    "linear_velocity", "angular_velocity", "gravity", "command", "joint_positions",
    "joint_velocities", "last_action", "phase", "sensor", "function",
]  # fmt: skip

_OPTIONS_OF_TERM = {
    "linear_velocity": {"site", "at_centre_of_mass"},
    "angular_velocity": {"site"},
    "gravity": {"site"},
    "joint_positions": {"joints", "relative"},
    "joint_velocities": {"joints"},
    "phase": {
        *("period", "frequency", "top_frequency", "top_command", "offsets", "order", "clock"),
        *("still_below", "when_still"),
    },
    "sensor": {"sensor"},
    "function": {"function"},
}
_OPTIONS_OF_EVERY_TERM = {"term", "scale", "clip", "history"}


def _checked_numbers(given: Any) -> Any:
    """Name the entry that is no number. Pydantic would complain once for each possible form."""
    entries = given if isinstance(given, list | tuple) else [given]
    for entry in given.values() if isinstance(given, Mapping) else entries:
        try:
            is_number = not isinstance(entry, bool) and np.isfinite(float(entry))
        except (TypeError, ValueError, OverflowError):
            is_number = False
        if not is_number:
            raise UserError(f"{entry!r:.60} is not a number; write a list as [0.1, 0.2]")
    return given


Numbers = Annotated[float | tuple[float, ...] | dict[str, float], BeforeValidator(_checked_numbers)]
"""One number for all entries, a list of one each, or numbers by joint name or pattern."""
Names = Annotated[tuple[str, ...], Field(min_length=1)]
Length = Annotated[int, Field(gt=0, le=MAX_HISTORY)]


@settings
class Term(Settings):
    """One part of the observation."""

    term: TermName
    """What is observed."""
    scale: Numbers = 1.0
    """The factor on its values."""
    clip: tuple[float, float] | None = None
    """The range to which its values are clipped before they are scaled."""
    history: Length | None = None
    """The number of steps that it holds, in place of the length of the file's `history`."""

    site: str | None = None
    """The site in whose frame it is measured; by default the root's frame."""
    at_centre_of_mass: bool = False
    """Whether it is the velocity of the root's centre of mass, rather than of its origin."""
    joints: Names | None = None
    """The joints that it covers, in order; by default the file's `joints`."""
    relative: bool = True
    """Whether the default angles are subtracted."""
    sensor: str | None = None
    """The name of a sensor of the model."""
    function: str | None = None
    """The dotted name of a function from a `RobotState` to values (n, size)."""

    period: Positive | None = None
    """The seconds that one cycle of the gait takes."""
    frequency: Positive | None = None
    """The cycles in a second, in place of `period`."""
    top_frequency: Positive | None = None
    """The frequency rises in a line to this, as the command's norm rises to `top_command`."""
    top_command: Positive | None = None
    """The norm of the command from which the frequency is `top_frequency`."""
    offsets: Annotated[tuple[float, ...], Field(min_length=1)] = (0.0,)
    """Where each phase begins, in cycles: `[0, 0.5]` is two legs that take turns."""
    order: Literal["sin_cos", "cos_sin"] | None = None
    """Whether the sines of all phases come before their cosines, or after."""
    clock: Literal["policy", "simulation"] = "policy"
    """Whether time is 0 at the policy's first observation, or where the simulation starts."""
    still_below: NonNegative = 0.0
    """The norm of the command below which the phases are replaced by `when_still`."""
    when_still: float | Literal["zeros"] | None = None
    """The value of every phase then, in cycles; or `zeros` for zeros as sines and cosines."""

    def __post_init__(self) -> None:
        allowed = _OPTIONS_OF_EVERY_TERM | _OPTIONS_OF_TERM.get(self.term, set())
        for field in dataclasses.fields(self):
            if field.name not in allowed and getattr(self, field.name) != field.default:
                raise UserError(f"{self.term} takes no {field.name}")
        if self.term in ("sensor", "function") and not getattr(self, self.term):
            raise UserError(f"name the {self.term}, as in {{{self.term}: NAME}}")
        if self.clip and self.clip[0] > self.clip[1]:
            raise UserError(f"clip is [low, high], not {list(self.clip)}")
        if self.site and self.at_centre_of_mass:
            raise UserError("site and at_centre_of_mass name two places; leave one out")
        if self.term == "phase":
            self._check_phase()

    def _check_phase(self) -> None:
        if (self.period is None) == (self.frequency is None):
            raise UserError("phase takes either its period in seconds or its frequency in Hz")
        if self.order is None:
            raise UserError("phase needs its order: sin_cos or cos_sin")
        if (self.top_frequency is None) != (self.top_command is None):
            raise UserError("phase takes top_frequency and top_command together")
        if bool(self.still_below) != (self.when_still is not None):
            raise UserError("phase takes still_below and when_still together")

    @property
    def label(self) -> str:
        """What messages call it."""
        return self.sensor or self.function or self.term


def term_in_full(given: Any) -> Any:
    """Spell out the short forms of a term: `gravity`, `{sensor: NAME}` and `{function: NAME}`."""
    if isinstance(given, str):
        if given not in get_args(TermName):
            raise unknown("term", given, get_args(TermName))
        return {"term": given}
    if isinstance(given, Mapping) and "term" not in given:
        for kind in given.keys() & {"sensor", "function"}:
            return {"term": kind, **given}
    return given


@settings
class History(Settings):
    """How the observations of several steps are stacked. Trainers differ in every point."""

    length: Length
    """The number of steps, the current one included."""
    layout: Literal["by_step", "by_term"]
    """Whether all terms of a step lie together, or all steps of a term."""
    order: Literal["oldest_first", "newest_first"]
    """Which step comes first."""
    fill: Literal["repeat", "zeros"]
    """What stands for the steps before the episode: its first observation, or zeros."""


@settings
class Description(Settings):
    """The content of a robot file."""

    model: Path | None = None
    """The MJCF scene, relative to the file. `env.model` replaces it."""
    timestep: Positive | None = None
    """The seconds of a physics step; by default the model's."""
    control_rate: Positive
    """The number of times a second that the policy acts."""
    start: str = "standing"
    """A keyframe; `qpos0` for the model's own pose; or `standing` in the default angles."""
    first_action_after: Annotated[int, Field(ge=0, le=100 * MAX_SUBSTEPS)] = 0
    """The number of physics steps before the policy's first observation."""

    joints: Names | Literal["model"]
    """The joints in the policy's order, or `model` for all of them in the model's order."""
    action_joints: Names | None = None
    """Those that the action moves, in its order, if not all. The rest hold their default angles."""
    default_angles: Numbers | str
    """The angles of the policy's rest pose, or the keyframe that has them."""
    action_scale: Numbers
    """A joint's target is its offset plus this times its action."""
    action_offset: Numbers | None = None
    """The targets for an action of zero; by default the default angles."""
    action_clip: Positive | None = None
    """Actions are first clipped to plus and minus this."""
    target_clip: tuple[tuple[float, float], ...] | None = None
    """The lowest and the highest target of each of the action's joints."""
    kp: Numbers | None = None
    """The stiffness of each joint's PD controller, which replaces the model's actuator."""
    kd: Numbers | None = None
    """The damping of each joint's PD controller."""
    torque_limit: Numbers | None = None
    """The largest torque of each PD controller, besides the limits that the model has."""
    actuators: Literal["model"] | None = None
    """`model` sends the targets to the model's actuators even if they are no position servos."""

    observation: Annotated[
        tuple[Annotated[Term, BeforeValidator(term_in_full)], ...],
        Field(min_length=1, max_length=MAX_TERMS),
    ]
    """The terms of the observation, in order."""
    observation_clip: Positive | None = None
    """The scaled terms are clipped to plus and minus this."""
    history: History | None = None
    """How several steps are stacked, if they are."""
    command: tuple[float, float, float] | None = None
    """The command that is followed unless `env.command` gives one."""

    def __post_init__(self) -> None:
        if (self.kp is None) != (self.kd is None):
            raise UserError("give both kp and kd, or neither to use the model's own actuators")
        if self.kp is None and self.torque_limit is not None:
            raise UserError("torque_limit is for kp and kd; the model's actuators have their own")
        if self.kp is not None and self.actuators:
            raise UserError("kp and kd replace the model's actuators; leave out actuators")
        if "\0" in str(self.model):
            raise UserError("model is not a path")
        by_term = self.history is not None and self.history.layout == "by_term"
        if not by_term and any(term.history for term in self.observation):
            raise UserError("a term's own history needs the file's history, with layout: by_term")
        for key, names in (("joints", self.joints), ("action_joints", self.action_joints or ())):
            if names != "model" and len(set(names)) < len(names):
                raise UserError(f"{key} lists '{max(names, key=names.count)}' twice")

    @property
    def functions(self) -> tuple[str, ...]:
        """The dotted names of the user's functions among the terms."""
        return tuple(term.function for term in self.observation if term.function)


def for_each(key: str, given: Numbers, names: Sequence[str], kind: str = "joints") -> Array:
    """Return the number (len(names),) that the setting `key` gives to each of these names.

    Of several patterns that match a name, the last holds.
    """
    if isinstance(given, tuple) and len(given) != len(names):
        raise UserError(f"{key} has {len(given)} numbers, but there are {len(names)} {kind}")
    if not isinstance(given, dict):
        return np.full(len(names), given, float)
    values = np.full(len(names), np.nan)
    for pattern, value in given.items():
        matches = [name == pattern or fnmatchcase(name, pattern) for name in names]
        if not any(matches):
            raise unknown(f"name in {key}", pattern, names)
        values[matches] = value
    if np.isnan(values).any():
        raise UserError(f"{key} has no number for '{names[np.isnan(values).argmax()]}'")
    return values
