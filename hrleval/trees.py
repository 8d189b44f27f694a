"""Batches of observations: one array, or a dictionary of arrays, with a row per slot."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Tree: TypeAlias = Any
"""An `Array`, or a `dict[str, Tree]`."""
Namespace: TypeAlias = Any
"""The functions for one kind of array: `numpy`, or `nn.tensors.Tensors` for a torch device."""


def to_host(values: Any) -> Array:
    """Return an array as it is, or a tensor as a NumPy array, which waits for its device."""
    return values.to("cpu", copy=True).numpy() if hasattr(values, "is_cuda") else values


def tree_map(function: Callable[..., Any], tree: Tree, *others: Tree) -> Tree:
    """Apply `function` to the matching arrays of trees of one shape."""
    if isinstance(tree, dict):
        return {k: tree_map(function, v, *(o[k] for o in others)) for k, v in tree.items()}
    return function(tree, *others)


def leaves(
    tree: Tree, separator: str = ".", path: tuple[str, ...] = ()
) -> Iterator[tuple[str, Any]]:
    """Yield the leaves of nested dictionaries, or of a `Dict` space, with their joined keys."""
    if isinstance(tree, Mapping):
        for key, part in tree.items():
            yield from leaves(part, separator, (*path, str(key)))
    else:
        yield separator.join(path), tree


def take(tree: Tree, rows: Any) -> Tree:
    """Return the chosen rows of every array."""
    return tree_map(lambda array: array[rows], tree)


def put(tree: Tree, rows: Any, values: Tree) -> None:
    """Overwrite the chosen rows of every array."""
    tree_map(lambda array, new: array.__setitem__(rows, new), tree, values)


def with_rows(tree: Tree, rows: Array, values: Tree, xp: Namespace = np) -> Tree:
    """Return a copy of `tree` in which the chosen rows are replaced."""
    tree = tree_map(xp.array, tree)
    put(tree, xp.asarray(rows), values)
    return tree


def zeros_for(space: Space[Any], count: int) -> Tree:
    """Return a batch (count, *space.shape) of zeros for a space."""
    if isinstance(space, spaces.Dict):
        return {key: zeros_for(part, count) for key, part in space.items()}
    return np.zeros((count, *(space.shape or ())), space.dtype)
