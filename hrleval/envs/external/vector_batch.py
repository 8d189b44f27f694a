"""Plays episodes on an environment that is already a batch, a wave at a time."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hrleval.envs.external.endings import cause_of_ending
from hrleval.envs.external.factory import EnvFactory
from hrleval.envs.external.instance import refusing
from hrleval.envs.external.observations import Selection
from hrleval.envs.external.trial import Profile
from hrleval.envs.external.vectors import Vector, VectorStep, as_arrays
from hrleval.errors import UserError
from hrleval.protocols import Columns, Episode, Reduction, Step
from hrleval.protocols.envs import ENDING, LockstepBatch
from hrleval.trees import Array, Tree, leaves, put, take, zeros_for

_ONLY_SINGLE = "Return a single environment from your function, and hrleval makes the batch"


class VectorBatch(LockstepBatch):
    """Gives each slot the sub-environment of its episode. All others step along, unscored.

    It does not close the environment, which may be the user's own, and serves the whole job.
    """

    def __init__(
        self,
        vector: Vector,
        profile: Profile,
        factory: EnvFactory,
        num_slots: int,
        metrics: Mapping[str, Reduction],
    ) -> None:
        self.observation_space, self.action_space = profile.observation_space, profile.action_space
        self.size, self.num_slots = vector.size, min(num_slots, vector.size)
        self.max_steps, self.fps, self.metrics = None, profile.fps, metrics
        self.endings: list[str] = []
        self._vector, self._info_keys = vector, factory.info
        self._selection = factory.observe and Selection(vector.observation_space, factory.observe)
        self._sub_envs = np.zeros(self.num_slots, np.int64)
        self._ending = np.full(self.num_slots, -1)
        self._has_started = False

    def reset(self, slots: Array, episodes: Sequence[Episode]) -> Tree:
        if self._vector.ignores_seeds and not self._has_started and episodes[0].index >= self.size:
            raise UserError(
                f"{self._vector.name} takes no seed, so going on from episode {episodes[0].index} "
                "could play its first episodes over again; start the run anew, in one job"
            )
        self._has_started = True
        self._sub_envs[slots] = [episode.index % self.size for episode in episodes]
        seeds = [episodes[0].seed] * self.size
        for sub_env, episode in zip(self._sub_envs[slots], episodes, strict=True):
            seeds[sub_env] = episode.seed
        with refusing("the batch cannot be reset"):
            observation = take(self._vector.reset(seeds), self._sub_envs[slots])
        return self._fitted(observation, len(slots))

    def step(self, slots: Array, action: Array) -> Step:
        rows = self._sub_envs[slots]
        actions = np.repeat(action[:1].astype(self.action_space.dtype), self.size, axis=0)
        actions[rows] = action
        with refusing("the batch failed in a step"):
            step = self._vector.step(actions)
        ended = step.terminated | step.truncated
        observation = self._fitted(take(_last_observations(step, ended), rows), len(slots))
        if ended[rows].any():
            self._note_endings(slots, step.info)
        info, flags = self._columns(step.info, rows)
        errors = _void_non_finite(slots, observation)
        outcome = step.reward[rows], step.terminated[rows], step.truncated[rows]
        return Step(observation, *outcome, info, errors, flags=flags)

    def ending(self, slots: Array) -> Array:
        return self._ending[slots]

    def set_dynamics(self, slots: Array, scale: Columns, values: Columns) -> None:
        raise UserError(f"the physical parameters of a batch cannot be changed. {_ONLY_SINGLE}")

    def push(self, slots: Array, body: str | None, force: Array) -> None:
        raise UserError(f"the bodies of a batch cannot be pushed. {_ONLY_SINGLE}")

    def render(self, slot: int) -> Array:
        raise UserError(f"the episodes of a batch cannot be filmed. {_ONLY_SINGLE}")

    def _fitted(self, observation: Tree, count: int) -> Tree:
        """Return observations (count, ...) with the entries and types of the observation space."""
        if self._selection:
            observation = self._selection(observation, (count,))
        fitted = zeros_for(self.observation_space, count)
        given = {key: rows.shape[1:] for key, rows in leaves(observation)}
        for key, rows in leaves(fitted):
            if given.get(key) != rows.shape[1:]:
                raise UserError(
                    f"the batch gave {key or 'an observation'} of shape {given.get(key)}, where "
                    f"its single_observation_space has {rows.shape[1:]}"
                )
        put(fitted, slice(None), observation)
        return fitted

    def _columns(self, info: Mapping[str, Any], rows: Array) -> tuple[Columns, set[str]]:
        """Return the wanted entries of `info` as numbers (n,), and the names of the flags."""
        columns, flags = {}, set[str]()
        for name, keys in self._info_keys.items():
            column = np.full(self.size, np.nan)
            for key in reversed(keys):  # The preferred key is written last.
                for values, reported in _reports(info, key, self.size):
                    try:
                        column[reported] = values[reported]
                    except (TypeError, ValueError):
                        raise UserError(f"info['{key}'] must hold numbers for a column") from None
                    if values.dtype == bool:
                        flags.add(name)
            columns[name] = column[rows]
        return columns, flags

    def _note_endings(self, slots: Array, info: Mapping[str, Any]) -> None:
        self._ending[slots] = -1
        for causes, reported in _reports(info, ENDING, self.size):
            for slot in slots[reported[self._sub_envs[slots]]]:
                said = {ENDING: causes[self._sub_envs[slot]]}
                if name := cause_of_ending(self._vector.env, said, terminated=False):
                    if name not in self.endings:
                        self.endings.append(name)
                    self._ending[slot] = self.endings.index(name)


def _reports(info: Mapping[str, Any], key: str, size: int) -> list[tuple[Array, Array]]:
    """Return arrays (size,) of an entry's values, each with a mask of the rows that it is true of.

    A batch that resets in the same step keeps the entries of ended episodes under `final_info`, and
    those beside it then belong to the next episodes.
    """
    everyone = np.ones(size, bool)
    final = info.get("final_info", {})
    has_ended = as_arrays(info.get("_final_info", ~everyone)).astype(bool)
    reports = []
    for entries, rows in ((info, ~has_ended), (final, has_ended)):
        if key in entries:
            values = as_arrays(entries[key])
            if np.size(values) != size:
                raise UserError(f"info['{key}'] must hold one value for each of {size} episodes")
            reported = as_arrays(entries.get(f"_{key}", everyone)).astype(bool)
            reports.append((np.reshape(values, size), rows & reported))
    return reports


def _last_observations(step: VectorStep, ended: Array) -> Tree:
    """Return the observations, with an ended episode's last in place of the next one's first."""
    final = step.info.get("final_obs") if ended.any() else None
    if isinstance(final, np.ndarray) and final.dtype == object:  # Gymnasium lists them one by one.
        for row in np.flatnonzero(ended):
            put(step.observation, row, final[row])
    elif final is not None:
        put(step.observation, ended, take(as_arrays(final), ended))
    return step.observation


def _void_non_finite(slots: Array, observation: Tree) -> dict[int, str]:
    """Put zeros in place of NaN and infinity, and return the slots that had any, with the cause."""
    errors: dict[int, str] = {}
    for _, values in leaves(observation):
        if values.dtype.kind == "f" and (bad := ~np.isfinite(values)).any():
            errors |= dict.fromkeys(slots[np.nonzero(bad)[0]].tolist(), "non-finite observation")
            values[bad] = 0
    return errors
