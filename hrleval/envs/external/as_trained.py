"""What an agent's files say of its environment, as far as that is safe to take from a file."""

from typing import Any

from hrleval.envs.external.retired import RETIRED
from hrleval.errors import UserError
from hrleval.io.console import note, warn
from hrleval.io.trust import reaching_outside
from hrleval.protocols import Provenance


def trained_on(provenance: Provenance) -> str:
    """Return the id that the agent was trained on."""
    if not provenance.env_id:
        raise UserError("env.id must be set, as the agent's files name no environment")
    if ":" in provenance.env_id:  # No file gets to choose code that is run.
        raise UserError(
            f"the checkpoint's environment imports a module; if you trust it, say "
            f"env.id={provenance.env_id}"
        )
    return provenance.env_id


def with_training_keywords(
    kwargs: dict[str, Any], env_id: str | None, provenance: Provenance
) -> dict[str, Any]:
    """Add the keywords that the agent was trained with, if this is the environment of training."""
    left_out = {
        key: value
        for key, value in provenance.env_kwargs.items()
        if key not in kwargs and (key, value) != ("render_mode", "human")
    }
    if not left_out:
        return kwargs
    own_id = (provenance.env_id or "").rpartition(":")[2]
    same_ids = (own_id, RETIRED.get(own_id))
    if not env_id or env_id.rpartition(":")[2] not in same_ids:
        warn(f"the agent was trained with {left_out}; to play with those here, set env.kwargs")
        return kwargs
    for setting in reaching_outside({"kwargs": left_out}):
        raise UserError(
            f"the checkpoint's environment names code, a file or a server; if you trust it, say "
            f"env.id={env_id} env.{setting}"
        )
    return left_out | kwargs


def trained_under(provenance: Provenance, env_id: str | None) -> dict[str, float] | None:
    """Return the physical parameters of training, if this is the environment of training."""
    dynamics = provenance.env_wrappers.get("dynamics")
    if not dynamics or env_id != provenance.env_id:
        return None
    note("using the dynamics that the agent was trained with; env.dynamics={} is nominal")
    return dict(dynamics)
