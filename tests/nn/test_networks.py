import numpy as np
import pytest
import torch

from hrleval import UserError
from hrleval.nn.devices import resolve_device, torch_threads
from hrleval.nn.networks import Architecture, Input, Network, for_acting, infer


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


def test_an_absent_gpu_is_refused():
    with pytest.raises(UserError, match="use device=cpu"):
        resolve_device("cuda:99")
