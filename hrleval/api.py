"""The command line's job, from Python."""

import re
import shutil
from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import gymnasium
import pydantic

from hrleval.agents.external import External
from hrleval.agents.hsd3 import Hsd3
from hrleval.agents.random import Random
from hrleval.agents.recognise import recognise
from hrleval.agents.sb3 import Sb3, live
from hrleval.envs.bipedal import Bipedal
from hrleval.envs.external import Gym
from hrleval.errors import UserError
from hrleval.evaluation import runner
from hrleval.evaluation.folder import Result
from hrleval.evaluation.session import resolve
from hrleval.evaluation.settings import Evaluation
from hrleval.protocols import AgentSettings, EnvSettings, PerturbationSettings
from hrleval.settings import describe_invalid

_NAMED_AGENTS = {"hsd3": Hsd3, "random": Random}
_NAMED_ENVS = {"walker": Bipedal(), "humanoid": Bipedal(robot="humanoid_pc")}
_READERS = {"hsd3": Hsd3, "sb3": Sb3, "external": External}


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

    `agent` is a checkpoint's path, a live SB3 model, a callable on batches, an `Agent`, `"hsd3"`,
    `"random"` or an agent's settings. `env` is a Gymnasium id, a function that makes an
    environment, `"walker"` or an environment's settings; by default the checkpoint's own.
    `settings` are the command line's keys, such as `episodes`, `seed` and `max_steps`: see
    `Evaluation`. Nothing is written unless `folder` is given.
    """
    if resume and folder is None:
        raise UserError("resume needs the earlier run's folder")
    try:
        # `chosen` stays referenced: a live model's snapshot lasts only as long as its settings.
        chosen = _agent_settings(agent)
        acting = chosen if deterministic is None else replace(chosen, deterministic=deterministic)
        env = _env_settings(env, acting)
        evaluation = Evaluation(agent=acting, env=env, perturbation=perturbation, **settings)
    except pydantic.ValidationError as error:
        raise UserError(describe_invalid(error)) from None
    evaluation, provenance = resolve(evaluation)
    manifest = runner.describe(evaluation, provenance, _names(evaluation))
    if folder is None:
        return runner.run_in_memory(evaluation, manifest, progress)
    folder = Path(folder).expanduser()
    result = runner.run_in_folder(evaluation, manifest, folder, resume, progress)
    if live.is_model(agent):  # Kept with the run, so that it can be reproduced.
        shutil.copytree(chosen.checkpoint.parent, folder / chosen.checkpoint.parent.name)
    return result


def _agent_settings(agent: Any) -> Any:
    if isinstance(agent, AgentSettings):
        return agent
    if isinstance(agent, str) and agent in _NAMED_AGENTS:
        return _NAMED_AGENTS[agent]()
    if isinstance(agent, str | PathLike):
        return _READERS.get(recognise(Path(agent)), Hsd3)(checkpoint=Path(agent))
    if live.is_model(agent):
        return live.from_model(agent)
    return External(policy=agent)


def _env_settings(env: Any, agent: AgentSettings) -> EnvSettings:
    if isinstance(env, EnvSettings):
        return env
    if env is None:
        return Bipedal() if isinstance(agent, Hsd3) else Gym()
    if isinstance(env, str):
        return _NAMED_ENVS[env] if env in _NAMED_ENVS else Gym(id=env)
    if isinstance(env, gymnasium.Env) or not callable(env):
        raise UserError(
            f"env is a {type(env).__name__}, but each slot needs an environment of its own; "
            "give its id, or a function that makes one"
        )
    return Gym(make=env)


def _names(evaluation: Evaluation) -> Mapping[str, str]:
    """The names that the command line would have given the parts."""
    names = {"perturbation": "none"}
    for key, part in {"agent": evaluation.agent, **evaluation.perturbations()}.items():
        name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", type(part).__name__).lower()
        names[key] = name.replace("observation_", "obs_").replace("unperturbed", "none")
    return names
