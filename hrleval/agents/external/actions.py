"""From what a policy returns to actions that the environment can execute."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from hrleval.agents.rebuilt import ambiguous_scale
from hrleval.agents.stages import like
from hrleval.agents.vectors import Bounds
from hrleval.errors import UserError, unknown
from hrleval.protocols import AgentContext
from hrleval.protocols.gradients import PolicyOutput
from hrleval.streams import Streams
from hrleval.trees import Array

_ACTION_NAMES = ("action", "actions")


def by_name(outputs: Any, out_keys: Sequence[Any] = ()) -> Mapping[Any, Any]:
    """Return a policy's outputs under their names or, where they have none, their positions.

    `out_keys` are the names that a TorchRL module gives to the entries of its tuple.
    """
    if hasattr(outputs, "_asdict"):
        return dict(outputs._asdict())
    if isinstance(outputs, Mapping):
        return outputs
    several = outputs if isinstance(outputs, tuple) else (outputs,)
    if len(out_keys) != len(several):
        return {str(position): output for position, output in enumerate(several)}
    names = [key if isinstance(key, str) else ".".join(key) for key in out_keys]
    return dict(zip(names, several, strict=True))


def as_array(output: Any) -> Array:
    """Return one output's numbers, in an array that the policy cannot change later."""
    if isinstance(output, torch.Tensor):
        output = (output.float() if output.dtype == torch.bfloat16 else output).numpy(force=True)
    array = np.array(output)
    if array.dtype.kind not in "biuf":
        raise UserError(f"the policy returned a {type(output).__name__}, not numbers")
    return array


def with_rows(count: int, output: Array) -> Array:
    """Return `output` if it has a row for each of `count` observations, and refuse it if not."""
    if output.shape[:1] != (count,):
        raise UserError(
            f"the policy returned shape {output.shape} for {count} observations, not a row for "
            "each; if it is a function of one observation, set agent.batched=false"
        )
    return output


class Decoder:
    """Finds the action among a policy's outputs, checks it, and chooses among logits.

    With `sample`, logits are sampled from. With `rescale`, the policy acts in [-1, 1].
    """

    def __init__(self, context: AgentContext, sample: bool, clip: bool, rescale: bool) -> None:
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
        self._is_continuous = np.issubdtype(self._space.dtype, np.floating)
        is_bounded = self._is_continuous and np.isfinite([self._low, self._high]).all()
        self.has_other_bounds = bool(is_bounded and ((self._low != -1) | (self._high != 1)).any())
        """Whether an action in [-1, 1] would be another one if it were scaled to the bounds."""
        self._bounds: Bounds | None = None
        if rescale:
            if not (is_bounded and isinstance(self._space, spaces.Box)):
                raise UserError(
                    f"agent.rescale=true needs continuous actions with bounds, but "
                    f"{self._env_name} takes {self._space}"
                )
            self._bounds = Bounds(self._space)

    def find(
        self, outputs: Mapping[Any, Any], choice: int | str | None, rows: int | None, first: bool
    ) -> Any:
        """Return the name of the output that is the action, or its logits.

        `choice` is the user's, and `rows` the size of the batch if there is a batch axis. With
        `first`, an unnamed action is the first output, as in runs stored with `revision=1`.
        """
        names = list(outputs.keys())
        if isinstance(choice, int) and choice < len(names):
            return names[choice]
        if choice is not None:
            if choice not in names:
                raise unknown("agent.output", str(choice), map(str, names))
            return choice
        for name in _ACTION_NAMES:
            if name in names:
                return name
        if first or len(names) == 1:
            return names[0]
        fitting = [name for name in names if self._could_be_action(outputs[name], rows)]
        if len(fitting) > 1:
            raise UserError(
                f"the policy has several outputs that could be the action "
                f"({', '.join(map(str, fitting))}), and none is named 'action'; choose one by its "
                f"name or its position from 0, as in agent.output={fitting[-1]}"
            )
        return (fitting or names)[0]

    def _could_be_action(self, output: Any, rows: int | None) -> bool:
        if isinstance(output, tuple | Mapping):  # A recurrent state, or a table of extras.
            return False
        try:
            array = as_array(output)
            array = array[None] if rows is None else with_rows(rows, array)
            if not self._is_action(array.shape[1:]):
                return self._is_logits(array.shape[1:])
            if not self._is_continuous:
                self._whole(array.reshape(len(array), *self._shape))
        except ValueError:
            return False
        return True

    def ambiguous_scale(self) -> UserError:
        """Return the error for a policy that ends in tanh, where the bounds are not [-1, 1]."""
        return ambiguous_scale(self._env_name, self._space)

    def __call__(self, slots: Array, output: Array, is_sampled: bool = False) -> Array:
        """Return the actions (len(slots), *shape). `is_sampled` says that the policy samples."""
        shape = output.shape[1:]
        if not self._is_action(shape):
            if self._choices is None or not self._is_logits(shape):
                raise self._misfit(shape)
            return self._choose(slots, output, self._choices)
        if self._sample and not is_sampled:
            raise UserError(
                "agent.deterministic=false, but the policy returns actions, not logits to sample; "
                "give it a parameter named deterministic"
            )
        if self._bounds is not None:
            output = self._bounds.from_unit(output.reshape(len(slots), -1))
        action = output.reshape(len(slots), *self._shape)
        if self._is_continuous:
            return self._clipped(action.astype(self._space.dtype))
        return self._whole(action)

    def before_choosing(self, output: Any) -> PolicyOutput:
        """Return the mean actions or the logits in an output (n, ...), with their gradients."""
        if not (isinstance(output, torch.Tensor) and output.requires_grad):
            raise UserError(
                "the policy's output has no gradient; return the mean action or the logits as a "
                "tensor, without argmax, detach or torch.no_grad"
            )
        flat = output.reshape(len(output), -1).float()
        if self._choices is not None and self._is_logits(tuple(output.shape[1:])):
            return PolicyOutput(logits=flat.split(self._choices.ravel().tolist(), dim=1))
        if self._bounds is not None:
            flat = like(flat, self._bounds.centre) + like(flat, self._bounds.reach) * flat
        return PolicyOutput(actions=flat)

    def _is_action(self, shape: tuple[int, ...]) -> bool:
        return shape == self._shape or math.prod(shape) == math.prod(self._shape) == 1

    def _is_logits(self, shape: tuple[int, ...]) -> bool:
        return self._choices is not None and shape == (self._choices.sum(),)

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
