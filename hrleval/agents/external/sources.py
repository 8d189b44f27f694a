"""A policy that is Python code: named by `_target_`, or handed over as an object."""

import inspect
import sys
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from hrleval.errors import UserError, raised_at, unknown
from hrleval.protocols import Agent
from hrleval.settings import locate


class Live(dict[str, str]):
    """An object from the caller's process, which a config can only describe.

    Nothing shows whether two such objects act alike, so each gets an id of its own: a run is never
    resumed with another policy of the same name.
    """

    def __init__(self, policy: Any) -> None:
        named = policy if hasattr(policy, "__qualname__") else type(policy)
        super().__init__(live=named.__qualname__, id=uuid.uuid4().hex[:8])
        self.policy = policy


def as_config(policy: Any) -> Mapping[str, Any] | None:
    """Return the value of `agent.policy` as a mapping that a manifest can record."""
    if policy is None or isinstance(policy, Live):
        return policy
    if callable(policy) or isinstance(policy, Agent):
        return Live(policy)
    if isinstance(policy, Mapping) and "_target_" in policy:
        return dict(policy)
    if isinstance(policy, Mapping) and "live" in policy:
        raise UserError(f"'{policy['live']}' was a Python object, which a config cannot rebuild")
    raise UserError("name it as agent.policy._target_=my.module.thing, or pass a callable or Agent")


def files_of(config: Mapping[str, Any]) -> dict[str, Path]:
    """The module that `_target_` names, so that a run is not resumed after an edit to it."""
    if isinstance(config, Live):
        return {}
    _find(config)
    name = str(config["_target_"]).replace(":", ".")
    while name not in sys.modules:
        name = name.rpartition(".")[0]
    file = getattr(sys.modules[name], "__file__", None)
    return {"source": Path(file)} if file else {}


def make(config: Mapping[str, Any], offered: Mapping[str, Any]) -> tuple[Any, set[str]]:
    """The policy, and which of the `offered` arguments it asked for by name.

    A class is instantiated, and so is a function that needs no further argument. A function that
    still needs one is the policy itself.
    """
    thing, given = _find(config)
    if not (inspect.isclass(thing) or inspect.isfunction(thing) or inspect.ismethod(thing)):
        return (partial(thing, **given) if given else thing), set()

    name, parameters = thing.__qualname__, inspect.signature(thing).parameters
    kinds = {parameter.kind for parameter in parameters.values()}
    for key in given:
        if key not in parameters and inspect.Parameter.VAR_KEYWORD not in kinds:
            raise unknown(f"argument of {name}", key, parameters)
    asked = {key: offered[key] for key in parameters if key in offered and key not in given}
    arguments = given | asked
    missing = [key for key, p in parameters.items() if _is_required(p) and key not in arguments]
    takes_more = missing or inspect.Parameter.VAR_POSITIONAL in kinds
    acts = bool(takes_more) and not inspect.isclass(thing)
    if "checkpoint" in missing:
        raise UserError(f"{name} needs a checkpoint; set agent.checkpoint")
    for key in missing[1:] if acts else missing:
        raise UserError(f"{name} needs '{key}'; set agent.policy.{key}")
    if acts:
        return (partial(thing, **arguments) if arguments else thing), set(asked)

    policy = thing(**arguments)
    if not (callable(policy) or isinstance(policy, Agent)):
        raise UserError(
            f"{name} gave a {type(policy).__name__}, which is neither callable nor a subclass of "
            "hrleval.protocols.Agent"
        )
    return policy, set(asked)


def exited(error: SystemExit) -> UserError:
    """Return the error for a policy that tried to end the program, which would lose the job."""
    place = raised_at(error)
    return UserError(
        f"the policy's code called sys.exit({error.code!r}) at {Path(place.filename).name}:"
        f"{place.lineno}; remove that call, or put a script's own work under "
        "`if __name__ == '__main__'`"
    )


@contextmanager
def refusing_exit() -> Iterator[None]:
    """Turn a `sys.exit` in the user's code into an error of this job."""
    try:
        yield
    except SystemExit as error:
        raise exited(error) from error


def _find(config: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    if isinstance(config, Live):
        return config.policy, {}
    given = dict(config)
    with refusing_exit():
        thing = locate(str(given.pop("_target_")))
    if not (callable(thing) or isinstance(thing, Agent)):
        raise UserError(f"_target_ '{config['_target_']}' is neither callable nor an Agent")
    return thing, given


def _is_required(parameter: inspect.Parameter) -> bool:
    gathers = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    return parameter.default is parameter.empty and not gathers
