"""From what a policy returns to actions that the environment can execute."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from hrleval.errors import UserError, unknown
from hrleval.protocols import AgentContext
from hrleval.streams import Streams
from hrleval.trees import Array

_ACTION_NAMES = ("action", "actions")


def select(outputs: Any, choice: int | str | None) -> Array:
    """One of a policy's outputs, as an array."""
    if hasattr(outputs, "_asdict"):
        outputs = outputs._asdict()
    if not isinstance(outputs, Mapping):
        several = outputs if isinstance(outputs, tuple) else (outputs,)
        outputs = {str(position): output for position, output in enumerate(several)}
    names = list(outputs)
    if choice is None:
        choice = next((name for name in _ACTION_NAMES if name in outputs), 0)
    if isinstance(choice, int) and choice < len(names):
        choice = names[choice]
    if choice not in outputs:
        raise unknown("agent.output", str(choice), map(str, names))

    output = outputs[choice]
    array = output.numpy(force=True) if isinstance(output, torch.Tensor) else np.asarray(output)
    if array.dtype.kind not in "biuf":
        raise UserError(f"the policy returned a {type(output).__name__}, not numbers")
    return array


class Decoder:
    """Checks a batch of outputs against the action space, and chooses among logits."""

    def __init__(self, context: AgentContext, sample: bool, clip: bool) -> None:
        self.streams = Streams("policy", context.num_slots)
        self._space, self._env_name = context.action_space, context.env_name
        self._shape = self._space.shape or ()
        self._sample, self._clip = sample, clip
        self._choices: Array | None = None
        match self._space:
            case spaces.Box():
                self._low, self._high = self._space.low, self._space.high
            case spaces.MultiBinary():
                self._low, self._high = np.array(0), np.array(1)
            case spaces.Discrete() | spaces.MultiDiscrete():
                is_one = isinstance(self._space, spaces.Discrete)
                self._choices = np.asarray(getattr(self._space, "n" if is_one else "nvec"))
                self._low = np.asarray(self._space.start)
                self._high = self._low + self._choices - 1
            case _:
                raise UserError(f"external agents cannot act on {self._space}")

    def __call__(self, slots: Array, output: Array) -> Array:
        shape = output.shape[1:]
        is_action = shape == self._shape or math.prod(shape) == math.prod(self._shape) == 1
        if not is_action:
            if self._choices is None or shape != (self._choices.sum(),):
                raise self._misfit(shape)
            return self._choose(slots, output, self._choices)
        if self._sample:
            raise UserError(
                "agent.deterministic=false, but the policy returns actions, not logits to sample; "
                "give it a parameter named deterministic"
            )
        action = output.reshape(len(slots), *self._shape)
        if np.issubdtype(self._space.dtype, np.floating):
            return self._clipped(action.astype(self._space.dtype))
        return self._whole(action)

    def _clipped(self, action: Array) -> Array:
        if not self._clip:
            return action
        # What is not finite stays so, and ends its episode as an error.
        return np.where(np.isfinite(action), action.clip(self._low, self._high), action)

    def _whole(self, action: Array) -> Array:
        valid = (self._low <= action) & (action <= self._high) & (action % 1 == 0)
        if not valid.all():
            raise UserError(
                f"the policy returned {action[~valid][0]:g}, which is no action of {self._space}; "
                "if it has several outputs, choose one with agent.output"
            )
        return action.astype(self._space.dtype)

    def _choose(self, slots: Array, logits: Array, choices: Array) -> Array:
        if np.isnan(logits).any():
            raise UserError("the policy returned logits that are not numbers (NaN)")
        picks = [
            self.streams.categorical(slots, part) if self._sample else part.argmax(axis=1)
            for part in np.split(logits, choices.cumsum()[:-1], axis=1)
        ]
        action = np.stack(picks, axis=1).reshape(len(slots), *self._shape)
        return (self._low + action).astype(self._space.dtype)

    def _misfit(self, shape: tuple[int, ...]) -> UserError:
        logits = "" if self._choices is None else f" or logits of shape ({self._choices.sum()},)"
        return UserError(
            f"the policy returns shape {shape} for an observation, but {self._env_name} takes "
            f"actions of shape {self._shape}{logits}: {self._space}"
        )
