"""The training wrappers that can be restored, by the names that RL Zoo's configs give them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeAlias

import pydantic
from pydantic import Field

from hrleval.errors import UserError, unknown
from hrleval.settings import Count, NonNegative

MAX_FRAMES = 1024

Frames = Annotated[int, Field(gt=0, le=MAX_FRAMES)]
WrapperEntry: TypeAlias = str | dict[str, dict[str, Any] | None]
"""A class's name, alone or mapped to its arguments."""

_ARGUMENTS: dict[str, dict[str, Any]] = {
    "AtariWrapper": {
        "noop_max": int,
        "frame_skip": Count,
        "screen_size": Count,
        "terminal_on_life_loss": bool,
        "clip_reward": bool,
        "action_repeat_probability": NonNegative,
    },
    "FlattenObservation": {},
    "HistoryWrapper": {"horizon": Frames},
    "HistoryWrapperObsDict": {"horizon": Frames},
    "TimeFeatureWrapper": {"max_steps": Count, "test_mode": bool},
    "VecFrameStack": {"n_stack": Frames, "channels_order": Literal["first", "last", None]},
    "VecTransposeImage": {},
}
_UNSEEN = {
    "DelayedRewardWrapper",
    "Monitor",
    "NormalizeReward",
    "OrderEnforcing",
    "PassiveEnvChecker",
    "RecordEpisodeStatistics",
    "RecordVideo",
    "TransformReward",
    "VecCheckNan",
    "VecMonitor",
    "VecVideoRecorder",
}
"""Wrappers that change neither what the policy sees nor what it does."""

_PACKAGES = ("", "gym", "gymnasium", "rl_zoo3", "sb3_contrib", "stable_baselines3", "utils")
"""`utils` is RL Zoo's earlier name."""


@dataclass(frozen=True)
class Wrapper:
    name: str
    arguments: dict[str, Any]


def parse_wrappers(entries: Iterable[Any]) -> list[Wrapper]:
    """Those that matter to the policy, in their order. An unknown one is refused."""
    wrappers = []
    for entry in entries:
        is_pair = isinstance(entry, dict) and len(entry) == 1
        path, arguments = next(iter(entry.items())) if is_pair else (entry, None)
        module, _, name = str(path).rpartition(".")
        if module.partition(".")[0] not in _PACKAGES or name not in {*_ARGUMENTS, *_UNSEEN}:
            raise UserError(
                f"cannot restore the training wrapper '{path}'; if the environment applies it "
                f"itself, list the rest in agent.wrappers=[...], from {', '.join(_ARGUMENTS)}"
            )
        if name in _ARGUMENTS:
            wrappers.append(Wrapper(name, _checked(name, arguments or {})))
    return wrappers


def _checked(name: str, arguments: Any) -> dict[str, Any]:
    types = _ARGUMENTS[name]
    if not isinstance(arguments, dict):
        raise UserError(f"the arguments of {name} should be a mapping, not {arguments!r}")
    if name == "VecFrameStack" and "n_stack" not in arguments:
        raise UserError("VecFrameStack needs its n_stack; or set agent.frame_stack=N")
    checked = {}
    for key, value in arguments.items():
        if key not in types:
            raise unknown(f"{name} argument", str(key), types)
        try:
            checked[key] = pydantic.TypeAdapter(types[key]).validate_python(value)
        except pydantic.ValidationError as error:
            raise UserError(f"{name}'s {key}={value!r}: {error.errors()[0]['msg']}") from error
    return checked
