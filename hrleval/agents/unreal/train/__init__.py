"""Trains UNREAL, with one batch of synchronous actors in place of the original's threads."""

import dataclasses
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hrleval import checkpoints
from hrleval.agents.unreal import loading
from hrleval.agents.unreal.agent import sizes_of
from hrleval.agents.unreal.config import METHOD, UnrealDesign
from hrleval.agents.unreal.networks import UnrealArchitecture, UnrealNetwork
from hrleval.agents.unreal.train.actor_critic import UnrealLearner
from hrleval.errors import UserError, unknown
from hrleval.protocols import EnvContext, EnvSettings
from hrleval.protocols.training import TrainingJob
from hrleval.settings import to_config
from hrleval.training import learner
from hrleval.training.validation import BestCheckpoint

if TYPE_CHECKING:
    from hrleval.agents.unreal import Unreal


def prepare(settings: "Unreal", env: EnvSettings) -> UnrealArchitecture:
    """Check the settings against the environment, and return the architecture that they give."""
    config = settings.training.settled()
    if settings.checkpoint is not None:
        raise UserError("training starts afresh; to go on with a stopped run, use resume=true")
    if getattr(env, "split", None) == "test":
        raise UserError("env.split=test would choose the checkpoint on the test; use val")
    with closing(env.build(EnvContext(1, threads=1))) as batch:
        sizes: dict[str, Any] = sizes_of(batch.observation_space, batch.action_space)
        classes = batch.classes
    if config.segmentation != "none" and not classes:
        raise UserError(f"{env.name} has no class masks to learn segmentation from")
    for name in config.class_weights:
        if name not in classes:
            raise unknown("class", name, classes)
    design: dict[str, Any] = {
        f.name: getattr(config, f.name) for f in dataclasses.fields(UnrealDesign)
    }
    return UnrealArchitecture(**design, **sizes, classes=len(classes))


def train(settings: "Unreal", job: TrainingJob) -> Path:
    """Train, and return the checkpoint that did best on validation.

    Training episodes are given no cases, so the environment's own list of episodes stays unseen.
    """
    config, architecture = settings.training.settled(), prepare(settings, job.env)
    path = job.folder / f"{METHOD}{checkpoints.SUFFIX}"
    with learner.seeded_weights(job.train_seed, METHOD) as generator:
        network = UnrealNetwork(architecture)
        if config.initialisation == "he":
            network.initialise_for_relu()
    labels = {"env": job.env.name, "train_seed": job.train_seed, "training": to_config(config)}
    best = BestCheckpoint(type(settings)(), job, path, episodes=config.validation_episodes)
    keep = {"best": best}
    with closing(job.env.build(EnvContext(config.num_envs, job.threads))) as env:
        student = UnrealLearner(network, config, env.classes, generator, job.device)
        for step, figures in learner.train(
            student, env, job, METHOD, steps=config.steps, reports=config.reports, keep=keep
        ):
            save = partial(loading.save, network, train_step=step, **labels)
            job.log(METHOD, step, figures | best.offer(save, step))
    return path
