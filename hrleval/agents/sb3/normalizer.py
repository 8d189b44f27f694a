"""`VecNormalize`'s statistics, and which file of them belongs to which zip."""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hrleval.agents.sb3.archive import Archive
from hrleval.agents.sb3.zoo import ZooRun, is_snapshot
from hrleval.errors import UserError
from hrleval.io.files import read_limited
from hrleval.io.pickles import load_inert, reading, to_array
from hrleval.trees import Array

MAX_MEGABYTES = 256

_MARK = re.compile(r"vec[_-]?norm(ali[sz]e[dr]?)?", re.IGNORECASE)


@dataclass(frozen=True)
class Moments:
    """The frozen statistics of one array."""

    mean: Array
    scale: Array
    clip: float
    count: float


@dataclass(frozen=True)
class Normalizer:
    """A saved `VecNormalize`."""

    path: Path
    moments: dict[str | None, Moments]
    """By the key of a dict observation, or under `None`; empty if only rewards were normalised."""

    @staticmethod
    def read(path: Path) -> "Normalizer":
        path = path.expanduser()
        with reading(path, "normalizer"):
            saved = load_inert(read_limited(path, "normalizer", MAX_MEGABYTES))
            if (kind := type(saved).__name__) != "VecNormalize":
                raise UserError(f"normalizer '{path}' holds a {kind}, not SB3's VecNormalize")
            state = saved.state
            running = state["obs_rms"] if state["norm_obs"] else {}
            parts = running if isinstance(running, dict) else {None: running}
            return Normalizer(path, {key: _moments(p.state, state) for key, p in parts.items()})

    def is_from_step(self, archive: Archive) -> bool:
        """Whether it has seen as many observations as the model: one a step, and the first ones."""
        seen = archive.steps + archive.data.get("n_envs", 1)
        return all(math.isclose(m.count, seen, abs_tol=1) for m in self.moments.values())


def _moments(running: dict[str, Any], state: dict[str, Any]) -> Moments:
    mean = to_array(running["mean"])
    variance = to_array(running["var"]) + to_array(state["epsilon"])
    if mean.shape != variance.shape or not np.all(np.isfinite(mean) & (variance > 0)):
        raise ValueError("its means and variances are not valid numbers")
    clip, count = float(to_array(state["clip_obs"])), float(to_array(running["count"]))
    return Moments(mean, np.sqrt(variance), clip, count)


def find_normalizer(archive: Archive, run: ZooRun) -> Normalizer | None:
    """The zip's own statistics, or `None` if nothing suggests that it needs any."""
    checkpoint = archive.path
    nearby = _statistics_in(checkpoint.parent, checkpoint.with_suffix(""), run.folder)
    named = _named_after(checkpoint, nearby) or _of_identical_snapshot(archive)
    if len(named) == 1:
        return Normalizer.read(named[0])

    normalised = archive.was_normalised() if run.normalize is None else run.normalize
    if normalised is False or not (normalised or nearby):
        return None
    unnamed = [path for path in nearby if not _words(path)]
    if len(unnamed) == 1 and not named:
        normalizer = Normalizer.read(unnamed[0])
        if _owns(archive, normalizer):
            return normalizer
    raise _missing(checkpoint, named or unnamed or nearby)


def _statistics_in(*folders: Path | None) -> list[Path]:
    pickles = {path for folder in folders if folder for path in folder.glob("*.pkl")}
    return sorted(path for path in pickles if _MARK.search(path.stem))


def _named_after(checkpoint: Path, statistics: list[Path]) -> list[Path]:
    return [path for path in statistics if _words(path) and _words(path) == _words(checkpoint)]


def _of_identical_snapshot(archive: Archive) -> list[Path]:
    """`EvalCallback` saves no statistics, but `CheckpointCallback` may have, at the same step."""
    if archive.path.stem != "best_model":
        return []
    here, name = archive.path.parent, f"*_{archive.steps}_steps.zip"
    above = here.resolve().parent
    for twin in [*here.glob(name), *above.glob(name), *above.glob(f"*/{name}")]:
        if archive.has_weights_of(twin):
            return _named_after(twin, _statistics_in(twin.parent))
    return []


def _words(path: Path) -> list[str]:
    """What a name says of its run: `rl_model_vecnormalize_8_steps.pkl` gives rl, 8, steps."""
    words = re.findall(r"[^\W_]+", _MARK.sub("_", path.stem).lower())
    return [word for word in words if word not in ("model", "stats")]


def _owns(archive: Archive, normalizer: Normalizer) -> bool:
    """Whether a plain `vecnormalize.pkl` is this zip's, among the zips of its folder."""
    checkpoint = archive.path
    if normalizer.path.parent == checkpoint.with_suffix(""):
        return True
    if is_snapshot(checkpoint):
        return normalizer.is_from_step(archive)
    zips = checkpoint.parent.glob("*.zip")
    return all(is_snapshot(path) for path in zips if path.name != checkpoint.name)


def _missing(checkpoint: Path, candidates: list[Path]) -> UserError:
    if candidates:
        cause = f"lies near statistics that may be another model's or step's: '{candidates[0]}'"
    else:
        cause = "was trained with VecNormalize, but its statistics are not beside it"
    return UserError(
        f"'{checkpoint}' {cause}. "
        "Set agent.normalizer=PATH, or agent.normalizer=none if observations were not normalised"
    )
