"""Loads the file or the code that the settings of an external agent name."""

import inspect
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from hrleval.agents.external import models, onnx_model, sources
from hrleval.agents.external.formats import format_of
from hrleval.agents.external.memory import seeded_globally
from hrleval.agents.external.models import Model
from hrleval.errors import UserError
from hrleval.protocols import Agent, AgentContext

if TYPE_CHECKING:
    from hrleval.agents.external import External


@torch.inference_mode(False)  # Or an attack could not take gradients through the weights.
def load_policy(settings: "External", context: AgentContext) -> tuple[Any, bool]:
    """Return a `Model` or the user's `Agent`, and whether it was given `deterministic`."""
    offered: dict[str, Any] = vars(context) | {
        "context": context,
        "deterministic": settings.deterministic,
    }
    if settings.checkpoint is not None:
        offered["checkpoint"] = settings.checkpoint.expanduser()
    if settings.policy is None:
        return _load_file(offered["checkpoint"], settings, context), False

    with sources.refusing_exit(), seeded_globally() if settings.revision == 2 else nullcontext():
        policy, asked = sources.make(settings.policy, offered)
    if "checkpoint" in offered.keys() - asked:
        raise UserError("agent.checkpoint would be ignored: the policy has no such parameter")
    takes_mode = "deterministic" in asked
    if isinstance(policy, Agent):
        return policy, takes_mode
    if settings.revision == 2 and not takes_mode and _has_open_mode(policy):
        policy, takes_mode = partial(policy, deterministic=settings.deterministic), True
    device = None if isinstance(settings.policy, sources.Live) else context.device
    return models.from_callable(policy, settings.inputs, device), takes_mode


def _has_open_mode(policy: Any) -> bool:
    """Whether calling the policy takes a `deterministic` that the user has not already given."""
    if isinstance(policy, partial):
        return "deterministic" not in policy.keywords and _has_open_mode(policy.func)
    try:
        called = policy.forward if isinstance(policy, torch.nn.Module) else policy
        return "deterministic" in inspect.signature(called).parameters
    except (TypeError, ValueError):  # TorchScript and C extensions have no signature.
        return False


def _load_file(path: Path, settings: "External", context: AgentContext) -> Model:
    kind = format_of(path)
    if kind != "ONNX" and settings.state:
        raise UserError(f"agent.state is for ONNX files, but '{path}' is a {kind} file")
    if kind != "ONNX" and not context.trust:
        raise UserError(
            f"checkpoint '{path}' is a {kind} file, which can run code when it is loaded; "
            "add trust=true if you trust its source, or export it as ONNX"
        )
    try:
        if kind == "ONNX":
            return onnx_model.load(path, context, settings.state, as_stored=settings.revision != 2)
        if kind == "TorchScript":
            return models.from_torchscript(path, context)
        return models.from_export(path, context)
    except UserError:
        raise
    except Exception as error:  # These loaders' errors have no other base in common.
        cause = models.last_line(error)
        raise UserError(f"cannot load the {kind} file '{path}': {cause}") from error
