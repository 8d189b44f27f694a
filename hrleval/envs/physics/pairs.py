"""Which geoms of a model can touch, and with what parameters, by MuJoCo's rules."""

import mujoco
import numpy as np

from hrleval.trees import Array

_MOST_LISTED = 80
"""With more, the search is faster (Gaps), or finds contacts in another order (the humanoids)."""


def list_pairs(spec: mujoco.MjSpec) -> None:
    """Name every pair outright, which spares each substep its search and changes no bit.

    For the built-in models: it counts on named geoms, and on the default rules of mixing.
    """
    model = spec.compile()
    if len(pairs := unlisted_pairs(model)) > _MOST_LISTED:
        return
    for geom in spec.geoms:
        geom.contype = geom.conaffinity = 0
    for pair, say in zip(pairs, has_say(pairs, model.geom_priority), strict=True):
        deciding = pair[say]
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
    return np.stack([model.pair_geom1, model.pair_geom2], axis=1)


def unlisted_pairs(model: mujoco.MjModel) -> Array:
    """The pairs (n, 2) that pass MuJoCo's collision filters, less those that are listed."""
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


def has_say(pairs: Array, priority: Array) -> Array:
    """Whether each geom of each pair bears on the contact: it does unless it is outranked."""
    return priority[pairs] >= priority[pairs[:, ::-1]]
