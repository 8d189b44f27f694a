"""The world model: a task vector from the last few transitions, and what it predicts."""

from typing import Literal

import torch
from torch import Tensor, nn

from hrleval.agents.meta_dt.experience import Experience
from hrleval.agents.meta_dt.layers import Scaler
from hrleval.agents.meta_dt.recipe import Horizon
from hrleval.nn.networks import infer
from hrleval.settings import Count, Settings, settings
from hrleval.trees import Array


@settings
class WorldShape(Settings):
    """Sizes, as `WorldRecipe` explains them."""

    states: Count
    actions: Count
    horizon: Horizon
    embedding: Count
    hidden: Count
    context: Count
    predicts: Literal["reward", "state"]


class Encoder(nn.Module):
    """A GRU over a window, started from zero. It is written out so that `for_acting` reaches it."""

    def __init__(self, shape: WorldShape) -> None:
        super().__init__()
        self.state = nn.Linear(shape.states, shape.embedding)
        self.action = nn.Linear(shape.actions, shape.embedding)
        self.reward = nn.Linear(1, shape.embedding)
        self.from_input = nn.Linear(3 * shape.embedding, 3 * shape.hidden)
        self.from_hidden = nn.Linear(shape.hidden, 3 * shape.hidden)
        self.head = nn.Linear(shape.hidden, shape.context)

    def embed(self, states: Tensor, actions: Tensor, rewards: Tensor) -> Tensor:
        parts = [self.action(actions), self.state(states), self.reward(rewards)]
        return self.from_input(torch.cat(parts, -1).relu())

    def step(self, embedded: Tensor, hidden: Tensor) -> Tensor:
        gated = 2 * hidden.shape[-1]
        gates, news = embedded.split(gated, -1)
        own_gates, own = self.from_hidden(hidden).split(gated, -1)
        reset, keep = (gates + own_gates).sigmoid().chunk(2, -1)
        candidate = (news + reset * own).tanh()
        return candidate + keep * (hidden - candidate)


class Decoder(nn.Module):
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
        parts = [self.state(state), self.action(action)]
        parts += [self.state(next_state)] if self._sees_next else []
        hidden = self.first(torch.cat([torch.cat(parts, -1).relu(), context], -1)).relu()
        return self.head(self.second(hidden).relu())


class WorldModel(nn.Module):
    """Takes raw steps, laid out as in `Experience`."""

    def __init__(self, shape: WorldShape) -> None:
        super().__init__()
        self.shape, self._sizes = shape, [shape.states, shape.actions, 1]
        self.scalers = nn.ModuleList(map(Scaler, self._sizes))
        self.encoder, self.decoder = Encoder(shape), Decoder(shape)

    def standardise(self, data: Experience) -> None:
        parts = data.states, data.actions, data.rewards[..., None]
        for scaler, values in zip(self.scalers, parts, strict=True):
            assert isinstance(scaler, Scaler)
            scaler.fit(values)

    def context(self, windows: Tensor) -> Tensor:
        """The task vector, from (n, horizon, entries)."""
        hidden = windows.new_zeros(len(windows), self.shape.hidden)
        for embedded in self.embed(windows).unbind(1):
            hidden = self.encoder.step(embedded, hidden)
        return self.encoder.head(hidden)

    def embed(self, steps: Tensor) -> Tensor:
        return self.encoder.embed(*self._scaled(steps))

    def residuals(self, context: Tensor, steps: Tensor, next_states: Tensor) -> Tensor:
        """Prediction minus truth, in standard deviations."""
        state, action, reward = self._scaled(steps)
        next_state = self.scalers[0](next_states)
        truth = reward if self.shape.predicts == "reward" else next_state
        return self.decoder(state, action, next_state, context) - truth

    def review(self, experience: Experience, device: str) -> tuple[Array, Array]:
        """Each step's task vector, and its absolute error in raw units, summed over entries."""
        std = self.scalers[-1 if self.shape.predicts == "reward" else 0].get_buffer("std")

        def run(rows: dict[str, Tensor]) -> dict[str, Tensor]:
            context = self.context(rows["windows"])
            residuals = self.residuals(context, rows["steps"], rows["next_states"])
            return {"context": context, "errors": residuals.abs() * std}

        steps = experience.rewards.shape
        arrays = {"windows": experience.windows(self.shape.horizon), **experience._asdict()}
        rows = {name: a.reshape(-1, *a.shape[len(steps) :]) for name, a in arrays.items()}
        context, errors = infer(run, rows, device).values()
        return context.reshape(*steps, -1), errors.sum(-1).reshape(steps)

    def _scaled(self, steps: Tensor) -> list[Tensor]:
        parts = steps.split(self._sizes, -1)
        return [scaler(part) for scaler, part in zip(self.scalers, parts, strict=True)]
