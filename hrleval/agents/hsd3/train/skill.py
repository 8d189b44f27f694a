"""The first stage: a skill that reaches random goals on an empty floor."""

import dataclasses
from collections.abc import Mapping
from contextlib import closing
from functools import partial
from pathlib import Path

import torch
from gymnasium.spaces import flatdim
from torch import Tensor

from hrleval.agents.hsd3.hierarchy import Hierarchy, Wiring
from hrleval.agents.hsd3.recipe import Recipe
from hrleval.agents.hsd3.train import inputs
from hrleval.agents.hsd3.train.goals import ChainedGoals, GoalReaching
from hrleval.agents.hsd3.view import viewed
from hrleval.nn.networks import Architecture, Network
from hrleval.protocols import EnvContext
from hrleval.protocols.training import TrainingJob
from hrleval.settings import to_config
from hrleval.training import learner
from hrleval.training.replay import Sample
from hrleval.training.sac import Sac
from hrleval.trees import Array


def pretrain_skill(
    wiring: Wiring, sizes: Mapping[str, int], recipe: Recipe, job: TrainingJob, path: Path
) -> None:
    """Train the skill, saving it to `path` at every report."""
    stage, floor = recipe.skill, job.env
    if hasattr(floor, "task"):
        floor = dataclasses.replace(floor, task="flat")  # type: ignore[type-var]
    with closing(floor.build(EnvContext(stage.sac.num_envs, job.threads))) as world:
        task = GoalReaching if stage.reward == "dense" else ChainedGoals
        env = task(viewed(world, wiring.goal_space), wiring.interface, stage)
        sac = _learner(env, wiring, sizes[wiring.goal_space.robot_key], recipe, job)
        pauses = learner.train(
            sac, env, job, "skill", steps=stage.sac.steps, reports=recipe.reports
        )
        for step, figures in pauses:
            job.log("skill", step, figures)
            Hierarchy(wiring, {"skill": sac.actor}).save(
                path,
                env=floor.name,
                train_seed=job.train_seed,
                train_step=step,
                training={"skill": to_config(stage)},
            )


def _learner(
    env: GoalReaching, wiring: Wiring, robot_size: int, recipe: Recipe, job: TrainingJob
) -> Sac:
    profile, actions = inputs.profile_for(wiring.goal_space, robot_size), flatdim(env.action_space)
    is_scaled = recipe.skill.networks == "scaled"
    architecture = Architecture(
        inputs=flatdim(env.observation_space),
        hidden=recipe.skill.hidden,
        outputs=2 * actions,
        skip=not is_scaled,
        selection=inputs.skill_selection(wiring.interface, profile, robot_size)
        if is_scaled
        else None,
    )
    orders = inputs.mirror_orders(wiring.interface, profile, robot_size, actions)
    augment = partial(mirror_half, *orders) if orders and is_scaled else None
    with learner.seeded_weights(job.train_seed, "skill") as generator:
        return Sac(Network(architecture), recipe.skill.sac, generator, job.device, augment)


def mirror_half(input_order: Array, action_order: Array, batch: Sample) -> Sample:
    """Swap left and right in the first half of a batch."""

    def mirror(values: Tensor, order: Array) -> Tensor:
        half = len(values) // 2
        return torch.cat([values[:half, order], values[half:]])

    return batch._replace(
        observation=mirror(batch.observation, input_order),
        next_observation=mirror(batch.next_observation, input_order),
        action=mirror(batch.action, action_order),
    )
