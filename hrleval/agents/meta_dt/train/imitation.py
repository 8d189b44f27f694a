"""The third stage: the transformer imitates the data, given the frozen world model's view of it."""

import numpy as np
import torch
from torch import Tensor

from hrleval.agents.meta_dt.bounds import Bounds
from hrleval.agents.meta_dt.experience import Experience, prompt_scores
from hrleval.agents.meta_dt.model import Model
from hrleval.agents.meta_dt.recipe import TransformerRecipe
from hrleval.agents.meta_dt.train.datasets import Dataset
from hrleval.agents.meta_dt.transformer import Steps
from hrleval.agents.meta_dt.world import WorldModel
from hrleval.trees import Array

_STEPS_AT_ONCE = 4096


class Imitation:
    """Draws windows and prompts, and gives the mean squared error of the actions."""

    def __init__(
        self, model: Model, data: Dataset, bounds: Bounds, recipe: TransformerRecipe, device: str
    ) -> None:
        def tensor(array: Array) -> Tensor:
            return torch.tensor(array.copy(), dtype=torch.float32, device=device)

        self._transformer, self._shape = model.transformer, model.transformer.shape
        self._recipe, self._device = recipe, device
        episodes = data.experience
        context, errors = _review(model.world, episodes, device)
        self._context = tensor(context if model.context else np.zeros_like(context))
        self._returns = tensor(episodes.returns_to_go[..., None])
        self._states = tensor(episodes.states)
        self._actions = tensor(bounds.to_unit(episodes.actions))
        self._imitated = tensor(np.arange(self._shape.steps) >= data.detours[:, None])
        self._shortfall = tensor(data.targets.training - episodes.returns)

        # Each task's episodes lie together in `_ranked`, best first.
        self._ranked = torch.tensor(np.lexsort([-episodes.returns, data.tasks]))
        counts = np.bincount(data.tasks)
        self._first = torch.tensor((counts.cumsum() - counts)[data.tasks])
        self._candidates = torch.tensor(np.minimum(counts, recipe.prompt_candidates)[data.tasks])
        length = self._shape.prompt_steps
        self._scores = torch.tensor(prompt_scores(errors, model.world.shape.horizon, length))

    def loss(self, generator: torch.Generator, update: int) -> Tensor:
        recipe, shape, size = self._recipe, self._shape, (self._recipe.batch_size,)
        episodes = torch.randint(len(self._states), size, generator=generator)
        # Windows that would overhang an end are moved inside, so first steps are seen as often.
        starts = torch.randint(1 - shape.window, shape.steps, size, generator=generator)
        at = self._at(episodes, starts.clamp(0, shape.steps - shape.window), shape.window)
        history = self._steps(at)
        aimed = (torch.rand(size, generator=generator) < recipe.aimed_share).to(self._device)
        shift = aimed[:, None] * self._shortfall[at[0]]
        history = history._replace(returns=history.returns + shift[..., None])

        prompted = torch.rand((), generator=generator) < recipe.prompt_share
        has_prompt = shape.prompt_steps and update >= recipe.prompt_from and prompted
        prompt = self.prompts(episodes, generator) if has_prompt else None
        actions = self._transformer(history, self._context[at], prompt).tanh()
        errors, weights = (actions - history.actions).square().mean(-1), self._imitated[at]
        return (errors * weights).sum() / weights.sum().clamp(min=1)

    def prompts(self, episodes: Tensor, generator: torch.Generator) -> Steps:
        """For each episode, a stretch of a good one on its task, drawn in proportion to error."""
        ranks = torch.rand(len(episodes), generator=generator) * self._candidates[episodes]
        sources = self._ranked[self._first[episodes] + ranks.long()]
        starts = torch.multinomial(self._scores[sources], 1, generator=generator)[:, 0]
        return self._steps(self._at(sources, starts, self._shape.prompt_steps))

    def _at(self, episodes: Tensor, starts: Tensor, length: int) -> tuple[Tensor, Tensor]:
        times = starts[:, None] + torch.arange(length)
        return episodes[:, None].to(self._device), times.to(self._device)

    def _steps(self, at: tuple[Tensor, Tensor]) -> Steps:
        return Steps(self._returns[at], self._states[at], self._actions[at], at[1][..., None])


def _review(world: WorldModel, episodes: Experience, device: str) -> tuple[Array, Array]:
    """`WorldModel.review`, a few episodes at a time."""
    count, length = episodes.rewards.shape
    stride = max(_STEPS_AT_ONCE // length, 1)
    parts = (Experience(*(a[i : i + stride] for a in episodes)) for i in range(0, count, stride))
    contexts, errors = zip(*(world.review(part, device) for part in parts), strict=True)
    return np.concatenate(contexts), np.concatenate(errors)
