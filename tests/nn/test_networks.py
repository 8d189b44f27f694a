from types import SimpleNamespace

import numpy as np
import pytest
import torch

from hrleval import UserError
from hrleval.nn import networks
from hrleval.nn.devices import resolve_device, torch_threads
from hrleval.nn.networks import Architecture, Input, Network, for_acting, infer, restore


@pytest.mark.parametrize("activation", ["relu", "elu", "tanh"])
@pytest.mark.parametrize("hidden", [[256, 128], [17], []])
def test_a_rows_bits_do_not_depend_on_the_batch(activation, hidden):
    plain = Network(Architecture(inputs=73, hidden=hidden, outputs=3, activation=activation))
    network = for_acting(plain, "cpu")
    inputs = np.random.default_rng(0).normal(size=(600, 73))
    with torch_threads(1):
        whole = infer(network, inputs, "cpu")
        np.testing.assert_allclose(whole, infer(plain, inputs, "cpu"), atol=1e-5)
        for rows in [1, 2, 15, 16, 17, 33, 100, 257]:
            assert (infer(network, inputs[-rows:], "cpu") == whole[-rows:]).all()


def test_inputs_are_selected_shifted_scaled_and_squashed():
    selection = [Input(index=2, shift=1, scale=3), Input(index=0, scale=2, squash=True)]
    network = Network(Architecture(inputs=3, hidden=[], outputs=1, selection=selection))
    selected = network.select(torch.tensor([[0.25, 9.0, 5.0]]))
    assert selected[0].tolist() == pytest.approx([12, np.tanh(0.5)])


@pytest.mark.parametrize("operator", [None, lambda *_: 1 / "", lambda x, *_: x])
def test_a_torch_whose_onednn_operator_is_gone_or_changed_falls_back(operator, monkeypatch):
    mkldnn = SimpleNamespace(_reorder_linear_weight=lambda weight: weight)
    if operator:
        mkldnn._linear_pointwise = operator
    monkeypatch.setattr(torch.ops, "mkldnn", mkldnn)
    monkeypatch.setattr(networks, "_has_fast_onednn", networks._has_fast_onednn.__wrapped__)
    assert networks.linear(torch.ones(128, 128), None)(torch.ones(16, 128)).eq(128).all()


def test_weights_that_are_not_finite_are_refused():
    weights = {"head.weight": torch.zeros(2, 1), "head.bias": torch.tensor([0, torch.nan])}
    with pytest.raises(UserError, match=r"'head\.bias' is not finite"):
        restore(Architecture(inputs=1, hidden=[], outputs=2), weights)


def test_an_absent_gpu_is_refused():
    with pytest.raises(UserError, match="use device=cpu"):
        resolve_device("cuda:99")


@pytest.mark.parametrize("hidden", [[256, 128], [17], []])
def test_the_acting_network_has_torchs_gradients_with_the_same_bits_in_any_batch(hidden):
    plain = Network(Architecture(inputs=17, hidden=hidden, outputs=3))
    inputs = torch.randn(256, 17, generator=torch.Generator().manual_seed(0))

    def gradient(network, rows):
        rows = rows.clone().requires_grad_()
        return torch.autograd.grad(network(rows).square().sum(), rows)[0]

    network = for_acting(plain, "cpu")
    with torch_threads(1):
        whole = gradient(network, inputs)
        np.testing.assert_allclose(whole, gradient(plain, inputs), atol=1e-5)
        for start in [1, 7, 100]:
            assert torch.equal(gradient(network, inputs[start:][:32]), whole[start:][:32])
