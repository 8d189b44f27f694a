"""A training job from start to finish."""

import dataclasses
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from hrleval import checkpoints
from hrleval.agents.unreal import METHOD, Unreal, loading
from hrleval.agents.unreal.network import Architecture, UnrealNetwork
from hrleval.agents.unreal.recipe import Design
from hrleval.agents.unreal.senses import sizes_of
from hrleval.agents.unreal.train.actors import Actors
from hrleval.errors import UserError, unknown
from hrleval.protocols import EnvContext, EnvSettings
from hrleval.protocols.training import TrainingJob
from hrleval.settings import to_config
from hrleval.training import learner
from hrleval.training.validation import BestCheckpoint


def prepare(settings: Unreal, env: EnvSettings) -> Architecture:
    """The network that these settings come to on this environment."""
    recipe = settings.training.settled()
    if settings.checkpoint is not None:
        raise UserError("training starts afresh; to go on with a stopped run, use resume=true")
    if getattr(env, "split", None) == "test":
        raise UserError("env.split=test would choose the checkpoint on the test; use val")
    with closing(env.build(EnvContext(1, threads=1))) as batch:
        sizes: dict[str, Any] = sizes_of(batch.observation_space, batch.action_space)
        classes = batch.classes
    if recipe.segmentation != "none" and not classes:
        raise UserError(f"{env.name} has no class masks to learn segmentation from")
    for name in recipe.class_weights.keys() - classes:
        raise unknown("class", name, classes)
    design: dict[str, Any] = {f.name: getattr(recipe, f.name) for f in dataclasses.fields(Design)}
    return Architecture(**design, **sizes, classes=len(classes))


def train(settings: Unreal, job: TrainingJob) -> Path:
    """Episodes are given no cases, so an environment's own list stays unseen."""
    recipe, architecture = settings.training.settled(), prepare(settings, job.env)
    path = job.folder / f"{METHOD}{checkpoints.SUFFIX}"
    with learner.seeded_weights(job.train_seed, METHOD) as generator:
        network = UnrealNetwork(architecture)
        if recipe.initialisation == "he":
            network.initialise_for_relu()
    labels = {"env": job.env.name, "train_seed": job.train_seed, "training": to_config(recipe)}
    best = BestCheckpoint(Unreal(), job, path, episodes=recipe.validation_episodes)
    keep = {"best": best.evaluator}
    with closing(job.env.build(EnvContext(recipe.num_envs, job.threads))) as env:
        actors = Actors(network, recipe, env.classes, generator, job.device)
        for step, figures in learner.train(
            actors, env, job, METHOD, steps=recipe.steps, reports=recipe.reports, keep=keep
        ):
            save = partial(loading.save, network, train_step=step, **labels)
            job.log(METHOD, step, figures | best.offer(save, step))
    return path
