"""Trains a flat policy with the shared SAC."""

from collections.abc import Mapping
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from gymnasium.spaces import flatdim

from hrleval import checkpoints
from hrleval.agents.hsd3 import goal_space
from hrleval.agents.hsd3.train import inputs
from hrleval.agents.hsd3.train.shaping import ShapedBatch
from hrleval.agents.sac.agent import SacPolicy, readable_parts
from hrleval.agents.sac.config import METHOD, SacTraining
from hrleval.agents.vectors import (
    WHOLE,
    Translated,
    action_scaler,
    part_sizes,
    require_step_limit,
    unbounded,
)
from hrleval.errors import UserError
from hrleval.nn.networks import Architecture, Input, Network
from hrleval.protocols import EnvBatch, EnvContext, EnvSettings
from hrleval.protocols.training import TrainingJob
from hrleval.settings import to_config
from hrleval.training import learner
from hrleval.training.sac import SacLearner
from hrleval.training.validation import BestCheckpoint

if TYPE_CHECKING:
    from hrleval.agents.sac import Sac


def check(settings: "Sac", env: EnvSettings) -> None:
    """Refuse an environment whose spaces SAC cannot use, or whose episodes might never end."""
    if settings.checkpoint is not None:
        raise UserError("training starts afresh, so it takes no agent.checkpoint")
    with closing(env.build(EnvContext(1, threads=1))) as world:
        action_scaler(world.action_space)
        space = goal_space.built_in_for(part_sizes(world.observation_space))
        require_step_limit(world, env.name)
    if settings.training.progress_reward and space is None:
        raise UserError(f"progress_reward needs the Walker or the humanoid, and not {env.name}")


def train(settings: "Sac", job: TrainingJob) -> Path:
    """Train, and return the checkpoint that did best on validation."""
    config = settings.training
    path = job.folder / f"{METHOD}{checkpoints.SUFFIX}"
    best = BestCheckpoint(type(settings)(), job, path, episodes=config.validation_episodes)
    labels = {"env": job.env.name, "train_seed": job.train_seed, "training": to_config(config)}
    with closing(job.env.build(job.env_context(config.sac.num_envs))) as world:
        with learner.seeded_weights(job.train_seed, METHOD) as generator:
            policy = _untrained(world, config)
            student = SacLearner(policy.network, config.sac, generator, job.device)
        space = goal_space.built_in_for(part_sizes(world.observation_space))
        shaped = ShapedBatch(world, config, space)
        env = Translated(shaped, policy.read, unbounded(policy.network.architecture.inputs))
        steps, keep = config.sac.steps, {"best": best}
        for step, figures in learner.train(
            student, env, job, METHOD, steps=steps, reports=config.reports, keep=keep
        ):
            save = partial(policy.save, **labels, train_step=step)
            job.log(METHOD, step, figures | best.offer(save, step))
    return path


def _untrained(world: EnvBatch, config: SacTraining) -> SacPolicy:
    parts, is_scaled = readable_parts(world.observation_space), config.networks == "scaled"
    architecture = Architecture(
        inputs=sum(parts.values()),
        hidden=config.hidden,
        outputs=2 * flatdim(world.action_space),
        skip=not is_scaled,
        selection=_selection(part_sizes(world.observation_space)) if is_scaled else None,
    )
    return SacPolicy(Network(architecture), parts)


def _selection(sizes: Mapping[str, int]) -> tuple[Input, ...] | None:
    """Which inputs the policy reads, or `None` for all of them unscaled.

    On the benchmark's robots it reads what HSD-3's high level reads, so that the two compare
    fairly.
    """
    space = goal_space.built_in_for(sizes)
    if space is None or WHOLE not in sizes:
        return None
    return inputs.high_level_selection(space, inputs.profile_for(space, sizes[WHOLE]), sizes)
