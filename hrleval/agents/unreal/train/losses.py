"""UNREAL's losses, in the paper's order.

Tensors are (time, run, ...). Unless it says otherwise, a loss is a sum over time and a mean over
runs.
"""

import torch
from torch import Tensor, nn

_CELLS = 20


def returns(reward: Tensor, following: Tensor, cut: Tensor, discount: float) -> Tensor:
    """Discounted sums of rewards, up to the next step that is `cut`, and then of `following`.

    The last step must be cut. `following` is the estimate from the observation after a step: zero
    where the episode terminated, but not where it only ran out of time.
    """
    cut = cut.view(*cut.shape, *[1] * (reward.ndim - cut.ndim))
    sums, running = torch.empty_like(reward), following[-1]
    for t in reversed(range(len(reward))):
        sums[t] = running = reward[t] + discount * torch.where(cut[t], following[t], running)
    return sums


def actor_critic(
    logits: Tensor, value: Tensor, action: Tensor, target: Tensor, entropy_weight: float
) -> dict[str, Tensor]:
    """The policy's loss with its entropy bonus, and the value's loss, for the returns `target`."""
    log_chances = logits.log_softmax(dim=-1)
    taken = log_chances.gather(-1, action[..., None])[..., 0]
    entropy = -(log_chances.exp() * log_chances).sum(dim=-1)
    advantage = target - value
    return {
        "policy": -_total(taken * advantage.detach() + entropy_weight * entropy),
        "value": 0.25 * _total(advantage.square()),
    }


def pixel_change(before: Tensor, after: Tensor) -> Tensor:
    """The mean absolute change, out of 1, in each of 20 by 20 cells of (..., side, side, channels).

    The cells cover the middle of the image. At a side of 84, they leave out a border of 2 pixels.
    """
    *_, side, channels = before.shape
    cell, border = side // _CELLS, side % _CELLS // 2
    middle = slice(border, side - border)
    change = torch.maximum(before, after) - torch.minimum(before, after)  # Bytes have no sign.
    inner = change[..., middle, middle, :].flatten(-2).float()
    return nn.functional.avg_pool2d(inner, (cell, cell * channels)) / 255


def pixel_control(q: Tensor, action: Tensor, target: Tensor, weight: float) -> Tensor:
    """The weighted squared error of the taken action's Q-values.

    `q` is (time, run, actions, 20, 20), and `target` is (time, run, 20, 20).
    """
    taken = q.take_along_dim(action[..., None, None, None], dim=2)[:, :, 0]
    return 0.5 * weight * _total((target - taken).square())


def value_replay(value: Tensor, target: Tensor) -> Tensor:
    """Half the squared error of the values of replayed runs."""
    return 0.5 * _total((target - value).square())


def reward_prediction(logits: Tensor, reward: Tensor) -> Tensor:
    """The mean cross-entropy of logits (samples, 3) for a zero, positive and negative reward."""
    return nn.functional.cross_entropy(logits, (reward > 0) + 2 * (reward < 0))


def segmentation(logits: Tensor, mask: Tensor, class_weights: Tensor) -> Tensor:
    """The cross-entropy of logits (frames, classes, side, side), as a mean over all pixels.

    `mask` has each pixel's true class, whose entry of `class_weights` multiplies its loss.
    """
    return nn.functional.cross_entropy(logits, mask.long(), class_weights, reduction="none").mean()


def _total(terms: Tensor) -> Tensor:
    return terms.sum() / terms.shape[1]
