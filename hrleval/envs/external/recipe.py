"""How to make one environment, in this process or in another."""

import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import gymnasium
from gymnasium import wrappers
from gymnasium.envs.registration import EnvSpec

from hrleval.envs.external.atari import Atari, AtariPreprocessing, own_step_limit
from hrleval.envs.external.ids import import_from_here
from hrleval.errors import UserError

Env: TypeAlias = gymnasium.Env[Any, Any]

_BLIND_TO_ENDINGS = (
    gymnasium.ActionWrapper,
    gymnasium.ObservationWrapper,
    gymnasium.RewardWrapper,
    wrappers.OrderEnforcing,
    wrappers.PassiveEnvChecker,
)


@dataclass(frozen=True)
class Recipe:
    """Everything that a worker needs to know about the environment."""

    source: EnvSpec | Callable[..., Env]
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    module: str = ""
    """To be imported first."""
    atari: Atari | None = None
    render: bool = False
    fresh: bool = False
    """Whether each episode gets a new instance."""
    info: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """For each entry of `Step.info`, the keys of `info` that may hold it, by preference."""
    blanks: Mapping[str, Any] = field(default_factory=dict)
    """For entries that are not plain numbers, the flag or array that stands for no report."""
    numbered: bool = False
    """Whether the function is told which slot it makes an instance for, as `slot`."""
    timeout: float = 600.0
    """Seconds after which an instance that is being made, reset or stepped counts as hung."""

    def make(self, slot: int = 0) -> tuple[Env, int | None]:
        """A new instance, and the step limit that the caller must apply to it."""
        env = self._unprocessed(slot)
        if not isinstance(env, gymnasium.Env):
            raise UserError(f"the function gave a {type(env).__name__}, not one gymnasium.Env")
        if self.atari:
            env = AtariPreprocessing(env, self.atari)
        return env, _lift_time_limits(env) or own_step_limit(env)

    def _unprocessed(self, slot: int) -> Env:
        if self.module:
            import_from_here(self.module)
        if isinstance(self.source, EnvSpec):
            drawn = {"render_mode": "rgb_array"} if self.render else {}
            keywords: dict[str, Any] = {"disable_env_checker": True, **self.kwargs, **drawn}
            return gymnasium.make(self.source, **keywords)
        env = self.source(**self.kwargs, **({"slot": slot} if self.numbered else {}))
        if self.render:
            env.unwrapped.render_mode = "rgb_array"
        return env


def say(message: str) -> None:
    """A note or a warning, beside the results."""
    print(message, file=sys.stderr)


def layers(env: Env) -> Iterator[Env]:
    """The wrappers from the outside in, then the environment itself."""
    while isinstance(env, gymnasium.Wrapper):
        yield env
        env = env.env
    yield env


def _lift_time_limits(env: Env) -> int | None:
    """Disarm `TimeLimit`, so that a job may set a longer limit, and return the shortest found.

    One that lies under a wrapper which may repeat steps, or act on the ending, is left armed.
    """
    limits, exposed = [], True
    for layer in layers(env):
        if isinstance(layer, wrappers.TimeLimit):
            limits.append(layer._max_episode_steps)
            if exposed:
                layer._max_episode_steps = sys.maxsize
        elif not isinstance(layer, _BLIND_TO_ENDINGS):
            exposed = False
    return min(limits, default=None)
