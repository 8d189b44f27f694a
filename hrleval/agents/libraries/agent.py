"""Makes the running agent for an `Actor`: its preprocessing, its network and its actions."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor
from torch.nn import functional

from hrleval.agents import stages
from hrleval.agents.layers import ACTIVATIONS, Gru, Layer, Lstm, Recurrent, Weights, chain
from hrleval.agents.libraries.actor import Actor, PolicyNoise
from hrleval.agents.normalization import Moments
from hrleval.agents.rebuilt import (
    ActionChooser,
    Categorical,
    Gaussian,
    Outputs,
    Range,
    RebuiltAgent,
    RebuiltPolicy,
    ambiguous_scale,
)
from hrleval.agents.vectors import Bounds
from hrleval.errors import UserError, unknown
from hrleval.io.pickles import reading
from hrleval.protocols import Agent, AgentContext
from hrleval.protocols.gradients import PolicyOutput
from hrleval.streams import Streams
from hrleval.trees import Array

if TYPE_CHECKING:
    from hrleval.agents.libraries import LibraryCheckpoint

_FLAX_LAYER_NORM_EPSILON = 1e-6
_BRAX_MIN_STD = 0.001
_ATARI_PICTURE = (84, 84, 1)


def build(actor: Actor, settings: "LibraryCheckpoint", context: AgentContext) -> Agent:
    """Return the agent, or refuse an environment whose observations or actions do not fit it."""
    preprocess = _preprocessing(actor, context)
    choose = _chooser(actor, settings, context)
    with reading(settings.checkpoint, "checkpoint"):
        policy = _policy(actor, settings, context)
        agent = RebuiltAgent(preprocess, policy, choose, context, settings.deterministic)
    if actor.statistics:
        agent.observation_scale = preprocess.scale(context.observation_space)
    return agent


# Observations.


def _preprocessing(actor: Actor, context: AgentContext) -> stages.Pipeline:
    space = context.observation_space
    pipeline = stages.Pipeline(space)
    if actor.convolutions:
        if not (isinstance(space, spaces.Box) and space.shape == _ATARI_PICTURE):
            raise UserError(
                f"the agent plays Atari from grey pictures {_ATARI_PICTURE}, but "
                f"{context.env_name} gives {stages.describe(space)}"
            )
        pipeline.append(stages.RepeatedFrameStack(space, context.num_slots, actor.inputs, "last"))
        pipeline.append(stages.ChannelsFirst(pipeline.space))  # type: ignore[arg-type]
        return pipeline

    used = _used_entries(actor, space, context) if isinstance(space, spaces.Dict) else space
    are_boxes = all(isinstance(part, spaces.Box) for part in stages.entries(used).values())
    if not are_boxes or spaces.flatdim(used) != actor.inputs:
        raise UserError(
            f"the agent observes {actor.inputs} numbers, but {context.env_name} gives "
            f"{stages.describe(used)}{stages.named_terms(used)}; evaluate it on the environment "
            "that it was trained on"
        )
    if len(used.shape or ()) != 1:
        pipeline.append(stages.Flatten(used))  # type: ignore[arg-type]
    if actor.statistics:
        pipeline.append(stages.Normalize(_moments(actor)))
    return pipeline


def _used_entries(actor: Actor, space: spaces.Dict, context: AgentContext) -> spaces.Dict:
    keys = actor.observation_keys or (list(space) if len(space) == 1 else None)
    if keys is None:
        raise UserError(
            f"the checkpoint does not say which entries of {context.env_name}'s observation it "
            f"reads: {stages.describe(space)}; list them in order, as agent.observation_keys=[A,B]"
        )
    for key in keys:
        if key not in space.spaces:
            raise UserError(f"{unknown('observation', key, space)}; see agent.observation_keys")
    return spaces.Dict([(key, space[key]) for key in keys])


def _moments(actor: Actor) -> Moments:
    """The statistics of the policy's input. Brax also keeps those of the critic's entries."""
    statistics, keys = actor.statistics, actor.observation_keys or ()
    if len(keys) == 1 and keys[0] in statistics:
        statistics = {keys[0]: statistics[keys[0]]}
    fitting = {key: part for key, part in statistics.items() if part.mean.size == actor.inputs}
    if len(fitting) > 1:
        raise UserError(
            f"the checkpoint does not say which of {', '.join(map(str, fitting))} the policy "
            "reads; name it, as agent.observation_keys=[NAME]"
        )
    if not fitting:
        sizes = " or ".join(str(part.mean.size) for part in statistics.values())
        raise UserError(
            f"the normalizer has statistics of {sizes} numbers, but the policy observes "
            f"{actor.inputs}; set agent.normalizer to its own, or to none"
        )
    (moments,) = fitting.values()
    return replace(moments, mean=moments.mean.ravel(), scale=moments.scale.ravel())


# The network.


def _policy(actor: Actor, settings: "LibraryCheckpoint", context: AgentContext) -> RebuiltPolicy:
    tensors = {
        name: torch.from_numpy(weight.astype(np.float32, order="C"))
        for name, weight in actor.weights.items()
    }
    weights = Weights(tensors, context.device)
    activations = [ACTIVATIONS[name] for name in actor.activations or ()]

    features: list[Layer] = [Tensor.float]
    if actor.convolutions:
        features = [lambda pixels: pixels / 255.0]
        features.append(weights.nature_cnn(actor.convolutions, activations[0]))
    hidden: list[Layer] = []
    for index, name in enumerate(actor.hidden):
        hidden += [weights.linear(name), activations[index]]
        if actor.layer_norms:
            hidden.append(weights.layer_norm(actor.layer_norms[index], _FLAX_LAYER_NORM_EPSILON))
    is_sampled = not settings.deterministic
    policy = RebuiltPolicy(
        features=chain(features),
        recurrent=_recurrent(weights, actor.recurrent, context) if actor.recurrent else None,
        hidden=chain(hidden),
        head=chain([weights.linear(actor.head), *_mean(actor)]),
        log_std=_log_std(weights, actor.noise) if is_sampled and actor.noise else None,
    )
    if extra := [name for name in weights.unused if name.startswith(f"{actor.recurrent}.")]:
        raise ValueError(f"its recurrent cells have the unknown weight '{extra[0]}'")
    return policy


def _recurrent(weights: Weights, module: str, context: AgentContext) -> Recurrent:
    """An LSTM has four gates and a GRU three, which shows in the shape of their weights."""
    gates, width = weights.unused[f"{module}.weight_hh_l0"].shape
    return {4 * width: Lstm, 3 * width: Gru}[gates](weights, module, context.num_slots)


def _mean(actor: Actor) -> list[Layer]:
    """The steps from the head to the mean action."""
    functions: dict[str | None, Layer] = {
        "tanh": torch.tanh,
        "softsign": functional.softsign,
        "beta": _mean_of_beta,
    }
    steps = [functions[actor.output]] if actor.output in functions else []
    if (actor.gain, actor.offset) != (1, 0):
        steps.append(lambda value: actor.offset + actor.gain * value)
    return steps


def _mean_of_beta(head: Tensor) -> Tensor:
    alpha, beta = (functional.softplus(half) + 1 for half in head.chunk(2, dim=1))
    return alpha / (alpha + beta)


def _log_std(weights: Weights, noise: PolicyNoise) -> Layer:
    """The logarithms of the standard deviations (n, actions), from the last hidden layer."""
    low, high = noise.log_range
    forms: dict[str, Layer] = {
        "log": lambda value: value,
        "plain": lambda value: value.abs().log(),
        "softplus": lambda value: (functional.softplus(value) + _BRAX_MIN_STD).log(),
        "tanh": lambda value: low + 0.5 * (high - low) * (value.tanh() + 1),
    }
    convert = chain([forms[noise.form], lambda value: value.clamp(low, high)])
    if weights.has(f"{noise.source}.weight"):
        return chain([weights.linear(noise.source), convert])
    vector = convert(weights.take(noise.source).flatten())
    return lambda latent: vector.expand(len(latent), -1)


# Actions.


def _chooser(actor: Actor, settings: "LibraryCheckpoint", context: AgentContext) -> ActionChooser:
    space = context.action_space
    is_continuous = isinstance(space, spaces.Box) and space.dtype.kind == "f"
    is_discrete = isinstance(space, spaces.Discrete | spaces.MultiDiscrete)
    kind = actor.actions or ("continuous" if is_continuous else "logits")
    fits = is_continuous if kind == "continuous" else is_discrete and not np.any(space.start)  # type: ignore[attr-defined]
    if not fits or spaces.flatdim(space) != actor.outputs:
        own = "continuous actions" if kind == "continuous" else "choices, counted from 0"
        raise UserError(
            f"the agent has {actor.outputs} {own}, but {context.env_name} takes {space}"
        )

    can_sample = actor.noise is not None if kind == "continuous" else kind == "logits"
    if not (settings.deterministic or can_sample):
        raise UserError(
            f"the policy in '{settings.checkpoint}' has no Gaussian or categorical distribution "
            "to sample; leave agent.deterministic true, and add noise with a perturbation"
        )
    streams = None if settings.deterministic else Streams("policy", context.num_slots)
    if isinstance(space, spaces.Box):
        return _continuous(actor, settings, streams, space, context.env_name)
    sizes = [space.n] if isinstance(space, spaces.Discrete) else space.nvec.ravel()  # type: ignore[attr-defined]
    return Categorical(streams, [int(size) for size in sizes])


def _continuous(
    actor: Actor,
    settings: "LibraryCheckpoint",
    streams: Streams | None,
    space: spaces.Box,
    env_name: str,
) -> ActionChooser:
    if actor.output is None:
        raise UserError(
            f"'{settings.checkpoint}' does not say what follows its last layer; "
            "set agent.output=linear or tanh"
        )
    low, high = space.low.ravel(), space.high.ravel()
    has_other_bounds = space.is_bounded() and ((low != -1) | (high != 1)).any()
    if actor.is_unscaled and has_other_bounds and settings.rescale is None:
        raise ambiguous_scale(env_name, space)
    if settings.rescale and not space.is_bounded():
        raise UserError(f"agent.rescale=true needs bounded actions, but {env_name} takes {space}")

    bounds = (-np.ones_like(low), np.ones_like(high)) if settings.rescale else (low, high)
    is_clipped = actor.clip == "always" or (actor.clip == "samples" and streams is not None)
    limits = bounds if settings.clip or (settings.clip is None and is_clipped) else None
    if actor.limit and settings.clip is not False:
        lowest, highest = limits or (-np.inf, np.inf)
        limits = np.maximum(lowest, -actor.limit), np.minimum(highest, actor.limit)
    return _Continuous(
        streams,
        span=(np.ravel(actor.span[0]), np.ravel(actor.span[1])) if actor.span else None,
        limits=limits,
        mean_limits=bounds if actor.clip_mean and settings.clip is not False else None,
        rescaled=Bounds(space) if settings.rescale else None,
    )


class _Continuous(Gaussian):
    """A `Gaussian` whose mean may be clipped first, and whose action may be rescaled last."""

    def __init__(
        self,
        streams: Streams | None,
        span: Range | None,
        limits: Range | None,
        mean_limits: Range | None,
        rescaled: Bounds | None,
    ) -> None:
        super().__init__(streams, span, limits)
        self._mean_limits, self._rescaled = mean_limits, rescaled

    def __call__(self, slots: Array, outputs: Outputs) -> Array:
        if self._mean_limits:
            outputs = {**outputs, "head": outputs["head"].clip(*self._mean_limits)}
        action = super().__call__(slots, outputs)
        return self._rescaled.from_unit(action) if self._rescaled else action

    def before_choosing(self, head: Tensor) -> PolicyOutput:
        output, bounds = super().before_choosing(head), self._rescaled
        if bounds is None or output.actions is None:
            return output
        centre, reach = stages.like(head, bounds.centre), stages.like(head, bounds.reach)
        return PolicyOutput(actions=centre + reach * output.actions)
