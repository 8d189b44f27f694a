"""The second stage: a high level that solves the task through the frozen skill."""

from collections.abc import Mapping
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from hrleval.agents.hsd3 import Hsd3
from hrleval.agents.hsd3.hierarchy import Hierarchy, Wiring, fixed_choice
from hrleval.agents.hsd3.recipe import HighLevelRecipe
from hrleval.agents.hsd3.steering import Decisions, Steered
from hrleval.agents.hsd3.train import inputs
from hrleval.agents.hsd3.train.bandit import Bandit, WithArms
from hrleval.agents.hsd3.train.policy import HighLevelPolicy
from hrleval.agents.hsd3.train.subset_sac import SubsetSac
from hrleval.checkpoints import Header
from hrleval.nn.networks import Architecture
from hrleval.protocols import EnvBatch, EnvContext, Step
from hrleval.protocols.training import TrainingJob
from hrleval.settings import to_config
from hrleval.training import learner
from hrleval.training.ppo import Ppo
from hrleval.training.validation import BestCheckpoint
from hrleval.trees import Array, Tree


def train_high_level(
    settings: Hsd3,
    skill: Hierarchy,
    earlier: Header | None,
    sizes: Mapping[str, int],
    job: TrainingJob,
    path: Path,
) -> None:
    """Train over `skill`, whose header is `earlier`, keeping the best agent so far in `path`."""
    recipe, wiring = settings.training, skill.wiring
    stage, trunk = recipe.high_level, _trunk(wiring, sizes, recipe.high_level)
    schedule, stride = (stage.ppo, wiring.interval) if stage.learner == "ppo" else (stage.sac, 1)
    start = _skill_steps(earlier) if earlier and recipe.count_skill_steps else 0
    labels: dict[str, Any] = {"env": job.env.name, "train_seed": job.train_seed}
    labels["training"] = (earlier.training if earlier else {}) | {"high_level": to_config(stage)}

    bandit = Bandit(len(wiring.subsets), stage.bandit)
    student, policy = _learner(trunk, wiring, settings, job)
    # These checkpoints are the job's own, and whatever code they name has been allowed already.
    best = BestCheckpoint(
        type(settings)(), job, path, episodes=stage.validation_episodes, trust=True
    )
    keep = {"best": best.evaluator, "bandit": bandit.state}
    with closing(job.env.build(EnvContext(schedule.num_envs, job.threads))) as world:
        env = _task(world, skill, stage, job.device)
        env = env if settings.chooses else WithArms(env, bandit)
        for steps, figures in learner.train(
            student, env, job, "high_level", steps=schedule.steps, reports=recipe.reports, keep=keep
        ):
            choice = {"subset": fixed_choice(trunk.inputs, bandit.merits())}
            agent = Hierarchy(wiring, skill.networks | choice | policy.acting_networks())
            step = start + steps * stride
            save = partial(agent.save, method=settings.method, train_step=step, **labels)
            job.log("high_level", step, figures | best.offer(save, step))


def shaped(stage: HighLevelRecipe, key: str, forward: list[int], before: Tree, step: Step) -> Array:
    """The reward in training. `forward` is the feature under `key` to gain in, if there is one."""
    gained = (step.observation[key][:, forward] - before[key][:, forward]).sum(axis=1)
    shaping = stage.progress_reward * gained - stage.fall_penalty * step.info.get("fell_over", 0)
    shaping += stage.nearness_reward * step.info.get("nearness", 0)
    return stage.reward_scale * (step.reward + shaping)


def _task(world: EnvBatch, skill: Hierarchy, stage: HighLevelRecipe, device: str) -> EnvBatch:
    """SAC learns from every step. PPO learns from decisions, whose goals come before the tanh."""
    space = skill.wiring.goal_space
    steered = Steered(
        world, skill, device, partial(shaped, stage, space.key, inputs.forward(space))
    )
    if stage.learner == "sac":
        return steered
    return Decisions(
        steered, steered.action_space, lambda a: np.column_stack([a[:, 0], np.tanh(a[:, 1:])])
    )


def _learner(
    trunk: Architecture, wiring: Wiring, settings: Hsd3, job: TrainingJob
) -> tuple[learner.Learner, SubsetSac | HighLevelPolicy]:
    """The learner, and what has its networks."""
    stage, chooses = settings.training.high_level, settings.chooses
    with learner.seeded_weights(job.train_seed, "high level") as generator:
        if stage.learner == "ppo":
            policy = HighLevelPolicy(trunk, wiring.interface, stage.initial_log_std, chooses)
            return Ppo(policy, stage.ppo, generator, job.device), policy
        mask = wiring.interface.goal_mask
        sac = SubsetSac(trunk, mask, wiring.interval, chooses, stage.sac, generator, job.device)
        return sac, sac


def _trunk(wiring: Wiring, sizes: Mapping[str, int], stage: HighLevelRecipe) -> Architecture:
    space = wiring.goal_space
    size = sum(sizes.values()) - sizes[space.key] + 1
    if stage.networks == "d2rl":
        return Architecture(inputs=size, hidden=stage.hidden, outputs=1, skip=True)
    profile = inputs.profile_for(space, sizes[space.robot_key])
    selection = inputs.high_level_selection(space, profile, sizes)
    return Architecture(
        inputs=size, hidden=stage.hidden, outputs=1, activation="elu", selection=selection
    )


def _skill_steps(header: Header) -> int:
    """A whole agent's `train_step` also counts its high level, which is not taken over."""
    if "high_level" not in header.training:
        return header.train_step
    return int(header.training.get("skill", {}).get("sac", {}).get("steps", 0))
