"""What RL Zoo's `args.yml` and `config.yml` say about a run, and the wrappers that they name."""

import itertools
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias

import pydantic
from pydantic import Field

from hrleval.errors import UserError, unknown
from hrleval.io.configs import read_yaml
from hrleval.io.pickles import reading
from hrleval.settings import Count, Index, NonNegative, Settings, settings

MAX_TOKENS = 100_000
"""In one value, with its YAML aliases written out."""

_ROLES = ("args", "config")
_USED = {
    "args": ("algo", "env", "env_kwargs", "seed"),
    "config": ("env_kwargs", "env_wrapper", "vec_env_wrapper", "frame_stack", "normalize"),
}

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

_REWARD = re.compile("reward|cost|penalty", re.IGNORECASE)
"""What the names of keywords and wrappers that change a reward have, as `ctrl_cost_weight` does."""

_PACKAGES = ("", "gym", "gymnasium", "rl_zoo3", "sb3_contrib", "stable_baselines3", "utils")
"""`utils` is RL Zoo's earlier name."""


@settings
class ZooRun(Settings):
    """A training run's record. It is blank for a zip that has none."""

    folder: Path | None = None
    """Where the record is."""
    files: dict[str, Path] = Field(default_factory=dict)
    """Its files, by role."""
    algo: str | None = None
    """RL Zoo's name for the algorithm."""
    env: str | None = None
    """The Gymnasium id."""
    env_kwargs: dict[str, Any] = Field(default_factory=dict)
    """The environment's arguments."""
    seed: Index | None = None
    """The training seed, which a zip that was saved again may have lost."""
    wrappers: tuple[Any, ...] = ()
    """`env_wrapper`, then `vec_env_wrapper`."""
    frame_stack: Index | None = None
    """Frames stacked after those and the normaliser."""
    normalize: bool | None = None
    """Whether observations were normalised, if the record says."""

    @staticmethod
    def beside(checkpoint: Path) -> "ZooRun":
        """The record of the run that saved this zip, or a blank one."""
        folder = _find_folder(checkpoint)
        if folder is None:
            return ZooRun()
        files = _files_in(folder)
        args, config = (_read(files[role], _USED[role]) if role in files else {} for role in _ROLES)
        with reading(folder, "RL Zoo folder"):
            return ZooRun(
                folder=folder,
                files=files,
                algo=args.get("algo"),
                env=args.get("env"),
                env_kwargs=config.get("env_kwargs", {}) | args.get("env_kwargs", {}),
                seed=args["seed"] if args.get("seed", -1) >= 0 else None,
                wrappers=_listed(config, "env_wrapper") + _listed(config, "vec_env_wrapper"),
                frame_stack=config.get("frame_stack"),
                normalize=_normalises_observations(config.get("normalize")),
            )

    def reward_terms(self) -> dict[str, str] | None:
        """The keywords and wrappers that changed the reward, or `None` if there is no record.

        Normalising rewards is part of a learner, and does not change what is rewarded.
        """
        if self.folder is None:
            return None
        terms = {key: str(value) for key, value in self.env_kwargs.items() if _REWARD.search(key)}
        for entry in self.wrappers:
            path, arguments = _named(entry)
            name = path.rpartition(".")[2]
            if _REWARD.search(name) and name != "NormalizeReward":
                terms[name] = str(arguments or "on")
        return terms


def is_snapshot(checkpoint: Path) -> bool:
    """Whether `EvalCallback` or `CheckpointCallback` wrote this zip during training."""
    return bool(re.fullmatch(r"best_model|.*_\d+_steps", checkpoint.stem))


def _find_folder(checkpoint: Path) -> Path | None:
    """RL Zoo keeps the record in a folder named for the environment; the Hub, beside the zip."""
    parent = checkpoint.parent
    if (parent / checkpoint.stem).is_dir() and _files_in(parent / checkpoint.stem):
        return parent / checkpoint.stem
    records = sorted(
        folder
        for folder in {path.parent for role in _ROLES for path in parent.glob(f"*/{role}.yml")}
        if is_snapshot(checkpoint) or parent.resolve().name.startswith(f"{folder.name}_")
    )
    if len(records) > 1:
        raise UserError(
            f"both '{records[0]}' and '{records[1]}' could describe '{checkpoint}'; "
            "keep each run in a folder of its own"
        )
    if records:
        return records[0]
    return parent if len(_files_in(parent)) == len(_ROLES) else None


def _files_in(folder: Path) -> dict[str, Path]:
    return {role: path for role in _ROLES if (path := folder / f"{role}.yml").is_file()}


def _read(path: Path, keys: tuple[str, ...]) -> dict[str, Any]:
    """Those of these entries that are set."""
    with reading(path, "RL Zoo file"):
        entries = read_yaml(path, "RL Zoo file")
        used = {key: entries[key] for key in keys if entries.get(key) is not None}
    for key, value in used.items():
        if not _is_plain(value):
            raise UserError(
                f"'{key}' in '{path}' holds a Python object or over {MAX_TOKENS:,} values, "
                "which are never loaded; write it as plain YAML"
            )
    return used


def _is_plain(value: Any) -> bool:
    tokens = json.JSONEncoder().iterencode(value)
    try:
        return next(itertools.islice(tokens, MAX_TOKENS, None), None) is None
    except (TypeError, ValueError):
        return False


def _listed(config: dict[str, Any], key: str) -> tuple[Any, ...]:
    value = config.get(key, [])
    return tuple(value) if isinstance(value, list) else (value,)


def _normalises_observations(normalize: Any) -> bool | None:
    """`normalize` is a flag, or `VecNormalize`'s arguments as a mapping or as Python text."""
    if normalize is None:
        return None
    return bool(normalize) and not re.search(r"norm_obs\W+False", str(normalize))


@dataclass(frozen=True)
class Wrapper:
    """A training wrapper that can be restored: its class's name, and its checked arguments."""

    name: str
    arguments: dict[str, Any]


def parse_wrappers(entries: Iterable[Any]) -> list[Wrapper]:
    """The entries that matter to the policy, in their order. An unknown wrapper is refused."""
    wrappers = []
    for entry in entries:
        path, arguments = _named(entry)
        module, _, name = path.rpartition(".")
        if module.partition(".")[0] not in _PACKAGES or name not in {*_ARGUMENTS, *_UNSEEN}:
            raise UserError(
                f"cannot restore the training wrapper '{path}'; if the environment applies it "
                f"itself, list the rest in agent.wrappers=[...], from {', '.join(_ARGUMENTS)}"
            )
        if name in _ARGUMENTS:
            wrappers.append(Wrapper(name, _checked(name, arguments or {})))
    return wrappers


def _named(entry: Any) -> tuple[str, Any]:
    """A wrapper's dotted name and its arguments, if it has any."""
    is_pair = isinstance(entry, dict) and len(entry) == 1
    path, arguments = next(iter(entry.items())) if is_pair else (entry, None)
    return str(path), arguments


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
