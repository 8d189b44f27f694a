"""Which geoms of a model can touch, and with what parameters, by MuJoCo's rules."""

import mujoco
import numpy as np

from hrleval.trees import Array

_MOST_LISTED = 80
"""With more, the search is faster (Gaps), or finds contacts in another order (the humanoids)."""


def list_pairs(spec: mujoco.MjSpec) -> None:
    """List every pair of geoms that can touch, so that no substep has to search for them.

    The results stay the same to the last bit. This is for the built-in models only, as it needs
    named geoms and the default rules for mixing their parameters.
    """
    model = spec.compile()
    if len(pairs := unlisted_pairs(model)) > _MOST_LISTED:
        return
    for geom in spec.geoms:
        geom.contype = geom.conaffinity = 0
    for pair, counts in zip(pairs, sets_contact(pairs, model.geom_priority), strict=True):
        deciding = pair[counts]
        spec.add_pair(
            geomname1=model.geom(pair[0]).name,
            geomname2=model.geom(pair[1]).name,
            condim=model.geom_condim[deciding].max(),
            friction=model.geom_friction[deciding].max(axis=0)[[0, 0, 1, 2, 2]],
            solref=model.geom_solref[deciding].mean(axis=0),
            solimp=model.geom_solimp[deciding].mean(axis=0),
            margin=model.geom_margin[pair].sum(),
            gap=model.geom_gap[pair].sum(),
        )


def listed_pairs(model: mujoco.MjModel) -> Array:
    """Return the geoms (n, 2) of the model's explicit pairs."""
    return np.stack([model.pair_geom1, model.pair_geom2], axis=1)


def unlisted_pairs(model: mujoco.MjModel) -> Array:
    """Return the pairs (n, 2) that pass MuJoCo's collision filters, less the explicit ones."""
    weld = model.body_weldid[model.geom_bodyid]
    moves = model.body_dofnum[weld] > 0
    parent = np.where(moves, model.body_weldid[model.body_parentid[weld]], 0)
    related = (parent[:, None] == weld) & (weld > 0)
    if model.opt.disableflags & mujoco.mjtDisableBit.mjDSBL_FILTERPARENT:
        related[:] = False
    meets = (model.geom_contype[:, None] & model.geom_conaffinity) != 0
    meets = (meets | meets.T) & ~(related | related.T)
    meets &= (weld[:, None] != weld) & (moves[:, None] | moves)
    listed = listed_pairs(model).T
    meets[*listed] = meets[*listed[::-1]] = False
    return np.argwhere(np.triu(meets))


def sets_contact(pairs: Array, priority: Array) -> Array:
    """Return whether each geom of each pair (n, 2) counts towards its contact's parameters.

    It does unless the other geom has a higher priority.
    """
    return priority[pairs] >= priority[pairs[:, ::-1]]
