"""Callables and torch's exported files, each made into a function of arrays."""

import inspect
import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from hrleval.agents.external.discovery import owner_of
from hrleval.agents.stages import named_terms
from hrleval.errors import UserError
from hrleval.nn.devices import torch_seeded
from hrleval.nn.networks import ROW_MULTIPLE
from hrleval.protocols import AgentContext
from hrleval.trees import Array, Tree, tree_map, zeros_for

_RANDOM_OPERATOR = re.compile(
    r"aten(?:::|\.)(rand\w*|normal_?|uniform_?|bernoulli_?|multinomial|exponential_?|poisson|"
    r"rrelu\w*|\w*dropout_?|_sample_dirichlet|_standard_gamma)\b"
)
_SAME_VALUES = re.compile(
    r"aten::(view|reshape|(un)?squeeze|flatten|select|slice|detach|clone|contiguous|to|cpu|clamp|"
    r"clip)_?"
)
"""TorchScript's operators that leave the result of a tanh in [-1, 1]."""


@dataclass(frozen=True)
class Model:
    """A function from observations to a policy's outputs, and what is known about it."""

    run: Callable[[Tree], Any]
    policy: Any
    """The object from which all of its state can be reached."""
    batched: bool = True
    batch_size: int | None = None
    """The only size that it takes, if it has one."""
    row_multiple: int = ROW_MULTIPLE
    """Otherwise batches are padded to a multiple of this, so that rows do not depend on them."""
    reset: Callable[[], Any] | None = None
    """The policy's own way to start an episode."""
    out_keys: Sequence[Any] = ()
    """The names of the entries of the tuple that it returns."""
    state_outputs: Sequence[str] = ()
    """Outputs that are its recurrent state, and so are not the action."""
    ends_in_tanh: Callable[[str, int], bool] = lambda name, position: False
    """Whether its graph shows that the output of this name and position comes from a tanh."""
    random_operators: Sequence[str] = ()
    """The operators in its graph that may draw from torch's generator."""
    unseeded_node: Callable[[str], str | None] = lambda name: None
    """The node, if any, that makes this output random in a way that cannot be seeded."""
    differentiable: "_OnTensors | None" = None
    """What calls it on tensors, if it is made of torch operations."""


def from_callable(policy: Any, inputs: str, device: str | None) -> Model:
    """Wrap Python code. With no `device`, a torch module is the caller's, and runs where it is."""
    owner = owner_of(policy)
    module = owner if isinstance(owner, nn.Module) else None
    reset = _reset_method(owner)
    takes_tensors = module is not None or isinstance(policy, torch.ScriptMethod)
    if inputs == "arrays" or (inputs == "auto" and not takes_tensors):
        model = Model(policy, policy, row_multiple=1, reset=reset)
    else:
        if module is not None and device is not None:
            module.to(device)
        run = _OnTensors(policy, module, device or "cpu")
        model = Model(
            run, policy, reset=reset and torch.inference_mode()(reset), differentiable=run
        )
    if isinstance(policy, torch.jit.ScriptModule | torch.ScriptMethod):
        graph = cast(Any, policy).inlined_graph
        return replace(
            model,
            ends_in_tanh=lambda _, position: _script_ends_in_tanh(next(graph.outputs()), position),
            random_operators=_random_operators(str(graph)),
        )
    return replace(model, out_keys=getattr(owner, "out_keys", None) or ())


def from_torchscript(path: Path, context: AgentContext) -> Model:
    """Load a file that `torch.jit.save` wrote."""
    return from_callable(torch.jit.load(path, map_location=context.device), "auto", context.device)


def from_export(path: Path, context: AgentContext) -> Model:
    """Load a file that `torch.export.save` wrote."""
    from torch.export.passes import move_to_device_pass

    with path.open("rb") as file:
        program = move_to_device_pass(torch.export.load(file), context.device)
    names = program.graph_signature.user_inputs
    examples = [
        n.meta["val"] for n in program.graph.find_nodes(op="placeholder") if n.name in names
    ]
    arguments, keywords = program.call_spec.in_spec.unflatten(examples)
    if len(arguments) != 1 or keywords:
        raise UserError(
            f"checkpoint '{path}' takes the inputs {', '.join(map(str, names))}, not just an "
            "observation; export it with its recurrent state in buffers, or as ONNX"
        )
    (inputs,) = arguments
    batched, batch_size = batching(path, tree_map(lambda t: tuple(t.shape), inputs), context)
    rows = examples[0].shape[0] if batched else None
    if isinstance(rows, torch.SymInt):
        most = program.range_constraints[rows.node.expr].upper
        batch_size = int(most) if most < context.num_slots + ROW_MULTIPLE else None
    module = program.module()

    def run(observation: Tree) -> Any:
        return module(tree_map(lambda like, given: given.to(like.dtype), inputs, observation))

    graphs = [part.graph for part in module.modules() if isinstance(part, torch.fx.GraphModule)]
    on_tensors = _OnTensors(run, None, context.device)
    return Model(
        on_tensors,
        module,
        batched,
        batch_size,
        random_operators=_random_operators("".join(map(str, graphs))),
        differentiable=on_tensors,
    )


def seeded_by_call(model: Model) -> Model:
    """Seed torch by the number of each call, as runs stored with `revision=1` were played."""
    if not isinstance(model.run, _OnTensors):
        return model
    calls = itertools.count()

    def run(observation: Tree) -> Any:
        with torch_seeded(next(calls)):
            return model.run(observation)

    return replace(model, run=run)


def last_line(error: Exception) -> str:
    """Return the cause of an error, which TorchScript puts after a traceback."""
    return str(error).strip().rpartition("\n")[2] or type(error).__name__


class _OnTensors:
    """Calls a policy on tensors and in evaluation mode, and leaves its mode as it was."""

    def __init__(self, policy: Callable[[Any], Any], module: nn.Module | None, device: str) -> None:
        self._policy = policy
        self._training = [part for part in module.modules() if part.training] if module else []
        weights = (w for w in (module.parameters() if module else ()) if w.is_floating_point())
        self._like = next(weights, torch.zeros(0, dtype=torch.float32, device=device))

    def __call__(self, observation: Tree) -> Any:
        with torch.inference_mode():
            return self.with_gradients(observation)

    @property
    def device(self) -> str:
        """Where the policy takes its tensors."""
        return str(self._like.device)

    def with_gradients(self, observation: Tree) -> Any:
        """Call the policy on arrays or tensors, recording gradients unless the caller does not."""
        self._set_training(False)
        try:
            return self._policy(tree_map(self._tensor, observation))
        finally:
            self._set_training(True)

    def _tensor(self, array: Any) -> torch.Tensor:
        tensor = torch.as_tensor(array, device=self._like.device)
        return tensor.to(self._like.dtype) if tensor.is_floating_point() else tensor

    def _set_training(self, training: bool) -> None:
        for part in self._training:
            part.training = training


def _reset_method(owner: Any) -> Callable[[], Any] | None:
    """A `reset` that needs arguments is left out: each episode starts from the first state."""
    reset: Any = getattr(owner, "reset", None)
    if not callable(reset):
        return None
    if isinstance(reset, torch.ScriptMethod):
        arguments = reset.schema.arguments[1:]
        return (lambda: reset()) if all(a.has_default_value() for a in arguments) else None
    try:
        inspect.signature(reset).bind()
    except TypeError:
        return None
    except ValueError:  # Methods of C extensions have no signature.
        pass
    return lambda: reset()


def _random_operators(graph: str) -> list[str]:
    return list(dict.fromkeys(_RANDOM_OPERATOR.findall(graph)))


def _script_ends_in_tanh(value: Any, position: int) -> bool:
    """Follow a TorchScript value back. Of a tuple or dictionary, follow the entry at `position`."""
    node = value.node()
    kind, inputs = node.kind(), list(node.inputs())
    if kind in ("prim::TupleConstruct", "prim::DictConstruct"):
        entries = inputs if kind == "prim::TupleConstruct" else inputs[1::2]
        return position < len(entries) and _script_ends_in_tanh(entries[position], 0)
    if kind == "prim::TupleUnpack":
        return _script_ends_in_tanh(inputs[0], value.offset())
    if kind == "prim::If":
        ends = [list(block.outputs())[value.offset()] for block in node.blocks()]
        return any(_script_ends_in_tanh(end, position) for end in ends)
    if _SAME_VALUES.fullmatch(kind):
        return _script_ends_in_tanh(inputs[0], position)
    return kind in ("aten::tanh", "aten::tanh_")


class _TanhRecorder(TorchFunctionMode):
    def __init__(self, results: list[Array]) -> None:
        super().__init__()
        self._results = results

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if getattr(func, "__name__", "").partition(".")[0] in ("tanh", "tanh_"):
            self._results.append(result.double().numpy(force=True).ravel())
        return result


@contextmanager
def recording_tanh() -> Iterator[list[Array]]:
    """Collect the results of each tanh that torch computes outside TorchScript."""
    results = [np.zeros(0)]
    with _TanhRecorder(results):
        yield results


def batching(path: Path, shapes: Tree, context: AgentContext) -> tuple[bool, int | None]:
    """Return whether a file with these input shapes takes batches, and their size if fixed."""
    given = observation_shapes(context)
    if fits(shapes, given, skip=1):
        while isinstance(shapes, dict):
            shapes = next(iter(shapes.values()))
        return True, shapes[0] if isinstance(shapes[0], int) else None
    if fits(shapes, given, skip=0):
        return False, None
    raise UserError(
        f"checkpoint '{path}' takes {shapes}, but an observation of {context.env_name} is "
        f"{given}{named_terms(context.observation_space)}"
    )


def observation_shapes(context: AgentContext) -> Tree:
    """Return the shape of one observation, or a dictionary of its parts' shapes."""
    return tree_map(lambda blank: blank.shape[1:], zeros_for(context.observation_space, 0))


def fits(taken: Tree, given: Tree, skip: int) -> bool:
    """Return whether inputs of the shapes `taken`, less `skip` leading axes, accept `given`.

    A file may leave keys of the observation unused, and sizes open.
    """
    if isinstance(taken, Mapping) and isinstance(given, Mapping):
        return all(key in given and fits(taken[key], given[key], skip) for key in taken)
    if isinstance(taken, Mapping) or isinstance(given, Mapping) or len(taken) != skip + len(given):
        return False
    return all(not isinstance(a, int) or a == b for a, b in zip(taken[skip:], given, strict=True))
