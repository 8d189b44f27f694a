"""An ONNX file exported for one row is run on whole batches, where that changes nothing."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

from hrleval.agents.external import External, onnx_model
from hrleval.protocols import AgentContext, Episode

pytestmark = pytest.mark.filterwarnings("ignore")

CONTEXT = AgentContext(
    "Toy", spaces.Box(-np.inf, np.inf, (4,)), spaces.Box(-np.inf, np.inf, (4,)), 5
)


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru = nn.GRU(4, 4)

    def forward(self, x, h_in):
        y, h_out = self.gru(x.unsqueeze(0), h_in)
        return y.squeeze(0), h_out


def exported(path, module, *state):
    names = {"input_names": ["obs", "h_in"], "output_names": ["action", "h_out"]}
    names = {key: value[: 1 + len(state)] for key, value in names.items()}
    torch.onnx.export(module, (torch.zeros(1, 4), *state), path, dynamo=False, **names)
    return path


def actions(path, observations):
    agent, slots = External(checkpoint=path, revision=2).build(CONTEXT), np.arange(5)
    agent.reset(slots, [Episode(i, i) for i in range(5)])
    return np.stack([agent.act(slots, step) for step in observations.numpy()])


@pytest.mark.parametrize(
    ("function", "batch_size"),
    [(torch.sin, None), (lambda x: x - x.mean(), 1), (lambda x: x.reshape(4).cos()[None], 1)],
    ids=["row by row", "mixes rows", "has the size in its graph"],
)
def test_only_a_graph_that_treats_rows_apart_is_widened(tmp_path, function, batch_size):
    path = exported(tmp_path / "policy.onnx", Function(function))
    observations = torch.randn(1, 5, 4, generator=torch.Generator().manual_seed(0))
    assert onnx_model.load(path, CONTEXT, {}, as_stored=False).batch_size == batch_size
    assert onnx_model.load(path, CONTEXT, {}, as_stored=True).batch_size == 1
    expected = torch.cat([function(row[None]) for row in observations[0]])
    np.testing.assert_allclose(actions(path, observations)[0], expected, atol=1e-6)


def test_a_recurrent_file_is_widened_with_its_state(tmp_path):
    torch.manual_seed(0)
    module, observations = Recurrent(), torch.randn(6, 5, 4)
    path = exported(tmp_path / "policy.onnx", module, torch.zeros(1, 1, 4))
    assert onnx_model.load(path, CONTEXT, {}, as_stored=False).batch_size is None
    expected = module.gru(observations)[0].detach()
    np.testing.assert_allclose(actions(path, observations), expected, atol=1e-5)
