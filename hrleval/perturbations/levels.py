"""Interventions inside a hierarchical agent, through the `taps` that it offers."""

import dataclasses
import fnmatch
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal, Self

import numpy as np
from gymnasium import Space

from hrleval.errors import UserError, unknown
from hrleval.perturbations.channels import Channel, Entries
from hrleval.perturbations.noise import ObservationNoise
from hrleval.perturbations.signals import SingleStrength
from hrleval.perturbations.strengths import Adjustable, Amount, Fraction
from hrleval.protocols import Agent, EnvSettings, Episode, Perturbation, PerturbationContext
from hrleval.protocols.agents import Tap
from hrleval.settings import NonNegative, settings
from hrleval.streams import Streams
from hrleval.trees import Array, Tree


@settings
class NoiseByLevel(Adjustable, ABC):
    """Gaussian noise on one kind of signal, with a strength for each level."""

    takes_tensors = True
    taps: ClassVar[Mapping[str, Tap]]
    """The signal at each level."""

    high: Amount = 0.1
    """The standard deviation at the high level, drawn at each decision."""
    low: Amount = 0.1
    """The standard deviation at the low level, drawn at each step."""

    @abstractmethod
    def noise(self, context: PerturbationContext) -> Perturbation:
        """Return the noise for one level. Its `observation` method changes the tapped signal."""

    def build(self, context: PerturbationContext) -> Perturbation:
        return _NoiseAtLevels(self, context)


@settings
class LevelNoise(NoiseByLevel):
    """Adds noise to what one level observes, while the other sees the truth."""

    taps = {"high": "high.observation", "low": "low.observation"}  # noqa: RUF012

    units: Literal["raw", "reference", "agent"] = "raw"
    """The units of the noise, as for `obs_noise`."""
    reference: tuple[NonNegative, ...] | dict[str, tuple[NonNegative, ...]] | None = None
    """The scale for `units=reference`, as for `obs_noise`."""
    entries: Entries | None = None
    """The entries that get noise, as for `obs_noise`; by default all."""

    def for_env(self, env: EnvSettings) -> Self:
        return dataclasses.replace(self, reference=self._plain().for_env(env).reference)

    def noise(self, context: PerturbationContext) -> Perturbation:
        return self._plain(context.agent.taps.observation_space).build(context)

    def _plain(self, space: Space[Any] | None = None) -> ObservationNoise:
        return _NoiseInSpace(
            space=space, units=self.units, reference=self.reference, entries=self.entries
        )


@settings
class _NoiseInSpace(ObservationNoise):
    space: Any
    """Stands in for the environment's observation space, unless it is `None`."""

    def channels(self, space: Space[Any]) -> list[Channel]:
        return super().channels(space if self.space is None else self.space)


@settings
class GoalNoise(NoiseByLevel):
    """Adds noise to the goal as it is set or as it is read. HSD-3's goals span -1 to 1."""

    taps = {"high": "high.goal", "low": "low.goal"}  # noqa: RUF012

    def noise(self, context: PerturbationContext) -> Perturbation:
        return _GoalJitter(ObservationNoise(), context)


class _NoiseAtLevels(Perturbation):
    """Attaches a noise to each level. A missing level is refused only if it is to get noise."""

    def __init__(self, settings: NoiseByLevel, context: PerturbationContext) -> None:
        self._settings, self._key, self._taps = settings, context.key, context.agent.taps
        self._noises = {}
        for level, tap in settings.taps.items():
            noise = settings.noise(dataclasses.replace(context, key=f"{context.key}.{level}"))
            if getattr(settings, level) or tap in self._taps.offered:
                self._taps.attach(tap, noise.observation)
            self._noises[level] = noise

    def reset(self, slots: Array, episodes: Sequence[Episode]) -> None:
        own = [self._settings.episode_strengths(episode, self._key) for episode in episodes]
        for level, noise in self._noises.items():
            stds = [strengths.get(level, getattr(self._settings, level)) for strengths in own]
            if any(stds):
                self._taps.require(self._settings.taps[level])
            at_level = [
                dataclasses.replace(episode, parameters={f"{self._key}.{level}.std": std})
                for episode, std in zip(episodes, stds, strict=True)
            ]
            noise.reset(slots, at_level)


class _WithStreams(SingleStrength):
    def __init__(self, settings: Adjustable, context: PerturbationContext) -> None:
        super().__init__(settings, context)
        self.xp = context.env.xp
        self.streams = Streams(context.key, context.env.num_slots, self.xp)

    def reset(self, slots: Array, episodes: Sequence[Episode]) -> None:
        super().reset(slots, episodes)
        self.streams.reset(slots, episodes)


class _GoalJitter(_WithStreams):
    def observation(self, slots: Array, observation: Tree) -> Tree:
        noise = self.streams.normal(slots, observation.shape[1:])
        strength = self.strength[slots].reshape(-1, *[1] * (noise.ndim - 1))
        return observation + self.xp.asarray(self.xp.asarray(strength) * noise, observation.dtype)


@settings
class OptionRule(Adjustable, ABC):
    """Narrows the high level's choice. Among what is left, it chooses as it would have."""

    takes_tensors = True
    taps: ClassVar[Mapping[str, Tap]] = {"p": "high.option"}
    """The signal that each strength acts on, from which a report knows its level."""

    options: Entries | None = None
    """Names or patterns, as shown (`*left foot*`) or as stored (`*3+4*`). A name with a comma or a
    space needs quotes: `"['height + left foot']"`."""
    p: Fraction = 1.0
    """The chance that the rule holds at a decision."""

    @abstractmethod
    def allowed(self, named: Array) -> Array:
        """Return which options may be chosen (options,), given which the settings name."""

    def build(self, context: PerturbationContext) -> Perturbation:
        context.agent.taps.require("high.option")
        allowed = self.allowed(self._named(context.agent))
        if not allowed.any():
            raise UserError(f"{context.key}.options forbids all {len(allowed)} options; leave one")
        rule = _OptionMask(self, context, allowed)
        context.agent.taps.attach("high.option", rule.mask)
        return rule

    def _named(self, agent: Agent) -> Array:
        """Return which options the settings name (options,), by stored name or else by label."""
        known = list(agent.options)
        labels = [agent.option_labels.get(name, name) for name in known]
        if self.options is None:
            raise UserError(f"options must be set, to some of: {'; '.join(labels)}")
        named = np.zeros(len(known), bool)
        for pattern in self.options:
            for names in (known, labels):
                if matches := [pattern] if pattern in names else fnmatch.filter(names, pattern):
                    named |= np.isin(names, matches)
                    break
            else:
                raise unknown("option", pattern, dict.fromkeys([*labels, *known]))
        return named


@settings
class OptionForbid(OptionRule):
    """The high level may not choose these options."""

    def allowed(self, named: Array) -> Array:
        return ~named


@settings
class OptionForce(OptionRule):
    """The high level must choose one of these options."""

    def allowed(self, named: Array) -> Array:
        return named


class _OptionMask(_WithStreams):
    def __init__(self, settings: OptionRule, context: PerturbationContext, allowed: Array) -> None:
        super().__init__(settings, context)
        self._allowed = allowed
        rules = [rule for rule in context.earlier if isinstance(rule, _OptionMask)]
        if not np.all([rule._allowed for rule in (*rules, self)], axis=0).any():
            raise UserError(f"{context.key} and the rules before it leave no option to choose")

    def mask(self, slots: Array, preferences: Array) -> Array:
        """Rule options out of `preferences` (n, options), in the rows where the rule holds."""
        xp = self.xp
        holds = self.streams.uniform(slots) < xp.asarray(self.strength[slots])
        return xp.where(holds[:, None] & xp.asarray(~self._allowed), -np.inf, preferences)
