"""The command line's job, from Python."""

import re
from pathlib import Path
from typing import Any

import pydantic

from hrleval.errors import UserError
from hrleval.evaluation import runner
from hrleval.evaluation.folder import Result
from hrleval.evaluation.session import resolve
from hrleval.evaluation.settings import Evaluation
from hrleval.protocols import AgentSettings, EnvSettings, PerturbationSettings
from hrleval.settings import describe_invalid


def evaluate(
    agent: AgentSettings,
    env: EnvSettings,
    *,
    perturbation: PerturbationSettings | None = None,
    folder: str | Path | None = None,
    resume: bool = False,
    progress: bool = True,
    **settings: Any,
) -> Result:
    """Play a fixed list of seeded episodes, and return their rows and summary.

    `settings` are the command line's keys, such as `episodes`, `seed` and `max_steps`: see
    `Evaluation`. Nothing is written unless `folder` is given.
    """
    try:
        evaluation = Evaluation(agent=agent, env=env, perturbation=perturbation, **settings)
    except pydantic.ValidationError as error:
        raise UserError(describe_invalid(error)) from None
    evaluation, provenance = resolve(evaluation)
    parts = {"agent": evaluation.agent, **evaluation.perturbations()}
    names = {key: _snake_case(type(part).__name__) for key, part in parts.items()}
    manifest = runner.describe(evaluation, provenance, {"perturbation": "none"} | names)
    if folder is None:
        return runner.run_in_memory(evaluation, manifest, progress)
    return runner.run_in_folder(evaluation, manifest, Path(folder), resume, progress)


def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name).lower()
