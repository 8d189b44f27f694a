"""Files and callables, each made into a function of arrays."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from hrleval.agents.external.formats import format_of
from hrleval.errors import UserError, missing_extra
from hrleval.nn.devices import torch_seeded
from hrleval.nn.networks import ROW_MULTIPLE
from hrleval.protocols import AgentContext
from hrleval.trees import Tree, tree_map, zeros_for

_ONNX_TYPES = {"float": "float32", "double": "float64"}


@dataclass(frozen=True)
class Model:
    """A function from observations to a policy's outputs, and the batches that it takes."""

    run: Callable[[Tree], Any]
    batched: bool = True
    batch_size: int | None = None
    """The only size that it takes, if it has one."""
    row_multiple: int = ROW_MULTIPLE
    """Otherwise batches are padded to a multiple of this, so that rows do not depend on them."""


def from_callable(policy: Any, inputs: str, device: str | None) -> Model:
    """With no `device`, a torch module is the caller's own, and runs where it is."""
    inner = policy.func if isinstance(policy, partial) else policy
    owner = getattr(inner, "__self__", inner)
    module = owner if isinstance(owner, nn.Module) else None
    if inputs == "arrays" or (inputs == "auto" and module is None):
        return Model(policy, row_multiple=1)
    if module is not None and device is not None:
        module.to(device)
    return Model(_OnTensors(policy, module, device or "cpu"))


def from_file(path: Path, context: AgentContext) -> Model:
    kind = format_of(path)
    if kind != "ONNX" and not context.trust:
        raise UserError(
            f"checkpoint '{path}' is a {kind} file, which can run code when it is loaded; "
            "add trust=true if you trust its source, or export it as ONNX"
        )
    load = {"ONNX": _onnx, "torch.export": _exported, "TorchScript": _torchscript}[kind]
    try:
        return load(path, context)
    except UserError:
        raise
    except Exception as error:  # These loaders' errors have no other base in common.
        raise UserError(f"cannot load the {kind} file '{path}': {last_line(error)}") from error


def last_line(error: Exception) -> str:
    """TorchScript puts a traceback before the cause."""
    return str(error).strip().rpartition("\n")[2] or type(error).__name__


class _OnTensors:
    """Calls a policy as for evaluation, and leaves its mode and torch's generator as they were."""

    def __init__(self, policy: Callable[[Any], Any], module: nn.Module | None, device: str) -> None:
        self._policy, self._calls = policy, itertools.count()
        self._training = [part for part in module.modules() if part.training] if module else []
        weights = (w for w in (module.parameters() if module else ()) if w.is_floating_point())
        self._like = next(weights, torch.zeros(0, dtype=torch.float32, device=device))

    def __call__(self, observation: Tree) -> Any:
        self._set_training(False)
        try:
            with torch.inference_mode(), torch_seeded(next(self._calls)):
                return self._policy(tree_map(self._tensor, observation))
        finally:
            self._set_training(True)

    def _tensor(self, array: Any) -> torch.Tensor:
        tensor = torch.as_tensor(array, device=self._like.device)
        return tensor.to(self._like.dtype) if tensor.is_floating_point() else tensor

    def _set_training(self, training: bool) -> None:
        for part in self._training:
            part.training = training


def _torchscript(path: Path, context: AgentContext) -> Model:
    module = torch.jit.load(path, map_location=context.device)
    return Model(_OnTensors(module, module, context.device))


def _exported(path: Path, context: AgentContext) -> Model:
    from torch.export.passes import move_to_device_pass

    with path.open("rb") as file:
        program = move_to_device_pass(torch.export.load(file), context.device)
    names = program.graph_signature.user_inputs
    examples = [
        n.meta["val"] for n in program.graph.find_nodes(op="placeholder") if n.name in names
    ]
    arguments, keywords = program.call_spec.in_spec.unflatten(examples)
    if len(arguments) != 1 or keywords:
        raise _not_only_observations(path, names)
    (inputs,) = arguments
    batched, batch_size = _batching(path, tree_map(lambda t: tuple(t.shape), inputs), context)
    rows = examples[0].shape[0] if batched else None
    if isinstance(rows, torch.SymInt):
        most = program.range_constraints[rows.node.expr].upper
        batch_size = int(most) if most < context.num_slots + ROW_MULTIPLE else None
    module = program.module()

    def run(observation: Tree) -> Any:
        return module(tree_map(lambda like, given: given.to(like.dtype), inputs, observation))

    return Model(_OnTensors(run, None, context.device), batched, batch_size)


def _onnx(path: Path, context: AgentContext) -> Model:
    try:
        import onnxruntime
    except ImportError:
        raise missing_extra("an ONNX checkpoint", "onnx") from None

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # Idle workers would spin on the cores that the physics needs.
    options.log_severity_level = 4  # Errors are raised as well.
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    nodes = {node.name: node for node in session.get_inputs()}
    is_dict = isinstance(zeros_for(context.observation_space, 0), dict)
    if len(nodes) != 1 and not is_dict:
        raise _not_only_observations(path, list(nodes))
    shapes = {name: tuple(node.shape) for name, node in nodes.items()}
    batching = _batching(path, shapes if is_dict else shapes.popitem()[1], context)
    kinds = {name: node.type.removeprefix("tensor(").rstrip(")") for name, node in nodes.items()}
    dtypes = {name: np.dtype(_ONNX_TYPES.get(kind, kind)) for name, kind in kinds.items()}
    outputs = [node.name for node in session.get_outputs()]

    def run(observation: Tree) -> dict[str, Any]:
        feed = {
            name: np.asarray(observation[name] if is_dict else observation, dtype)
            for name, dtype in dtypes.items()
        }
        return dict(zip(outputs, session.run(outputs, feed), strict=True))

    return Model(run, *batching)


def _batching(path: Path, shapes: Tree, context: AgentContext) -> tuple[bool, int | None]:
    """Whether a file with these input shapes takes batches, and of what fixed size if any."""
    given = observation_shapes(context)
    if _fit(shapes, given, skip=1):
        while isinstance(shapes, dict):
            shapes = next(iter(shapes.values()))
        return True, shapes[0] if isinstance(shapes[0], int) else None
    if _fit(shapes, given, skip=0):
        return False, None
    raise UserError(
        f"checkpoint '{path}' takes {shapes}, but an observation of {context.env_name} is {given}"
    )


def observation_shapes(context: AgentContext) -> Tree:
    return tree_map(lambda blank: blank.shape[1:], zeros_for(context.observation_space, 0))


def _fit(taken: Tree, given: Tree, skip: int) -> bool:
    """A file may leave keys of the observation unused, and sizes open."""
    if isinstance(taken, Mapping) and isinstance(given, Mapping):
        return all(key in given and _fit(taken[key], given[key], skip) for key in taken)
    if isinstance(taken, Mapping) or isinstance(given, Mapping) or len(taken) != skip + len(given):
        return False
    return all(not isinstance(a, int) or a == b for a, b in zip(taken[skip:], given, strict=True))


def _not_only_observations(path: Path, inputs: Sequence[str]) -> UserError:
    return UserError(
        f"checkpoint '{path}' takes the inputs {', '.join(inputs)}, not just an observation; "
        "to keep a recurrent state, run it from an Agent class named by agent.policy._target_"
    )
