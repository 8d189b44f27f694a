"""The original's optimiser."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

DECAY, EPSILON = 0.99, 0.1


class RmsProp(torch.optim.Optimizer):
    """Unlike torch's, its mean square starts at 1 and its epsilon is under the root."""

    def __init__(self, parameters: Iterable[Tensor]) -> None:
        super().__init__(parameters, {"lr": 0.0})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weight in (weight for weight in group["params"] if weight.grad is not None):
                if not (state := self.state[weight]):
                    state["mean_square"] = torch.ones_like(weight)
                mean_square = state["mean_square"].lerp_(weight.grad.square(), 1 - DECAY)
                weight.addcdiv_(weight.grad, (mean_square + EPSILON).sqrt(), value=-group["lr"])
