"""`VecNormalize`'s statistics, and which file of them belongs to which zip."""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hrleval.agents.sb3.archive import Archive
from hrleval.agents.sb3.reading import load_inert, read_limited, reading, to_array
from hrleval.agents.sb3.zoo import ZooRun, is_snapshot
from hrleval.errors import UserError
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
    mean, variance = (
        to_array(running["mean"]),
        to_array(running["var"]) + to_array(state["epsilon"]),
    )
    if mean.shape != variance.shape or not np.all(np.isfinite(mean) & (variance > 0)):
        raise ValueError("its means and variances are not valid numbers")
    clip, count = float(to_array(state["clip_obs"])), float(to_array(running["count"]))
    return Moments(mean, np.sqrt(variance), clip, count)


def find_normalizer(archive: Archive, run: ZooRun) -> Normalizer | None:
    """The zip's own statistics, or `None` if nothing suggests that it needs any."""
    checkpoint = archive.path
    folders = {checkpoint.parent, checkpoint.with_suffix(""), run.folder or checkpoint.parent}
    nearby = sorted(p for folder in folders for p in folder.glob("*.pkl") if _MARK.search(p.stem))
    named = [path for path in nearby if _words(path) and _words(path) == _words(checkpoint)]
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


def _words(path: Path) -> list[str]:
    """What a name says of its run: `rl_model_vecnormalize_8_steps.pkl` gives rl, 8, steps."""
    words = re.findall(r"[^\W_]+", _MARK.sub("_", path.stem).lower())
    return [word for word in words if word not in ("model", "stats")]


def _owns(archive: Archive, normalizer: Normalizer) -> bool:
    """Whether a plain `vecnormalize.pkl` is this zip's, among the zips of its folder."""
    checkpoint = archive.path
    others = [path for path in checkpoint.parent.glob("*.zip") if path.name != checkpoint.name]
    if not others or normalizer.path.parent == checkpoint.with_suffix(""):
        return True
    if is_snapshot(checkpoint):
        return normalizer.is_from_step(archive)
    return all(map(is_snapshot, others))


def _missing(checkpoint: Path, candidates: list[Path]) -> UserError:
    if candidates:
        cause = f"lies near statistics that may be another model's or step's: '{candidates[0]}'"
    else:
        cause = "was trained with VecNormalize, but its statistics are not beside it"
    return UserError(
        f"'{checkpoint}' {cause}. "
        "Set agent.normalizer=PATH, or agent.normalizer=none if observations were not normalised"
    )
