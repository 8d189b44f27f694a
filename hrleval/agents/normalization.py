"""Frozen observation statistics, whichever library's normaliser collected them."""

from dataclasses import dataclass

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
