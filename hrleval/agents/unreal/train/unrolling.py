"""The network run over runs of steps, and one step further wherever returns stop."""

from collections.abc import Callable

import torch
from torch import Tensor

from hrleval.agents.unreal.network import UnrealNetwork
from hrleval.agents.unreal.train import losses
from hrleval.agents.unreal.train.history import Steps


class Unrolled:
    """`features` and `states` have a row for each step, by time and then by run."""

    def __init__(self, network: UnrealNetwork, steps: Steps, state: Tensor | None = None) -> None:
        """Memory starts from `state`, or else empty, and is emptied when an episode begins."""
        self._network, self.steps = network, steps
        self.features = network.encode(steps.image.flatten(0, 1))
        projected = self.by_time(network.project(self.features, steps.context.flatten(0, 1)))
        if state is None:
            state = steps.reward.new_zeros(projected.shape[1], network.state_size)
        states = []
        for inputs, goes_on in zip(projected, steps.length[..., None] > 1, strict=True):
            states.append(state := network.core(inputs, state * goes_on))
        self.states = torch.cat(states)

    def by_time(self, rows: Tensor) -> Tensor:
        return rows.unflatten(0, self.steps.action.shape)

    def learnable(self, outputs: Tensor) -> Tensor:
        """A head's outputs by time, with no gradient from the steps that failed."""
        failed = self.steps.failed.view(-1, *[1] * (outputs.ndim - 1))
        return self.by_time(torch.where(failed, outputs.detach(), outputs))

    @torch.no_grad()
    def returns(
        self, reward: Tensor, estimate: Callable[[Tensor], Tensor], discount: float
    ) -> Tensor:
        """At a time limit and at the run's end, they go on with `estimate` of the next state."""
        steps, network = self.steps, self._network
        cut = steps.done.clone()
        cut[-1] = True
        following = torch.zeros_like(reward)
        if (unfinished := cut & ~steps.terminated).any():
            features = network.encode(steps.next_image[unfinished])
            memory = self.by_time(self.states)[unfinished]
            after = network.advance(features, steps.next_context[unfinished], memory)
            following[unfinished] = estimate(after)
        return losses.returns(reward, following, cut, discount)
