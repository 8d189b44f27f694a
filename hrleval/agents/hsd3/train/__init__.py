"""Trains HSD-3: the skill by SAC on random goals, then the high level by PPO on the task."""

import dataclasses
from contextlib import closing
from pathlib import Path

from hrleval import checkpoints
from hrleval.agents.hsd3 import METHOD, Hsd3, loading
from hrleval.agents.hsd3.train.high_level import train_high_level
from hrleval.agents.hsd3.train.inputs import profile_for
from hrleval.agents.hsd3.train.skill import pretrain_skill
from hrleval.errors import UserError
from hrleval.learning import TrainingJob
from hrleval.protocols import EnvContext


def train(settings: Hsd3, job: TrainingJob) -> Path:
    """Run both stages, or the second alone over `settings.skill`."""
    if settings.checkpoint is not None:
        raise UserError("training starts afresh; to keep a checkpoint's skill, use agent.skill")
    with closing(job.env.build(EnvContext(1, threads=1))) as env:
        observation_space, action_space = env.observation_space, env.action_space
    sizes = loading.part_sizes(observation_space)

    skill_file = settings.skill
    if skill_file is None:
        space = loading.choose_goal_space(settings, observation_space)
        spec = settings.subsets or profile_for(space, sizes[space.robot_key]).subsets
        wiring = loading.wire(dataclasses.replace(settings, subsets=spec), observation_space)
        skill_file = job.folder / f"skill{checkpoints.SUFFIX}"
        pretrain_skill(wiring, sizes, settings.training, job, skill_file)

    skill = loading.load_skill(settings, skill_file, observation_space)
    loading.check_fit(skill, observation_space, action_space)
    earlier = (
        checkpoints.read_header(skill_file) if checkpoints.is_safetensors(skill_file) else None
    )
    path = job.folder / f"{METHOD}{checkpoints.SUFFIX}"
    train_high_level(skill, earlier, sizes, settings.training, job, path)
    return path
