"""The running agent for every policy that is rebuilt from another library's weights.

An observation passes through a `Pipeline` and the `RebuiltPolicy`. An `ActionChooser` then turns
the outputs into an action.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import torch
from gymnasium import Space
from torch import Tensor

from hrleval.agents.layers import Layer, Recurrent
from hrleval.agents.stages import Pipeline, like
from hrleval.errors import UserError
from hrleval.nn.networks import infer
from hrleval.protocols import Agent, AgentContext, Episode
from hrleval.protocols.gradients import DifferentiablePolicy, PolicyOutput
from hrleval.streams import Streams
from hrleval.trees import Array, Tree, zeros_for

Outputs: TypeAlias = Mapping[str, Array]
Range: TypeAlias = tuple[Array, Array]


@dataclass(frozen=True)
class RebuiltPolicy:
    """The feature extractor, an optional memory, the hidden layers and the head, in that order."""

    features: Layer
    hidden: Layer
    head: Layer
    recurrent: Recurrent | None = None
    squashed: bool = False
    """Whether tanh maps the head, after any noise, onto the range of the actions."""
    log_std: Layer | None = None
    """Of Gaussian actions, from the last hidden layer."""
    sde_std: Tensor | None = None
    """Of the entries of gSDE's exploration matrix: (last hidden layer, actions or 1)."""

    def __call__(
        self, inputs: dict[str, Any], sampling: bool, remember: bool = True
    ) -> dict[str, Tensor]:
        """The `head` (n, outputs), which is a mean, logits or action values.

        `inputs` holds the `observation`, and the memory's `keys` if there is one. For sampling it
        also gives `log_std` (n, actions), or under gSDE the last hidden layer, as `latent`. Without
        `remember`, the memory is read but left as it was.
        """
        outputs = {}
        value = self.features(inputs["observation"])
        if self.recurrent:
            value = self.recurrent(value, inputs["keys"], remember)
        latent = self.hidden(value)
        outputs["head"] = self.head(latent)
        if sampling and self.log_std:
            outputs["log_std"] = self.log_std(latent)
        if sampling and self.sde_std is not None:
            outputs["latent"] = latent
        return outputs


class ActionChooser:
    """Turns a policy's outputs into actions (n, size). Without streams, nothing is sampled."""

    def __init__(self, streams: Streams | None) -> None:
        self._streams = streams

    def __call__(self, slots: Array, outputs: Outputs) -> Array:
        raise NotImplementedError

    def reset(self, slots: Array, episodes: Sequence[Episode]) -> None:
        """Start these episodes: seed their random streams, and forget the slots' past."""
        if self._streams:
            self._streams.reset(slots, episodes)

    def before_choosing(self, head: Tensor) -> PolicyOutput:
        """The mean actions or the logits that a head (n, outputs) stands for, with gradients."""
        return PolicyOutput(logits=[head])


class Gaussian(ActionChooser):
    """The mean plus noise, which tanh may squash onto `span`, and which may be clipped to `limits`.

    Each of the two is the lowest and the highest value (size,) of the actions.
    """

    def __init__(self, streams: Streams | None, span: Range | None, limits: Range | None) -> None:
        super().__init__(streams)
        self._span, self._limits = span, limits

    def __call__(self, slots: Array, outputs: Outputs) -> Array:
        action = outputs["head"]
        if self._streams:
            action = action + self._noise(self._streams, slots, outputs)
        if self._span:
            low, high = self._span
            action = low + 0.5 * (np.tanh(action) + 1.0) * (high - low)
        if self._limits:
            low, high = self._limits
            action = np.minimum(np.maximum(action, low), high)
        return action

    def before_choosing(self, head: Tensor) -> PolicyOutput:
        if not self._span:
            return PolicyOutput(actions=head)
        low, high = (like(head, end) for end in self._span)
        return PolicyOutput(actions=low + 0.5 * (head.tanh() + 1.0) * (high - low))

    def _noise(self, streams: Streams, slots: Array, outputs: Outputs) -> Array:
        return np.exp(outputs["log_std"]) * streams.normal(slots, outputs["head"].shape[1:])


def ambiguous_scale(env_name: str, space: Space[Any]) -> UserError:
    """Return the error for a policy that ends in tanh, where the bounds are not [-1, 1]."""
    return UserError(
        f"the policy ends in tanh, so it acts in [-1, 1], but {env_name} takes {space}. Set "
        "agent.rescale=true if its trainer scaled that range to the bounds (as SAC and TD3 do), "
        "or agent.rescale=false if the environment got it as it is"
    )


class Categorical(ActionChooser):
    """One choice for each discrete action, from that action's stretch of the logits."""

    def __init__(self, streams: Streams | None, sizes: list[int]) -> None:
        super().__init__(streams)
        ends = np.cumsum(sizes).tolist()
        self._runs = [slice(end - size, end) for size, end in zip(sizes, ends, strict=True)]

    def __call__(self, slots: Array, outputs: Outputs) -> Array:
        runs = [outputs["head"][:, run] for run in self._runs]
        if self._streams:
            return np.stack([self._streams.categorical(slots, run) for run in runs], axis=1)
        return np.stack([run.argmax(axis=1) for run in runs], axis=1)

    def before_choosing(self, head: Tensor) -> PolicyOutput:
        return PolicyOutput(logits=[head[:, run] for run in self._runs])


class RebuiltAgent(Agent):
    """Preprocesses as in training, runs the rebuilt policy, and turns its outputs into actions."""

    def __init__(
        self,
        preprocess: Pipeline,
        policy: RebuiltPolicy,
        choose: ActionChooser,
        context: AgentContext,
        deterministic: bool,
    ) -> None:
        self._preprocess, self._policy, self._choose = preprocess, policy, choose
        self._action_space, self._device = context.action_space, context.device
        self._memory = policy.recurrent.memory if policy.recurrent else None
        self._network = partial(policy, sampling=not deterministic)
        # Weights that do not fit each other show here, rather than in the first episode.
        self._decide(np.arange(1), zeros_for(preprocess.space, 1))

    def reset(self, slots: Array, episodes: Sequence[Episode]) -> None:
        self._preprocess.reset(slots)
        self._choose.reset(slots, episodes)
        if self._memory is not None:
            self._memory.clear(slots)

    def act(self, slots: Array, observation: Tree) -> Array:
        action = self._decide(slots, self._preprocess(slots, observation))
        self._preprocess.remember(slots, action)
        return action

    def differentiable_policy(self) -> DifferentiablePolicy:
        """Return the next decision as a torch function of the raw observation."""

        def forward(slots: Array, observation: Tree) -> PolicyOutput:
            inputs = {"observation": self._preprocess.peek(slots, observation)}
            if self._memory is not None:
                inputs["keys"] = torch.tensor(self._memory.keys(slots), device=self._device)
            outputs = self._policy(inputs, sampling=False, remember=False)
            return self._choose.before_choosing(outputs["head"])

        return DifferentiablePolicy(forward, self._device)

    def _decide(self, slots: Array, observation: Tree) -> Array:
        inputs = {"observation": observation}
        if self._memory is not None:
            inputs["keys"] = self._memory.keys(slots)
        outputs = infer(self._network, inputs, self._device)
        space = self._action_space
        action = self._choose(slots, outputs).reshape(len(slots), *(space.shape or ()))
        return action.astype(space.dtype, copy=False)
