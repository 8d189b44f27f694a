"""The reward of a training run, from the `params/env.yaml` that Isaac Lab and mjlab save."""

from pathlib import Path
from typing import Any

from hrleval.errors import UserError
from hrleval.io.configs import read_yaml
from hrleval.io.console import warn


def reward_terms(agent_config: Path | None) -> dict[str, str] | None:
    """The weight of each active term, from the file beside `agent_config`, if that lists any.

    A task that computes its reward in code lists none, and a term that is switched off is null.
    """
    if agent_config is None or not (path := agent_config.with_name("env.yaml")).is_file():
        return None
    try:
        config = read_yaml(path, "config")
    except UserError as error:
        # The policy does not depend on this file, so it can still be played.
        warn(f"verdicts cannot compare this agent's training reward: {error}")
        return None
    match config:
        case {"rewards": dict(terms)}:
            weights = {str(name): _weight(term) for name, term in terms.items()}
            return {name: f"{weight:g}" for name, weight in weights.items() if weight} or None
    return None


def _weight(term: Any) -> float:
    """A term's weight, or 0 if it has none. YAML reads a typed `1e-5` as text, which counts too."""
    try:
        return float(term["weight"])
    except (KeyError, TypeError, ValueError):
        return 0.0
