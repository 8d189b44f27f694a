"""A model in memory, saved as RL Zoo would save it, so that it is evaluated as its files are."""

import shutil
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium
import yaml

from hrleval.agents.sb3 import Sb3
from hrleval.errors import UserError

_ZOO_NAMES = {"RecurrentPPO": "ppo_lstm"}


def is_model(candidate: object) -> bool:
    """Whether this is an SB3 algorithm, without importing SB3."""
    return any(
        c.__module__ == "stable_baselines3.common.base_class" for c in type(candidate).__mro__
    )


def from_model(model: Any, folder: Path | None = None, **settings: Any) -> Sb3:
    """A snapshot of `model` as it is now, with the wrappers and statistics of its environment.

    The files stay in `folder`, or else last as long as the result. `settings` are `Sb3`'s.
    """
    target = folder or Path(tempfile.mkdtemp(prefix="hrleval-sb3-"))
    agent = Sb3(checkpoint=target / "model.zip", **settings)
    if folder is None:
        weakref.finalize(agent, shutil.rmtree, target, ignore_errors=True)
    record = target / "model"
    record.mkdir(parents=True, exist_ok=True)

    model.save(agent.checkpoint)
    statistics = record / "vecnormalize.pkl"
    statistics.unlink(missing_ok=True)
    if (normalizer := model.get_vec_normalize_env()) is not None:
        normalizer.save(statistics)
    for role, entries in _record(model).items():
        (record / f"{role}.yml").write_text(yaml.dump(entries), encoding="utf-8")
    return agent


def _record(model: Any) -> dict[str, dict[str, Any]]:
    """RL Zoo's `args` and `config`."""
    name, env = type(model).__name__, model.get_env()
    args = {"algo": _ZOO_NAMES.get(name, name.lower())}
    if env is None:
        return {"args": args, "config": {}}
    if getattr(env.unwrapped, "closed", False):
        raise UserError("the model's workers are closed, so its wrappers are unknown; close later")
    return {
        "args": args | _identity(env.get_attr("spec", [0])[0]),
        "config": {
            "env_wrapper": list(_gym_wrappers(env))[::-1],
            "vec_env_wrapper": list(_vec_wrappers(env))[::-1],
        },
    }


def _identity(spec: Any) -> dict[str, Any]:
    """The id, and the arguments that were given to `gymnasium.make` with it."""
    if spec is None or spec.id not in gymnasium.registry:
        return {}
    registered = gymnasium.registry[spec.id]
    given, defaults = (
        {"max_episode_steps": s.max_episode_steps} | s.kwargs for s in (spec, registered)
    )
    kwargs = {k: v for k, v in given.items() if k not in defaults or repr(v) != repr(defaults[k])}
    kwargs.pop("render_mode", None)
    return {"env": spec.id, "env_kwargs": kwargs}


def _gym_wrappers(env: Any) -> Iterator[Any]:
    """Outermost first, from the text `<Monitor<Env<Id>>>` or `<Monitor<Env instance>>`."""
    text = env.env_method("__str__", indices=[0])[0]
    inner = 1 if env.get_attr("spec", [0])[0] is None else 2
    for name in text.split("<")[1:-inner]:
        if name == "TimeFeatureWrapper":
            yield {name: {k: env.get_attr(f"_{k}", [0])[0] for k in ("max_steps", "test_mode")}}
        elif name.startswith("HistoryWrapper"):
            yield {name: {"horizon": env.get_attr("horizon", [0])[0]}}
        elif name != "TimeLimit":
            yield name


def _vec_wrappers(env: Any) -> Iterator[Any]:
    """Outermost first, but for the normaliser, whose statistics say where it belongs."""
    while "venv" in vars(env):
        name = type(env).__name__
        if name == "VecFrameStack":
            yield {name: _stacking(env.stacked_obs)}
        elif name != "VecNormalize" and not vars(env).get("skip"):
            yield name
        env = env.venv


def _stacking(stack: Any) -> dict[str, Any]:
    if hasattr(stack, "sub_stacked_observations"):
        return {"n_stack": stack.n_stack}
    return {"n_stack": stack.n_stack, "channels_order": "first" if stack.channels_first else "last"}
