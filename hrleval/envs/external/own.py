"""The batch for simulators of our own that are written as Gymnasium environments."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from numpy.typing import ArrayLike

from hrleval.envs.external.batch import GymBatch
from hrleval.envs.external.probe import take_profile
from hrleval.envs.external.recipe import Recipe
from hrleval.protocols import EnvBatch, EnvContext, Reduction


def batch_of(
    make: Callable[..., Any],
    context: EnvContext,
    *,
    metrics: Mapping[str, Reduction],
    blanks: Mapping[str, ArrayLike] | None = None,
    classes: Sequence[str] = (),
    action_names: Sequence[str] = (),
    workers: int | None = None,
    fresh: bool = False,
    numbered: bool = False,
    safe_to_make: bool = False,
) -> EnvBatch:
    """A batch of what the picklable `make()` gives, or with `numbered` `make(slot=i)`.

    Episodes start with `reset(seed=..., options=Episode.options)`, on a new instance if `fresh`.
    The step limit is that of a `TimeLimit` wrapper, and `fps` is `metadata["render_fps"]`.

    The `metrics` of `info` reach `Step.info` as numbers. So do the entries that `blanks` names,
    each with the shape and type of its blank, which stands where a step reports nothing:
    `{"collided": False, "position": np.full(2, np.nan), "mask": np.zeros((60, 80), np.uint8)}`.

    There is a worker for each core, unless `workers` says otherwise; 0 stays in this process.
    An instance that is `safe_to_make` here tells the spaces, which saves starting one more worker.
    """
    blanks = blanks or {}
    info = {name: (name,) for name in (*metrics, *blanks, *context.info_keys)}
    recipe = Recipe(
        make,
        render=context.render,
        fresh=fresh,
        info=info,
        blanks=blanks,
        numbered=numbered,
        timeout=context.step_timeout,
    )
    workers = min(context.threads if workers is None else workers, context.num_slots)
    profile = take_profile(recipe, in_worker=workers > 0 and not safe_to_make, trial=False)
    batch = GymBatch(recipe, profile, context.num_slots, workers, metrics)
    batch.classes, batch.action_names = classes, action_names
    return batch
