"""What the policy was shown in training: through which normaliser, and with contact forces or not.

A zip records neither, so both are read from the files near it and from traces that training left.
"""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from hrleval.agents.normalization import Moments
from hrleval.agents.sb3.archive import Archive
from hrleval.agents.sb3.zoo import ZooRun, is_snapshot
from hrleval.errors import UserError
from hrleval.io.files import read_limited
from hrleval.io.pickles import load_inert, reading, to_array
from hrleval.trees import Array

MAX_MEGABYTES = 256
CONTACT_ENTRIES = 84
"""The last entries of an Ant's or a Humanoid's observation: 6 for each of 14 bodies."""

_FIRST_CONTACT_ENTRY = {"Ant": 27, "Humanoid": 292, "HumanoidStandup": 292}
_STEPS_TO_LAND = 100
"""Any of these robots has touched the ground after so many steps."""
_USUAL_CLIP = 10.0

_MARK = re.compile(r"vec[_-]?norm(ali[sz]e[dr]?)?", re.IGNORECASE)


@dataclass(frozen=True)
class Normalizer:
    """A saved `VecNormalize`."""

    path: Path
    moments: dict[str | None, Moments]
    """By the key of a dict observation, or under `None`; empty if only rewards were normalised."""

    @staticmethod
    def read(path: Path) -> "Normalizer":
        """The statistics in a file that `VecNormalize.save` wrote. No code in it is run."""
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
    clip, count = float(to_array(state["clip_obs"])), float(to_array(running["count"]))
    return Moments(mean, np.sqrt(np.maximum(variance, 0)), clip, count)


def find_normalizer(archive: Archive, run: ZooRun) -> Normalizer | None:
    """The zip's own statistics, or `None` if nothing suggests that it needs any."""
    checkpoint = archive.path
    nearby = _statistics_in(checkpoint.parent, checkpoint.with_suffix(""), run.folder)
    named = _named_after(checkpoint, nearby) or _of_identical_snapshot(archive)
    if len(named) == 1:
        return Normalizer.read(named[0])

    normalised = _was_normalised(archive) if run.normalize is None else run.normalize
    if normalised is False or not (normalised or nearby):
        return None
    unnamed = [path for path in nearby if not _words(path)]
    if len(unnamed) == 1 and not named:
        normalizer = Normalizer.read(unnamed[0])
        if _owns(archive, normalizer):
            return normalizer
    raise _missing(checkpoint, named or unnamed or nearby)


def refuse_lost_wrapper(archive: Archive, given: spaces.Space[Any], env_name: str) -> None:
    """Refuse a zip that was trained under Gymnasium's `NormalizeObservation` and is now without.

    That wrapper declares unbounded observations. So did some tasks of the old Gym by themselves.
    """
    trained = archive.observation_space
    if not (isinstance(trained, spaces.Box) and isinstance(given, spaces.Box)):
        return
    is_gymnasiums = "gymnasium" in str(archive.data["observation_space"].get(":type:"))
    is_unbounded = not (trained.bounded_below.any() or trained.bounded_above.any())
    has_bounds = trained.shape == given.shape and given.bounded_above.any()
    if is_gymnasiums and is_unbounded and has_bounds:
        raise UserError(
            f"'{archive.path}' was trained on unbounded observations, as NormalizeObservation "
            f"gives, but those of {env_name} have bounds. Give env.make a function that adds the "
            "wrapper with its statistics, or set agent.normalizer=none if there was none"
        )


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


def _was_normalised(archive: Archive) -> bool | None:
    """What the last observations of training say about `VecNormalize`, or `None` if nothing.

    On-policy algorithms keep an "original" observation only under a normaliser. Off-policy ones
    always do: under a normaliser it is the last observation before normalising, and without one it
    is the observation of the step before. So the question is whether `seen` can follow `original`.
    """
    if archive.family in ("actor_critic", "ars"):
        has_original = bool(archive.data.get("_last_original_obs"))
        return has_original if has_original or archive.data.get("_last_obs") else None
    seen, original = archive.last_observations()
    if seen is None or original is None:
        return None
    space = archive.observation_space
    with reading(archive.path, "checkpoint"):
        if isinstance(space, spaces.Dict):
            parts = [(space[key], seen[key], original[key]) for key in space]
            return any(_cannot_follow(*part) for part in parts) or None
        is_normalised = _cannot_follow(space, seen, original)
        return is_normalised or _outgrew_its_inputs(archive, seen, original) or None


def _cannot_follow(space: spaces.Space[Any], seen: Array, original: Array) -> bool:
    """Whether the environment that gave `original` cannot have given `seen` next."""
    if not isinstance(space, spaces.Box):
        return False
    if seen.dtype != original.dtype or seen.shape != original.shape:
        return seen.dtype != original.dtype

    if len(space.shape) == 1:
        if (follows := _follows_in_stock_task(space, seen, original)) is not None:
            return not follows
        if _leaves_unit_circle(seen, original):
            return True

    def is_in_bounds(values: Array) -> bool:
        return bool(np.all((space.low <= values) & (values <= space.high)))

    if is_in_bounds(seen) or not is_in_bounds(original):
        return False
    # An environment may drift past its own bounds, but normalising moves most entries at once.
    return bool(np.median(np.abs(seen - original)[(seen != 0) | (original != 0)]) > 0.1)


def _leaves_unit_circle(seen: Array, original: Array) -> bool:
    """Whether two neighbouring entries are an angle's cosine and sine in `original` alone."""

    def distance_from_circle(values: Array) -> Array:
        squares = np.square(values.astype(np.float64))
        return np.abs(squares[:, :-1] + squares[:, 1:] - 1)

    # Flags and clipped values put (0, 1) on the circle too.
    has_zero = (original[:, :-1] == 0) | (original[:, 1:] == 0)
    is_angle = np.all((distance_from_circle(original) < 5e-7) & ~has_zero, axis=0)
    return bool(np.any(distance_from_circle(seen)[:, is_angle] > 1e-4))


def _follows_in_stock_task(space: spaces.Box, seen: Array, original: Array) -> bool | None:
    """Whether `seen` is a few steps after `original`, or a reset; `None` for an unknown task.

    The bounds of these Gymnasium tasks do not show a normaliser reliably, but do name the task.
    """

    def has_upper_bounds(entries: list[int], bounds: list[float]) -> bool:
        return len(space.high) > max(entries) and np.allclose(space.high[entries], bounds)

    change = np.abs(seen - original)
    if has_upper_bounds([0, 2], [4.8, math.radians(24)]):  # CartPole
        is_reset = np.all(np.abs(seen[:, :4]) <= 0.05, axis=1)
        is_step = np.all(change[:, :3] < [0.2, 0.8, 0.2], axis=1)
    elif has_upper_bounds([0, 1], [0.6, 0.07]):  # MountainCar, which moves by its new velocity
        is_reset = seen[:, 1] == 0
        reach = 4 * (np.abs(seen[:, 1]) + change[:, 1]) + 1e-6
        is_step = (change[:, 0] <= reach) & (change[:, 1] < 0.016) & (np.abs(seen[:, 1]) < 0.071)
    elif has_upper_bounds([4, 5, 6, 7], [2 * math.pi, 10, 1, 1]):  # LunarLander
        is_reset = np.all(np.abs(seen[:, :2] - [0, 1.41]) < 0.05, axis=1)
        is_step = np.all(change[:, :2] < 0.2, axis=1) & np.isin(seen[:, 6:8], (0, 1)).all(axis=1)
    elif has_upper_bounds([0, 8, 9, 13, 23], [math.pi, 5, math.pi, 5, 1]):  # BipedalWalker
        return bool(np.isin(seen[:, [8, 13]], (0, 1)).all())  # Whether each leg is on the ground.
    else:
        return None
    return bool(np.all(is_reset | is_step))


def _outgrew_its_inputs(archive: Archive, seen: Array, original: Array) -> bool:
    """Whether `original` is far larger than the inputs that the network was trained on.

    A first-layer weight's gradient is its bias's times the input, so the optimiser's mean squared
    gradients give the typical size of each input. Under a normaliser all are about 1 or less.
    """
    if seen.ndim != 2 or not np.abs(seen).max() <= _USUAL_CLIP < np.abs(original).max():
        return False
    gradients = archive.squared_gradients()
    if len(gradients) < 2 or gradients[0].shape != (gradients[1].size, seen.shape[1]):
        return False
    weight, bias = gradients[:2]
    if not bias.any():
        return False
    sizes = np.sqrt(weight.sum(axis=0) / bias.sum())
    is_outsize = np.abs(original) > _USUAL_CLIP * np.maximum(sizes, 1)
    return bool(sizes.max() < 3 and is_outsize.any())


def saw_contact_forces(env_id: str, archive: Archive, normalizer: Normalizer | None) -> bool | None:
    """Whether an Ant or Humanoid agent was trained with contact forces, or zeros in their place.

    It is `None` for another robot, and for an agent whose files do not show it.
    """
    first = _FIRST_CONTACT_ENTRY.get(env_id.partition("-")[0])
    shape = archive.observation_space.shape or ()
    if first is None or len(shape) != 1 or shape[0] < first + CONTACT_ENTRIES:
        return None
    # These are contact entries even if the robot's x and y are observed and shift them by two.
    contacts = slice(first + 2, first + CONTACT_ENTRIES)

    moments = normalizer.moments.get(None) if normalizer else None
    if moments and moments.mean.ndim == 1 and moments.count >= _STEPS_TO_LAND:
        return bool(moments.mean[contacts].any())
    # Zeros in the last observation prove nothing, as the robot may have been in the air.
    for observation in archive.last_observations():
        if isinstance(observation, np.ndarray) and observation[..., contacts].any():
            return True
    # The weights of an input that was always zero never had a gradient, so the optimiser's entries
    # for all of them are still alike.
    for gradients in archive.squared_gradients():
        if gradients.shape[1:] == shape and np.ptp(gradients) > 0:
            return bool(np.ptp(gradients[:, contacts]) > 0)
    return None
