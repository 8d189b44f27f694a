import sys

import numpy as np
import onnx
import pytest
import torch
from gymnasium import spaces
from onnx import TensorProto, helper, numpy_helper
from torch import nn

from hrleval.agents.external import External, recognises
from hrleval.errors import UserError
from tests.agents.external.bench import OBSERVATIONS, SENSES, act

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit", "ignore:.*LeafSpec")

WEIGHTS = np.array([[1, 0], [2, -1], [0, 0.5]], np.float32)
EXPECTED = OBSERVATIONS @ WEIGHTS


class Linear(nn.Module):
    """Returns an action and a value, as actor-critics do."""

    def __init__(self):
        super().__init__()
        self.weights = nn.Parameter(torch.from_numpy(WEIGHTS))

    def forward(self, observation):
        return observation @ self.weights, observation.sum(-1)


class OnJoints(Linear):
    def forward(self, observation):
        return super().forward(observation["joints"])


class OneRow(Linear):
    def forward(self, observation):
        return super().forward(observation.view(1, 3))


def save_onnx(folder, shape, inputs=("joints",), **options):
    graph = helper.make_graph(
        [
            helper.make_node("ReduceSum", [inputs[0]], ["value"]),
            helper.make_node("MatMul", [inputs[0], "weights"], ["action"]),
        ],
        "policy",
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name in inputs],
        [
            helper.make_tensor_value_info(name, TensorProto.FLOAT, None)
            for name in ("value", "action")
        ],
        [numpy_helper.from_array(WEIGHTS, "weights")],
    )
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)])
    onnx.save(model, folder / "policy.onnx", **options)
    return folder / "policy.onnx"


def save_export(folder, shape, module=None, wrap=lambda x: x):
    example = torch.zeros([2 if isinstance(size, str) else size for size in shape])
    open_sizes = {0: torch.export.Dim("rows", max=4 if shape[0] == "few" else None)}
    dynamic = (wrap(open_sizes),) if isinstance(shape[0], str) else None
    program = torch.export.export(module or Linear(), (wrap(example),), dynamic_shapes=dynamic)
    torch.export.save(program, folder / "policy.pt2")
    return folder / "policy.pt2"


def save_script(folder, shape=(1, 3), module=None):
    torch.jit.trace(module or Linear(), torch.zeros(shape)).save(folder / "policy.pt")
    return folder / "policy.pt"


@pytest.mark.parametrize("save", [save_onnx, save_export])
@pytest.mark.parametrize("shape", [("rows", 3), ("few", 3), (1, 3), (2, 3), (8, 3), (3,)])
def test_open_fixed_and_absent_batch_sizes_need_no_setting(tmp_path, save, shape):
    path = save(tmp_path, shape)
    assert recognises(path)
    np.testing.assert_allclose(act(checkpoint=path), EXPECTED, atol=1e-6)


def test_a_trace_tied_to_one_batch_size_needs_no_setting(tmp_path):
    path = save_script(tmp_path, module=OneRow())
    np.testing.assert_allclose(act(checkpoint=path), EXPECTED, atol=1e-6)
    np.testing.assert_allclose(act(checkpoint=path, batch_size=1), EXPECTED, atol=1e-6)


def test_dictionaries_go_to_inputs_by_key(tmp_path):
    senses = spaces.Dict(joints=SENSES, unused=spaces.Discrete(2))
    observation = {"joints": OBSERVATIONS, "unused": np.zeros(5, int)}
    exported = save_export(tmp_path, ("rows", 3), OnJoints(), lambda x: {"joints": x})
    for path in (save_onnx(tmp_path, ("rows", 3)), exported):
        np.testing.assert_allclose(act(observation, senses, checkpoint=path), EXPECTED, atol=1e-6)


@pytest.mark.parametrize("save", [save_export, save_script])
def test_formats_that_can_run_code_are_not_opened_without_trust(tmp_path, monkeypatch, save):
    path = save(tmp_path, (1, 3))
    monkeypatch.delattr(torch.export, "load")
    monkeypatch.delattr(torch.jit, "load")
    assert recognises(path)
    with pytest.raises(UserError, match="add trust=true"):
        act(checkpoint=path, trust=False)


@pytest.mark.parametrize("save", [save_onnx, save_export, save_script])
def test_a_file_for_another_environment_shows_both_shapes(tmp_path, save):
    with pytest.raises(UserError, match=r"(\(1, 3\)|3x2).*\(4,\)|\(4,\).*3x2"):
        act(np.zeros((5, 4)), spaces.Box(-1, 1, (4,)), checkpoint=save(tmp_path, (1, 3)))


def test_an_input_that_no_output_feeds_is_asked_about(tmp_path):
    with pytest.raises(UserError, match=r"'state' besides.*agent\.state\.state=OUTPUT"):
        act(checkpoint=save_onnx(tmp_path, (1, 3), inputs=("joints", "state")))


def test_onnx_weights_in_a_second_file_are_recorded_too(tmp_path):
    split = {"save_as_external_data": True, "location": "policy.onnx.data", "size_threshold": 0}
    path = save_onnx(tmp_path, (1, 3), **split)
    assert External(checkpoint=path).provenance("").files["weights"].name == "policy.onnx.data"
    np.testing.assert_allclose(act(checkpoint=path, trust=False), EXPECTED, atol=1e-6)


@pytest.mark.parametrize("how", [{"location": "weights.bin"}, {"all_tensors_to_one_file": False}])
def test_onnx_weights_are_recorded_under_any_name(tmp_path, how):
    path = save_onnx(tmp_path, (1, 3), save_as_external_data=True, size_threshold=0, **how)
    recorded = External(checkpoint=path).provenance("").files.values()
    assert len(recorded) > 1
    assert set(recorded) == set(tmp_path.iterdir())


def test_bare_weights_ask_for_the_code_that_loads_them(tmp_path):
    torch.save(Linear().state_dict(), tmp_path / "weights.pt")
    assert not any(map(recognises, [tmp_path / "weights.pt", tmp_path, tmp_path / "absent.onnx"]))
    with pytest.raises(UserError, match=r"agent\.policy\._target_"):
        act(checkpoint=tmp_path / "weights.pt")


@pytest.mark.parametrize("save", [save_onnx, save_export, save_script])
def test_a_file_that_was_cut_short_is_named(tmp_path, save):
    path = save(tmp_path, (1, 3))
    path.write_bytes(path.read_bytes()[:90])
    with pytest.raises(UserError, match=path.name):
        act(checkpoint=path)


def test_onnx_without_its_runtime_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(UserError, match="'onnx' extra"):
        act(checkpoint=save_onnx(tmp_path, (1, 3)))
