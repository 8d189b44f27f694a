"""Trains MULTIPOLAR's weights and auxiliary network, by the shared PPO or SAC."""

from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import flatdim

from hrleval import checkpoints
from hrleval.agents.multipolar import Multipolar
from hrleval.agents.multipolar.actions import Actions
from hrleval.agents.multipolar.actor import Actor, flattened
from hrleval.agents.multipolar.design import METHOD, Design
from hrleval.agents.multipolar.sources import Packed, Sources, pack
from hrleval.agents.multipolar.train.advised import Advised
from hrleval.agents.multipolar.train.policies import PpoPolicy, SacActor
from hrleval.errors import UserError
from hrleval.io.secrets import without_secrets
from hrleval.protocols import AgentContext, EnvBatch, EnvContext, EnvSettings
from hrleval.protocols.training import TrainingJob
from hrleval.settings import to_config
from hrleval.training import learner
from hrleval.training.ppo import Ppo
from hrleval.training.sac import Sac
from hrleval.training.validation import BestCheckpoint
from hrleval.trees import zeros_for


def check(settings: Multipolar, env: EnvSettings, trust: bool = True) -> tuple[Design, Packed]:
    """What will be trained, once every source has been seen to fit the environment.

    Sources are trusted once `refuse_code` has passed them, or the user has.
    """
    if settings.checkpoint is not None:
        raise UserError(
            "training starts afresh; to build on a checkpoint, list it in agent.sources"
        )
    if not settings.sources and (settings.weights, settings.auxiliary) != ("learned", "network"):
        raise UserError("the ablations need sources; give agent.sources=[FILE,...]")
    packed = pack(settings.sources, env.name)
    with closing(env.build(EnvContext(1, threads=1))) as world:
        Sources(packed, _context(env, world, "cpu", trust))
        return _design(settings, env, world, packed), packed


def train(settings: Multipolar, job: TrainingJob) -> Path:
    recipe, (design, packed) = settings.training, check(settings, job.env)
    stage = recipe.ppo if design.algorithm == "ppo" else recipe.sac
    path = job.folder / f"{METHOD}{checkpoints.SUFFIX}"
    with closing(job.env.build(EnvContext(stage.num_envs, job.threads))) as world:
        sources = Sources(packed, _context(job.env, world, job.device, trust=True))
        env = Advised(world, sources, design, stage.discount)
        actor, pupil = _learner(settings, design, env, job)
        count = recipe.validation_episodes
        best = BestCheckpoint(Multipolar(), job, path, episodes=count, trust=True)
        keep = {"best": best.evaluator, "seen": env.observations.sums, "paid": env.returns.sums}
        for step, figures in learner.train(
            pupil, env, job, METHOD, steps=stage.steps, reports=recipe.reports, keep=keep
        ):
            header = _header(design, settings, job, step)
            save = partial(
                checkpoints.save, header=header, tensors=_tensors(actor, env) | packed[1]
            )
            job.log(METHOD, step, figures | best.offer(save, step))
    return path


def _context(env: EnvSettings, world: EnvBatch, device: str, trust: bool) -> AgentContext:
    spaces = world.observation_space, world.action_space
    return AgentContext(env.name, *spaces, world.num_slots, world.max_steps, device, trust)


def _design(settings: Multipolar, env: EnvSettings, world: EnvBatch, packed: Packed) -> Design:
    recipe, actions, config = settings.training, Actions(world.action_space), to_config(env)
    if world.max_steps is None:
        raise UserError(f"{env.name} has no step limit, so its episodes might never end")
    if actions.discrete and recipe.algorithm == "sac":
        raise UserError(f"SAC needs continuous actions, but {env.name} takes {world.action_space}")
    by_ppo = actions.discrete or recipe.algorithm == "ppo"
    return Design(
        algorithm="ppo" if by_ppo else "sac",
        observations=flattened(zeros_for(world.observation_space, 1)).shape[1],
        actions=actions.size,
        discrete=actions.discrete,
        hidden=recipe.hidden,
        normalised=by_ppo and recipe.normalise,
        learned_weights=settings.weights == "learned",
        constant_auxiliary=settings.auxiliary == "constant",
        sources=packed[0],
        env_id=config.get("id"),
        env_kwargs=without_secrets(config.get("kwargs", {})),
        dynamics=config.get("dynamics") or {},
    )


def _learner(
    settings: Multipolar, design: Design, env: Advised, job: TrainingJob
) -> tuple[Actor, learner.Learner]:
    recipe = settings.training
    with learner.seeded_weights(job.train_seed, METHOD) as generator:
        actor = Actor(design)
        if design.algorithm == "ppo":
            return actor, Ppo(PpoPolicy(actor), recipe.ppo, generator, job.device)
        network: Any = SacActor(actor, flatdim(env.observation_space))
        return actor, Sac(network, recipe.sac, generator, job.device)


def _header(
    design: Design, settings: Multipolar, job: TrainingJob, step: int
) -> checkpoints.Header:
    return checkpoints.Header(
        method=METHOD,
        env=job.env.name,
        train_seed=job.train_seed,
        train_step=step,
        architecture=to_config(design),
        training=to_config(settings.training),
    )


def _tensors(actor: Actor, env: Advised) -> dict[str, torch.Tensor]:
    tensors = {f"actor.{name}": tensor for name, tensor in actor.state_dict().items()}
    if actor.design.normalised:
        tensors["moments"] = torch.tensor(np.stack([env.observations.mean, env.observations.std]))
    return tensors
