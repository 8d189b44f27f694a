"""Other physical parameters, fixed or drawn for each episode."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BeforeValidator, Field

from hrleval.errors import UserError, unknown
from hrleval.perturbations.strengths import Adjustable, Strength
from hrleval.protocols import Columns, EnvSettings, Episode, Perturbation, PerturbationContext
from hrleval.settings import settings
from hrleval.streams import Streams
from hrleval.trees import Array, leaves

_KINDS = {"scale": Strength(neutral=1.0), "set": Strength(neutral=None, low=-math.inf)}


def _flatten(given: Any) -> Any:
    """Join nested keys such as `mass.torso`, and refuse what is neither a number nor a range."""
    if not isinstance(given, Mapping):
        raise UserError(f"name the parameter too, as in scale.mass={given} or set.gravity={given}")
    flat = dict(leaves(dict(given)))
    for name, value in flat.items():
        ends = value if isinstance(value, list | tuple) else (value, value)
        numbers = all(isinstance(e, int | float) and not isinstance(e, bool) for e in ends)
        if not (numbers and len(ends) == 2 and ends[0] <= ends[1]):
            raise UserError(f"{name}={value} is neither a number nor a range [low,high]")
    return flat


Parameters = Annotated[dict[str, float | tuple[float, float]], BeforeValidator(_flatten)]


@settings
class Dynamics(Adjustable):
    """Changes physical parameters.

    A value is a number, or a range `[low,high]` from which each episode draws uniformly.
    """

    takes_tensors = True

    scale: Parameters = Field(default_factory=dict)
    """Factors on nominal values, by name: `mass`, `mass.torso`, `friction`, `gravity`, ..."""
    set: Parameters = Field(default_factory=dict)
    """Values that replace the nominal ones, by name."""

    def __post_init__(self) -> None:
        for name in self.scale.keys() & self.set.keys():
            raise UserError(f"{name} is both scaled and set; choose one")
        for name, value in self.values().items():
            for end in np.ravel(value):
                self.strength(name).check(name, end)

    def values(self) -> dict[str, float | tuple[float, float]]:
        """Return every value by its strength's key: `{"scale.mass": 2.0}`."""
        return dict(leaves({"scale": self.scale, "set": self.set}))

    def strengths(self) -> dict[str, Strength]:
        return {name: self.strength(name) for name in self.values()}

    def strength(self, name: str) -> Strength:
        """Accept any parameter, since an episode may set one that the settings do not name."""
        kind, _, parameter = name.partition(".")
        if kind not in _KINDS or not parameter:
            raise unknown("strength", name, [f"{each}.{parameter or name}" for each in _KINDS])
        return _KINDS[kind]

    def for_env(self, env: EnvSettings) -> Self:
        if not self.values():
            raise UserError(
                "perturbation=dynamics names no parameter, so it would change nothing; add one, "
                "as in perturbation.scale.mass=2 or perturbation.set.gravity=3.7"
            )
        return self

    def build(self, context: PerturbationContext) -> Perturbation:
        return ChangedDynamics(self, context)


class ChangedDynamics(Perturbation):
    """Gives each episode its physical parameters, with those of earlier perturbations."""

    def __init__(self, settings: Dynamics, context: PerturbationContext) -> None:
        self._settings, self._key, self._env = settings, context.key, context.env
        values = settings.values()
        self._fixed = {name: v for name, v in values.items() if not isinstance(v, tuple)}
        # A stream for each name, so that naming one more leaves the others' draws as they were.
        self._ranges = {
            name: (*ends, Streams(f"{context.key} {name}", context.env.num_slots))
            for name, ends in values.items()
            if isinstance(ends, tuple)
        }
        self._drawn = {name: np.full(context.env.num_slots, None) for name in self._ranges}
        self._requests: list[dict[str, float]] = []
        # A bad name or value is refused now. Slot 0 gets its own values when it is reset.
        self._request(np.arange(1), {name: np.ravel(v)[:1] for name, v in values.items()})
        self._earlier = [p for p in context.earlier if isinstance(p, ChangedDynamics)][-1:]

    def reset(self, slots: Array, episodes: Sequence[Episode]) -> None:
        for name, (low, high, streams) in self._ranges.items():
            streams.reset(slots, episodes)
            self._drawn[name][slots] = low + (high - low) * streams.uniform(slots)
        self._requests = [
            self._values(slot, episode)
            for slot, episode in zip(slots.tolist(), episodes, strict=True)
        ]
        for earlier in self._earlier:
            self._requests = list(map(_combine, earlier._requests, self._requests))

        # One call to the environment serves all the episodes that change the same parameters.
        alike = defaultdict(list)
        for row, request in enumerate(self._requests):
            alike[self._changed_by(request)].append(row)
        for names, rows in alike.items():
            columns = {
                name: np.array([self._requests[row][name] for row in rows]) for name in names
            }
            self._request(slots[rows], columns)

    def columns(self, slots: Array) -> Columns:
        return {f"{self._key}.{name}": drawn[slots] for name, drawn in self._drawn.items()}

    def _values(self, slot: int, episode: Episode) -> dict[str, float]:
        own = self._settings.episode_strengths(episode, self._key)
        for name in own.keys() & self._drawn.keys():
            self._drawn[name][slot] = None
        drawn = {name: values[slot] for name, values in self._drawn.items()}
        return self._fixed | drawn | {name: float(value) for name, value in own.items()}

    def _changed_by(self, request: Mapping[str, float]) -> tuple[str, ...]:
        strength = self._settings.strength
        return tuple(name for name, value in request.items() if value != strength(name).neutral)

    def _request(self, slots: Array, columns: Columns) -> None:
        by_kind: dict[str, dict[str, Array]] = {kind: {} for kind in _KINDS}
        for name, values in columns.items():
            kind, _, parameter = name.partition(".")
            by_kind[kind][parameter] = values
        self._env.set_dynamics(slots, by_kind["scale"], by_kind["set"])


def _combine(first: Mapping[str, float], second: Mapping[str, float]) -> dict[str, float]:
    """Join two requests: factors on one parameter multiply, and a later value replaces."""
    both = [name for name in first if name in second and name.startswith("scale.")]
    return {**first, **second} | {name: first[name] * second[name] for name in both}
