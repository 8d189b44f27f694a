"""The world model: a task vector from the last few transitions, and what that vector predicts."""

from typing import Literal, NamedTuple

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor, nn

from hrleval.agents.meta_dt.config import Horizon
from hrleval.nn.networks import infer
from hrleval.settings import Count, Settings, settings
from hrleval.trees import Array


class Experience(NamedTuple):
    """Episodes as raw float32 arrays: a dataset, or what the agent remembers of a round.

    Each array is (time, entries), with a leading axis if there are several episodes.
    """

    steps: Array
    """Each step's state, action and reward, side by side."""
    next_states: Array
    """The state that each step led to."""

    @staticmethod
    def of(states: Array, actions: Array, rewards: Array, next_states: Array) -> "Experience":
        """Put the parts side by side. `rewards` is (..., time), and the rest have entries too."""
        steps = np.concatenate([states, actions, rewards[..., None]], axis=-1, dtype=np.float32)
        return Experience(steps, next_states.astype(np.float32))

    @property
    def states(self) -> Array:
        """The state of each step, as (..., time, states)."""
        return self.steps[..., : self.next_states.shape[-1]]

    @property
    def actions(self) -> Array:
        """The action of each step, as (..., time, actions)."""
        return self.steps[..., self.next_states.shape[-1] : -1]

    @property
    def rewards(self) -> Array:
        """The reward of each step, as (..., time)."""
        return self.steps[..., -1]

    @property
    def returns_to_go(self) -> Array:
        """The sum of the rewards from each step to the episode's end, as (..., time)."""
        return np.flip(np.flip(self.rewards, -1).cumsum(-1, dtype=np.float64), -1)

    @property
    def returns(self) -> Array:
        """The return of each episode."""
        return self.rewards.sum(-1, dtype=np.float64)

    def windows(self, horizon: int) -> Array:
        """The `horizon` steps before each step, as (..., time, horizon, entries).

        Steps before the episode's start are zeros.
        """
        *episodes, _, entries = self.steps.shape
        blank = np.zeros((*episodes, horizon, entries), np.float32)
        padded = np.concatenate([blank, self.steps[..., :-1, :]], axis=-2)
        return sliding_window_view(padded, horizon, axis=-2).swapaxes(-1, -2)


def prompt_scores(errors: Array, horizon: int, length: int) -> Array:
    """Score each place where a prompt of `length` steps could start, given errors (..., time).

    The score is the sum of the world model's errors over the prompt. It is 0 before step `horizon`,
    where the encoder has not yet seen a whole window.
    """
    sums = sliding_window_view(errors.astype(np.float64), length, axis=-1).sum(-1)
    return np.where(np.arange(sums.shape[-1]) < horizon, 0, sums + np.finfo(np.float32).tiny)


class Scaler(nn.Module):
    """Standardises the last axis. Until it is fitted, it changes nothing."""

    mean: Tensor
    std: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("std", torch.ones(size))

    def fit(self, values: Array) -> None:
        """Take the mean and standard deviation of `values` (..., size).

        An entry that never varies keeps its scale, or any noise on it would swamp the rest.
        """
        rows = torch.tensor(values, dtype=torch.float64).flatten(end_dim=-2)
        std = rows.std(0, correction=0)
        self.mean.copy_(rows.mean(0))
        self.std.copy_(std.where(std > 1e-6, 1))

    def forward(self, raw: Tensor) -> Tensor:
        """Standardise values of (..., size)."""
        return (raw - self.mean) / self.std


@settings
class WorldShape(Settings):
    """The world model's sizes, as the settings under `agent.training.world` explain them."""

    states: Count
    actions: Count
    horizon: Horizon
    embedding: Count
    hidden: Count
    context: Count
    predicts: Literal["reward", "state"]


class ContextEncoder(nn.Module):
    """A GRU that reads a window of steps, starting from a state of zeros.

    It is written with linear layers, so that `frozen_copy` can make it independent of the batch.
    """

    def __init__(self, shape: WorldShape) -> None:
        super().__init__()
        self.state = nn.Linear(shape.states, shape.embedding)
        self.action = nn.Linear(shape.actions, shape.embedding)
        self.reward = nn.Linear(1, shape.embedding)
        self.from_input = nn.Linear(3 * shape.embedding, 3 * shape.hidden)
        self.from_hidden = nn.Linear(shape.hidden, 3 * shape.hidden)
        self.head = nn.Linear(shape.hidden, shape.context)

    def embed(self, states: Tensor, actions: Tensor, rewards: Tensor) -> Tensor:
        """The steps' share of the GRU's gates, as (..., 3 * hidden), from their scaled parts."""
        parts = [self.action(actions), self.state(states), self.reward(rewards)]
        return self.from_input(torch.cat(parts, -1).relu())

    def step(self, embedded: Tensor, hidden: Tensor) -> Tensor:
        """Advance the GRU's state (..., hidden) by one embedded step."""
        gated = 2 * hidden.shape[-1]
        gates, from_step = embedded.split(gated, -1)
        own_gates, own = self.from_hidden(hidden).split(gated, -1)
        reset, keep = (gates + own_gates).sigmoid().chunk(2, -1)
        candidate = (from_step + reset * own).tanh()
        return candidate + keep * (hidden - candidate)


class TransitionDecoder(nn.Module):
    """Predicts a transition's reward, or else its next state."""

    def __init__(self, shape: WorldShape) -> None:
        super().__init__()
        self._sees_next = shape.predicts == "reward"
        self.state = nn.Linear(shape.states, shape.embedding)
        self.action = nn.Linear(shape.actions, shape.embedding)
        self.first = nn.Linear(
            (2 + self._sees_next) * shape.embedding + shape.context, shape.hidden
        )
        self.second = nn.Linear(shape.hidden, shape.hidden)
        self.head = nn.Linear(shape.hidden, 1 if self._sees_next else shape.states)

    def forward(self, state: Tensor, action: Tensor, next_state: Tensor, context: Tensor) -> Tensor:
        """The prediction in standardised units, as (..., 1) or (..., states)."""
        parts = [self.state(state), self.action(action)]
        parts += [self.state(next_state)] if self._sees_next else []
        hidden = self.first(torch.cat([torch.cat(parts, -1).relu(), context], -1)).relu()
        return self.head(self.second(hidden).relu())


class WorldModel(nn.Module):
    """The encoder and the decoder. It takes raw steps, laid out as in `Experience.steps`."""

    def __init__(self, shape: WorldShape) -> None:
        super().__init__()
        self.shape, self._sizes = shape, [shape.states, shape.actions, 1]
        self.scalers = nn.ModuleList(map(Scaler, self._sizes))
        self.encoder, self.decoder = ContextEncoder(shape), TransitionDecoder(shape)

    def standardise(self, data: Experience) -> None:
        """Fit the scalers of states, actions and rewards to the data."""
        parts = data.states, data.actions, data.rewards[..., None]
        for scaler, values in zip(self.scalers, parts, strict=True):
            assert isinstance(scaler, Scaler)
            scaler.fit(values)

    def context(self, windows: Tensor) -> Tensor:
        """The task vectors (rows, context) of windows (rows, horizon, entries)."""
        hidden = windows.new_zeros(len(windows), self.shape.hidden)
        for embedded in self.embed(windows).unbind(1):
            hidden = self.encoder.step(embedded, hidden)
        return self.encoder.head(hidden)

    def embed(self, steps: Tensor) -> Tensor:
        """Scale and embed raw steps (..., entries) for `ContextEncoder.step`."""
        return self.encoder.embed(*self._scaled(steps))

    def residuals(self, context: Tensor, steps: Tensor, next_states: Tensor) -> Tensor:
        """The decoder's prediction for each step minus the truth, in standard deviations."""
        state, action, reward = self._scaled(steps)
        next_state = self.scalers[0](next_states)
        truth = reward if self.shape.predicts == "reward" else next_state
        return self.decoder(state, action, next_state, context) - truth

    def review(self, experience: Experience, device: str) -> tuple[Array, Array]:
        """Each step's task vector (..., time, context), and its prediction's error (..., time).

        The error is absolute, in raw units, and summed over the predicted entries.
        """
        std = self.scalers[-1 if self.shape.predicts == "reward" else 0].get_buffer("std")

        def run(rows: dict[str, Tensor]) -> dict[str, Tensor]:
            context = self.context(rows["windows"])
            residuals = self.residuals(context, rows["steps"], rows["next_states"])
            return {"context": context, "errors": residuals.abs() * std}

        leading = experience.rewards.shape
        arrays = {"windows": experience.windows(self.shape.horizon), **experience._asdict()}
        rows = {}
        for name, array in arrays.items():
            rows[name] = array.reshape(-1, *array.shape[len(leading) :])
        found = infer(run, rows, device)
        return found["context"].reshape(*leading, -1), found["errors"].sum(-1).reshape(leading)

    def _scaled(self, steps: Tensor) -> list[Tensor]:
        parts = steps.split(self._sizes, -1)
        return [scaler(part) for scaler, part in zip(self.scalers, parts, strict=True)]
