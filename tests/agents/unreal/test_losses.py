"""Each expected value is worked out by hand."""

from math import log

import pytest
import torch
from torch import tensor

from hrleval.agents.unreal.train import losses
from hrleval.agents.unreal.train.actor_critic import RmsProp


def column(*values):
    """One run, by time."""
    return tensor(values)[:, None]


def test_returns_stop_at_a_termination_and_go_on_past_a_time_limit():
    reward = column(1.0, 2.0, 3.0, 4.0, 5.0)
    cut = column(False, True, True, False, True)
    following = column(99.0, 0.0, 10.0, 99.0, 20.0)
    found = losses.returns(reward, following, cut, 0.5)
    assert found.flatten().tolist() == [1 + 1, 2, 3 + 5, 4 + 7.5, 5 + 10]


def test_policy_and_value_losses_are_sums_over_time():
    logits = tensor([[[0.5, 0.5]], [[0.25, 0.75]]]).log()
    terms = losses.actor_critic(logits, column(1.0, 0.0), column(0, 1), column(3.0, -1.0), 0.1)
    entropy = log(2) - 0.25 * log(0.25) - 0.75 * log(0.75)
    assert terms["policy"].item() == pytest.approx(-(2 * log(0.5) - log(0.75) + 0.1 * entropy))
    assert terms["value"].item() == 0.25 * (4 + 1)


def test_the_policy_loss_does_not_train_the_value():
    value = column(1.0).requires_grad_()
    terms = losses.actor_critic(torch.zeros(1, 1, 2), value, column(0), column(3.0), 0.1)
    sum(terms.values()).backward()
    assert value.grad.item() == -0.5 * (3 - 1)


def test_value_replay_is_a_mean_over_runs():
    target = tensor([[1.0, 3.0], [2.0, 0.0]])
    assert losses.value_replay(torch.zeros(2, 2), target).item() == 0.5 * (1 + 4 + 9) / 2


def test_pixel_change_drops_the_border_and_averages_channels_and_cells():
    before, after = torch.zeros(2, 1, 1, 84, 84, 3, dtype=torch.uint8)
    after[..., :2, :, :] = after[..., :, 82:, :] = 255
    after[..., 2:6, 2:6, 0] = 255
    before[..., 6, 81, :] = 51
    change = losses.pixel_change(before, after)[0, 0]
    expected = torch.zeros(20, 20)
    expected[0, 0], expected[1, 19] = 1 / 3, 0.2 / 16
    torch.testing.assert_close(change, expected)


def test_pixel_control_sums_over_the_cells_of_the_action_taken():
    q = torch.stack([torch.full((20, 20), 9.0), torch.ones(20, 20)]).expand(2, 1, 2, 20, 20)
    change, following = torch.full((2, 1, 20, 20), 0.5), torch.full((2, 1, 20, 20), 2.0)
    target = losses.returns(change, following, column(False, True), 0.9)
    errors = (0.5 + 0.9 * 2.3 - 1) ** 2 + (2.3 - 1) ** 2
    found = losses.pixel_control(q, column(1, 1), target, 0.05).item()
    assert found == pytest.approx(0.5 * 0.05 * 400 * errors, rel=1e-5)


@pytest.mark.parametrize(("reward", "chance"), [(0.0, 0.5), (0.01, 0.3), (-2.0, 0.2)])
def test_reward_prediction_goes_by_the_sign(reward, chance):
    found = losses.reward_prediction(tensor([[0.5, 0.3, 0.2]]).log(), tensor([reward]))
    assert found.item() == pytest.approx(-log(chance))


def test_segmentation_weights_each_pixel_by_its_true_class():
    logits = tensor([0.8, 0.2]).log().view(1, 2, 1, 1).expand(1, 2, 1, 2)
    found = losses.segmentation(logits, tensor([[[0, 1]]], dtype=torch.uint8), tensor([1.0, 3.0]))
    assert found.item() == pytest.approx(-(log(0.8) + 3 * log(0.2)) / 2)


def test_rmsprop_starts_from_one_with_its_epsilon_under_the_root():
    weight = torch.zeros(1, requires_grad=True)
    optimiser = RmsProp([weight])
    optimiser.param_groups[0]["lr"], weight.grad = 0.5, tensor([3.0])
    optimiser.step()
    assert weight.item() == pytest.approx(-0.5 * 3 / (0.99 + 0.09 + 0.1) ** 0.5)
