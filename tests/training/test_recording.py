import gc
import weakref

import pytest
import torch

from hrleval.training import recording
from hrleval.training.learner import anneal
from hrleval.training.recording import recorded


def owner_of(function):
    """An object whose `run` is `function`, recorded, and whose `calls` counts it in Python."""

    class Owner:
        calls = 0

        @recorded
        def run(self, *inputs):
            self.calls += 1
            return function(*inputs)

    return Owner()


def fitting():
    """A noisy step of gradient descent, and its optimiser."""
    draws = torch.Generator().manual_seed(0)
    weight = torch.randn(3, 4, generator=draws).requires_grad_()
    optimiser = torch.optim.Adam([weight], fused=True)

    def step(inputs):
        hidden = torch.layer_norm(inputs @ weight, (4,)).relu_()[torch.tensor([1, 0])]
        loss = (hidden @ torch.randn(4, generator=draws)).square().mean()
        optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_([weight], 0.1)
        optimiser.step()
        return loss.detach()

    return step, optimiser


def test_a_recording_repeats_draws_gradients_and_annealed_steps_to_the_bit():
    (plain, theirs), (step, ours) = fitting(), fitting()
    owner = owner_of(step)
    for i, inputs in enumerate(torch.randn(8, 2, 3, generator=torch.Generator().manual_seed(1))):
        theirs.param_groups[0]["lr"] = 1 - i / 8
        anneal(ours, 1.0, 0.0, i / 8)
        assert owner.run(inputs) == plain(inputs)
    assert owner.calls == 2


def test_a_literal_starts_afresh_in_each_call():
    owner = owner_of(lambda x: torch.tensor([1.0]).add_(x))
    assert [owner.run(torch.ones(1)).item() for _ in range(4)] == [2] * 4


def test_other_inputs_run_plainly_and_leave_the_recording_alone():
    owner = owner_of(torch.sum)
    assert [owner.run(torch.ones(n)).item() for n in (2, 2, 3, 2, 1, 2)] == [2, 2, 3, 2, 1, 2]
    assert owner.calls == 4


@pytest.mark.parametrize(
    "count",
    [lambda x: torch.tensor((x > 0).sum().item()), lambda x: torch.tensor(len(x[x > 0]))],
    ids=["by an item", "by a mask"],
)
def test_a_method_that_values_steer_runs_plainly(count):
    owner = owner_of(count)
    assert [owner.run(torch.arange(4) - i).item() for i in range(4)] == [3, 2, 1, 0]


def test_a_large_method_runs_plainly(monkeypatch):
    monkeypatch.setattr(recording, "MAX_BYTES", 100)
    owner = owner_of(lambda x: (x + 1).sum())
    assert [owner.run(torch.full((50,), i)).item() for i in range(4)] == [50, 100, 150, 200]
    assert owner.calls == 4


def test_a_recording_does_not_keep_its_owner_alive():
    owner = owner_of(torch.sum)
    for _ in range(3):
        owner.run(torch.ones(2))
    gc.disable()
    try:
        owner = weakref.ref(owner)
        assert owner() is None
    finally:
        gc.enable()
