"""A classic control problem as a batch of NumPy arrays."""

import importlib.util
import os
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import load_env_creator

from hrleval.envs.classic.systems import SYSTEMS, Parameters
from hrleval.envs.physics.changes import changes
from hrleval.envs.physics.opengl import is_headless
from hrleval.envs.physics.stock import check_options
from hrleval.errors import UserError, unknown
from hrleval.protocols import Columns, EnvBatch, EnvContext, Episode, Step
from hrleval.trees import Array


class ClassicBatch(EnvBatch):
    """For the same seed and actions, a slot gives what Gymnasium's environment gives.

    One such environment is kept, for its spaces, its nominal values and its drawing.
    """

    def __init__(self, env_id: str, kwargs: Mapping[str, Any], context: EnvContext) -> None:
        if context.render:
            _prepare_pygame(env_id)
        spec = gymnasium.spec(env_id)
        self._system = system = SYSTEMS[env_id]
        self._original = load_env_creator(str(spec.entry_point))(render_mode="rgb_array", **kwargs)
        self.observation_space = self._original.observation_space
        self.action_space = self._original.action_space
        self.num_slots, self.max_steps = context.num_slots, spec.max_episode_steps
        self.fps = self._original.metadata["render_fps"]
        self.endings = system.endings

        self._physical = system.positive + system.non_negative
        self._nominal = {name: kwargs.get(name, usual) for name, usual in system.keywords.items()}
        self._nominal |= {n: getattr(self._original, n) for n in self._physical + system.constants}
        self._changed: dict[str, Array] = {}
        variables = len(system.start(np.random.default_rng(0), system.options))
        self._state = np.zeros((variables, self.num_slots))

    def reset(self, slots: Array, episodes: Sequence[Episode]) -> Array:
        check_options(episodes, self._system.options)
        start, generator = self._system.start, np.random.default_rng
        state = np.array([start(generator(e.seed), self._options(e)) for e in episodes]).T
        self._state[:, slots] = state
        return self._observe(state)

    def step(self, slots: Array, action: Array) -> Step:
        action = action.reshape(len(slots))
        if isinstance(self.action_space, spaces.Discrete):
            errors = _invalid_choices(slots, action, int(self.action_space.n))
        else:
            errors, action = {}, action.astype(np.result_type(action, np.float32), copy=False)
        state, reward, terminated = self._system.advance(
            np, self._parameters(slots), self._state.take(slots, axis=1), action
        )
        self._state[:, slots] = state
        return Step(self._observe(state), reward, terminated, errors=errors)

    def ending(self, slots: Array) -> Array | None:
        return self._system.ending(self._original, self._state.take(slots, axis=1))

    def save_state(self, slots: Array) -> Array:
        return self._state.T[slots]

    def load_state(self, slots: Array, state: Array) -> None:
        self._state[:, slots] = state.T

    def set_dynamics(self, slots: Array, scale: Columns, values: Columns) -> None:
        wanted = changes(len(slots), scale, values)
        for name, per_slot in self._changed.items():
            per_slot[slots] = self._nominal[name]
        for change in wanted:
            name = change.name
            if name not in self._physical:
                raise unknown("physical parameter", name, self._physical)
            if not (self._nominal[name] or change.replaces):
                raise UserError(f"scaling '{name}' would change nothing, as it is 0; set it")
            change.check(positive=name in self._system.positive)
            if name not in self._changed:
                self._changed[name] = np.full(self.num_slots, self._nominal[name], float)
            self._changed[name][slots] = change.applied_to(self._changed[name][slots])

    def render(self, slot: int) -> Array:
        pose = self._system.pose(self._state[:, slot])
        vars(self._original).update(vars(self._parameters(slot)), **pose)
        return np.asarray(self._original.render())

    def close(self) -> None:
        self._original.close()

    def _parameters(self, slots: Array | int) -> Parameters:
        changed = {name: per_slot[slots] for name, per_slot in self._changed.items()}
        parameters = Parameters(**self._nominal | changed)
        vars(parameters).update(self._system.derive(parameters))
        return parameters

    def _options(self, episode: Episode) -> Mapping[str, float]:
        """The bounds of the first state."""
        if not episode.options:
            return self._system.options
        try:  # Gymnasium's own reset is the judge of them.
            self._original.reset(seed=0, options=dict(episode.options))
        except (ValueError, OverflowError) as error:
            raise UserError(f"bad reset options {dict(episode.options)}: {error}") from error
        return {**self._system.options, **{k: float(v) for k, v in episode.options.items()}}

    def _observe(self, state: Array) -> Array:
        return np.ascontiguousarray(self._system.observe(np, state).T, np.float32)


def _prepare_pygame(env_id: str) -> None:
    if importlib.util.find_spec("pygame") is None:
        raise UserError(f"videos of {env_id} need pygame: pip install pygame-ce")
    if is_headless():  # Or it complains of each display that it fails to find.
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")


def _invalid_choices(slots: Array, action: Array, count: int) -> dict[int, str]:
    """The slots whose action Gymnasium would refuse, each with the cause."""
    invalid = (action < 0) | (action >= count)
    if action.dtype.kind == "f":
        invalid |= action % 1 != 0
    if not invalid.any():
        return {}
    pairs = zip(slots[invalid].tolist(), action[invalid].tolist(), strict=True)
    return {slot: f"action {choice} is not one of 0 to {count - 1}" for slot, choice in pairs}
