"""Geom frictions that give contacts the friction asked for.

A contact takes the larger friction of its two geoms, so lowering a foot's does nothing while the
floor's stays, and lowering the floor's too would change the other foot. Hence the wish is stated
for each pair of geoms, and each geom gets the smallest wish among its pairs: the floor gives way,
and the other foot carries the old value itself.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import TypeAlias

import mujoco
import numpy as np

from hrleval.envs.physics.changes import Change
from hrleval.envs.physics.pairs import has_say, listed_pairs, unlisted_pairs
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
        return np.isin(np.arange(self._model.ngeom), [*self._rough.flat, *listed.flat])

    def fields(self, count: int, changes: Changes) -> dict[str, Array]:
        """`count` rows of the model's friction fields, after these changes."""
        model = self._model
        geoms = model.geom_friction[None].repeat(count, axis=0)
        fields = {"geom_friction": geoms}
        if [change.name for change, _ in changes] == ["friction"]:
            geoms[:, :, 0] = changes[0][0].applied_to(geoms[:, :, 0])
        else:
            priority = self._priority(changes)
            geoms[:, :, 0] = self._solve(self._wishes(count, changes), priority)
            fields["geom_priority"] = priority[None].repeat(count, axis=0)
        if model.npair:
            fields["pair_friction"] = pairs = model.pair_friction[None].repeat(count, axis=0)
            _change_pairs(pairs[:, :, :2], self._listed, changes)
        return fields

    @cached_property
    def _pairs(self) -> Array:
        return unlisted_pairs(self._model)

    @cached_property
    def _rough(self) -> Array:
        """Those of the pairs that have friction."""
        condim = _mixed(self._model.geom_condim, self._pairs, self._model.geom_priority)
        return self._pairs[condim > 1]

    def _wishes(self, count: int, changes: Changes) -> Array:
        """The friction that each rough pair should have, (count, pairs)."""
        model = self._model
        nominal = _mixed(model.geom_friction[:, 0], self._rough, model.geom_priority)
        wishes = nominal[None].repeat(count, axis=0)
        _change_pairs(wishes, self._rough, changes)
        return wishes

    def _solve(self, wishes: Array, priority: Array) -> Array:
        """The largest friction for each geom that exceeds no wish in which it has a say."""
        rows, sides = np.nonzero(has_say(self._rough, priority))
        friction = np.full((len(wishes), self._model.ngeom), np.inf)
        np.minimum.at(friction.T, self._rough[rows, sides], wishes.T[rows])
        return np.where(friction == np.inf, self._model.geom_friction[:, 0], friction)

    def _priority(self, changes: Changes) -> Array:
        """Priorities under which these names get their wishes, whatever the amounts.

        Where limbs also grip each other, no frictions can do it alone; the named geoms must then
        outrank the rest, which is allowed if that changes nothing else about their contacts.
        """
        key = tuple((change.name, change.replaces) for change, _ in changes)
        if key not in self._priorities:
            nominal = self._model.geom_priority
            raised = nominal.copy()
            for change, geoms in changes:
                if change.name != "friction":
                    raised[geoms] = nominal.max() + 1
            if self._meets_wishes(changes, nominal):
                self._priorities[key] = nominal
            elif self._meets_wishes(changes, raised) and self._changes_nothing_else(raised):
                self._priorities[key] = raised
            else:
                names = " and ".join(f"'{name}'" for name, _ in key)
                raise UserError(
                    f"this model cannot change {names} without changing other contacts; "
                    "name fewer geoms, or list those contacts as <pair> elements"
                )
        return self._priorities[key]

    def _meets_wishes(self, changes: Changes, priority: Array) -> bool:
        """Tries each change far below and far above nominal, in turn and all together."""
        far = np.where(np.eye(len(changes) + 1, len(changes)), 1e3, 1e-3)
        trials = np.concatenate([far, 1 / far]) * np.linspace(1, 2, len(changes))
        tried = [(c._replace(amount=a), g) for (c, g), a in zip(changes, trials.T, strict=True)]
        wishes = self._wishes(len(trials), tried)
        return np.array_equal(_mixed(self._solve(wishes, priority), self._rough, priority), wishes)

    def _changes_nothing_else(self, priority: Array) -> bool:
        """Whether geoms agree on all but sliding friction wherever another now has the say."""
        model, pairs = self._model, self._pairs
        moved = (has_say(pairs, priority) != has_say(pairs, model.geom_priority)).any(axis=1)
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
    """What each pair's contacts make of `values` (..., geoms)."""
    return np.where(has_say(pairs, priority), values[..., pairs], 0).max(axis=-1)
