"""The parameters of Brax's PPO and SAC, which MuJoCo Playground trains with too.

Brax's trainers save an Orbax folder with the network's config in it. `save_params` writes a pickle
of the same parameters, which has no config.
"""

import re
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from hrleval.agents.libraries.actor import (
    Actor,
    PolicyNoise,
    check_widths,
    numbered,
    refusal,
    split_head,
)
from hrleval.agents.normalization import Moments, Statistics
from hrleval.errors import UserError
from hrleval.io.configs import read_config
from hrleval.io.pickles import StandIn, to_array
from hrleval.protocols import Provenance
from hrleval.trees import Array

_LEARNERS = {"ppo_network_config.json": "ppo", "sac_network_config.json": "sac"}
CONFIGS = tuple(_LEARNERS)

_MAX_NODES = 100_000
_STATISTICS = re.compile(r"(?:0|normalizer_params)\.(mean|std)(?:\.(.+))?")
_POLICY = re.compile(r"(?:1|1\.policy|policy_params)\.params\.(.+)")
_TORCH_NAMES = {"kernel": "weight", "scale": "weight"}
_MAY_BE_UNUSED = (
    "whether it was trained with normalize_observations, as Brax saves statistics either way: "
    "agent.normalizer=own if so, or none"
)


class _Network(BaseModel):
    activation: str | None = None
    policy_hidden_layer_sizes: list[int] = []
    hidden_layer_sizes: list[int] = []
    policy_obs_key: str | None = None
    noise_std_type: Literal["scalar", "log"] = "scalar"
    mean_clip_scale: float | None = None


class _Config(BaseModel):
    network_factory_kwargs: _Network = _Network()
    normalize_observations: bool | None = None


def read(path: Path, saved: Any, config_path: Path | None) -> Actor:
    """Describe the policy among saved parameters: the normaliser's, the policy's, and any more."""
    arrays = _named_arrays(saved)
    weights = _policy_weights(arrays)
    config = read_config(config_path, _Config)
    network = config.network_factory_kwargs

    distribution: dict[str, Any]
    if "hidden_0.weight" in weights:
        prefix, (*hidden, head) = "", numbered(weights, "hidden_", step=1)
        noise = PolicyNoise(split_head(weights, head), "softplus")
        distribution = {"noise": noise, "span": (-1.0, 1.0), "is_unscaled": True}
    elif "MLP_0.hidden_0.weight" in weights and "Dense_0.weight" in weights:
        prefix, hidden, head = "MLP_0.", numbered(weights, "MLP_0.hidden_", step=1), "Dense_0"
        distribution = _unsquashed(path, weights, network, config_path)
    else:
        raise refusal(path, "it holds no policy as Brax's PPO and SAC build it")
    widths = network.policy_hidden_layer_sizes or network.hidden_layer_sizes
    check_widths(weights, hidden, widths, config_path)

    is_normalised = config.normalize_observations
    is_step = re.fullmatch(r"[0-9]{12}", path.resolve().name) and path.is_dir()
    return Actor(
        weights=weights,
        hidden=hidden,
        head=head,
        activations=[network.activation] * len(hidden) if network.activation else None,
        layer_norms=numbered(weights, f"{prefix}LayerNorm_", step=1),
        statistics={} if is_normalised is False else _statistics(arrays),
        normalizer_question=_MAY_BE_UNUSED if is_normalised is None else None,
        observation_keys=[network.policy_obs_key] if network.policy_obs_key else None,
        provenance=Provenance(
            train_step=int(path.resolve().name) if is_step else None,
            learner=_LEARNERS.get(config_path.name) if config_path else None,
        ),
        **distribution,
    )


def _unsquashed(
    path: Path, weights: dict[str, Array], network: _Network, config_path: Path | None
) -> dict[str, Any]:
    """The fields of the `Actor` under `distribution_type="normal"`."""
    if config_path is None:
        raise UserError(
            f"'{path}' does not say whether its mean was bounded by mean_clip_scale; "
            f"give its {CONFIGS[0]} with agent.config=FILE"
        )
    if "Dense_1.weight" in weights:
        noise = PolicyNoise("Dense_1", "log" if network.noise_std_type == "log" else "plain")
    elif "std_logparam.log_value" in weights:
        noise = PolicyNoise("std_logparam.log_value", "log")
    else:
        noise = PolicyNoise("std_param.value", "plain")
    if network.mean_clip_scale is None:
        return {"noise": noise}
    return {"noise": noise, "output": "softsign", "gain": network.mean_clip_scale}


def _named_arrays(saved: Any) -> dict[str, Any]:
    """The leaves of a saved tree under their dotted paths, as Orbax names them."""
    found, nodes = {}, [("", saved)]
    for name, node in nodes:  # The list grows as branches are opened.
        if len(nodes) > _MAX_NODES:
            raise ValueError(f"it has more than {_MAX_NODES:,} parts")
        if isinstance(node, StandIn) and node.name == "FrozenDict":
            node = node.args[0]
        elif isinstance(node, StandIn) and isinstance(getattr(node, "state", None), dict):
            node = node.state
        if isinstance(node, dict | list | tuple):
            children = node.items() if isinstance(node, dict) else enumerate(node)
            nodes += [(f"{name}.{key}"[:500], child) for key, child in children]
        else:
            found[name[1:]] = node
    return found


def _policy_weights(arrays: dict[str, Any]) -> dict[str, Array]:
    """The policy's arrays under torch's names. Flax keeps a kernel as (inputs, outputs)."""
    weights = {}
    for name, value in arrays.items():
        if match := _POLICY.fullmatch(name):
            module, _, part = match[1].rpartition(".")
            weights[f"{module}.{_TORCH_NAMES.get(part, part)}"] = to_array(value).T
    return weights


def _statistics(arrays: dict[str, Any]) -> Statistics:
    """The running statistics, by the key of a dict observation if it had keys."""
    parts: dict[str | None, dict[str, Array]] = {}
    for name, value in arrays.items():
        if match := _STATISTICS.fullmatch(name):
            parts.setdefault(match[2], {})[match[1]] = to_array(value)
    return {key: Moments(part["mean"], part["std"]) for key, part in parts.items()}
