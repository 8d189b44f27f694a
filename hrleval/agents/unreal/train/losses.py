"""The losses, in the paper's order. Each is a sum over time, and a mean over runs.

Tensors are (time, run, ...).
"""

import torch
from torch import Tensor, nn

_BORDER, _CELL = 2, 4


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
    log_chances = logits.log_softmax(dim=-1)
    taken = log_chances.gather(-1, action[..., None])[..., 0]
    entropy = -(log_chances.exp() * log_chances).sum(dim=-1)
    advantage = target - value
    return {
        "policy": -_total(taken * advantage.detach() + entropy_weight * entropy),
        "value": 0.25 * _total(advantage.square()),
    }


def pixel_change(before: Tensor, after: Tensor) -> Tensor:
    """The mean absolute change, out of 1, in each of 20 by 20 cells of (..., 84, 84, channels)."""
    change = torch.maximum(before, after) - torch.minimum(before, after)  # Bytes have no sign.
    inner = change[..., _BORDER:-_BORDER, _BORDER:-_BORDER, :].flatten(-2).float()
    cell = (_CELL, _CELL * change.shape[-1])
    return nn.functional.avg_pool2d(inner, cell) / 255


def pixel_control(q: Tensor, action: Tensor, target: Tensor, weight: float) -> Tensor:
    """`q` is (time, run, action, 20, 20)."""
    taken = q.take_along_dim(action[..., None, None, None], dim=2)[:, :, 0]
    return 0.5 * weight * _total((target - taken).square())


def value_replay(value: Tensor, target: Tensor) -> Tensor:
    return 0.5 * _total((target - value).square())


def reward_prediction(logits: Tensor, reward: Tensor) -> Tensor:
    """A mean over samples (n, 3) of zero, positive and negative."""
    return nn.functional.cross_entropy(logits, (reward > 0) + 2 * (reward < 0))


def segmentation(logits: Tensor, mask: Tensor, class_weights: Tensor) -> Tensor:
    """A mean over the pixels of frames (n, class, 84, 84), each weighted by its true class."""
    return nn.functional.cross_entropy(logits, mask.long(), class_weights, reduction="none").mean()


def _total(terms: Tensor) -> Tensor:
    return terms.sum() / terms.shape[1]
