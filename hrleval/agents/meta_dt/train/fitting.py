"""The second and third stages of training, which fit the two networks to a fixed dataset.

The world model is fitted first. The transformer then imitates the data, given the frozen world
model's task vectors. A kill and a resume change neither result.
"""

import copy
import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from hrleval.agents.meta_dt.config import (
    METHOD,
    Fitting,
    MetaDtTraining,
    TransformerTraining,
    WorldTraining,
)
from hrleval.agents.meta_dt.loading import MetaDtModel
from hrleval.agents.meta_dt.train.datasets import Dataset, Peers
from hrleval.agents.meta_dt.transformer import Stretch, Transformer, TransformerShape
from hrleval.agents.meta_dt.world_model import Experience, WorldModel, WorldShape, prompt_scores
from hrleval.agents.vectors import Bounds
from hrleval.checkpoints import SUFFIX
from hrleval.io.console import progress_bar
from hrleval.protocols.families import TaskFamily
from hrleval.protocols.training import TrainingJob
from hrleval.settings import to_config
from hrleval.training.learner import TrainingSnapshot, anneal, seeded_weights
from hrleval.training.validation import BestCheckpoint
from hrleval.trees import Array

if TYPE_CHECKING:
    from hrleval.agents.meta_dt import MetaDt

_HELD_OUT = 0.05
"""The share of the episodes on which the world model is chosen, and not trained."""
_VALIDATION_WINDOWS = 2048

_STEPS_AT_ONCE = 4096


def fit(
    network: nn.Module,
    loss: Callable[[torch.Generator, int], Tensor],
    settings: Fitting,
    job: TrainingJob,
    stage: str,
    reports: int,
    keep: Mapping[str, Any],
) -> Iterator[tuple[int, float]]:
    """Minimise `loss(generator, update)` by AdamW, and yield `reports` times, the last at the end.

    A report is the number of updates so far, and the mean loss since the previous report. As in
    `learner.train`, the network and the parts in `keep` are then saved as the snapshot of `stage`.
    """
    parameters, done = list(network.parameters()), {"updates": 0}
    optimiser = torch.optim.AdamW(parameters, weight_decay=settings.weight_decay, fused=True)
    parts = {"network": network, "optimiser": optimiser, "done": done, **keep}
    snapshot = TrainingSnapshot(job.snapshot(stage), parts)
    snapshot.restore()

    def descend(generator: torch.Generator, update: int) -> Tensor:
        peak = settings.learning_rate * min((update + 1) / max(settings.warmup, 1), 1)
        anneal(optimiser, peak, settings.final_learning_rate, update / settings.updates)
        optimiser.zero_grad()
        value = loss(generator, update)
        value.backward()
        nn.utils.clip_grad_norm_(parameters, settings.max_gradient_norm, foreach=True)
        optimiser.step()
        bar.update()
        return value.detach()

    pauses = {settings.updates * (i + 1) // reports for i in range(reports)}
    remaining = sorted(pause for pause in pauses if pause > done["updates"])
    with progress_bar(settings.updates, "update", desc=stage, initial=done["updates"]) as bar:
        for pause in remaining:
            # Dropout draws from torch's global generator, so each stretch seeds that too.
            with seeded_weights(job.train_seed, f"{stage} {pause}") as generator:
                losses = [descend(generator, update) for update in range(done["updates"], pause)]
            done["updates"] = pause
            yield pause, torch.stack(losses).mean().item()
            snapshot.save()


def train_world(
    data: Dataset, family: TaskFamily, config: MetaDtTraining, job: TrainingJob
) -> WorldModel:
    """Fit the world model, and return it as it was at its lowest loss on held-out episodes."""
    shape = WorldShape(
        states=data.experience.states.shape[-1],
        actions=data.experience.actions.shape[-1],
        horizon=config.world.horizon,
        embedding=config.world.embedding,
        hidden=config.world.hidden,
        context=config.world.context,
        predicts="reward" if family.shows_in == "reward" else "state",
    )
    with seeded_weights(job.train_seed, "world") as generator:
        world = WorldModel(shape)
    world.standardise(data.experience)
    world.to(job.device)

    order = torch.randperm(len(data.tasks), generator=generator).numpy()
    cut = math.ceil(_HELD_OUT * len(order))
    held_out = _WorldSamples(data, order[:cut], config.world, job.device)
    training = _WorldSamples(data, order[cut:], config.world, job.device)
    validation = held_out.draw(_VALIDATION_WINDOWS, generator)

    def error(windows: Tensor, steps: Tensor, next_states: Tensor) -> Tensor:
        context = world.context(windows)[:, None].expand(-1, steps.shape[1], -1)
        return world.residuals(context, steps, next_states).square().mean()

    def loss(generator: torch.Generator, update: int) -> Tensor:
        return error(*training.draw(config.world.batch_size, generator))

    best, lowest = copy.deepcopy(world), {"loss": math.inf}
    keep = {"best": best, "lowest": lowest}
    for update, mean in fit(world, loss, config.world, job, "world", config.reports, keep):
        with torch.no_grad():
            score = error(*validation).item()
        if score < lowest["loss"]:
            best.load_state_dict(world.state_dict())
            lowest["loss"] = score
        job.log("world", update, {"loss": mean, "validation_loss": score})
    return best


class _WorldSamples:
    """Windows from some of the episodes, each with the steps that it should predict."""

    def __init__(self, data: Dataset, episodes: Array, config: WorldTraining, device: str) -> None:
        self._own = Experience(*(array[episodes] for array in data.experience))
        self._windows = self._own.windows(config.horizon)
        self._peers = Peers(data.tasks[episodes], self._own.returns)
        self._targets, self._device = 1 + config.other_steps, device

    def draw(self, size: int, generator: torch.Generator) -> list[Tensor]:
        """Draw windows (size, horizon, entries), and the steps and next states to predict.

        The last two are (size, targets, entries). The first target is the step that follows the
        window, and the others come from anywhere in the same task's episodes. An episode's first
        step is never drawn, since its window is blank.
        """
        count, length = self._own.rewards.shape
        which, when = torch.rand(2, size, self._targets, generator=generator).double().numpy()
        own_episode = (which[:, :1] * count).astype(int)
        episodes = np.hstack([own_episode, self._peers.pick(own_episode, which[:, 1:])])
        times = 1 + (when * (length - 1)).astype(int)
        arrays = (
            self._windows[episodes[:, 0], times[:, 0]],
            self._own.steps[episodes, times],
            self._own.next_states[episodes, times],
        )
        return [torch.from_numpy(np.ascontiguousarray(each)).to(self._device) for each in arrays]


def train_transformer(
    settings: "MetaDt",
    family: TaskFamily,
    world: WorldModel,
    data: Dataset,
    bounds: Bounds,
    job: TrainingJob,
    env_steps: int,
) -> Path:
    """Fit the transformer, and return the checkpoint that played the training tasks best.

    `env_steps` is what the data cost, and becomes the checkpoint's `train_step`.
    """
    config = settings.training
    stage, path = config.transformer, job.folder / f"{METHOD}{SUFFIX}"
    with seeded_weights(job.train_seed, "transformer"):
        transformer = Transformer(_shape(world, data.experience, stage), stage.dropout)
    transformer.scaler.fit(data.experience.states)
    model = MetaDtModel(
        world.to(job.device), transformer.to(job.device), data.targets, config.context
    )

    best = BestCheckpoint(type(settings)(), job, path, episodes=config.validation_episodes)
    stored = to_config({"env": family, "recipe": config})  # Stored checkpoints have these keys.
    save = partial(
        model.save,
        env=family.name,
        train_seed=job.train_seed,
        train_step=env_steps,
        training=stored,
    )
    loss, keep = Imitation(model, data, bounds, stage, job.device).loss, {"best": best}
    for update, mean in fit(transformer, loss, stage, job, "transformer", config.reports, keep):
        # Validation has no prompts, so it would favour a checkpoint that has never seen one.
        is_candidate = update > stage.prompt_from or not stage.prompt_steps
        figures = best.offer(save, update) if is_candidate else {}
        job.log("transformer", update, {"loss": mean} | figures)
    return path


def _shape(world: WorldModel, data: Experience, stage: TransformerTraining) -> TransformerShape:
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


class _StretchIndex(NamedTuple):
    """An index into arrays of (episodes, time, ...) that picks one stretch for each row."""

    episodes: Tensor
    """(rows, 1)."""
    times: Tensor
    """(rows, length)."""


class Imitation:
    """The transformer's loss, with the dataset held as tensors on the device."""

    def __init__(
        self,
        model: MetaDtModel,
        data: Dataset,
        bounds: Bounds,
        config: TransformerTraining,
        device: str,
    ) -> None:
        def tensor(array: Array) -> Tensor:
            return torch.tensor(array.copy(), dtype=torch.float32, device=device)

        self._transformer, self._shape = model.transformer, model.transformer.shape
        self._config, self._device = config, device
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
        """The mean squared error of the actions in a random batch of windows, outside detours."""
        config, shape, size = self._config, self._shape, (self._config.batch_size,)
        episodes = torch.randint(len(self._states), size, generator=generator)
        # Windows that would overhang an end are moved inside, so first steps are seen as often.
        starts = torch.randint(1 - shape.window, shape.steps, size, generator=generator)
        at = self._at(episodes, starts.clamp(0, shape.steps - shape.window), shape.window)
        history = self._steps(at)
        aimed = (torch.rand(size, generator=generator) < config.aimed_share).to(self._device)
        shift = aimed[:, None] * self._shortfall[at.episodes]
        history = history._replace(returns=history.returns + shift[..., None])

        prompted = torch.rand((), generator=generator) < config.prompt_share
        has_prompt = shape.prompt_steps and update >= config.prompt_from and prompted
        prompt = self.prompts(episodes, generator) if has_prompt else None
        actions = self._transformer(history, self._context[at], prompt).tanh()
        errors, weights = (actions - history.actions).square().mean(-1), self._imitated[at]
        return (errors * weights).sum() / weights.sum().clamp(min=1)

    def prompts(self, episodes: Tensor, generator: torch.Generator) -> Stretch:
        """Draw a prompt for each of `episodes`, from one of the best episodes of its task.

        A stretch is drawn in proportion to the world model's error on it.
        """
        uniform = torch.rand(len(episodes), generator=generator).numpy()
        best = self._config.prompt_candidates
        sources = torch.from_numpy(self._peers.pick(episodes.numpy(), uniform, best))
        starts = torch.multinomial(self._scores[sources], 1, generator=generator)[:, 0]
        return self._steps(self._at(sources, starts, self._shape.prompt_steps))

    def _at(self, episodes: Tensor, starts: Tensor, length: int) -> _StretchIndex:
        times = starts[:, None] + torch.arange(length)
        return _StretchIndex(episodes[:, None].to(self._device), times.to(self._device))

    def _steps(self, at: _StretchIndex) -> Stretch:
        return Stretch(self._returns[at], self._states[at], self._actions[at], at.times[..., None])


def _review(world: WorldModel, episodes: Experience, device: str) -> tuple[Array, Array]:
    """`WorldModel.review`, a few episodes at a time."""
    count, length = episodes.rewards.shape
    stride = max(_STEPS_AT_ONCE // length, 1)
    contexts, errors = [], []
    for start in range(0, count, stride):
        some = slice(start, start + stride)
        context, error = world.review(
            Experience(episodes.steps[some], episodes.next_states[some]), device
        )
        contexts.append(context)
        errors.append(error)
    return np.concatenate(contexts), np.concatenate(errors)
