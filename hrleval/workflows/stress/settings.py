"""Which parameters a stress test searches, how far, and what counts as broken."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from hrleval.errors import UserError, unknown
from hrleval.perturbations import Adjustable, Dynamics, Strength
from hrleval.protocols import PerturbationSettings
from hrleval.settings import Settings, settings
from hrleval.trees import leaves
from hrleval.workflows.stress.ladder import Ladder, Unit

_MOST_FACTOR = 10.0
_REACH = 100
"""With no limit given, a search goes up to this many times the configured strength."""

Limit = float | tuple[float, float]


def _by_name(given: Any) -> dict[str, Any]:
    if not isinstance(given, Mapping):
        raise UserError(f"name the parameter too, as in stress.limits.std={given}")
    return dict(leaves(dict(given)))


@settings
class Breaking(Settings):
    """The keys under `stress`."""

    parameters: Annotated[
        tuple[str, ...], BeforeValidator(lambda given: [given] if isinstance(given, str) else given)
    ] = ()
    """What to search, one at a time, as in `[mass,friction]` or `[a.std]`; by default every
    strength that the perturbations name. Strengths that are left out stay on, as configured."""
    limits: Annotated[dict[str, Limit], BeforeValidator(_by_name)] = Field(default_factory=dict)
    """How far to go, by parameter: one end, or both as in `[0.5,2]`."""
    share: Annotated[float, Field(gt=0, lt=1)] = 0.5
    """The agent is broken where it keeps less than this share of its lead over the floor."""
    floor: float | Literal["random"] = "random"
    """The score that counts as nothing; by default what random actions get on the same episodes."""
    resolution: Annotated[float, Field(ge=0.01, le=1)] = 0.1
    """The finest step between strengths: 0.1 is 10% further from nominal."""

    def plan(self, perturbations: Mapping[str, PerturbationSettings]) -> "Plan":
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
        ladders = []
        for key in keys:
            strength = _strength(key, parts)
            limit = limits.get(key, _usual_limit(strength, configured.get(key)))
            ladders += _ladders(key, strength, limit, self.resolution)
        return Plan(ladders, frozenset(configured), budgeted=keys.keys() <= limits.keys())


@dataclasses.dataclass(frozen=True)
class Plan:
    """A ladder for each parameter and direction."""

    ladders: list[Ladder]
    configured: frozenset[str]
    """The strengths that the config names."""
    budgeted: bool
    """Whether the user chose every limit, which puts all parameters on one scale."""

    @property
    def neutral(self) -> dict[str, float]:
        return {ladder.key: ladder.values[0] for ladder in self.ladders}

    def resets(self, but: str) -> dict[str, float]:
        """The settings that it takes to switch off the other searched parameters."""
        idle = {ladder.key for ladder in self.ladders if ladder.unit == "factor"} - self.configured
        return {key: value for key, value in self.neutral.items() if key not in {*idle, but}}

    def naming(self, key: str, part: PerturbationSettings) -> PerturbationSettings:
        """`part` with every searched factor in it, so that a wrong name is refused at once."""
        if not isinstance(part, Dynamics):
            return part
        prefix = f"{key}.scale."
        factors = {
            name.removeprefix(prefix): 1.0 for name in self.neutral if name.startswith(prefix)
        }
        return dataclasses.replace(part, scale=factors | part.scale)


def _configured(parts: Mapping[str, Adjustable]) -> dict[str, Limit]:
    """The strengths that the config names, by key."""
    return {
        f"{key}.{name}": part.values()[name] if isinstance(part, Dynamics) else getattr(part, name)
        for key, part in parts.items()
        for name in part.strengths()
    }


def _strength(key: str, parts: Mapping[str, Adjustable]) -> Strength:
    (owner,) = (name for name in parts if key.startswith(f"{name}."))
    return parts[owner].strength(key.removeprefix(f"{owner}."))


def _full_key(name: str, parts: Mapping[str, Adjustable]) -> str:
    """A parameter may go by the end of its key, and a physical one need not be configured."""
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
    if _unit(strength) == "factor":
        return 1 / _MOST_FACTOR, _MOST_FACTOR
    reach = _REACH * (abs(configured) if isinstance(configured, int | float) and configured else 1)
    reach = math.inf if _unit(strength) == "share" else float(f"{reach:.12g}")
    return (
        reach
        if strength.neutral is None
        else (max(strength.low, -reach), min(strength.high, reach))
    )


def _ladders(key: str, strength: Strength, limit: Limit, resolution: float) -> list[Ladder]:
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
    return [Ladder.of(key, unit, start, kind(end), resolution) for end in sides]
