"""skrl's `agent_N.pt` for torch, with the `params/agent.yaml` that Isaac Lab saves for its Runner.

skrl's networks are the user's own. The Runner builds them from its config, which then says all.
A network that was written in Python is read as one chain of linear layers.
"""

import re
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from hrleval.agents.libraries.actor import (
    Actor,
    PolicyNoise,
    arrays_of,
    check_widths,
    numbered,
    refusal,
)
from hrleval.agents.normalization import named_moments
from hrleval.io.configs import read_config
from hrleval.protocols import Provenance
from hrleval.settings import NonNegative, Positive
from hrleval.trees import Array

CONFIGS = ("params/agent.yaml", "agent.yaml")

_LOG_STD = "log_std_parameter"
_ACTING = ("policy", "q_network")
_OTHER_MODULES = {"value", "critic", "critic_1", "target_q_network"}
_PREPROCESSORS = ("observation_preprocessor", "state_preprocessor")
_NOT_FOR_ACTING = ("value", "critic")
_OBSERVATION = ("OBSERVATIONS", "STATES", "Shape.OBSERVATIONS", "Shape.STATES")
_ACTIVATIONS = ("elu", "leaky_relu", "relu", "selu", "sigmoid", "softplus", "softsign", "tanh")
"""Those that the Runner knows, but for softmax. For any other name it silently applies none."""
_OUTPUT = re.compile(r"(?:([\d.]+)\*)?(?:ACTIONS|(tanh)\(ACTIONS\))(?:\*([\d.]+))?")
_LOST_STATISTICS = (
    "the statistics of its preprocessor, which skrl may have saved apart: "
    "agent.normalizer=observation_preprocessor_N.pt, or none"
)
_WHOSE_STATISTICS = (
    "whose its state_preprocessor is: agent.normalizer=own under skrl 1, where it is the policy's, "
    "or none under skrl 2, where it is the critic's"
)


class _Container(BaseModel):
    name: str
    input: str
    layers: list[Any]
    activations: str | list[str | None] = []


class _Model(BaseModel):
    network: list[_Container] = []
    output: str = "ACTIONS"
    output_scale: float = 1.0
    """The factor on the output, in configs from before skrl 1.3, which have no `network`."""
    clip_actions: bool = False
    clip_mean_actions: bool = False
    clip_log_std: bool = True
    min_log_std: float = -20
    max_log_std: float = 2


class _Models(BaseModel):
    policy: _Model | None = None
    q_network: _Model | None = None


class _Scaler(BaseModel):
    epsilon: NonNegative = 1e-8
    clip_threshold: Positive = 5.0


class _Agent(BaseModel):
    algorithm: str = Field(default="", alias="class")
    observation_preprocessor: Any = None
    observation_preprocessor_kwargs: _Scaler | None = None
    state_preprocessor: Any = None
    state_preprocessor_kwargs: _Scaler | None = None


class _Config(BaseModel):
    models: _Models = _Models()
    agent: _Agent = _Agent()
    seed: int | None = None


def recognises(saved: Any) -> bool:
    """Return whether an skrl agent saved this, whole or as its policy alone."""
    if not isinstance(saved, dict):
        return False
    role = next((role for role in _ACTING if isinstance(saved.get(role), dict)), None)
    has_others = not {*_OTHER_MODULES, *_PREPROCESSORS}.isdisjoint(saved)
    return _LOG_STD in saved.get(role, saved) or bool(role and has_others)


def read(path: Path, saved: Any, config_path: Path | None) -> Actor:
    """Describe the policy, or the Q-network, of a checkpoint."""
    role = next((role for role in _ACTING if role in saved), None)
    weights = arrays_of(saved[role] if role else saved, _NOT_FOR_ACTING)
    config = read_config(config_path, _Config)
    model = config.models.policy or config.models.q_network or _Model()
    if model.network:
        network = _from_config(path, weights, model, config_path)
    else:
        network = _from_weights(path, weights) | {"gain": model.output_scale}

    log_range = [(model.min_log_std, model.max_log_std)] if model.clip_log_std else []
    is_gaussian = _LOG_STD in weights
    return Actor(
        weights=weights,
        actions="continuous" if is_gaussian else "values" if role == "q_network" else None,
        noise=PolicyNoise(_LOG_STD, "log", *log_range) if is_gaussian else None,
        clip_mean=model.clip_mean_actions,
        # skrl evaluates a Gaussian by its mean, which `clip_actions` leaves alone.
        clip=("samples" if is_gaussian else "always") if model.clip_actions else "never",
        provenance=Provenance(
            train_seed=config.seed if config.seed is not None and config.seed >= 0 else None,
            learner=config.agent.algorithm.lower() or None,
        ),
        **network,
        **_normalizer(saved, config.agent, model, is_whole=role is not None),
    )


def _normalizer(saved: Any, agent: _Agent, model: _Model, is_whole: bool) -> dict[str, Any]:
    """The fields of the `Actor` that say how its observations are normalised.

    skrl 2 tells observations from the critic's states. skrl 1 called the observation the state, and
    skrl 2 renames the preprocessor of such a config. No file says which release saved it.
    """
    of_observations, of_states = _PREPROCESSORS
    running = {name: arrays_of(saved[name]) for name in _PREPROCESSORS if name in saved}
    if running.get(of_states, {}).get("current_count") == 1:  # skrl 2 was given no states.
        del running[of_states]

    question = None
    if of_observations not in agent.model_fields_set:
        name = of_observations if of_observations in running else of_states
        scaler = agent.observation_preprocessor_kwargs or agent.state_preprocessor_kwargs
        is_used = agent.state_preprocessor
    else:
        reads_states = any(container.input.endswith("STATES") for container in model.network)
        name = of_states if reads_states else of_observations
        if name == of_observations and running.keys() == {of_states}:
            name, question = of_states, _WHOSE_STATISTICS
        scaler, is_used = getattr(agent, f"{name}_kwargs"), getattr(agent, name)
    scaler = scaler or _Scaler()
    options = {"epsilon": scaler.epsilon, "clip": scaler.clip_threshold}
    if name not in running and (is_used or not is_whole):
        question = _LOST_STATISTICS
    return {
        "statistics": {None: named_moments(options | running[name])} if name in running else {},
        "normalizer_question": question,
        "normalizer_options": options,
    }


def _from_config(
    path: Path, weights: dict[str, Array], model: _Model, config_path: Path | None
) -> dict[str, Any]:
    """The fields of the `Actor` for a network that the Runner built."""
    layers: list[str] = []
    widths: list[int] = []
    activations: list[str] = []
    sources: tuple[str, ...] = _OBSERVATION
    for container in model.network:
        if container.input.strip() not in sources:
            raise refusal(path, f"its network '{container.name}' reads {container.input:.80}")
        if not all(type(layer) is int for layer in container.layers):
            raise refusal(path, f"its network '{container.name}' has other layers than widths")
        sources = (container.name,)
        layers += numbered(weights, f"{container.name}_container.")
        widths += container.layers
        listed = container.activations
        names = [listed] if isinstance(listed, str) else listed
        names = names * len(container.layers) if len(names) == 1 else names
        if len(names) != len(container.layers) or not all(names):
            raise refusal(path, f"its network '{container.name}' has layers with no activation")
        activations += map(str, names)
    for name in activations:
        if name.lower() not in _ACTIVATIONS:
            raise refusal(path, f"skrl and hrleval do not both know the activation {name:.80}")

    output = _OUTPUT.fullmatch(model.output.replace(" ", ""))
    if output is None:
        raise refusal(path, f"its output is {model.output:.80}")
    # A network that the policy shares with the value function has its heads apart.
    layers += ["policy_layer"] if "policy_layer.weight" in weights else []
    check_widths(weights, layers[:-1], widths, config_path)
    before, squash, after = output.groups()
    return {
        "hidden": layers[:-1],
        "head": layers[-1],
        "activations": activations,
        "output": squash or "linear",
        "gain": float(before or 1) * float(after or 1),
    }


def _from_weights(path: Path, weights: dict[str, Array]) -> dict[str, Any]:
    """The fields of the `Actor` for linear layers that were made in the order of their use."""
    layers = []
    for name, weight in weights.items():
        module, _, part = name.rpartition(".")
        if part == "weight" and weight.ndim == 2:
            layers.append(module)
            sequential, _, position = module.rpartition(".")
            if position.isdecimal() and module not in numbered(weights, f"{sequential}."):
                raise refusal(path, f"in '{sequential}', layers and activations do not alternate")
    if not layers:
        raise refusal(path, "its policy has no linear layer")
    return {"hidden": layers[:-1], "head": layers[-1], "activations": None, "output": None}
