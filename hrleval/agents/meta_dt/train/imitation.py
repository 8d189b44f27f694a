"""The third stage: the transformer imitates the data, given the frozen world model's view of it."""

from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from hrleval.agents.meta_dt import METHOD, MetaDt
from hrleval.agents.meta_dt.experience import Experience, prompt_scores
from hrleval.agents.meta_dt.model import Model
from hrleval.agents.meta_dt.recipe import Recipe, TransformerRecipe
from hrleval.agents.meta_dt.train.datasets import Dataset, Peers
from hrleval.agents.meta_dt.train.fitting import fit
from hrleval.agents.meta_dt.transformer import Steps, Transformer, TransformerShape
from hrleval.agents.meta_dt.world import WorldModel
from hrleval.agents.vectors import Bounds
from hrleval.checkpoints import SUFFIX
from hrleval.protocols.families import TaskFamily
from hrleval.protocols.training import TrainingJob
from hrleval.settings import to_config
from hrleval.training.learner import seeded_weights
from hrleval.training.validation import BestCheckpoint
from hrleval.trees import Array

_STEPS_AT_ONCE = 4096


def train_transformer(
    family: TaskFamily,
    world: WorldModel,
    data: Dataset,
    bounds: Bounds,
    recipe: Recipe,
    job: TrainingJob,
    env_steps: int,
) -> Path:
    """Return the checkpoint that played the training tasks best."""
    stage, path = recipe.transformer, job.folder / f"{METHOD}{SUFFIX}"
    with seeded_weights(job.train_seed, "transformer"):
        transformer = Transformer(_shape(world, data.experience, stage), stage.dropout)
    transformer.scaler.fit(data.experience.states)
    model = Model(world.to(job.device), transformer.to(job.device), data.targets, recipe.context)

    validation = {"env": family.once_each("train"), "episodes": recipe.validation_episodes}
    best = BestCheckpoint(MetaDt(), job, path, **validation)
    training = to_config({"env": family, "recipe": recipe})
    save = partial(
        model.save,
        env=family.name,
        train_seed=job.train_seed,
        train_step=env_steps,
        training=training,
    )
    loss, keep = Imitation(model, data, bounds, stage, job.device).loss, {"best": best.evaluator}
    for update, mean in fit(transformer, loss, stage, job, "transformer", recipe.reports, keep):
        # Validation has no prompts, so it would favour a checkpoint that has never seen one.
        is_candidate = update > stage.prompt_from or not stage.prompt_steps
        figures = best.offer(save, update) if is_candidate else {}
        job.log("transformer", update, {"loss": mean} | figures)
    return path


def _shape(world: WorldModel, data: Experience, stage: TransformerRecipe) -> TransformerShape:
    return TransformerShape(
        states=world.shape.states,
        actions=world.shape.actions,
        context=world.shape.context,
        steps=data.rewards.shape[1],
        window=stage.window,
        prompt_steps=stage.prompt_steps,
        embedding=stage.embedding,
        width=stage.width,
        blocks=stage.blocks,
        return_scale=stage.return_scale or float(np.abs(data.returns).max()) or 1.0,
    )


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
        self._peers = Peers(data.tasks, episodes.returns)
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
        uniform = torch.rand(len(episodes), generator=generator).numpy()
        best = self._recipe.prompt_candidates
        sources = torch.from_numpy(self._peers.pick(episodes.numpy(), uniform, best))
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
