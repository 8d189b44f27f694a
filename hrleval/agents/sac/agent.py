"""A flat policy: its checkpoint, and how it acts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces

from hrleval import checkpoints
from hrleval.agents.hsd3 import original
from hrleval.agents.sac.config import METHOD
from hrleval.agents.vectors import WHOLE, Bounds, action_scaler, flat_parts, part_sizes
from hrleval.errors import UserError
from hrleval.nn.networks import (
    Architecture,
    Network,
    bounded_std,
    for_acting,
    infer,
    on_device,
    restore,
)
from hrleval.protocols import Agent, AgentContext, Episode
from hrleval.protocols.gradients import DifferentiablePolicy, PolicyOutput
from hrleval.settings import to_config
from hrleval.streams import Streams
from hrleval.trees import Array, Namespace, Tree

FOR_HIERARCHIES = "goal_features"
"""The part of the benchmark's observation that a flat policy does not read."""


@dataclass(frozen=True)
class SacPolicy:
    """A flat policy. Its network gives the means, then the log stds, of the action before tanh."""

    network: Network
    parts: Mapping[str, int]
    """The size of each part of the observation that it reads, in the order of its input."""

    def read(self, observation: Tree, xp: Namespace = np) -> Array:
        """Join the parts of a batch of observations into the network's input, (rows, inputs)."""
        parts = flat_parts(observation)
        return xp.concatenate([parts[key] for key in self.parts], axis=1, dtype=np.float32)

    def save(self, path: Path, **labels: Any) -> None:
        """Write a checkpoint; `labels` are the rest of its header."""
        architecture = to_config({"network": self.network.architecture, "parts": self.parts})
        header = checkpoints.Header(method=METHOD, architecture=architecture, **labels)
        checkpoints.save(path, header, self.network.state_dict())

    @staticmethod
    def load(path: Path, observation_space: Space[Any]) -> "SacPolicy":
        """Load a checkpoint of hrleval's, or one of the original HSD-3 code's.

        The original's files do not name their inputs. Its policies read the task's parts of the
        observation, and then the robot's.
        """
        if not checkpoints.is_safetensors(path):
            sizes = readable_parts(observation_space)
            parts = {key: sizes[key] for key in sorted(sizes, key=lambda key: key == WHOLE)}
            return SacPolicy(original.read_networks(path, METHOD)["policy"], parts)
        architecture = checkpoints.read_header(path, METHOD).architecture
        with checkpoints.expecting(path, "a whole SAC agent"):
            shape = Architecture(**architecture["network"])
            parts = {key: int(size) for key, size in architecture["parts"].items()}
            return SacPolicy(restore(shape, checkpoints.read_tensors(path)), parts)


def readable_parts(observation_space: Space[Any]) -> dict[str, int]:
    """The size of each part of the observation that a flat policy reads, in alphabetical order."""
    sizes = part_sizes(observation_space)
    return {key: sizes[key] for key in sorted(sizes) if key != FOR_HIERARCHIES}


class SacAgent(Agent):
    """Acts with the tanh of its policy's mean, or of a sample."""

    def __init__(self, policy: SacPolicy, context: AgentContext, deterministic: bool) -> None:
        self._xp, self._scale = context.xp, action_scaler(context.action_space, context.xp)
        self._action_space: Any = context.action_space
        _check_fit(policy, context)
        self._policy, self._deterministic, self._device = policy, deterministic, context.device
        self._network = for_acting(policy.network, context.device)
        self._streams = Streams("policy", context.num_slots, context.xp)

    def reset(self, slots: Array, episodes: Sequence[Episode]) -> None:
        """Seed these slots' sampling from their episodes."""
        self._streams.reset(slots, episodes)

    def act(self, slots: Array, observation: Tree) -> Array:
        """Choose an action for each slot, between the environment's bounds."""
        xp = self._xp
        output = infer(self._network, self._policy.read(observation, xp), self._device)
        size = output.shape[1] // 2
        action, log_std = output[:, :size], output[:, size:]
        if not self._deterministic:
            action = action + bounded_std(log_std, xp) * self._streams.normal(slots, (size,))
        return self._scale(xp.tanh(action))

    def differentiable_policy(self) -> DifferentiablePolicy:
        """The mean action as a torch function of the observation, for `obs_attack`."""
        bounds = Bounds(self._action_space)
        centre, reach = (
            on_device(bounds.centre, self._device),
            on_device(bounds.reach, self._device),
        )

        def forward(slots: Array, observation: Tree) -> PolicyOutput:
            parts = flat_parts(observation)
            inputs = torch.cat([torch.as_tensor(parts[k]).float() for k in self._policy.parts], 1)
            mean, _ = self._network(inputs).chunk(2, dim=1)
            return PolicyOutput(actions=centre + reach * mean.tanh())

        return DifferentiablePolicy(forward, self._device)


def _check_fit(policy: SacPolicy, context: AgentContext) -> None:
    shape, observed = policy.network.architecture, readable_parts(context.observation_space)
    actions = spaces.flatdim(context.action_space)
    needed = sum(observed.values()), 2 * actions
    if policy.parts != observed or (shape.inputs, shape.outputs) != needed:
        raise UserError(
            f"the policy reads {shape.inputs} numbers from {', '.join(policy.parts)} and has "
            f"{shape.outputs // 2} actions, but this environment gives {observed} and takes "
            f"{actions}; is it for another robot or task?"
        )
