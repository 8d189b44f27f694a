"""Meta-DT as it acts: at each step it infers the task, and asks the transformer for an action."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from gymnasium import Space, spaces

from hrleval.agents.meta_dt.cache import ContextCache, TokenCache, frozen_copy
from hrleval.agents.meta_dt.loading import MetaDtModel
from hrleval.agents.meta_dt.transformer import Stretch
from hrleval.agents.meta_dt.world_model import Experience, prompt_scores
from hrleval.agents.vectors import Bounds
from hrleval.errors import UserError
from hrleval.nn.networks import on_device
from hrleval.protocols import Agent, AgentContext, Columns, Episode
from hrleval.protocols.families import TASK, Adaptive, ReportsEpisodeMetrics, Round
from hrleval.streams import Streams
from hrleval.trees import Array, tree_map

if TYPE_CHECKING:
    from hrleval.agents.meta_dt import MetaDt


class MetaDtAgent(Agent, Adaptive, ReportsEpisodeMetrics):
    """Its history holds the action that was executed and the reward that it was told.

    Under a perturbation, those may differ from the action that it chose and the task's own reward.
    """

    def __init__(self, model: MetaDtModel, settings: "MetaDt", context: AgentContext) -> None:
        _check_fit(model, context)
        self._settings, self._targets, self._device = settings, model.targets, context.device
        self._shape, self._horizon = model.transformer.shape, model.world.shape.horizon
        self._has_context = model.context and settings.context
        self._bounds = bounds_of(context.action_space)
        self._world = frozen_copy(model.world, context.device)
        self._transformer = frozen_copy(model.transformer, context.device)
        self.observation_scale = model.transformer.scaler.std.numpy()

        count, entries = context.num_slots, self._shape.states + self._shape.actions + 1
        self._contexts = ContextCache(self._world, count, context.device)
        self._windows = TokenCache(self._transformer, count, context.device)
        self._streams = Streams("policy", count)
        self._steps = np.zeros((count, 1 + self._shape.steps, entries), np.float32)
        """Each slot's episode so far, after a step of zeros."""
        self._time = np.zeros(count, np.int64)
        self._target, self._to_go = np.zeros((2, count))

    def reset(self, slots: Array, episodes: Sequence[Episode]) -> None:
        """Start new histories and targets, with a prompt where the episode has earlier rounds."""
        self._time[slots] = 0
        self._target[slots] = self._to_go[slots] = [self._target_for(e) for e in episodes]
        self._streams.reset(slots, episodes)
        self._contexts.clear(slots)
        self._windows.clear(slots)
        if self._settings.prompt != "none":
            self._prompt(slots, episodes)

    @torch.inference_mode()
    def act(self, slots: Array, observation: Array) -> Array:
        """Choose actions (slots, actions) for observations (slots, states)."""
        time, states = self._time[slots, None], self._shape.states
        if time.max() >= self._shape.steps:
            raise UserError(
                f"this checkpoint knows episodes of {self._shape.steps} steps; "
                f"set max_steps={self._shape.steps}"
            )
        self._steps[slots, 1 + time[:, 0], :states] = observation
        previous = self._steps[slots, time[:, 0]]
        # The action token is the previous step's, so it has that step's time and comes first.
        parts = {
            "returns": self._to_go[slots, None],
            "states": observation,
            "actions": self._bounds.to_unit(previous[:, states:-1]),
            "times": np.maximum(time - [0, 0, 1], 0),
            "context": self._context(slots, previous),
        }
        one_step = on_device({name: part[:, None] for name, part in parts.items()}, self._device)
        context = one_step.pop("context")
        tokens = self._transformer.history_tokens(Stretch(**one_step), context)
        output = self._windows.advance(slots, tokens.roll(1, 1))
        return self._bounds.from_unit(np.tanh(output.cpu().numpy()))

    def observe(self, slots: Array, action: Array, reward: Array) -> None:
        """Record the step's action and reward, and take the reward off the return to aim for."""
        self._time[slots] += 1
        outcome = np.column_stack([action, reward])
        self._steps[slots, self._time[slots], self._shape.states :] = outcome
        if self._settings.count_down:
            self._to_go[slots] -= reward

    def memory(self, slot: int, last_observation: Array) -> Experience:
        """The slot's finished episode, from which later rounds take their prompts."""
        steps = self._steps[slot, 1 : 1 + self._time[slot]].copy()
        next_states = np.vstack([steps[1:, : self._shape.states], last_observation])
        return Experience(steps, next_states.astype(np.float32))

    def episode_metrics(self, slots: Array) -> Columns:
        """The return that each episode aimed for, and where that target came from."""
        source = self._settings.target if isinstance(self._settings.target, str) else "given"
        return {"target": self._target[slots], "target_from": np.full(len(slots), source)}

    def _context(self, slots: Array, last_steps: Array) -> Array:
        if self._has_context:
            return self._contexts.advance(slots, last_steps)
        return np.zeros((len(slots), self._shape.context))

    def _target_for(self, episode: Episode) -> float:
        target, task = self._settings.target, episode.labels.get(TASK)
        if not isinstance(target, str):
            return target
        if target == "training":
            return self._targets.training
        if task not in self._targets.best:
            raise UserError(
                f"target=privileged needs data from the task itself, and '{task}' was not among "
                "this checkpoint's; use target=training, or a number"
            )
        return self._targets.best[task]

    @torch.inference_mode()
    def _prompt(self, slots: Array, episodes: Sequence[Episode]) -> None:
        """Give a prompt to each slot that remembers a round long enough to take one from."""
        shortest, prompts = self._horizon + self._shape.prompt_steps, {}
        for slot, episode in zip(slots.tolist(), episodes, strict=True):
            if not isinstance(episode, Round):
                continue
            if not self._shape.prompt_steps:
                raise UserError(
                    "this checkpoint was trained without prompts; set agent.prompt=none"
                )
            if pool := [memory for memory in episode.memories if len(memory.steps) >= shortest]:
                prompts[slot] = self._choose_prompt(np.array([slot]), pool)
        if prompts:
            stacked = tree_map(lambda *parts: np.stack(parts), *prompts.values())
            steps = Stretch(**on_device(stacked, self._device))
            self._windows.prompt(np.array(list(prompts)), self._transformer.prompt_tokens(steps))

    def _choose_prompt(self, slot: Array, pool: Sequence[Experience]) -> dict[str, Array]:
        """The fields of a `Stretch` of a good round that the world model predicted badly."""
        best = sorted(pool, key=lambda memory: -memory.returns)[: self._settings.candidates]
        which, where = self._streams.uniform(slot, (2,))[0]
        source, length = best[int(which * len(best))], self._shape.prompt_steps
        _, errors = self._world.review(source, self._device)
        scores = prompt_scores(errors, self._horizon, length)
        if self._settings.prompt == "largest":
            start = scores.argmax()
        else:
            start = (scores.cumsum() > where * scores.sum()).argmax()
        times = start + np.arange(length)
        return {
            "returns": source.returns_to_go[times, None],
            "states": source.states[times],
            "actions": self._bounds.to_unit(source.actions)[times],
            "times": times[:, None],
        }


def _check_fit(model: MetaDtModel, context: AgentContext) -> None:
    shape = model.transformer.shape
    observed, acted = context.observation_space, context.action_space
    sizes = [space.shape if isinstance(space, spaces.Box) else None for space in (observed, acted)]
    if sizes != [(shape.states,), (shape.actions,)]:
        raise UserError(
            f"this Meta-DT checkpoint observes {shape.states} numbers and acts with "
            f"{shape.actions}, but {context.env_name} has {observed} and {acted}"
        )


def bounds_of(space: Space[Any]) -> Bounds:
    """The bounds of an action space. Meta-DT refuses any space but a bounded vector."""
    if not (isinstance(space, spaces.Box) and space.is_bounded() and len(space.shape) == 1):
        raise UserError(f"Meta-DT needs a bounded vector of actions, not {space}")
    return Bounds(space)
