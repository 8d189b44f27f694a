"""The command line's job, from Python."""

import shutil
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
from hrleval.errors import UserError
from hrleval.evaluation.folder import Result
from hrleval.evaluation.settings import Evaluation
from hrleval.io.files import refuse_links, require_room
from hrleval.protocols import AgentSettings, EnvSettings, PerturbationSettings
from hrleval.settings import choice_name, choices, chosen, describe_invalid, to_config
from hrleval.workflows.evaluate import run_evaluation


def evaluate(
    agent: Any,
    env: Any = None,
    *,
    perturbation: PerturbationSettings | None = None,
    deterministic: bool | None = None,
    folder: str | PathLike[str] | None = None,
    resume: bool = False,
    progress: bool = True,
    **settings: Any,
) -> Result:
    """Play a fixed list of seeded episodes, and return their rows and summary.

    `agent` is a checkpoint's path, a live SB3 model, a callable on batches, an `Agent`, a name
    such as `"hsd3"`, or an agent's settings. `env` is a Gymnasium id, a function that makes an
    environment, a name such as `"walker"`, or its settings; by default the checkpoint's own.
    `settings` are the command line's keys, such as `episodes`, `seed` and `max_steps`: see
    `Evaluation`. Nothing is written unless `folder` is given.
    """
    if resume and folder is None:
        raise UserError("resume needs the earlier run's folder")
    try:
        # `given` stays referenced: a live model's snapshot lasts only as long as its settings.
        given = _agent_settings(agent)
        acting = given if deterministic is None else replace(given, deterministic=deterministic)
        env = _env_settings(env, acting)
        evaluation = Evaluation(agent=acting, env=env, perturbation=perturbation, **settings)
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
