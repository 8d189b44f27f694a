"""The physics back ends, MuJoCo on the CPU and MuJoCo Warp, and the choice between them."""

from typing import TYPE_CHECKING

from hrleval.protocols import EnvBatch, EnvContext

if TYPE_CHECKING:  # Settings import this package, and must not load MuJoCo.
    from hrleval.envs.physics.batch import MujocoBatch


def on_physics(batch: "MujocoBatch", context: EnvContext) -> EnvBatch:
    """Return the batch on the back end that `context.physics` names."""
    if context.physics == "cpu":
        return batch
    try:
        from hrleval.envs.physics.warp_batch import WarpBatch

        return WarpBatch(batch, context)
    except BaseException:
        batch.close()
        raise
