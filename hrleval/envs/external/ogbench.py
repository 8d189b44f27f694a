"""OGBench's goal-conditioned tasks, under the benchmark's own protocol: `env=ogbench`."""

import dataclasses
import inspect
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated, Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import WrapperSpec
from numpy.random.mtrand import get_bit_generator, set_bit_generator
from pydantic import Field

from hrleval.envs.external import Gym
from hrleval.envs.external.factory import OGBENCH_DATASET, EnvFactory, find_spec
from hrleval.envs.external.wrappers import Env
from hrleval.envs.suites.settings import OneOrMore
from hrleval.errors import UserError
from hrleval.protocols import Case
from hrleval.settings import settings

TASK_ID = "task_id"
"""The reset option that chooses one of the five tasks, and the column that records it."""

Tasks = Annotated[tuple[Annotated[int, Field(ge=1, le=5)], ...], Field(min_length=1), OneOrMore]


@settings
class OGBench(Gym):
    """An OGBench environment, by its id or a dataset's name: `antmaze-large-navigate-v0`."""

    goal_key: str | None = "goal"
    """The entry of the `info` of `reset` that the agent is shown as its goal."""
    tasks: Tasks = (1, 2, 3, 4, 5)
    """Which of the environment's five evaluation tasks to play."""
    episodes_per_task: Annotated[int, Field(gt=0, le=10_000)] = 50
    """The episodes of each task, unless `episodes` gives their total."""

    def __post_init__(self) -> None:
        if self.make or not self.id:
            raise UserError("env=ogbench needs an env.id, such as antmaze-large-navigate-v0")
        if len(set(self.tasks)) < len(self.tasks):
            raise UserError("env.tasks repeats a task, which would count it twice")

    @property
    def expected_columns(self) -> tuple[str, ...]:
        return ("success",)

    @property
    def groups(self) -> tuple[str, ...]:
        return (TASK_ID,) if self._has_tasks else super().groups

    def cases(self) -> Sequence[Case]:
        if not self._has_tasks:
            return super().cases()
        once = [Case({TASK_ID: task}, {TASK_ID: task}) for task in self.tasks]
        return once * self.episodes_per_task

    @property
    def _is_single_task(self) -> bool:
        """Whether the id fixes the task, as for ordinary offline RL. Then there is no goal."""
        return "-singletask" in str(self.id)

    @property
    def _has_tasks(self) -> bool:
        return not (self._is_single_task or self.suite)

    def _factory(self) -> EnvFactory:
        env_id, oracles = re.subn("-oraclerep", "", re.sub(OGBENCH_DATASET, "", self.name))
        spec = find_spec(env_id)
        if not str(spec.entry_point).startswith("ogbench."):
            raise UserError(f"{self.id} is not one of OGBench's environments; use env=gym")
        wrapper = WrapperSpec(Seeded.__name__, f"{__name__}:{Seeded.__name__}", {})
        return EnvFactory(
            dataclasses.replace(spec, additional_wrappers=(wrapper,)),
            {"use_oracle_rep": True, **self.kwargs} if oracles else self.kwargs,
            goal_key=None if self._is_single_task else self.goal_key,
            observe=self.observe,
        )


class Seeded(gymnasium.ActionWrapper[Any, Any, Any]):
    """Makes an OGBench episode follow from its seed, and clips actions as the protocol does.

    OGBench draws starts, goals and teleports from `np.random` and from its action space, and seeds
    neither. Here each instance has a state of `np.random` to itself, so many can share a process.
    """

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        base = env.unwrapped
        if isinstance(inspect.getattr_static(base, "action_space"), property):
            # The arms make a new, unseeded space whenever they sample from it.
            kind = type(base)
            members = {"action_space": base.action_space, "__module__": kind.__module__}
            base.__class__ = type(kind.__name__, (kind,), members)
        self._bits = np.random.MT19937(0)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        with self._own_generator():
            if seed is not None:
                np.random.seed(seed % 2**32)  # noqa: NPY002
                self.env.unwrapped.action_space.seed(seed)
            return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        with self._own_generator():
            return super().step(action)

    def action(self, action: Any) -> Any:
        is_continuous = isinstance(self.action_space, gymnasium.spaces.Box)
        return np.clip(action, -1, 1) if is_continuous else action

    @contextmanager
    def _own_generator(self) -> Iterator[None]:
        outer = get_bit_generator()
        set_bit_generator(self._bits)
        try:
            yield
        finally:
            set_bit_generator(outer)
