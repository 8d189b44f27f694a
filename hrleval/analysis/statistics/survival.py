"""The Kaplan-Meier estimate of how long episodes last before they fail."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from hrleval.evaluation.intervals import wilson_bounds


def survival(lengths: ArrayLike, failed: ArrayLike) -> pd.DataFrame:
    """Return `survival` with its 95% `low` and `high` at each `step` where an episode ended.

    An episode that did not fail is censored: it counts among those at risk until its end. The
    interval is Wilson's, for the number of episodes that Greenwood's variance implies. Unlike
    SciPy's, it keeps its width where no episode, or every one, has failed.
    """
    steps, position, ended = np.unique(lengths, return_inverse=True, return_counts=True)
    failing = np.bincount(position, np.asarray(failed, float))
    at_risk = ended[::-1].cumsum()[::-1]
    share = np.cumprod(1 - failing / at_risk)
    with np.errstate(divide="ignore", invalid="ignore"):
        effective = (1 - share) / share / np.cumsum(failing / (at_risk * (at_risk - failing)))
    # Greenwood's variance is 0 at either end. There, the episodes whose fate is known count.
    known = at_risk + failing.cumsum() - failing
    effective = np.where((share > 0) & (share < 1), effective, known)
    points = [(0, 1.0, *wilson_bounds(1, at_risk[0]))]
    for step, value, count in zip(steps.tolist(), share, effective, strict=True):
        points.append((step, value, *wilson_bounds(value, count)))
    return pd.DataFrame(points, columns=["step", "survival", "low", "high"])
