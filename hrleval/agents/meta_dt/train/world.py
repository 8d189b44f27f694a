"""The second stage: the world model, chosen on held-out episodes of the training tasks."""

import copy
import math

import numpy as np
import torch
from torch import Tensor

from hrleval.agents.meta_dt.experience import Experience
from hrleval.agents.meta_dt.recipe import Recipe, WorldRecipe
from hrleval.agents.meta_dt.train.datasets import Dataset, Peers
from hrleval.agents.meta_dt.train.fitting import fit
from hrleval.agents.meta_dt.world import WorldModel, WorldShape
from hrleval.protocols.families import TaskFamily
from hrleval.protocols.training import TrainingJob
from hrleval.training.learner import seeded_weights
from hrleval.trees import Array

_HELD_OUT = 0.05
_VALIDATION_WINDOWS = 2048


def train_world(data: Dataset, family: TaskFamily, recipe: Recipe, job: TrainingJob) -> WorldModel:
    shape = WorldShape(
        states=data.experience.states.shape[-1],
        actions=data.experience.actions.shape[-1],
        horizon=recipe.world.horizon,
        embedding=recipe.world.embedding,
        hidden=recipe.world.hidden,
        context=recipe.world.context,
        predicts="reward" if family.shows_in == "reward" else "state",
    )
    with seeded_weights(job.train_seed, "world") as generator:
        world = WorldModel(shape)
    world.standardise(data.experience)
    world.to(job.device)

    order = torch.randperm(len(data.tasks), generator=generator).numpy()
    held_out, training = (
        _Samples(data, episodes, recipe.world, job.device)
        for episodes in np.split(order, [math.ceil(_HELD_OUT * len(order))])
    )
    validation = held_out.draw(_VALIDATION_WINDOWS, generator)

    def error(windows: Tensor, steps: Tensor, next_states: Tensor) -> Tensor:
        context = world.context(windows)[:, None].expand(-1, steps.shape[1], -1)
        return world.residuals(context, steps, next_states).square().mean()

    def loss(generator: torch.Generator, update: int) -> Tensor:
        return error(*training.draw(recipe.world.batch_size, generator))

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


class _Samples:
    """Windows from some of the episodes, each with the steps that it should predict."""

    def __init__(self, data: Dataset, episodes: Array, recipe: WorldRecipe, device: str) -> None:
        self._own = Experience(*(array[episodes] for array in data.experience))
        self._windows = self._own.windows(recipe.horizon)
        self._peers = Peers(data.tasks[episodes], self._own.returns)
        self._targets, self._device = 1 + recipe.other_steps, device

    def draw(self, size: int, generator: torch.Generator) -> list[Tensor]:
        """A first step's window is blank, so it has nothing to teach and is left out."""
        count, length = self._own.rewards.shape
        which, when = torch.rand(2, size, self._targets, generator=generator).double().numpy()
        episodes, times = (which[:, :1] * count).astype(int), 1 + (when * (length - 1)).astype(int)
        at = np.hstack([episodes, self._peers.pick(episodes, which[:, 1:])]), times
        windows = self._windows[episodes[:, 0], times[:, 0]]
        arrays = windows, self._own.steps[at], self._own.next_states[at]
        return [torch.from_numpy(np.ascontiguousarray(a)).to(self._device) for a in arrays]
