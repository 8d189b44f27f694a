"""Trains Meta-DT: collect data, fit the world model, and then the transformer."""

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from gymnasium.spaces import flatdim

from hrleval import checkpoints
from hrleval.agents.meta_dt.agent import bounds_of
from hrleval.agents.meta_dt.config import WorldTraining
from hrleval.agents.meta_dt.loading import MetaDtModel, read_original_world_model
from hrleval.agents.meta_dt.train.collector import collect
from hrleval.agents.meta_dt.train.datasets import Dataset, EpisodeSizes, read_dataset
from hrleval.agents.meta_dt.train.fitting import train_transformer, train_world
from hrleval.agents.meta_dt.world_model import WorldModel
from hrleval.agents.vectors import Bounds
from hrleval.errors import UserError
from hrleval.io.files import require_file
from hrleval.protocols import EnvContext, EnvSettings
from hrleval.protocols.families import TaskFamily
from hrleval.protocols.training import TrainingJob

if TYPE_CHECKING:
    from hrleval.agents.meta_dt import MetaDt


class TrainingInputs(NamedTuple):
    """What training starts from. `data` and `world` are `None` unless the user has given them."""

    family: TaskFamily
    sizes: EpisodeSizes
    bounds: Bounds
    data: Dataset | None
    world: WorldModel | None


def prepare(settings: "MetaDt", env: EnvSettings) -> TrainingInputs:
    """Check the settings against the environment, and read any given data or world model."""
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
        sizes = EpisodeSizes(
            batch.max_steps, flatdim(batch.observation_space), flatdim(batch.action_space)
        )
    config = settings.training
    world = _given_world(config.world, sizes)
    horizon = world.shape.horizon if world else config.world.horizon
    if max(config.transformer.window, horizon + config.transformer.prompt_steps) > sizes.steps:
        raise UserError(
            f"{env.name}'s episodes have {sizes.steps} steps, which the window cannot exceed, "
            "nor horizon and prompt_steps together"
        )
    data = read_dataset(config.data.folder, env, sizes) if config.data.folder else None
    return TrainingInputs(env, sizes, bounds_of(batch.action_space), data, world)


def train(settings: "MetaDt", job: TrainingJob) -> Path:
    """Run the stages that no given folder or file replaces, and return the checkpoint."""
    config = settings.training
    family, sizes, bounds, data, world = prepare(settings, job.env)
    if data is None:
        steps = collect(family, config, job, job.folder / "data")
        data = read_dataset(job.folder / "data", family, sizes)
    else:
        steps = data.experience.rewards.size
    if world is None:
        world = train_world(data, family, config, job)
    return train_transformer(settings, family, world, data, bounds, job, steps)


def _given_world(config: WorldTraining, sizes: EpisodeSizes) -> WorldModel | None:
    if config.file is None:
        return None
    path = require_file(config.file, "world model")
    if checkpoints.is_safetensors(path):
        world = MetaDtModel.load(path).world
    else:
        world = read_original_world_model(path, config.horizon)
    found, needed = (world.shape.states, world.shape.actions), (sizes.states, sizes.actions)
    if found != needed:
        raise UserError(
            f"world model '{path}' has (states, actions) {found}, but this environment {needed}"
        )
    return world
