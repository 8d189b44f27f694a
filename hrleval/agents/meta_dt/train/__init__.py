"""Trains Meta-DT: collect data, fit the world model, and then the transformer."""

import dataclasses
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import flatdim

from hrleval import checkpoints
from hrleval.agents.meta_dt import METHOD, MetaDt
from hrleval.agents.meta_dt.bounds import Bounds
from hrleval.agents.meta_dt.model import Model
from hrleval.agents.meta_dt.recipe import Recipe, WorldRecipe
from hrleval.agents.meta_dt.train import original
from hrleval.agents.meta_dt.train.collection import collect
from hrleval.agents.meta_dt.train.datasets import Dataset, Sizes, read_dataset
from hrleval.agents.meta_dt.train.fitting import fit
from hrleval.agents.meta_dt.train.imitation import Imitation
from hrleval.agents.meta_dt.train.world import train_world
from hrleval.agents.meta_dt.transformer import Transformer, TransformerShape
from hrleval.agents.meta_dt.world import WorldModel, WorldShape
from hrleval.errors import UserError
from hrleval.files import require_file
from hrleval.learning import TrainingJob
from hrleval.protocols import EnvContext, EnvSettings
from hrleval.protocols.families import TaskFamily
from hrleval.settings import to_config
from hrleval.training.learner import seeded_weights
from hrleval.training.validation import BestCheckpoint


class Start(NamedTuple):
    """What there is before training."""

    family: TaskFamily
    sizes: Sizes
    bounds: Bounds
    data: Dataset | None
    world: WorldModel | None


def prepare(settings: MetaDt, env: EnvSettings) -> Start:
    if settings.checkpoint is not None:
        raise UserError(
            "training starts afresh; to keep a world model, use agent.training.world.file"
        )
    if not settings.context:
        raise UserError("agent.context is for tests; to train without, set agent.training.context")
    if not isinstance(env, TaskFamily):
        raise UserError(f"Meta-DT trains on a task family, such as env=point_robot, not {env.name}")
    with closing(env.build(EnvContext(1, threads=1))) as batch:
        assert batch.max_steps is not None
        sizes = Sizes(
            batch.max_steps, flatdim(batch.observation_space), flatdim(batch.action_space)
        )
    recipe = settings.training
    world = _given_world(recipe.world, sizes)
    horizon = world.shape.horizon if world else recipe.world.horizon
    if max(recipe.transformer.window, horizon + recipe.transformer.prompt_steps) > sizes.steps:
        raise UserError(
            f"{env.name}'s episodes have {sizes.steps} steps, which the window cannot exceed, "
            "nor horizon and prompt_steps together"
        )
    data = read_dataset(recipe.data.folder, env, sizes) if recipe.data.folder else None
    return Start(env, sizes, Bounds(batch.action_space), data, world)


def train(settings: MetaDt, job: TrainingJob) -> Path:
    """Run the stages that no folder or file stands in for."""
    recipe = settings.training
    family, sizes, bounds, data, world = prepare(settings, job.env)
    if data is None:
        steps = collect(family, recipe, job, job.folder / "data")
        data = read_dataset(job.folder / "data", family, sizes)
    else:
        steps = data.experience.rewards.size
    if world is None:
        predicts = "reward" if family.shows_in == "reward" else "state"
        shape = _shape(WorldShape, recipe.world, **sizes._asdict(), predicts=predicts)
        world = train_world(data.experience, shape, recipe, job)
    model = _new_model(world, data, sizes, recipe, job)

    path = job.folder / f"{METHOD}{checkpoints.SUFFIX}"
    validation = {"env": family.once_each("train"), "episodes": recipe.validation_episodes}
    best = BestCheckpoint(MetaDt(), job, path, **validation)
    labels = {"env": family.name, "train_seed": job.train_seed, "train_step": steps}
    save = partial(model.save, **labels, training=to_config({"env": family, "recipe": recipe}))
    stage, keep = recipe.transformer, {"best": best.evaluator}
    loss = Imitation(model, data, bounds, stage, job.device).loss
    for update, mean in fit(
        model.transformer, loss, stage, job, "transformer", recipe.reports, keep
    ):
        job.log("transformer", update, {"loss": mean} | best.offer(save, update))
    return path


def _given_world(recipe: WorldRecipe, sizes: Sizes) -> WorldModel | None:
    if recipe.file is None:
        return None
    path = require_file(recipe.file, "world model")
    ours = checkpoints.is_safetensors(path)
    world = Model.load(path).world if ours else original.read_world_model(path, recipe.horizon)
    if (found := (world.shape.states, world.shape.actions)) != sizes[1:]:
        raise UserError(
            f"world model '{path}' has (states, actions) {found}, but this environment {sizes[1:]}"
        )
    return world


def _new_model(
    world: WorldModel, data: Dataset, sizes: Sizes, recipe: Recipe, job: TrainingJob
) -> Model:
    stage = recipe.transformer
    scale = stage.return_scale or float(np.abs(data.experience.returns).max()) or 1.0
    known = {"context": world.shape.context, "return_scale": scale}
    shape = _shape(TransformerShape, stage, **sizes._asdict(), **known)
    with seeded_weights(job.train_seed, "transformer"):
        transformer = Transformer(shape, stage.dropout)
    transformer.scaler.fit(data.experience.states)
    return Model(world.to(job.device), transformer.to(job.device), data.targets, recipe.context)


def _shape(kind: Any, stage: Any, **known: Any) -> Any:
    """A shape's fields, from what is known or else from the stage's settings of the same name."""
    values = vars(stage) | known
    return kind(**{field.name: values[field.name] for field in dataclasses.fields(kind)})
