"""The arguments of `set_dynamics`, checked and put into the order in which they apply."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from hrleval.errors import UserError
from hrleval.trees import Array


class Change(NamedTuple):
    """One parameter's new value, or its factor, for each slot."""

    name: str
    amount: Array
    replaces: bool

    def applied_to(self, old: Array) -> Array:
        """Return the values (slots, ...) that this change makes of `old`."""
        amount = self.amount.reshape(-1, *[1] * (old.ndim - 1))
        return np.broadcast_to(amount, old.shape) if self.replaces else old * amount

    def check(self, positive: bool) -> None:
        """Refuse amounts that mean nothing physically; zero is one of them if `positive`."""
        valid = (self.amount > 0 if positive else self.amount >= 0) & (self.amount < np.inf)
        if not valid.all():
            bound = "above 0" if positive else "0 or more"
            raise UserError(f"'{self.name}' must be {bound}, not {self.amount[~valid][0]:g}")


def changes(count: int, scale: Mapping[str, Any], values: Mapping[str, Any]) -> list[Change]:
    """Return the changes for `count` slots. Sorting puts `mass` before `mass.torso`."""
    for name in scale.keys() & values.keys():
        raise UserError(f"'{name}' is both scaled and set; choose one")
    return [
        Change(name, np.full(count, amount, float), name in values)
        for name, amount in sorted({**scale, **values}.items())
    ]
