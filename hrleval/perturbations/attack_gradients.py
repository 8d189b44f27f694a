"""Projected gradient ascent on the difference between the clean action and the attacked one.

This is the maximal action difference attack of Zhang et al. (2020). It needs no critic, so it
applies to any policy with gradients. The difference has no gradient at the clean observation, so
the ascent starts from a random point in the box.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from hrleval.errors import UserError
from hrleval.nn.networks import GPU_ROWS, ROW_MULTIPLE
from hrleval.perturbations.channels import Channel, choose
from hrleval.perturbations.signals import SingleStrength
from hrleval.protocols import Episode, Perturbation, PerturbationContext
from hrleval.protocols.gradients import Differentiable, DifferentiablePolicy, PolicyOutput
from hrleval.trees import Array, Tree, leaves, take, tree_map, with_rows, zeros_for

_CPU_ROWS = 2 * ROW_MULTIPLE
"""Torch works through arrays 32 numbers at a time, and rounds those left over in another way."""
_BEYOND_BOUNDS = 0.1
"""How much a move counts outside the action's bounds, where the environment will clip it away.

It is above zero so that an action that is deep in saturation still has a gradient.
"""


class _Box(NamedTuple):
    """Where one array of the observation may go. Each field is (n, *shape)."""

    low: Tensor
    high: Tensor
    step: Tensor


class GradientAttack(Perturbation):
    """Climbs from the point that `uniform` draws, in `steps` steps of `stride` radii each.

    An entry's radius is the episode's strength times its entry in `scales`, which has an array for
    each of the `channels`.
    """

    def __init__(
        self,
        uniform: SingleStrength,
        channels: Sequence[Channel],
        scales: Sequence[Array],
        steps: int,
        stride: float,
        context: PerturbationContext,
    ) -> None:
        self._uniform, self._steps, self._stride = uniform, steps, stride
        self._channels = {channel.key: channel for channel in channels}
        self._scales = dict(zip(self._channels, scales, strict=True))
        self._policy = _policy_of(context)
        space, actions = context.env.observation_space, context.env.action_space
        self._as_floats = {c.key for c in choose(space, None) if c.is_real or c.is_image}
        self._action_bounds = None
        if isinstance(actions, spaces.Box):
            self._action_bounds = actions.low.ravel(), actions.high.ravel()
        blank = zeros_for(space, 1)
        try:
            self._attacked(np.arange(1), blank, blank)  # Refuses a policy that has no gradients.
        except RuntimeError as error:
            if "Inference tensor" not in str(error):
                raise
            raise UserError(
                "obs_attack cannot take gradients through this policy, as it holds tensors that "
                "were made inside torch.inference_mode(); pass a copy.deepcopy made outside it"
            ) from error

    def reset(self, slots: Array, episodes: Sequence[Episode]) -> None:
        self._uniform.reset(slots, episodes)

    def observation(self, slots: Array, observation: Tree) -> Tree:
        rows = self._uniform.strength[slots].nonzero()[0]
        if not len(rows):
            return observation
        slots, clean = slots[rows], take(observation, rows)
        start = self._uniform.observation(slots, clean)
        return with_rows(observation, rows, self._attacked(slots, clean, start))

    def _attacked(self, slots: Array, clean: Tree, start: Tree) -> Tree:
        """Attack a batch, padded with repeated rows so that no result depends on its size."""
        on_cpu = self._policy.device == "cpu"
        size = len(slots) + -len(slots) % _CPU_ROWS if on_cpu else GPU_ROWS
        blocks = []
        for first in range(0, len(slots), size):
            rows = np.arange(first, first + size) % len(slots)
            # A training script may evaluate with gradients switched off.
            with torch.inference_mode(False), torch.enable_grad():
                blocks.append(
                    self._attacked_block(slots[rows], take(clean, rows), take(start, rows))
                )
        return tree_map(lambda *parts: np.concatenate(parts)[: len(slots)], *blocks)

    def _attacked_block(self, slots: Array, clean: Tree, start: Tree) -> Tree:
        arrays, starts = dict(leaves(clean)), dict(leaves(start))
        ends = {key: self._ends(key, slots, arrays[key]) for key in self._channels}
        boxes = {}
        for key, (low, high, radius) in ends.items():
            boxes[key] = _Box(*map(self._tensor, (low, high, self._stride * radius)))
        tensors = {
            key: self._tensor(array, key in self._as_floats) for key, array in arrays.items()
        }
        inputs = _replaced(clean, tensors)
        found = self._climb(slots, inputs, {key: self._tensor(starts[key]) for key in boxes}, boxes)

        attacked = {}
        for key, (low, high, _) in ends.items():
            values = found[key].cpu().numpy()
            values = values if self._channels[key].is_real else np.rint(values)
            # The box is applied again in the observation's own precision, which may be finer.
            attacked[key] = np.clip(values, low, high).astype(arrays[key].dtype)
        return _replaced(clean, attacked)

    def _ends(self, key: str, slots: Array, values: Array) -> tuple[Array, Array, Array]:
        """Return the lowest and highest value of each entry (n, *shape), and the box's radius."""
        channel = self._channels[key]
        radius = np.multiply.outer(self._uniform.strength[slots], self._scales[key])
        radius = radius if channel.is_real else np.floor(radius)
        low, high = values - radius, values + radius
        if channel.is_image:
            return channel.clip(low), channel.clip(high), radius
        return low, high, radius

    def _climb(
        self, slots: Array, clean: Tree, point: dict[str, Tensor], boxes: dict[str, _Box]
    ) -> dict[str, Tensor]:
        """Return the best point that each row reaches, by the key of each attacked array."""
        unmoved = {key: values for key, values in leaves(clean) if key in point}
        reference, _ = self._output(slots, clean, unmoved)
        best, highest = point, torch.full((len(slots),), -torch.inf, device=self._policy.device)
        for step in range(self._steps + 1):
            output, moving = self._output(slots, clean, point)
            difference = self._difference(output, reference)
            if step:  # The random start is no answer, or FGSM would not always end at a corner.
                better = difference.detach() >= highest
                highest = torch.where(better, difference.detach(), highest)
                best = {key: _where_rows(better, point[key], best[key]) for key in point}
            if step < self._steps:
                signs = _gradient_signs(difference, moving)
                point = {
                    key: (point[key] + box.step * signs[key]).clamp(box.low, box.high)
                    for key, box in boxes.items()
                }
        return best

    def _output(
        self, slots: Array, clean: Tree, point: dict[str, Tensor]
    ) -> tuple[PolicyOutput, dict[str, Tensor]]:
        """Return the policy's output at a point, and the tensors that its gradients lead to."""
        moving = {key: values.detach().requires_grad_() for key, values in point.items()}
        return self._policy.forward(slots, _replaced(clean, moving)), moving

    def _difference(self, output: PolicyOutput, reference: PolicyOutput) -> Tensor:
        """Return how far each row's decision (n,) is from the one on the clean observation.

        Continuous actions count by their squared distance. A discrete choice counts by the log odds
        against the clean one, which keep their gradient however sure the policy is.
        """
        terms = []
        if output.actions is not None and reference.actions is not None:
            intended = self._as_executed(reference.actions.detach())
            terms.append((self._as_executed(output.actions) - intended).square().sum(dim=1))
        for logits, clean in zip(output.logits, reference.logits, strict=True):
            if logits.shape[1] > 1:
                chosen = clean.argmax(dim=1, keepdim=True)
                others = logits.scatter(1, chosen, -torch.inf).logsumexp(dim=1)
                terms.append(others - logits.gather(1, chosen)[:, 0])
        start = torch.zeros((), dtype=torch.float64, device=self._policy.device)
        return sum((term.double() for term in terms), start)

    def _as_executed(self, actions: Tensor) -> Tensor:
        if self._action_bounds is None:
            return actions
        clipped = actions.clamp(*map(self._tensor, self._action_bounds))
        return clipped + _BEYOND_BOUNDS * (actions - clipped)

    def _tensor(self, array: Array, as_float: bool = True) -> Tensor:
        kind = torch.float32 if as_float else None
        return torch.tensor(array, dtype=kind, device=self._policy.device)


def _policy_of(context: PerturbationContext) -> DifferentiablePolicy:
    """Return the agent's differentiable policy, or refuse the agent by name."""
    agent = context.agent
    try:
        if not isinstance(agent, Differentiable):
            raise UserError(f"{type(agent).__name__} offers no differentiable policy")
        with torch.inference_mode(False):
            return agent.differentiable_policy()
    except UserError as error:
        raise UserError(
            f"obs_attack cannot attack this agent: {error}. "
            f"Set {context.key}.method=uniform, which needs no gradients"
        ) from error


def _gradient_signs(difference: Tensor, moving: dict[str, Tensor]) -> dict[str, Tensor]:
    """Return the direction in which each entry raises its row's difference: -1, 0 or 1."""
    if not difference.requires_grad:
        raise UserError(
            "obs_attack got no gradient from the policy: its action does not depend on the "
            "attacked entries, or it uses no_grad, detach, argmax or NumPy on the way"
        )
    gradients = torch.autograd.grad(difference.sum(), [*moving.values()], materialize_grads=True)
    return {key: each.nan_to_num().sign() for key, each in zip(moving, gradients, strict=True)}


def _where_rows(condition: Tensor, chosen: Tensor, other: Tensor) -> Tensor:
    return torch.where(condition.view(-1, *[1] * (chosen.ndim - 1)), chosen, other)


def _replaced(tree: Tree, by_key: dict[str, Tree]) -> Tree:
    """Return the tree with the leaves that `by_key` names replaced."""
    parts = (by_key.get(key, leaf) for key, leaf in leaves(tree))
    return tree_map(lambda _: next(parts), tree)
