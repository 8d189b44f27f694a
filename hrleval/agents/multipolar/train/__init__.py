"""Trains MULTIPOLAR's weights and auxiliary network, by the shared PPO or SAC."""

from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from gymnasium.spaces import flatdim

from hrleval import checkpoints
from hrleval.agents.multipolar.config import METHOD, MultipolarDesign
from hrleval.agents.multipolar.networks import ActionVectors, MultipolarActor, flattened
from hrleval.agents.multipolar.sources import PackedSources, Sources, pack
from hrleval.agents.multipolar.train.adapters import AdvisedBatch, PpoPolicy, SacActor
from hrleval.errors import UserError
from hrleval.io.secrets import without_secrets
from hrleval.protocols import AgentContext, EnvBatch, EnvContext, EnvSettings, NeedsOneSlot
from hrleval.protocols.training import TrainingJob
from hrleval.settings import to_config
from hrleval.training import learner
from hrleval.training.ppo import Ppo
from hrleval.training.sac import SacLearner
from hrleval.training.validation import BestCheckpoint
from hrleval.trees import zeros_for

if TYPE_CHECKING:
    from hrleval.agents.multipolar import Multipolar


def check(
    settings: "Multipolar", env: EnvSettings, trust: bool = True
) -> tuple[MultipolarDesign, PackedSources]:
    """Check that every source fits the environment, and return the design and the packed sources.

    `trust` is true by default because `command=train` has by then either called `refuse_code`, or
    been given `trust=true`.
    """
    if settings.checkpoint is not None:
        raise UserError(
            "training starts afresh; to build on a checkpoint, list it in agent.sources"
        )
    if not settings.sources and (settings.weights, settings.auxiliary) != ("learned", "network"):
        raise UserError("the ablations need sources; give agent.sources=[FILE,...]")
    packed = pack([source.for_env(env) for source in settings.sources], env.name)
    with closing(env.build(EnvContext(1, threads=1))) as world:
        Sources(packed, _context(env, world, "cpu", trust))
        return _design(settings, env, world, packed), packed


def train(settings: "Multipolar", job: TrainingJob) -> Path:
    """Train, and return the checkpoint that did best on validation."""
    config = settings.training
    design, packed = check(settings, job.env)
    stage = config.ppo if design.algorithm == "ppo" else config.sac
    path = job.folder / f"{METHOD}{checkpoints.SUFFIX}"
    with closing(job.env.build(job.env_context(stage.num_envs))) as world:
        try:
            sources = Sources(packed, _context(job.env, world, job.device, trust=True))
        except NeedsOneSlot as reason:
            raise UserError(
                f"a source can play only one episode at a time ({reason}); "
                f"set agent.training.{design.algorithm}.num_envs=1"
            ) from reason
        env = AdvisedBatch(world, sources, design, stage.discount)
        actor, student = _learner(settings, design, env, job)
        count = config.validation_episodes
        best = BestCheckpoint(type(settings)(), job, path, episodes=count, trust=True)
        keep = {"best": best, "seen": env.observations.sums, "paid": env.returns.sums}
        for step, figures in learner.train(
            student, env, job, METHOD, steps=stage.steps, reports=config.reports, keep=keep
        ):
            header = _header(design, settings, job, step)
            save = partial(
                checkpoints.save, header=header, tensors=_tensors(actor, env) | packed.tensors
            )
            job.log(METHOD, step, figures | best.offer(save, step))
    return path


def _context(env: EnvSettings, world: EnvBatch, device: str, trust: bool) -> AgentContext:
    spaces = world.observation_space, world.action_space
    return AgentContext(env.name, *spaces, world.num_slots, world.max_steps, device, trust)


def _design(
    settings: "Multipolar", env: EnvSettings, world: EnvBatch, packed: PackedSources
) -> MultipolarDesign:
    config, actions = settings.training, ActionVectors(world.action_space)
    env_config = to_config(env)
    if world.max_steps is None:
        raise UserError(f"{env.name} has no step limit, so its episodes might never end")
    if actions.discrete and config.algorithm == "sac":
        raise UserError(f"SAC needs continuous actions, but {env.name} takes {world.action_space}")
    by_ppo = actions.discrete or config.algorithm == "ppo"
    return MultipolarDesign(
        algorithm="ppo" if by_ppo else "sac",
        observations=flattened(zeros_for(world.observation_space, 1)).shape[1],
        actions=actions.size,
        discrete=actions.discrete,
        hidden=config.hidden,
        normalised=by_ppo and config.normalise,
        learned_weights=settings.weights == "learned",
        constant_auxiliary=settings.auxiliary == "constant",
        sources=packed.sources,
        env_id=env_config.get("id"),
        env_kwargs=without_secrets(env_config.get("kwargs", {})),
        dynamics=env_config.get("dynamics") or {},
    )


def _learner(
    settings: "Multipolar", design: MultipolarDesign, env: AdvisedBatch, job: TrainingJob
) -> tuple[MultipolarActor, learner.Learner]:
    config = settings.training
    with learner.seeded_weights(job.train_seed, METHOD) as generator:
        actor = MultipolarActor(design)
        if design.algorithm == "ppo":
            return actor, Ppo(PpoPolicy(actor), config.ppo, generator, job.device)
        network: Any = SacActor(actor, flatdim(env.observation_space))
        return actor, SacLearner(network, config.sac, generator, job.device)


def _header(
    design: MultipolarDesign, settings: "Multipolar", job: TrainingJob, step: int
) -> checkpoints.Header:
    return checkpoints.Header(
        method=METHOD,
        env=job.env.name,
        train_seed=job.train_seed,
        train_step=step,
        architecture=to_config(design),
        training=to_config(settings.training),
    )


def _tensors(actor: MultipolarActor, env: AdvisedBatch) -> dict[str, torch.Tensor]:
    tensors = {f"actor.{name}": tensor for name, tensor in actor.state_dict().items()}
    if actor.design.normalised:
        tensors["moments"] = torch.tensor(np.stack([env.observations.mean, env.observations.std]))
    return tensors
