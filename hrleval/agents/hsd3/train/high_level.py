"""The second stage: a high level that solves the task through the frozen skill."""

from collections.abc import Mapping
from contextlib import closing
from functools import partial
from pathlib import Path

from gymnasium.spaces import flatdim

from hrleval.agents.hsd3 import Hsd3
from hrleval.agents.hsd3.hierarchy import Hierarchy, Wiring
from hrleval.agents.hsd3.recipe import HighLevelRecipe, Recipe
from hrleval.agents.hsd3.train import inputs
from hrleval.agents.hsd3.train.decisions import Decisions
from hrleval.agents.hsd3.train.policy import HighLevelPolicy
from hrleval.checkpoints import Header
from hrleval.learning import TrainingJob
from hrleval.networks import Architecture
from hrleval.protocols import EnvContext
from hrleval.settings import to_config
from hrleval.training import learner
from hrleval.training.ppo import Ppo
from hrleval.training.validation import BestCheckpoint


def train_high_level(
    skill: Hierarchy,
    earlier: Header | None,
    sizes: Mapping[str, int],
    recipe: Recipe,
    job: TrainingJob,
    path: Path,
) -> None:
    """Train over `skill`, whose header is `earlier`, keeping the best agent so far in `path`."""
    stage, wiring = recipe.high_level, skill.wiring
    training = (earlier.training if earlier else {}) | {"high_level": to_config(stage)}
    with closing(job.env.build(EnvContext(stage.ppo.num_envs, job.threads))) as world:
        env = Decisions(world, skill, stage, job.device)
        with learner.seeded_weights(job.train_seed, "high level") as generator:
            policy = _policy(flatdim(env.observation_space), wiring, sizes, stage)
        ppo = Ppo(policy, stage.ppo, generator, job.device)

        best = BestCheckpoint(Hsd3(), job, path, episodes=stage.validation_episodes)
        keep = {"best": best.evaluator, "counts": env.counts}
        for _, figures in learner.train(
            ppo, env, job, "high_level", steps=stage.ppo.steps, reports=recipe.reports, keep=keep
        ):
            agent = Hierarchy(wiring, skill.networks | policy.acting_networks())
            step = (earlier.train_step if earlier else 0) + env.counts["world_steps"]
            labels = {"env": job.env.name, "train_seed": job.train_seed, "train_step": step}
            save = partial(agent.save, **labels, training=training)
            job.log("high_level", step, figures | best.offer(save, step))


def _policy(
    size: int, wiring: Wiring, sizes: Mapping[str, int], stage: HighLevelRecipe
) -> HighLevelPolicy:
    space = wiring.goal_space
    profile = inputs.profile_for(space, sizes[space.robot_key])
    selection = inputs.high_level_selection(space, profile, sizes)
    trunk = Architecture(
        inputs=size, hidden=stage.hidden, outputs=1, activation="elu", selection=selection
    )
    return HighLevelPolicy(trunk, wiring.interface, stage.initial_log_std)
