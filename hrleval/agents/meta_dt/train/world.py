"""The second stage: the world model, chosen on held-out episodes of the training tasks."""

import copy
import math

import numpy as np
import torch
from torch import Tensor

from hrleval.agents.meta_dt.experience import Experience
from hrleval.agents.meta_dt.layers import Scaler
from hrleval.agents.meta_dt.recipe import Recipe
from hrleval.agents.meta_dt.train.fitting import fit
from hrleval.agents.meta_dt.world import WorldModel, WorldShape
from hrleval.learning import TrainingJob
from hrleval.training.learner import seeded_weights

_HELD_OUT = 0.05
_VALIDATION_STEPS = 8192


def train_world(
    data: Experience, shape: WorldShape, recipe: Recipe, job: TrainingJob
) -> WorldModel:
    with seeded_weights(job.train_seed, "world") as generator:
        world = WorldModel(shape)
    parts = data.states, data.actions, data.rewards[..., None]
    for scaler, values in zip(world.scalers, parts, strict=True):
        assert isinstance(scaler, Scaler)
        scaler.fit(values)
    world.to(job.device)

    count, length = data.rewards.shape
    order, held_out = torch.randperm(count, generator=generator), math.ceil(_HELD_OUT * count)
    windows = data.windows(shape.horizon)

    def draw(episodes: Tensor, size: int, generator: torch.Generator) -> list[Tensor]:
        which = episodes[torch.randint(len(episodes), (size,), generator=generator)]
        at = which.numpy(), torch.randint(length, (size,), generator=generator).numpy()
        arrays = windows[at], data.steps[at], data.next_states[at]
        return [torch.from_numpy(np.ascontiguousarray(a)).to(job.device) for a in arrays]

    def error(windows: Tensor, steps: Tensor, next_states: Tensor) -> Tensor:
        return world.residuals(world.context(windows), steps, next_states).square().mean()

    def loss(generator: torch.Generator, update: int) -> Tensor:
        return error(*draw(order[held_out:], recipe.world.batch_size, generator))

    validation = draw(order[:held_out], _VALIDATION_STEPS, generator)
    best, lowest = copy.deepcopy(world), {"loss": math.inf}
    keep = {"best": best, "lowest": lowest}
    for update, mean in fit(world, loss, recipe.world, job, "world", recipe.reports, keep):
        with torch.no_grad():
            score = error(*validation).item()
        if score < lowest["loss"]:
            best.load_state_dict(world.state_dict())
            lowest["loss"] = score
        job.log("world", update, {"loss": mean, "validation_loss": score})
    return best
