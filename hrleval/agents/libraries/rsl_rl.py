"""rsl_rl's `model_N.pt`, with the `params/agent.yaml` that Isaac Lab and mjlab save beside it."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BaseModel, Field, model_validator

from hrleval.agents.libraries.actor import (
    Actor,
    PolicyNoise,
    arrays_of,
    check_widths,
    numbered,
    refusal,
    split_head,
)
from hrleval.agents.normalization import named_moments
from hrleval.errors import UserError
from hrleval.io.configs import read_config
from hrleval.protocols import Provenance
from hrleval.settings import Positive
from hrleval.trees import Array

CONFIGS = ("params/agent.yaml", "agent.yaml")


class _Names(NamedTuple):
    """Where a layout keeps each part of the actor."""

    state: str
    mlp: str
    rnn: str
    normalizer: str
    role: str
    """Its key in the config and in `obs_groups`."""


_LAYOUTS = (
    _Names("actor_state_dict", "mlp", "rnn.rnn", "obs_normalizer", "actor"),  # Since rsl_rl 4.
    _Names("student_state_dict", "mlp", "rnn.rnn", "obs_normalizer", "student"),
    _Names("model_state_dict", "student", "memory_s.rnn", "student_obs_normalizer", "policy"),
    _Names("model_state_dict", "actor", "memory_a.rnn", "actor_obs_normalizer", "policy"),
)
_NOT_FOR_ACTING = ("critic", "memory_c.", "teacher", "memory_t.")
_DEVIATIONS: dict[str, Literal["plain", "log"]] = {
    "std": "plain",
    "log_std": "log",
    "distribution.std_param": "plain",
    "distribution.log_std_param": "log",
}
_MODELS = ("MLPModel", "RNNModel", "ActorCritic", "ActorCriticRecurrent")
_STUDENTS = ("StudentTeacher", "StudentTeacherRecurrent")
_LOST_STATISTICS = "the statistics that its config says were used: agent.normalizer=FILE or none"
_DISTRIBUTIONS = ("Gaussian", "HeteroscedasticGaussian", "SquashedGaussian", "Beta")


class _Section(BaseModel):
    @model_validator(mode="before")
    @classmethod
    def _without_unset(cls, entries: Any) -> Any:
        """Isaac Lab writes a field that was left unset as an empty mapping."""
        if not isinstance(entries, dict):
            return entries
        return {key: value for key, value in entries.items() if value not in (None, {})}


class _Distribution(_Section):
    class_name: str = ""
    std_type: Literal["scalar", "log"] = "scalar"
    std_range: tuple[float, float] | None = None
    action_range: Any = (-1.0, 1.0)


class _Model(_Section):
    class_name: str = "MLPModel"
    activation: str | None = None
    hidden_dims: list[int] = []
    actor_hidden_dims: list[int] = []
    student_hidden_dims: list[int] = []
    obs_normalization: bool | None = None
    actor_obs_normalization: bool | None = None
    state_dependent_std: bool = False
    noise_std_type: Literal["scalar", "log"] = "scalar"
    distribution_cfg: _Distribution = _Distribution()
    network_cfg: Any = None


class _Algorithm(_Section):
    class_name: str = ""


class _Config(_Section):
    algorithm: _Algorithm = _Algorithm()
    actor: _Model | None = None
    student: _Model | None = None
    policy: _Model | None = None
    obs_groups: dict[str, Annotated[list[str], Field(max_length=1000)]] = {}
    empirical_normalization: bool = False
    clip_actions: Positive | None = None
    seed: int | None = None


def recognises(saved: Any) -> bool:
    """Return whether an rsl_rl runner saved this."""
    is_run = isinstance(saved, dict) and ("iter" in saved or "infos" in saved)
    return is_run and any(names.state in saved for names in _LAYOUTS)


def read(path: Path, saved: Any, config_path: Path | None) -> Actor:
    """Describe the actor, or the student, of a checkpoint."""
    names, weights = _find_actor(path, saved)
    config = read_config(config_path, _Config)
    described = getattr(config, names.role) or config.policy
    model = described or _Model()
    if _last_word(model.class_name) not in _MODELS + _STUDENTS:
        raise refusal(path, f"its config names the model {model.class_name}")
    if model.network_cfg:  # rsl_rl then ignores `activation`, though the weights may look alike.
        raise refusal(path, "its config gives the actor a network of its own, in network_cfg")

    *hidden, head = numbered(weights, f"{names.mlp}.")
    widths = model.hidden_dims or model.actor_hidden_dims or model.student_hidden_dims
    check_widths(weights, hidden, widths, config_path)
    # Up to rsl_rl 2, the normaliser was the runner's.
    running = arrays_of(saved.get("obs_norm_state_dict", {}))
    for name in [name for name in weights if name.startswith(f"{names.normalizer}.")]:
        running[name.partition(".")[2]] = weights.pop(name)
    flags = (model.obs_normalization, model.actor_obs_normalization, config.empirical_normalization)
    is_lost = next(flag for flag in flags if flag is not None) and not running
    distribution = _distribution(path, weights, head, described)

    return Actor(
        weights=weights,
        hidden=hidden,
        head=head,
        activations=[model.activation] * len(hidden) if model.activation else None,
        recurrent=names.rnn if f"{names.rnn}.weight_ih_l0" in weights else None,
        limit=config.clip_actions,
        statistics={None: named_moments(running)} if running else {},
        normalizer_question=_LOST_STATISTICS if is_lost else None,
        observation_keys=config.obs_groups.get(names.role) or config.obs_groups.get("policy"),
        provenance=Provenance(
            train_seed=config.seed if config.seed is not None and config.seed >= 0 else None,
            learner=_last_word(config.algorithm.class_name).lower() or None,
        ),
        **distribution,
    )


def _find_actor(path: Path, saved: Any) -> tuple[_Names, dict[str, Array]]:
    for names in _LAYOUTS:
        if names.state in saved:
            weights = arrays_of(saved[names.state], _NOT_FOR_ACTING)
            if f"{names.mlp}.0.weight" in weights:
                return names, weights
    raise refusal(path, "it holds no actor with a plain MLP, as rsl_rl builds by default")


def _distribution(
    path: Path, weights: dict[str, Array], head: str, model: _Model | None
) -> dict[str, Any]:
    """The fields of the `Actor` that turn its head into an action."""
    given = model.distribution_cfg if model else _Distribution()
    kind = _last_word(given.class_name).removesuffix("Distribution")
    if kind and kind not in _DISTRIBUTIONS:
        raise refusal(path, f"its config names the distribution {given.class_name}")

    def log_range(low: float, high: float) -> tuple[float, float]:
        low, high = given.std_range or (low, high)
        return math.log(max(low, 1e-6)), math.log(high)

    if "distribution.range_scale" in weights:
        scale, offset = (weights.pop(f"distribution.range_{n}") for n in ("scale", "offset"))
        noise = PolicyNoise(split_head(weights, head), "tanh", log_range(math.exp(-5), math.exp(2)))
        return {"noise": noise, "span": (offset - scale, offset + scale)}
    if name := next((name for name in _DEVIATIONS if name in weights), None):
        return {"noise": PolicyNoise(name, _DEVIATIONS[name], log_range(0, 1e6))}
    if kind == "Beta":
        low, high = map(float, given.action_range)
        return {"output": "beta", "offset": low, "gain": high - low}
    if model is None:
        raise UserError(
            f"'{path}' does not say whether its outputs are actions, or the parameters of a "
            "Gaussian or a Beta distribution; give its training config with agent.config=FILE"
        )
    if kind == "HeteroscedasticGaussian" or model.state_dependent_std:
        is_log = "log" in (given.std_type, model.noise_std_type)
        source = split_head(weights, head)
        return {"noise": PolicyNoise(source, "log" if is_log else "plain", log_range(0, 1e6))}
    return {}


def _last_word(class_name: str) -> str:
    """A class may be named with its module, as in `rsl_rl.models:MLPModel`."""
    module, _, name = class_name.replace(":", ".").rpartition(".")
    return name if module.partition(".")[0] in ("", "rsl_rl") else class_name
