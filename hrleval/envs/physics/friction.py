"""Chooses the frictions of geoms so that contacts get the friction that was asked for.

A contact takes the larger friction of its two geoms. Lowering a foot's friction therefore does
nothing while the floor's stays, and lowering the floor's too would change the other foot. So the
wanted friction is worked out for each pair of geoms, and each geom gets the smallest value among
its pairs: the floor becomes slippery, and the other foot keeps the old value itself.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import TypeAlias

import mujoco
import numpy as np

from hrleval.envs.physics.changes import Change
from hrleval.envs.physics.pairs import listed_pairs, sets_contact, unlisted_pairs
from hrleval.errors import UserError
from hrleval.trees import Array

Changes: TypeAlias = Sequence[tuple[Change, Array]]
"""Each change, with the geoms that it names."""


class Contacts:
    """The pairs of a model's geoms that can touch, and their sliding friction."""

    def __init__(self, model: mujoco.MjModel) -> None:
        self._model = model
        self._listed = listed_pairs(model)
        self._priorities: dict[tuple[tuple[str, bool], ...], Array] = {}

    @cached_property
    def grips(self) -> Array:
        """Whether each geom is in some pair that has friction."""
        listed = self._listed[self._model.pair_dim > 1]
        return np.isin(np.arange(self._model.ngeom), [*self._frictional.flat, *listed.flat])

    def fields(self, count: int, changes: Changes) -> dict[str, Array]:
        """Return `count` rows of the model's friction fields, after these changes."""
        model = self._model
        geoms = model.geom_friction[None].repeat(count, axis=0)
        fields = {"geom_friction": geoms}
        if [change.name for change, _ in changes] == ["friction"]:
            geoms[:, :, 0] = changes[0][0].applied_to(geoms[:, :, 0])
        else:
            priority = self._priority(changes)
            geoms[:, :, 0] = self._solve(self._wanted_friction(count, changes), priority)
            fields["geom_priority"] = priority[None].repeat(count, axis=0)
        if model.npair:
            fields["pair_friction"] = pairs = model.pair_friction[None].repeat(count, axis=0)
            _change_pairs(pairs[:, :, :2], self._listed, changes)
        return fields

    @cached_property
    def _pairs(self) -> Array:
        return unlisted_pairs(self._model)

    @cached_property
    def _frictional(self) -> Array:
        """Those of the pairs that have friction."""
        condim = _mixed(self._model.geom_condim, self._pairs, self._model.geom_priority)
        return self._pairs[condim > 1]

    def _wanted_friction(self, count: int, changes: Changes) -> Array:
        """Return the friction that each frictional pair should have, (count, pairs)."""
        model = self._model
        nominal = _mixed(model.geom_friction[:, 0], self._frictional, model.geom_priority)
        wanted = nominal[None].repeat(count, axis=0)
        _change_pairs(wanted, self._frictional, changes)
        return wanted

    def _solve(self, wanted: Array, priority: Array) -> Array:
        """Return the largest friction for each geom that is too high for none of its pairs."""
        rows, sides = np.nonzero(sets_contact(self._frictional, priority))
        friction = np.full((len(wanted), self._model.ngeom), np.inf)
        np.minimum.at(friction.T, self._frictional[rows, sides], wanted.T[rows])
        return np.where(friction == np.inf, self._model.geom_friction[:, 0], friction)

    def _priority(self, changes: Changes) -> Array:
        """Return geom priorities under which these changes work, whatever their amounts.

        Where limbs also grip each other, frictions alone are not enough. The named geoms must then
        have a higher priority, which is allowed if it changes nothing else about their contacts.
        """
        key = tuple((change.name, change.replaces) for change, _ in changes)
        if key not in self._priorities:
            nominal = self._model.geom_priority
            raised = nominal.copy()
            for change, geoms in changes:
                if change.name != "friction":
                    raised[geoms] = nominal.max() + 1
            if self._gives_wanted_friction(changes, nominal):
                self._priorities[key] = nominal
            elif self._gives_wanted_friction(changes, raised) and self._changes_nothing_else(
                raised
            ):
                self._priorities[key] = raised
            else:
                names = " and ".join(f"'{name}'" for name, _ in key)
                raise UserError(
                    f"this model cannot change {names} without changing other contacts; "
                    "name fewer geoms, or list those contacts as <pair> elements"
                )
        return self._priorities[key]

    def _gives_wanted_friction(self, changes: Changes, priority: Array) -> bool:
        """Try each change far below and far above nominal, one at a time and all together."""
        far = np.where(np.eye(len(changes) + 1, len(changes)), 1e3, 1e-3)
        trials = np.concatenate([far, 1 / far]) * np.linspace(1, 2, len(changes))
        tried = [(c._replace(amount=a), g) for (c, g), a in zip(changes, trials.T, strict=True)]
        wanted = self._wanted_friction(len(trials), tried)
        return np.array_equal(
            _mixed(self._solve(wanted, priority), self._frictional, priority), wanted
        )

    def _changes_nothing_else(self, priority: Array) -> bool:
        """Return whether these priorities leave all but the sliding friction as it was."""
        model, pairs = self._model, self._pairs
        moved = (sets_contact(pairs, priority) != sets_contact(pairs, model.geom_priority)).any(
            axis=1
        )
        first, second = pairs[moved].T
        spin = model.geom_friction[:, 1:] * (model.geom_condim[:, None] > 3)
        others = model.geom_condim, model.geom_solref, model.geom_solimp, spin
        return all(np.array_equal(field[first], field[second]) for field in others)


def _change_pairs(friction: Array, pairs: Array, changes: Changes) -> None:
    """Apply each change to the pairs that have one of its geoms; `friction` is (count, pairs)."""
    for change, geoms in changes:
        reached = (pairs[:, :, None] == geoms).any(axis=(1, 2))
        friction[:, reached] = change.applied_to(friction[:, reached])


def _mixed(values: Array, pairs: Array, priority: Array) -> Array:
    """Return the value that each pair's contact takes from `values` (..., geoms)."""
    return np.where(sets_contact(pairs, priority), values[..., pairs], 0).max(axis=-1)
