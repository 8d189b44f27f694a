"""Trains HSD-3, SD or HSD-Bandit: the skill on random goals, then the high level on the task."""

import dataclasses
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from hrleval import checkpoints
from hrleval.agents.hsd3 import loading, subsets
from hrleval.agents.hsd3.goal_space import ObservationView
from hrleval.agents.hsd3.hierarchy import Hierarchy
from hrleval.agents.hsd3.train.high_level import train_high_level
from hrleval.agents.hsd3.train.inputs import profile_for
from hrleval.agents.hsd3.train.skill import pretrain_skill
from hrleval.agents.vectors import require_step_limit
from hrleval.errors import UserError
from hrleval.protocols import EnvContext, EnvSettings
from hrleval.protocols.training import TrainingJob

if TYPE_CHECKING:
    from hrleval.agents.hsd3 import Hsd3


def prepare(settings: "Hsd3", env: EnvSettings) -> tuple[Hierarchy, dict[str, int]]:
    """Check the settings against the environment, and return what training starts from.

    That is a hierarchy, which has a network only if a skill was given, and the size of each part of
    the observation.
    """
    if settings.checkpoint is not None:
        raise UserError("training starts afresh; to keep a checkpoint's skill, use agent.skill")
    with closing(env.build(EnvContext(1, threads=1))) as batch:
        observation_space, action_space = batch.observation_space, batch.action_space
        require_step_limit(batch, env.name)
    if settings.skill is not None:
        start = loading.load_skill(settings, settings.skill, observation_space)
    else:
        space = loading.choose_goal_space(settings, observation_space)
        robot_size = ObservationView(space, observation_space).sizes[space.robot_key]
        spec = settings.subsets or profile_for(space, robot_size).subsets
        wiring = loading.wire(dataclasses.replace(settings, subsets=spec), observation_space)
        start = Hierarchy(wiring, {})
    if settings.subsets is not None:
        subsets.refuse_unknown_features(settings.subsets, start.wiring.goal_space)
    loading.check_fit(loading.for_method(settings, start), observation_space, action_space)
    return start, ObservationView(start.wiring.goal_space, observation_space).sizes


def train(settings: "Hsd3", job: TrainingJob) -> Path:
    """Run both stages, or the second alone over `settings.skill`, and return the checkpoint."""
    skill, sizes = prepare(settings, job.env)
    skill_file = settings.skill or job.folder / f"skill{checkpoints.SUFFIX}"
    if settings.skill is None:
        pretrain_skill(skill.wiring, sizes, settings.training, job, skill_file)
        skill = Hierarchy.load(skill_file)
    has_header = checkpoints.is_safetensors(skill_file)
    skill_header = checkpoints.read_header(skill_file) if has_header else None
    path = job.folder / f"{settings.method}{checkpoints.SUFFIX}"
    skill = loading.for_method(settings, skill)
    train_high_level(settings, skill, skill_header, sizes, job, path)
    return path
