"""HSD-3's next action as a torch function of its observation, for `perturbation=obs_attack`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import torch
from torch import Tensor

from hrleval.agents.hsd3.goal_space import ObservationView
from hrleval.agents.hsd3.hierarchy import Interface
from hrleval.agents.vectors import Bounds, flat_parts
from hrleval.nn.tensors import Tensors
from hrleval.protocols.gradients import PolicyOutput
from hrleval.trees import Array, Tree, tree_map

Layers: TypeAlias = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class DifferentiableHierarchy:
    """Both levels as one function of tensors, which reads the agent's memory and changes nothing.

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
        interface, parts = self._on_tensors, self._viewed(observation)
        due, subset, target = map(self._xp.asarray, self.memory(slots))
        logits = torch.zeros(len(slots), len(interface.subsets), device=self.device)
        if due.any():
            preferences, chosen, aim = self._decide(parts)
            logits = torch.where(due[:, None], preferences, logits)
            subset = torch.where(due, chosen, subset)
            target = torch.where(due[:, None], aim, target)
        unit_action = self.skill_network(interface.skill_input(subset, target, parts)).tanh()
        centre, reach = map(self._xp.asarray, (self.bounds.centre, self.bounds.reach))
        return PolicyOutput(actions=centre + reach * unit_action, logits=[logits])

    @cached_property
    def _xp(self) -> Tensors:
        return Tensors(self.device)

    @cached_property
    def _on_tensors(self) -> Any:
        return self.interface.on(self._xp)

    def _viewed(self, observation: Tree) -> dict[str, Tensor]:
        """What `view` gives. A feature that a user's NumPy function computes has no gradient."""
        space = self.interface.space
        parts: Tree = flat_parts(tree_map(Tensor.float, observation), space.robot_key)
        values = self._xp.asarray(self.view(tree_map(_array, observation))[space.key])
        columns = []
        for i, feature in enumerate(space.features):
            key, index = space.place_of(i)
            columns.append(values[:, i] if feature.function else parts[key][:, index])
        return parts | {space.key: torch.stack(columns, dim=1)}

    def _decide(self, parts: dict[str, Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        """The high level's logits (n, subsets), its subset (n,) and its target (n, features)."""
        interface = self._on_tensors
        inputs = interface.high_level_input(parts)
        logits = self.subset_network(inputs)
        subset = logits.argmax(dim=1)
        heads = self.goal_network(inputs).reshape(len(inputs), -1, *interface.goal_mask.shape)
        goal = heads[self._xp.arange(len(inputs)), 0, subset].tanh()
        return logits, subset, interface.target(subset, goal, interface.features(parts))


def _array(tensor: Tensor) -> Array:
    return tensor.detach().cpu().numpy()
