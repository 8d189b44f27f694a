"""What an exported network does inside: sampling, a final tanh, and recurrent state."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from onnx import TensorProto, helper
from torch import nn

from hrleval.agents.external import External
from hrleval.errors import UserError
from hrleval.protocols import AgentContext
from tests.agents.external.bench import MOTORS, OBSERVATIONS, SENSES, act, play, recordings
from tests.agents.external.test_files import save_export

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit", "ignore:.*LeafSpec")

node = helper.make_node
EPISODES = recordings()
TWO = OBSERVATIONS[:, :2]


def tensor(name, shape=None):
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)


def constant(name, value):
    return node("Constant", [], [name], value=onnx.numpy_helper.from_array(np.array(value)))


def save_graph(folder, *nodes, outputs=("y",), state=(), rows="n"):
    """The nodes can use `x`, the first two entries of the observation."""
    first = [constant("w", np.eye(3, 2, dtype=np.float32)), node("MatMul", ["obs", "w"], ["x"])]
    inputs = [tensor("obs", (rows, 3)), *(tensor(name, (rows, 2)) for name in state)]
    graph = helper.make_graph([*first, *nodes], "g", inputs, list(map(tensor, outputs)))
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)])
    onnx.save(model, folder / "policy.onnx")
    return folder / "policy.onnx"


def branch(operator):
    return helper.make_graph([node(operator, ["x"], [operator])], "b", [], [tensor(operator)])


def choice(operator):
    branches = {"then_branch": branch("Identity"), "else_branch": branch(operator)}
    return [constant("c", True), node("If", ["c"], ["y"], **branches)]


def dropout(on):
    mode = [constant("p", np.float32(0.5)), constant("on", on)]
    return [*mode, node("Dropout", ["x", "p", "on"], ["y"])]


@pytest.mark.parametrize(
    ("nodes", "name"),
    [
        ([node("RandomUniformLike", ["x"], ["u"]), node("Add", ["x", "u"], ["y"])], "Uniform"),
        (choice("RandomNormalLike"), "RandomNormalLike"),
        (dropout(True), "Dropout"),
    ],
)
def test_onnx_that_samples_is_refused_by_its_node(tmp_path, nodes, name):
    with pytest.raises(UserError, match=f"is random, through its node \\w*{name}"):
        act(checkpoint=save_graph(tmp_path, *nodes))


def test_onnx_whose_action_is_not_random_runs(tmp_path):
    nodes = [*dropout(False), node("RandomNormalLike", ["x"], ["sample"])]
    path = save_graph(tmp_path, *nodes, outputs=("sample", "y"))
    np.testing.assert_allclose(act(checkpoint=path, output="y"), TWO, atol=1e-6)


class Samples(nn.Module):
    def forward(self, seen):
        return seen[:, :2] + torch.randn_like(seen[:, :2])


class DropsOut(nn.Module):
    def forward(self, seen):
        return nn.functional.dropout(seen[:, :2], 0.5, training=True)


class Squashes(nn.Module):
    def forward(self, seen):
        return seen.sum(-1), torch.tanh(seen)[:, :2].detach()


class Scales(nn.Module):
    def forward(self, seen):
        return 9 * torch.tanh(seen[:, :2])


def script(folder, module):
    torch.jit.script(module).save(folder / "policy.pt")
    return {"checkpoint": folder / "policy.pt"}


def export(folder, module):
    return {"checkpoint": save_export(folder, ("rows", 3), module)}


def live(folder, module):
    return {"policy": module}


@pytest.mark.parametrize("save", [script, export])
@pytest.mark.parametrize(("kind", "name"), [(Samples, "randn_like"), (DropsOut, "dropout")])
def test_a_torch_file_that_samples_must_be_called_sampled_and_repeats(tmp_path, save, kind, name):
    source = save(tmp_path, kind())
    with pytest.raises(UserError, match=f"{name}.*agent.deterministic=false"):
        play(EPISODES, **source)
    first, second = (play(EPISODES, slots, deterministic=False, **source) for slots in (1, 3))
    np.testing.assert_array_equal(np.concatenate(first), np.concatenate(second))


@pytest.mark.parametrize(
    "save",
    [
        script,
        export,
        live,
        lambda folder, _: {
            "checkpoint": save_graph(
                folder, node("Tanh", ["x"], ["t"]), node("Flatten", ["t"], ["y"])
            )
        },
    ],
)
def test_a_final_tanh_with_other_bounds_has_two_readings(tmp_path, save):
    source = save(tmp_path, Squashes())
    with pytest.raises(UserError, match=r"ends in tanh.*rescale=true.*rescale=false"):
        act(**source)
    np.testing.assert_allclose(act(**source, rescale=True), 9 * np.tanh(TWO), atol=1e-5)
    for settings in ({"rescale": False}, {"motors": spaces.Box(-1, 1, (2,))}):
        np.testing.assert_allclose(act(**source, **settings), np.tanh(TWO), atol=1e-6)


@pytest.mark.parametrize("save", [script, export, live])
def test_a_tanh_that_the_network_scales_itself_needs_no_setting(tmp_path, save):
    np.testing.assert_allclose(act(**save(tmp_path, Scales())), 9 * np.tanh(TWO), atol=1e-5)


@pytest.mark.parametrize("rows", ["n", 1, 2])
@pytest.mark.parametrize(
    ("before", "after", "state"),
    [("h_in", "h_out", {}), ("state", "next_state", {}), ("h0", "hn", {}), ("a", "b", {"a": "b"})],
)
def test_recurrent_onnx_carries_its_state_for_each_episode(tmp_path, rows, before, after, state):
    nodes = [node("Add", ["x", before], [after]), node("Neg", [after], ["y"])]
    path = save_graph(tmp_path, *nodes, outputs=(after, "y"), state=[before], rows=rows)
    for actions, seen in zip(play(EPISODES, checkpoint=path, state=state), EPISODES, strict=True):
        np.testing.assert_allclose(actions, -seen[:, :2].cumsum(0), atol=1e-5)


@pytest.mark.parametrize("has_gpu", [False, True])
def test_onnx_asks_for_the_gpu_where_its_runtime_has_one(tmp_path, monkeypatch, capsys, has_gpu):
    asked, make = [], onnxruntime.InferenceSession

    def on_cpu(path, options, providers):
        asked.append(providers[0])
        return make(path, options, ["CPUExecutionProvider"])

    available = ["CUDAExecutionProvider"] * has_gpu
    monkeypatch.setattr(onnxruntime, "InferenceSession", on_cpu)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: available)
    settings = External(checkpoint=save_graph(tmp_path, node("Neg", ["x"], ["y"]))).for_env(None)
    settings.build(AgentContext("Toy", SENSES, MOTORS, 1, device="cuda:1"))
    if has_gpu:
        assert (asked[0][0], asked[0][1]["device_id"]) == ("CUDAExecutionProvider", 1)
    else:
        assert "install onnxruntime-gpu" in capsys.readouterr().err
