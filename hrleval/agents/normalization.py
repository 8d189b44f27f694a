"""Frozen observation statistics, whichever library's normaliser collected them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from hrleval.trees import Array


@dataclass(frozen=True)
class Moments:
    """The statistics of one observation array. They never change during an evaluation."""

    mean: Array
    """What is subtracted from each entry."""
    scale: Array
    """What each entry is then divided by: its standard deviation, with the library's epsilon."""
    clip: float = np.inf
    """The largest magnitude that a normalised entry may have."""
    count: float = np.nan
    """How many observations the statistics come from, if the file says."""

    def __post_init__(self) -> None:
        is_usable = self.mean.shape == self.scale.shape and np.all(self.scale > 0)
        if not (is_usable and np.all(np.isfinite(self.mean))):
            raise ValueError("its means and variances are not valid numbers")

    def normalize(self, observations: Array) -> Array:
        """A batch (n, *shape) as the policy saw it in training."""
        standard = (observations - self.mean) / self.scale
        return standard.clip(-self.clip, self.clip, out=standard)


Statistics: TypeAlias = Mapping[str | None, Moments]
"""By the key of a dict observation, or under `None` for a whole one."""


def named_moments(saved: Mapping[str, Any]) -> Moments:
    """Return the statistics in a normaliser's state, whose names say which library's it is.

    The libraries differ in where they add their epsilon, and in whether they clip. An entry named
    `epsilon` or `clip` replaces the library's default.
    """
    if "_mean" in saved:  # rsl_rl's `EmpiricalNormalization`, which has a batch axis.
        mean, scale, clip = saved["_mean"][0], saved["_std"][0] + saved.get("epsilon", 0.01), np.inf
    elif "running_mean" in saved:  # skrl's `RunningStandardScaler`.
        mean, clip = saved["running_mean"], 5.0
        scale = np.sqrt(saved["running_variance"]) + saved.get("epsilon", 1e-8)
    elif "mean" in saved and "var" in saved:  # Gymnasium's `NormalizeObservation`.
        mean, scale, clip = (
            saved["mean"],
            np.sqrt(saved["var"] + saved.get("epsilon", 1e-8)),
            np.inf,
        )
    elif "mean" in saved and "std" in saved:
        mean, scale, clip = saved["mean"], saved["std"] + saved.get("epsilon", 0.0), np.inf
    else:
        raise ValueError(f"it should hold 'mean' and 'var' or 'std', not {list(saved)!s:.80}")
    clip = float(saved.get("clip", clip))
    if not clip > 0:
        raise ValueError(f"its clip is {clip}, where it should be positive")
    return Moments(mean.astype(scale.dtype), scale, clip)
