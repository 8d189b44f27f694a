"""HSD-3's next action as a torch function of its observation, for `perturbation=obs_attack`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor

from hrleval.agents.hsd3.goal_space import ObservationView
from hrleval.agents.hsd3.hierarchy import Interface
from hrleval.agents.vectors import Bounds, flat_parts
from hrleval.protocols.gradients import PolicyOutput
from hrleval.trees import Array, Tree, tree_map

Layers: TypeAlias = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class DifferentiableHierarchy:
    """Both levels, with the gradients that `Interface`'s NumPy arrays cannot carry.

    At a decision, the gradient reaches the observation through the new goal as well as through the
    skill, and the subsets' logits are part of the output. The choice is the most likely one.
    """

    interface: Interface
    view: ObservationView
    bounds: Bounds
    subset_network: Layers
    goal_network: Layers
    skill_network: Layers
    memory: Callable[[Array], tuple[Array, Array, Array]]
    """Gives, for slots (n,), whether each decides next (n,), and its present subset and target."""
    device: str

    def __call__(self, slots: Array, observation: Tree) -> PolicyOutput:
        interface, parts = self.interface, self._viewed(observation)
        features = parts[interface.space.key][:, interface.ids]
        due, subset, target = map(self._tensor, self.memory(slots))
        logits = torch.zeros(len(slots), len(interface.subsets), device=self.device)
        if due.any():
            preferences, chosen, aim = self._decide(parts, features)
            logits = torch.where(due[:, None], preferences, logits)
            subset = torch.where(due, chosen, subset)
            target = torch.where(due[:, None], aim, target)

        # The skill's input is affine in the robot's observation and in the remaining displacement,
        # so the acting code supplies its value, angles wrapped, and these add its gradient.
        arrays = tree_map(_array, parts)
        inputs = self._tensor(interface.skill_input(_array(subset), _array(target), arrays))
        task, robot = self._tensor(interface.task)[subset], parts[interface.space.robot_key]
        visible = np.delete(np.arange(robot.shape[1]), interface.space.hidden)
        moving = torch.cat([(target - features) * task, robot[:, visible], task], dim=1)
        unit_action = self.skill_network(inputs + (moving - moving.detach())).tanh()
        centre, reach = self._tensor(self.bounds.centre), self._tensor(self.bounds.reach)
        return PolicyOutput(actions=centre + reach * unit_action, logits=[logits])

    def _viewed(self, observation: Tree) -> dict[str, Tensor]:
        """What `view` gives. A feature that a user's NumPy function computes has no gradient."""
        space = self.interface.space
        parts: Tree = flat_parts(tree_map(Tensor.float, observation), space.robot_key)
        values = self._tensor(self.view(tree_map(_array, observation))[space.key])
        columns = []
        for i, feature in enumerate(space.features):
            key, index = space.place_of(i)
            columns.append(values[:, i] if feature.function else parts[key][:, index])
        return parts | {space.key: torch.stack(columns, dim=1)}

    def _decide(self, parts: dict[str, Tensor], features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The high level's logits (n, subsets), its subset (n,) and its target (n, features)."""
        interface, rows = self.interface, len(features)
        seen = [parts[key] for key in sorted(parts) if key != interface.space.key]
        inputs = torch.cat([*seen, features.new_zeros(rows, 1)], dim=1)
        logits = self.subset_network(inputs)
        subset = logits.argmax(dim=1)
        heads = self.goal_network(inputs).reshape(rows, -1, *interface.goal_mask.shape)
        goal = heads[torch.arange(rows), 0, subset].tanh()
        # The target is affine in the goal, so two calls give its origin and its slope.
        ones, chosen = np.ones(goal.shape), _array(subset)
        origin = self._tensor(interface.target(chosen, 0 * ones, np.zeros(features.shape)))
        slope = self._tensor(interface.in_raw_units(chosen, ones))
        moved = slope * goal[:, : slope.shape[1]] + features * self._tensor(interface.relative)
        return logits, subset, origin + moved

    def _tensor(self, array: Array) -> Tensor:
        kind = torch.float32 if array.dtype.kind == "f" else None
        return torch.tensor(array, dtype=kind, device=self.device)


def _array(tensor: Tensor) -> Array:
    return tensor.detach().cpu().numpy()
