"""`hrleval.evaluate`: what the command line does, from Python."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import gymnasium
import pydantic

from hrleval.agents.external import External
from hrleval.agents.recognise import reader_of, usual_env
from hrleval.agents.sb3 import live
from hrleval.envs.external import Gym
from hrleval.errors import UserError, check_system
from hrleval.evaluation.folder import Result
from hrleval.evaluation.settings import Evaluation
from hrleval.io.files import refuse_links, require_room
from hrleval.protocols import AgentSettings, EnvSettings, ObserverSettings, PerturbationSettings
from hrleval.settings import choice_name, choices, chosen, describe_invalid, to_config
from hrleval.workflows.evaluate import run_evaluation


def evaluate(
    agent: Any,
    env: Any = None,
    *,
    perturbation: PerturbationSettings | None = None,
    observers: Sequence[ObserverSettings] | Mapping[str, ObserverSettings] = (),
    deterministic: bool | None = None,
    folder: str | PathLike[str] | None = None,
    resume: bool = False,
    progress: bool = True,
    **settings: Any,
) -> Result:
    """Play a fixed list of seeded episodes, and return their rows and summary.

    Args:
        agent: A checkpoint's path, a live Stable-Baselines3 model, a policy (a function or a torch
            module), an `Agent`, a name such as `"hsd3"`, or an agent's settings.
        env: A Gymnasium id, a function that makes an environment, a name such as `"walker"`, or an
            environment's settings. By default it is the one that the checkpoint names.
        perturbation: A disturbance, such as `ActionNoise(std=0.2)`.
        observers: The settings of observers that add columns of your own to the rows.
        deterministic: Whether the agent takes its likeliest action, or samples one. By default the
            agent's settings decide.
        folder: The run folder to write. Without one, nothing is written.
        resume: Whether to continue the run in `folder`, playing only what is missing.
        progress: Whether to show a progress bar.
        **settings: Any other key of the command line, such as `episodes`, `seed` or `max_steps`,
            but for `logger`, `report` and `checkpoints`.

    Returns:
        A `Result`, whose `episodes` is a DataFrame with a row for each episode, and whose `summary`
        is a dictionary of means and rates with their 95% intervals.

    Raises:
        UserError: If a setting is wrong, or the agent does not fit the environment.
    """
    check_system()
    if resume and folder is None:
        raise UserError("resume needs the earlier run's folder")
    try:
        # `given` stays referenced: a live model's snapshot lasts only as long as its settings.
        given = _agent_settings(agent)
        acting = given if deterministic is None else replace(given, deterministic=deterministic)
        env = _env_settings(env, acting)
        settings |= {"perturbation": perturbation, "observers": observers}
        evaluation = Evaluation(agent=acting, env=env, **settings)
    except pydantic.ValidationError as error:
        raise UserError(describe_invalid(error)) from None
    if folder is None:
        return run_evaluation(evaluation, progress=progress)
    folder = Path(folder).expanduser()
    require_room(folder, "folder")
    if resume:
        refuse_links(folder)
    result = run_evaluation(evaluation, folder, resume=resume, progress=progress)
    if live.is_model(agent):  # Kept with the run, so that it can be reproduced.
        shutil.copytree(given.checkpoint.parent, folder / given.checkpoint.parent.name)
    return result


def _agent_settings(agent: Any) -> Any:
    if isinstance(agent, AgentSettings):
        return agent
    if isinstance(agent, str) and agent in choices("agent"):
        return chosen("agent", agent)
    if isinstance(agent, str | PathLike):
        return reader_of(Path(agent))
    if live.is_model(agent):
        return live.from_model(agent)
    return External(policy=agent)


def _env_settings(env: Any, agent: AgentSettings) -> EnvSettings:
    if isinstance(env, EnvSettings):
        return env
    if env is None:
        return chosen("env", usual_env(choice_name("agent", to_config(agent))))
    if isinstance(env, str):
        return chosen("env", env) if env in choices("env") else Gym(id=env)
    if isinstance(env, gymnasium.Env) or not callable(env):
        raise UserError(
            f"env is a {type(env).__name__}, but each slot needs an environment of its own; "
            "give its id, or a function that makes one"
        )
    return Gym(make=env)
