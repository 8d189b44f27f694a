"""`command=stress`: the search for the weakest perturbation that breaks an agent.

This module says which parameters are searched, at which strengths, and what counts as broken. It
imports nothing heavy, so that a mistake is refused at once.
"""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeAlias

import numpy as np
from pydantic import BeforeValidator, Field

from hrleval.errors import UserError, unknown
from hrleval.evaluation.settings import Evaluation
from hrleval.perturbations import Adjustable, Dynamics, Strength
from hrleval.protocols import PerturbationSettings
from hrleval.settings import Settings, settings
from hrleval.trees import leaves

Unit: TypeAlias = Literal["factor", "share", "steps", "own"]
"""What a strength is: a factor on nominal, a probability, a whole number, or anything else."""

MOST_EPISODES = 100_000
_MOST_JOINT = 100
_EVALUATE_ONLY = ("precision", "shard", "video", "trajectories")

_SPAN = 10_000
"""How much weaker than its limit the first level is."""
_LEAST_FACTOR = math.log(1.01)
_COARSE_RATIO = 2.5

_MOST_FACTOR = 10.0
_REACH = 100
"""With no limit given, a search goes up to this many times the configured strength."""

Limit = float | tuple[float, float]


@dataclass(frozen=True)
class StrengthGrid:
    """The strengths that a search may try for one parameter, in one direction.

    A strength's place in `values` is its level. Level 0 changes nothing, and each further level is
    a fixed ratio further from it.
    """

    key: str
    """The parameter's config key: `perturbation.std`."""
    unit: Unit
    values: tuple[float, ...]

    @staticmethod
    def of(key: str, unit: Unit, neutral: float, limit: float, resolution: float) -> "StrengthGrid":
        """Make a grid up to `limit`, in steps of at most `resolution`, rounded for typing."""
        far = StrengthGrid(key, unit, (neutral,)).distance(limit)
        near = {"steps": 1, "factor": min(_LEAST_FACTOR, far / 10)}.get(unit, far / _SPAN)
        count = math.ceil(math.log(far / near) / math.log1p(resolution))
        offsets = np.geomspace(near, far, count + 1)[:-1] * (1 if limit > neutral else -1)
        match unit:
            case "steps":
                values: list[float] = [round(neutral + offset) for offset in offsets]
            case "factor":
                values = [float(f"{math.exp(offset):.4g}") for offset in offsets]
            case _:
                values = [neutral + float(f"{offset:.3g}") for offset in offsets]
        within = [value for value in values if min(neutral, limit) < value < max(neutral, limit)]
        return StrengthGrid(key, unit, tuple(dict.fromkeys([neutral, *within, limit])))

    @property
    def top(self) -> int:
        """The level of the limit."""
        return len(self.values) - 1

    @property
    def rising(self) -> bool:
        """Whether stronger means a greater value."""
        return self.values[-1] > self.values[0]

    def distance(self, value: float) -> float:
        """Return how far `value` is from changing nothing. Halving is as far as doubling."""
        return abs(math.log(value) if self.unit == "factor" else value - self.values[0])

    def value_at(self, level: float) -> float:
        """Return the strength at a level, which may lie between two whole ones."""
        return float(np.interp(level, range(len(self.values)), self.values))

    def at_share(self, share: float) -> float:
        """Return the strength that lies this share of the way to the limit, rounded for typing."""
        neutral, limit = self.values[0], self.values[-1]
        if share >= 1 - 1e-9:
            return limit
        match self.unit:
            case "steps":
                value: float = round(neutral + share * (limit - neutral))
            case "factor":
                value = float(f"{limit**share:.4g}")
            case _:
                value = float(f"{neutral + float(f'{share * (limit - neutral):.3g}'):.12g}")
        return sorted([neutral, value, limit])[1]

    def coarse(self) -> set[int]:
        """Return a few levels from the first to the last, at even ratios, for a first scan."""
        logs = np.log([self.distance(value) for value in self.values[1:]])
        count = math.ceil((logs[-1] - logs[0]) / math.log(_COARSE_RATIO))
        wanted = np.linspace(logs[0], logs[-1], count + 1)
        if self.unit == "factor":  # Or the last step would leap from x2.5 to x10.
            wanted = np.append(wanted, (wanted[-1] + wanted[-2:][0]) / 2)
        return set((1 + np.abs(logs - wanted[:, None]).argmin(axis=1)).tolist())


def _by_name(given: Any) -> dict[str, Any]:
    if not isinstance(given, Mapping):
        raise UserError(f"name the parameter too, as in stress.limits.std={given}")
    return dict(leaves(dict(given)))


@settings
class StressSettings(Settings):
    """What `command=stress` searches, and what counts as broken."""

    parameters: Annotated[
        tuple[str, ...], BeforeValidator(lambda given: [given] if isinstance(given, str) else given)
    ] = ()
    """What to search, as in `[mass,friction]` or `[a.std]`; by default every strength that the
    perturbations name. Strengths that are left out stay on, as configured."""
    limits: Annotated[dict[str, Limit], BeforeValidator(_by_name)] = Field(default_factory=dict)
    """How far to search, by parameter: one end, or both ends as in `[0.5,2]`."""
    share: Annotated[float, Field(gt=0, lt=1)] = 0.5
    """The agent is broken where it keeps less than this share of its lead over the floor."""
    floor: float | Literal["random"] = "random"
    """The score that counts as nothing; by default what random actions get on the same episodes."""
    resolution: Annotated[float, Field(ge=0.01, le=1)] = 0.1
    """The finest step between strengths: 0.1 is 10% further from nominal."""
    joint: bool = False
    """Search the parameters together instead of one at a time, for the worst score within their
    limits and for the smallest joint change that breaks the agent."""
    generations: Annotated[int, Field(ge=1, le=1000)] | None = None
    """How many generations the optimiser of a joint search gets for each of its two answers; by
    default three more than there are parameters."""

    def check(self, job: Evaluation) -> None:
        """Raise a `UserError` unless this evaluation can be searched with these settings."""
        for name in _EVALUATE_ONLY:
            if getattr(job, name):
                raise UserError(f"stress takes no {name}; add it to the replay that stress prints")
        if not 2 <= job.planned <= MOST_EPISODES:
            raise UserError(f"stress takes from 2 to {MOST_EPISODES:,} episodes at each strength")
        self.plan(job.perturbations())

    def plan(self, perturbations: Mapping[str, PerturbationSettings]) -> "SearchPlan":
        """Lay out the searches over these perturbations, which are given by their config keys."""
        parts = {key: part for key, part in perturbations.items() if isinstance(part, Adjustable)}
        configured = _configured(parts)
        limits: dict[str, Limit] = {k: v for k, v in configured.items() if isinstance(v, tuple)}
        limits |= {_full_key(name, parts): limit for name, limit in self.limits.items()}
        named = [_full_key(name, parts) for name in self.parameters] or [
            key for key in configured if _strength(key, parts).neutral is not None or key in limits
        ]
        keys = dict.fromkeys([*named, *(_full_key(name, parts) for name in self.limits)])
        if not keys:
            raise UserError(
                "nothing to search; choose perturbation=action_noise, or "
                "perturbation=dynamics stress.parameters=[mass,friction]"
            )
        if self.joint and not 2 <= len(keys) <= _MOST_JOINT:
            raise UserError(
                f"stress.joint searches from 2 to {_MOST_JOINT} parameters together, but this job "
                f"names {len(keys)}; choose them as in stress.parameters=[mass,friction]"
            )
        if self.generations and not self.joint:
            raise UserError("stress.generations would be ignored; set stress.joint=true")
        grids = []
        for key in keys:
            strength = _strength(key, parts)
            limit = limits.get(key, _usual_limit(strength, configured.get(key)))
            grids += _grids(key, strength, limit, self.resolution)
        budgeted = keys.keys() <= limits.keys()
        return SearchPlan(grids, frozenset(configured), budgeted, self.joint)


@dataclasses.dataclass(frozen=True)
class SearchPlan:
    """A grid of strengths for each parameter and direction that is searched."""

    grids: list[StrengthGrid]
    configured: frozenset[str]
    """The strengths that the config names."""
    budgeted: bool
    """Whether the user chose every limit, which puts all parameters on one scale."""
    joint: bool = False
    """Whether the parameters are searched together."""

    @property
    def neutral(self) -> dict[str, float]:
        """The value at which each searched parameter changes nothing, by config key."""
        return {grid.key: grid.values[0] for grid in self.grids}

    def settings_for(self, strengths: Mapping[str, float]) -> dict[str, float]:
        """Return the settings that give these strengths, and switch off the others searched."""
        idle = {grid.key for grid in self.grids if grid.unit == "factor"} - self.configured
        off = {key: value for key, value in self.neutral.items() if key not in {*idle, *strengths}}
        return off | dict(strengths)

    def with_searched_factors(self, key: str, part: PerturbationSettings) -> PerturbationSettings:
        """Return `part` with every searched factor in it, so that a wrong name is refused early."""
        if not isinstance(part, Dynamics):
            return part
        prefix = f"{key}.scale."
        factors = {
            name.removeprefix(prefix): 1.0 for name in self.neutral if name.startswith(prefix)
        }
        return dataclasses.replace(part, scale=factors | part.scale)


def _configured(parts: Mapping[str, Adjustable]) -> dict[str, Limit]:
    """Return the strengths that the config names, by key."""
    return {
        f"{key}.{name}": part.values()[name] if isinstance(part, Dynamics) else getattr(part, name)
        for key, part in parts.items()
        for name in part.strengths()
    }


def _strength(key: str, parts: Mapping[str, Adjustable]) -> Strength:
    (owner,) = (name for name in parts if key.startswith(f"{name}."))
    return parts[owner].strength(key.removeprefix(f"{owner}."))


def _full_key(name: str, parts: Mapping[str, Adjustable]) -> str:
    """Return a parameter's config key from any unambiguous end of it.

    A physical parameter need not be configured to be searched.
    """
    known = list(_configured(parts))
    if any(name.startswith(f"{key}.") for key in parts):
        return name
    matches = [key for key in known if key.endswith(f".{name}")]
    kind = "" if name.startswith(("scale.", "set.")) else "scale."
    matches = matches or [f"{k}.{kind}{name}" for k, p in parts.items() if isinstance(p, Dynamics)]
    if not matches:
        raise unknown("parameter", name, [key.partition(".")[2] for key in known])
    if len(matches) > 1:
        raise UserError(f"'{name}' could be {' or '.join(matches)}; write it in full")
    return matches[0]


def _unit(strength: Strength) -> Unit:
    if strength.integer:
        return "steps"
    return "factor" if strength.neutral == 1 else "share" if strength.high == 1 else "own"


def _usual_limit(strength: Strength, configured: Limit | None) -> Limit:
    """Return how far a strength is searched when the user gives no limit."""
    if _unit(strength) == "factor":
        return 1 / _MOST_FACTOR, _MOST_FACTOR
    reach = _REACH * (abs(configured) if isinstance(configured, int | float) and configured else 1)
    reach = math.inf if _unit(strength) == "share" else float(f"{reach:.12g}")
    if strength.neutral is None:
        return reach
    return max(strength.low, -reach), min(strength.high, reach)


def _grids(key: str, strength: Strength, limit: Limit, resolution: float) -> list[StrengthGrid]:
    """Return a grid for each direction in which `limit` lies from the neutral value."""
    ends = [strength.check(key, end) for end in (limit if isinstance(limit, tuple) else [limit])]
    unit, neutral = _unit(strength), strength.neutral
    if neutral is None and len(ends) == 1:
        name = key.partition("set.")[2]
        raise UserError(
            f"{key} has no known nominal; give stress.limits.set.{name}=[NOMINAL,LIMIT]"
        )
    if unit == "factor" and min(ends) <= 0:
        raise UserError(f"{key}: factors are searched by ratio, so give a limit above 0, like 0.01")
    kind = int if unit == "steps" else float
    start = kind(ends[0] if neutral is None else neutral)
    sides = [end for end in (min(*ends, start), max(*ends, start)) if end != start]
    if not sides:
        raise UserError(f"{key}: a limit of {start:g} changes nothing; give another")
    return [StrengthGrid.of(key, unit, start, kind(end), resolution) for end in sides]
