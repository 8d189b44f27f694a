"""The physics back ends, MuJoCo on the CPU and MuJoCo Warp, and the choice between them."""

from typing import TYPE_CHECKING

from hrleval.protocols import EnvBatch, EnvContext

if TYPE_CHECKING:  # Settings import this package, and must not load MuJoCo.
    from hrleval.envs.physics.batch import MujocoBatch


def on_physics(batch: "MujocoBatch", context: EnvContext, is_pure: bool = True) -> EnvBatch:
    """Return the batch on the back end that `context.physics` names.

    Unless its task `is_pure`, as a user's function need not be, it is never recorded as a graph,
    which would freeze any counter or random draw of Python's.
    """
    if context.physics == "cpu":
        return batch
    try:
        from hrleval.envs.physics.warp_batch import WarpBatch

        return WarpBatch(batch, context, is_pure)
    except BaseException:
        batch.close()
        raise
