"""MULTIPOLAR as it acts, and its loading from a checkpoint."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor

from hrleval import checkpoints
from hrleval.agents.multipolar.config import METHOD, MultipolarDesign
from hrleval.agents.multipolar.networks import (
    ActionVectors,
    MultipolarActor,
    flattened,
    normalised,
    unflattened,
)
from hrleval.agents.multipolar.sources import PackedSources, Sources
from hrleval.errors import UserError
from hrleval.nn.networks import bounded_std, for_acting, infer, with_weights
from hrleval.protocols import Agent, AgentContext, Columns, Episode
from hrleval.streams import Streams
from hrleval.trees import Array, Tree, zeros_for


class MultipolarAgent(Agent):
    """Asks each source for its action, and acts on their weighted mean plus its own correction.

    `moments` are the mean and standard deviation by which observations are normalised, if they are.
    """

    def __init__(
        self,
        actor: MultipolarActor,
        sources: Sources,
        moments: tuple[Array, Array] | None,
        context: AgentContext,
        deterministic: bool,
    ) -> None:
        self._actor, self._sources, self._moments = actor.to(context.device), sources, moments
        self._auxiliary = for_acting(actor.auxiliary, context.device)
        self._actions, self._device = ActionVectors(context.action_space), context.device
        self._streams = None if deterministic else Streams("policy", context.num_slots)
        self._outputs = np.zeros((context.num_slots, actor.design.actions), np.float32)
        if moments:
            blank = zeros_for(context.observation_space, 1)
            self.observation_scale = unflattened(moments[1], blank)

    def reset(self, slots: Array, episodes: Sequence[Episode]) -> None:
        """Reset the sources, and seed these slots' sampling from their episodes."""
        self._sources.reset(slots, episodes)
        if self._streams:
            self._streams.reset(slots, episodes)

    def act(self, slots: Array, observation: Tree) -> Array:
        """Choose an action for each slot. The sources see the observation unnormalised."""
        own = flattened(observation)
        inputs = {
            "own": normalised(own, *self._moments) if self._moments else own,
            "advice": self._sources.advice(slots, observation),
        }
        return self._actions.decode(self._choose(slots, infer(self._policy, inputs, self._device)))

    def observe(self, slots: Array, action: Array, reward: Array) -> None:
        """Tell the sources what was executed, which need not be what they advised."""
        self._sources.observe(slots, action, reward)

    def diagnostics(self, slots: Array) -> Columns:
        """For discrete actions, `policy` is the chance of each, as (slots, actions)."""
        return {"policy": softmax(self._outputs[slots], axis=1)} if self._actions.discrete else {}

    def _policy(self, inputs: Mapping[str, Tensor]) -> Tensor:
        return self._actor.aggregate(self._auxiliary(inputs["own"]), inputs["advice"])

    def _choose(self, slots: Array, output: Array) -> Array:
        if self._actions.discrete:
            self._outputs[slots] = output
            return self._streams.categorical(slots, output) if self._streams else output.argmax(1)
        action, log_std = np.split(output, 2, axis=1)
        if self._streams:
            action = action + bounded_std(log_std) * self._streams.normal(slots, action.shape[1:])
        return np.tanh(action) if self._actor.design.algorithm == "sac" else action


def load_agent(path: Path, context: AgentContext, deterministic: bool) -> MultipolarAgent:
    """Rebuild the agent and its sources from a checkpoint that fits this environment."""
    design = MultipolarDesign.of(checkpoints.read_header(path, METHOD), path)
    _check_fit(design, context)
    tensors = checkpoints.read_tensors(path)
    with checkpoints.expecting(path, "a whole MULTIPOLAR agent"):
        actor = with_weights(lambda: MultipolarActor(design), checkpoints.under(tensors, "actor"))
    moments = _moments(tensors.get("moments"), design, path) if design.normalised else None
    sources = Sources(PackedSources(design.sources, tensors), context)
    return MultipolarAgent(actor, sources, moments, context, deterministic)


def _moments(stored: Tensor | None, design: MultipolarDesign, path: Path) -> tuple[Array, Array]:
    if stored is None or stored.shape != (2, design.observations):
        raise UserError(f"checkpoint '{path}' lacks the statistics of its observations")
    mean, std = stored.to(torch.float64).numpy()
    return mean, std


def _check_fit(design: MultipolarDesign, context: AgentContext) -> None:
    actions = ActionVectors(context.action_space)
    observations = flattened(zeros_for(context.observation_space, 1)).shape[1]
    own = _shape(design.observations, design.actions, design.discrete)
    if own != (given := _shape(observations, actions.size, actions.discrete)):
        raise UserError(f"the agent has {own}, but {context.env_name} has {given}")


def _shape(observations: int, actions: int, discrete: bool) -> str:
    kind = "discrete" if discrete else "continuous"
    return f"{observations} observations and {actions} {kind} actions"
