"""The weights that CleanRL's scripts save.

A script saves no config, but it names the file after itself. A file with a script's name and that
script's layers is played as the script does. Any other may come from an edited copy, or from other
code whose layers have the same names, so its activation must be given.
"""

import re
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel

from hrleval.agents.libraries.actor import Actor, PolicyNoise, arrays_of, numbered, refusal
from hrleval.io.configs import read_config
from hrleval.protocols import Provenance

CONFIGS = ("cleanrl.yaml",)
SUFFIX = ".cleanrl_model"


class _Script(NamedTuple):
    """The network of one of CleanRL's scripts."""

    names: str
    """A pattern for the names of the scripts that have this network."""
    marker: str
    """The name of a weight that no later script in the table has."""
    hidden: str
    """What the names of its hidden layers start with, before their number."""
    head: str | None
    """The last layer, unless it is numbered with the others."""
    widths: tuple[int, ...]
    activation: str
    actions: Literal["continuous", "logits", "values"] = "continuous"


class _Config(BaseModel, extra="forbid"):
    """What a user may write beside a model, so that it needs no settings in a mixed sweep."""

    activation: str | None = None
    normalize_observations: bool | None = None


_SCRIPTS = (
    _Script("[pr]po_continuous_action", "actor_logstd", "actor_mean.", None, (64, 64), "tanh"),
    _Script("sac_continuous_action", "fc_logstd.weight", "fc", "fc_mean", (256, 256), "relu"),
    _Script("(td3|ddpg)_continuous_action", "fc_mu.weight", "fc", "fc_mu", (256, 256), "relu"),
    _Script("ppo_atari", "actor.weight", "network.", "actor", (512,), "relu", "logits"),
    _Script("ppo", "actor.0.weight", "actor.", None, (64, 64), "tanh", "logits"),
    _Script("dqn_atari", "network.9.weight", "network.", None, (512,), "relu", "values"),
    _Script("dqn", "network.0.weight", "network.", None, (120, 84), "relu", "values"),
)
_CONVOLUTIONS = ("network.0", "network.2", "network.4")
_AFTER_CONVOLUTIONS = 7
_SAC_LOG_STD_RANGE = (-5.0, 2.0)
_PPO_OBSERVATION_LIMIT = 10.0
_RUN_NAME = re.compile(r"(?P<env>.+?)__(?P<method>.+)__(?P<seed>[0-9]{1,18})__[0-9]+")
_UNSAVED_STATISTICS = (
    "the observation statistics, which CleanRL's scripts do not save: "
    "agent.normalizer=FILE, or none if it had no NormalizeObservation. To save them, add "
    "`rms = envs.envs[0].get_wrapper_attr('obs_rms'); "
    "np.savez(f'{model_path}.normalizer.npz', mean=rms.mean, var=rms.var, clip=10)` "
    "where the script saves the model"
)


def recognises(saved: Any) -> bool:
    """Return whether this has the layers of one of CleanRL's scripts."""
    return _script_of(_actor_state(saved)) is not None


def read(path: Path, saved: Any, config_path: Path | None) -> Actor:
    """Describe the actor, or the Q-network, that a script saved."""
    state = _actor_state(saved)
    script = _script_of(state)
    if script is None:
        raise refusal(path, "its layers are not those of CleanRL's PPO, DQN, SAC, TD3 or DDPG")
    weights = arrays_of(state, ("critic.",))

    is_atari = f"{_CONVOLUTIONS[0]}.weight" in weights and weights["network.0.weight"].ndim == 4
    if script.hidden == "fc":
        layers = numbered(weights, "fc", start=1, step=1)
    else:
        layers = numbered(weights, script.hidden, start=_AFTER_CONVOLUTIONS if is_atari else 0)
    *hidden, head = [*layers, script.head] if script.head else layers
    widths = tuple(len(weights[f"{name}.weight"]) for name in hidden)
    named = re.fullmatch(script.names, _saved_by(path))
    is_stock = named and widths == script.widths
    config = read_config(config_path, _Config)
    activation = config.activation or (script.activation if is_stock else None)

    own: dict[str, Any] = {}
    is_normalised = config.normalize_observations
    if is_normalised or (is_normalised is None and "actor_logstd" in weights):
        own["normalizer_question"] = _UNSAVED_STATISTICS
    if "actor_logstd" in weights:
        own["noise"] = PolicyNoise("actor_logstd", "log")
        own["clip"] = "always"  # By the wrapper `ClipAction`.
        own["normalizer_options"] = {"clip": _PPO_OBSERVATION_LIMIT}
    elif "action_scale" in weights:
        scale, centre = weights.pop("action_scale"), weights.pop("action_bias")
        own["span"] = centre - scale, centre + scale
    if "fc_logstd.weight" in weights:
        own["noise"] = PolicyNoise("fc_logstd", "tanh", _SAC_LOG_STD_RANGE)
    return Actor(
        weights=weights,
        hidden=hidden,
        head=head,
        activations=[activation] * len(hidden) if activation else None,
        usual_activation=script.activation,
        convolutions=_CONVOLUTIONS if is_atari else (),
        actions=script.actions,
        provenance=_provenance(path, is_atari, named[0].partition("_")[0] if named else None),
        **own,
    )


def _actor_state(saved: Any) -> dict[str, Any]:
    """TD3 and DDPG save a tuple, with the actor first and the critics after it."""
    state = saved[0] if isinstance(saved, list | tuple) and saved else saved
    return state if isinstance(state, dict) else {}


def _script_of(state: dict[str, Any]) -> _Script | None:
    names = {str(name).replace("_orig_mod.", "") for name in state}
    script = next((script for script in _SCRIPTS if script.marker in names), None)
    # Many networks have layers of these names, but without CleanRL's other parts they may end in
    # any function.
    if script and script.hidden == "fc":
        return script if "action_scale" in names else None
    if script and script.actions == "logits":
        return script if any(name.startswith("critic.") for name in names) else None
    return script


def _saved_by(path: Path) -> str:
    """The script's name, as the model's own name gives it, or else that of its run's folder."""
    if path.suffix == SUFFIX:
        return path.stem
    run = _RUN_NAME.fullmatch(path.resolve().parent.name)
    return run["method"] if run else ""


def _provenance(path: Path, is_atari: bool, learner: str | None) -> Provenance:
    """A script saves to `runs/ENV__METHOD__SEED__TIME/METHOD.cleanrl_model`."""
    wrappers = {"atari": {"picture": "gymnasium_0"}} if is_atari else {}
    folder = path.resolve().parent
    run = _RUN_NAME.fullmatch(folder.name)
    if run is None or path.name != run["method"] + SUFFIX:
        return Provenance(env_wrappers=wrappers, learner=learner)
    return Provenance(
        method=run["method"],
        train_seed=int(run["seed"]),
        # The namespace of an id such as `ALE/Pong-v5` makes another folder under `runs`.
        env_id=run["env"] if folder.parent.name == "runs" else None,
        env_wrappers=wrappers,
        learner=learner,
    )
