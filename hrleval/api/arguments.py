"""Turns the arguments of the Python functions into checked settings."""

import dataclasses
import string
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import gymnasium
import pydantic

from hrleval.agents.external import External
from hrleval.agents.recognise import reader_of, usual_env
from hrleval.agents.sb3 import live
from hrleval.envs.external import Gym
from hrleval.envs.external.vectors import is_batch
from hrleval.errors import UserError, check_system
from hrleval.evaluation.settings import Evaluation
from hrleval.io.files import refuse_links, require_room
from hrleval.loggers import NoLogger
from hrleval.protocols import AgentSettings, EnvSettings, LoggerSettings, PerturbationSettings
from hrleval.settings import choice_name, choices, chosen, describe_invalid, to_config

Folder: TypeAlias = str | PathLike[str]
AnyPerturbation: TypeAlias = str | Mapping[str, Mapping[str, Any]] | PerturbationSettings
"""A name, names with their settings as in `{"action_noise": {"std": 0.1}}`, or settings."""
AnyLogger: TypeAlias = str | Mapping[str, Mapping[str, Any]] | LoggerSettings
"""A name, one with its settings as in `{"wandb": {"mode": "online"}}`, or settings."""


@contextmanager
def checking() -> Iterator[None]:
    """Report a bad value among settings that are made here as the command line does."""
    try:
        yield
    except pydantic.ValidationError as error:
        raise UserError(describe_invalid(error)) from None


def writable(folder: Folder | None, resume: bool = False) -> Path | None:
    """Return the folder that a function is to write into, once it is known to have room."""
    check_system()
    if folder is None:
        if resume:
            raise UserError("resume needs the earlier run's folder")
        return None
    path = Path(folder).expanduser()
    require_room(path, "folder")
    if resume:
        refuse_links(path)
    return path


def logger_settings(logger: AnyLogger | None, folder: Path | None) -> LoggerSettings:
    """Return the settings of a function's `logger`, which reads the runs from their `folder`."""
    if isinstance(logger, str | None):
        logger = {logger or "none": {}}
    if isinstance(logger, Mapping) and len(logger) == 1:
        [(name, own)] = logger.items()
        logger = chosen("logger", name, **own) if isinstance(own, Mapping) else None
    if not isinstance(logger, LoggerSettings):
        raise UserError("logger takes one name, or one with its settings: {'wandb': {'mode': ...}}")
    if folder is None and not isinstance(logger, NoLogger):
        raise UserError("a logger sends on the files of a run, so it needs a folder")
    return logger


def evaluation_of(agent: Any, env: Any, settings: Mapping[str, Any]) -> Evaluation:
    """Return the evaluation that the arguments of `hrleval.evaluate` describe."""
    values = _nested(settings)
    for_agent, for_env = values.pop("agent", {}), values.pop("env", {})
    if (deterministic := values.pop("deterministic", None)) is not None:
        for_agent["deterministic"] = deterministic
    with checking():
        acting = agent_settings(agent, for_agent)
        values |= _perturbations(values.get("perturbation"), values.get("also", {}))
        return Evaluation(agent=acting, env=_env_settings(env, acting, for_env), **values)


def _nested(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Turn dotted keys into nested ones: `{"env.task": "gaps"}` is `{"env": {"task": "gaps"}}`."""
    nested = {key: value for key, value in settings.items() if "." not in key}
    for key in (key for key in settings if "." in key):
        first, *path = key.split(".")
        change = settings[key]
        for name in reversed(path):
            change = {name: change}
        if first == "perturbation":
            raise UserError(
                f"{key}: give a perturbation's settings with its name, as in "
                "perturbation={'action_noise': {'std': 0.1}}"
            )
        nested[first] = _merged(nested.get(first), change)
    return nested


def _merged(old: Any, new: Any) -> Any:
    if not (isinstance(old, Mapping) and isinstance(new, Mapping)):
        return new
    return {**old, **{key: _merged(old.get(key), value) for key, value in new.items()}}


def _changed(part: Any, changes: Mapping[str, Any]) -> Any:
    values = {key: _merged(getattr(part, key, None), value) for key, value in changes.items()}
    return dataclasses.replace(part, **values) if values else part


def agent_settings(agent: Any, changes: Mapping[str, Any] | None = None) -> Any:
    """Return the settings of anything that `hrleval.evaluate` takes as an agent.

    For a live Stable-Baselines3 model they name a snapshot, which lasts only as long as they do.
    """
    changes = changes or {}
    if isinstance(agent, AgentSettings):
        return _changed(agent, changes)
    if isinstance(agent, str) and agent in choices("agent"):
        return chosen("agent", agent, **changes)
    if isinstance(agent, str | PathLike):
        return _changed(reader_of(Path(agent)), changes)
    if live.is_model(agent):
        return live.from_model(agent, **changes)
    return External(policy=agent, **changes)


def env_of(agent: AgentSettings) -> str:
    """Return the name of the environment that goes without saying for an agent."""
    return usual_env(choice_name("agent", to_config(agent)))


def _env_settings(env: Any, agent: AgentSettings, changes: Mapping[str, Any]) -> Any:
    if isinstance(env, EnvSettings):
        return _changed(env, changes)
    if env is None:
        env = "gym" if changes.keys() & {"id", "make", "kwargs"} else env_of(agent)
    if isinstance(env, str):
        return chosen("env", env, **changes) if env in choices("env") else Gym(id=env, **changes)
    if is_batch(env):
        return Gym(make=lambda: env, **changes)
    if isinstance(env, gymnasium.Env) or not callable(env):
        raise UserError(
            f"env is a {type(env).__name__}, but each slot needs an environment of its own; "
            "give its id, or a function that makes one"
        )
    return Gym(make=env, **changes)


def _perturbations(given: Any, also: Mapping[str, Any]) -> dict[str, Any]:
    """Return `perturbation` and `also`. Several names apply together, in the order given."""
    if isinstance(given, str):
        given = {given: {}}
    if not isinstance(given, Mapping) or "_target_" in given:
        return {"perturbation": given, "also": also}
    if not all(isinstance(values, Mapping) for values in given.values()):
        raise UserError(
            "perturbation takes names with their settings, as in {'action_noise': {'std': 0.1}}"
        )
    first, *others = [chosen("perturbation", name, **own) for name, own in given.items()] or [None]
    if others and also:
        raise UserError("list all of the perturbations in perturbation, and leave out also")
    # Those under `also` apply in alphabetical order.
    lettered = dict(zip(string.ascii_lowercase, others, strict=False))
    return {"perturbation": first, "also": lettered or also}
