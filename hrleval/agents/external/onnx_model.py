"""An ONNX file as a policy: its inputs, its recurrent state, and what its graph says about it."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from hrleval.agents.external.models import Model, batching, fits, observation_shapes
from hrleval.errors import UserError, missing_extra, unknown
from hrleval.io.console import note
from hrleval.protocols import AgentContext
from hrleval.trees import Array, Tree

_NUMPY_TYPES = {"float": "float32", "double": "float64"}
_RANDOM_NODES = re.compile(r"Random\w+|Multinomial|Bernoulli")
_RANDOM_WORDS = (b"Random", b"Multinomial", b"Bernoulli", b"Dropout")
_SAME_VALUES = frozenset(
    {
        *("Cast", "Clip", "Concat", "Expand", "Flatten", "Gather", "Identity", "Reshape"),
        *("Slice", "Split", "Squeeze", "Transpose", "Unsqueeze"),
    }
)
"""Nodes that leave the result of a tanh in [-1, 1]."""
_TRIAL_SPREADS = (0.01, 0.1, 0.3, 1.0, 3.0)
_IN_OR_OUT = frozenset({"in", "out", "input", "output", "next", "new", "prev", "old", "initial"})


def load(path: Path, context: AgentContext, state: Mapping[str, str], as_stored: bool) -> Model:
    """Open an ONNX file. `state` names the output that feeds each state input, where needed.

    `as_stored` plays it as runs of format 1 were played: on the CPU, and at the file's batch size.
    """
    try:
        import onnxruntime
    except ImportError:
        raise missing_extra("an ONNX checkpoint", "onnx") from None

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # Idle workers would spin on the cores that the physics needs.
    options.log_severity_level = 4  # Errors are raised as well.
    providers = _providers("cpu" if as_stored else context.device)
    session = onnxruntime.InferenceSession(path, options, providers)
    inputs = {node.name: node for node in session.get_inputs()}
    outputs = [node.name for node in session.get_outputs()]

    keys = _observation_inputs(inputs, context, state)
    shapes = {name: tuple(inputs[name].shape) for name in keys}
    is_dict = isinstance(observation_shapes(context), dict)
    batched, batch_size = batching(path, shapes if is_dict else shapes[keys[0]], context)
    carried = _state_outputs(path, [name for name in inputs if name not in keys], outputs, state)
    dtypes = {name: _dtype(node) for name, node in inputs.items()}
    hidden: dict[str, Array] = {}
    for name in carried:
        shape = [size if isinstance(size, int) else batch_size or 1 for size in inputs[name].shape]
        hidden[name] = np.zeros(shape, dtypes[name])

    if batch_size == 1 and not as_stored:
        reopen = partial(onnxruntime.InferenceSession, sess_options=options, providers=providers)
        if wider := _for_any_batch(path, session, carried, reopen):
            session, batch_size = wider, None

    def run(observation: Tree) -> dict[str, Any]:
        feed = {k: np.asarray(observation[k] if is_dict else observation, dtypes[k]) for k in keys}
        results = dict(zip(outputs, session.run(outputs, feed | hidden), strict=True))
        for name, source in carried.items():
            hidden[name] = results[source]
        return results

    def unseeded_node(name: str) -> str | None:
        # Importing `onnx` takes longer than many jobs, and a file spells out its nodes' kinds.
        content = path.read_bytes()
        if not any(word in content for word in _RANDOM_WORDS):
            return None
        return _Graph(path).random_node([name, *carried.values()])

    return Model(
        run,
        hidden,
        batched,
        batch_size,
        state_outputs=tuple(carried.values()),
        ends_in_tanh=lambda name, _: _Graph(path).ends_in_tanh(name),
        unseeded_node=unseeded_node,
    )


def _for_any_batch(
    path: Path, session: Any, carried: Mapping[str, str], reopen: Callable[[bytes], Any]
) -> Any:
    """Return a session of the same graph that takes any batch, or `None` if it cannot.

    Exporters fix the batch at one row unless told otherwise, though few graphs depend on that.
    The size is freed in memory, and the result is kept if it answers a trial batch as the file
    answers each row. A graph with branches could pass the trial by luck, and is left alone.
    """
    inputs = {node.name: node for node in session.get_inputs()}
    # The state of a recurrent layer has its batch axis before the last.
    axes = {name: max(len(n.shape) - 2, 0) if name in carried else 0 for name, n in inputs.items()}
    output_axes = {source: axes[name] for name, source in carried.items()}
    with suppress(Exception):  # Whatever goes wrong, the file still runs a row at a time.
        import onnx

        model = onnx.load(path, format="protobuf")
        if any(map(_subgraphs, model.graph.node)):
            return None
        del model.graph.value_info[:]
        for value in model.graph.input:
            if value.name in axes:
                value.type.tensor_type.shape.dim[axes[value.name]].dim_param = "batch"
        for value in model.graph.output:
            value.type.tensor_type.ClearField("shape")
        wider = reopen(model.SerializeToString())

        draw = np.random.default_rng(0).normal
        rows = [
            {
                name: draw(0, spread, node.shape).astype(_dtype(node))
                for name, node in inputs.items()
            }
            for spread in _TRIAL_SPREADS
        ]
        batch = {name: np.concatenate([row[name] for row in rows], axes[name]) for name in inputs}
        alone = zip(*(session.run(None, row) for row in rows), strict=True)
        for node, parts, together in zip(
            session.get_outputs(), alone, wider.run(None, batch), strict=True
        ):
            expected = np.concatenate(parts, output_axes.get(node.name, 0))
            if expected.shape != together.shape or not np.allclose(expected, together, 1e-4, 1e-5):
                return None
        return wider
    return None


def _providers(device: str) -> list[Any]:
    import onnxruntime

    if device == "cpu":
        return ["CPUExecutionProvider"]
    if "CUDAExecutionProvider" not in onnxruntime.get_available_providers():
        note("the ONNX file runs on the CPU; for the GPU, install onnxruntime-gpu")
        return ["CPUExecutionProvider"]
    # By default it rounds products to three digits, and picks convolutions by timing them.
    exact = {"use_tf32": 0, "cudnn_conv_algo_search": "DEFAULT"}
    gpu = {"device_id": int(device.partition(":")[2] or 0), **exact}
    return [("CUDAExecutionProvider", gpu), "CPUExecutionProvider"]


def _dtype(node: Any) -> np.dtype[Any]:
    kind = node.type.removeprefix("tensor(").rstrip(")")
    return np.dtype(_NUMPY_TYPES.get(kind, kind))


def _observation_inputs(
    inputs: Mapping[str, Any], context: AgentContext, state: Mapping[str, str]
) -> list[str]:
    """The inputs that take the observation. If none fits, those that are to be reported."""
    for name in state.keys() - inputs.keys():
        raise unknown("input in agent.state", name, inputs)
    given = observation_shapes(context)
    names = [name for name in inputs if name not in state] or list(inputs)
    if isinstance(given, dict):
        return [name for name in names if name in given] or names
    fitting = [n for n in names if any(fits(tuple(inputs[n].shape), given, k) for k in (0, 1))]
    return (fitting or names)[:1]


def _state_outputs(
    path: Path, state_inputs: Sequence[str], outputs: Sequence[str], given: Mapping[str, str]
) -> dict[str, str]:
    """The output that gives each state input's next value, as `h_out` does for `h_in`."""
    carried = {}
    for name in state_inputs:
        alike = [output for output in outputs if _stem(output) == _stem(name)]
        if name in given and given[name] not in outputs:
            raise unknown("output in agent.state", given[name], outputs)
        if name not in given and len(alike) != 1:
            raise UserError(
                f"checkpoint '{path}' takes the input '{name}' besides the observation. If it is "
                f"a recurrent state, name the output ({', '.join(outputs)}) that gives its next "
                f"value: agent.state.{name}=OUTPUT. Otherwise, export it without that input"
            )
        carried[name] = given[name] if name in given else alike[0]
    return carried


def _stem(name: str) -> list[str]:
    """The words of a name that an input shares with its output. Torch's `h0` gives `hn`."""
    words = re.findall(r"[a-z]+|\d+", re.sub(r"^([hc])_?[0n]$", r"\1", name.lower()))
    return [word for word in words if word not in _IN_OR_OUT]


class _Graph:
    """The nodes of a model, looked up by the values that they produce."""

    def __init__(self, path: Path) -> None:
        try:
            import onnx
        except ImportError:
            raise missing_extra("an ONNX checkpoint", "onnx") from None

        model = onnx.load(path, format="protobuf", load_external_data=False)
        self._functions = {(f.domain, f.name): f for f in model.functions}
        self._producers = {
            name: node for node in self._with_subgraphs(model.graph.node) for name in node.output
        }
        self._initializers = {tensor.name: tensor for tensor in model.graph.initializer}

    def ends_in_tanh(self, name: str) -> bool:
        """Whether this value comes from a tanh, through nodes that only rearrange it."""
        node = self._producers.get(name)
        while node is not None and node.op_type in _SAME_VALUES:
            node = self._producers.get(node.input[0])
        if node is None:
            return False
        ends = [output.name for graph in _subgraphs(node) for output in graph.output]
        if function := self._functions.get((node.domain, node.op_type)):
            return any(
                n.op_type == "Tanh" and n.output[0] in function.output for n in function.node
            )
        return node.op_type == "Tanh" or any(map(self.ends_in_tanh, ends))

    def random_node(self, names: Sequence[str]) -> str | None:
        """A description of a node that draws random numbers on which these values depend."""
        waiting, seen = list(names), set()
        while waiting:
            name = waiting.pop()
            if name in seen or name not in self._producers:
                continue
            seen.add(name)
            for node in self._with_subgraphs([self._producers[name]], functions=True):
                if _RANDOM_NODES.fullmatch(node.op_type) or self._drops_out(node):
                    return f"{node.op_type} '{node.name or node.output[0]}'"
                waiting.extend(node.input)
        return None

    def _drops_out(self, node: Any) -> bool:
        """Dropout is on if its third input, `training_mode`, is anything but a constant false."""
        from onnx.numpy_helper import to_array

        if node.op_type != "Dropout" or len(node.input) < 3 or not node.input[2]:
            return False
        mode, source = self._initializers.get(node.input[2]), self._producers.get(node.input[2])
        if source is not None and source.op_type == "Constant":
            mode = source.attribute[0].t
        return mode is None or bool(to_array(mode))

    def _with_subgraphs(self, nodes: Sequence[Any], functions: bool = False) -> Iterator[Any]:
        for node in nodes:
            yield node
            for graph in _subgraphs(node):
                yield from self._with_subgraphs(graph.node, functions)
            if functions and (function := self._functions.get((node.domain, node.op_type))):
                yield from self._with_subgraphs(function.node, functions)


def _subgraphs(node: Any) -> list[Any]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]
