"""The high level's critic: Q(state, steps since the decision, subset, goal)."""

import math
from typing import Literal

import torch
from torch import Tensor, nn

from hrleval.nn.networks import Architecture

GoalWeights = Literal["own", "shared", "both"]


class SubsetCritic(nn.Module):
    """An ordinary network on [state, one-hot subset, the goal in that subset's block].

    A layer that reads this input is kept in two factors. The state's is then worked out once for
    all subsets, and a goal meets its own block alone, and none of the zeros around it.
    """

    def __init__(self, trunk: Architecture, subsets: int, goals: int, weights: GoalWeights) -> None:
        super().__init__()
        states, hidden = trunk.selected + 1, trunk.hidden
        reading = hidden if trunk.skip else hidden[:1]
        self.inlets = nn.ModuleList(_Inlet(states, subsets, goals, w, weights) for w in reading)
        self.layers = nn.ModuleList(map(nn.Linear, hidden, hidden[1:]))
        self.head = nn.Linear(hidden[-1], 1)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def forward(self, state: Tensor, goal: Tensor, subset: Tensor | None) -> Tensor:
        """Values (choices, rows) of goals (choices, rows, size); `state` ends with the steps.

        The choices are all the subsets, or else one: each row's `subset`.
        """
        hidden = self.inlets[0](state, goal, subset).relu_()
        for i, layer in enumerate(self.layers, start=1):
            hidden = layer(hidden)
            if i < len(self.inlets):
                hidden = hidden + self.inlets[i](state, goal, subset)
            hidden = hidden.relu_()
        with torch.autocast(hidden.device.type, enabled=False):  # As in `Network.output`.
            return self.head(hidden.float())[..., 0]


class _Inlet(nn.Module):
    """What the critic's input adds to one layer."""

    def __init__(
        self, states: int, subsets: int, goals: int, width: int, weights: GoalWeights
    ) -> None:
        super().__init__()
        self.state = nn.Linear(states, width)
        bound = 1 / math.sqrt(states)

        def drawn(*shape: int) -> nn.Parameter:
            return nn.Parameter(torch.empty(*shape, width).uniform_(-bound, bound))

        self.subset = drawn(subsets, 1)
        self.goal = nn.ParameterList(
            drawn(blocks, goals)
            for kind, blocks in {"own": subsets, "shared": 1}.items()
            if weights in (kind, "both")
        )

    def forward(self, state: Tensor, goal: Tensor, subset: Tensor | None) -> Tensor:
        count = len(self.subset)
        on_goal = sum(part.expand(count, -1, -1) for part in self.goal)
        blocks = torch.cat([on_goal, self.subset], dim=1)  # type: ignore[list-item]
        action = nn.functional.pad(goal, (0, 1), value=1.0)  # The 1 picks the subset's own row.
        if subset is None:
            return torch.bmm(action, blocks).add_(self.state(state))
        # `one_hot` checks its input's values, which would keep the update from being `recorded`.
        is_chosen = subset[:, None] == torch.arange(count, device=subset.device)
        chosen = is_chosen[:, :, None] * action[0, :, None]
        return (chosen.flatten(1) @ blocks.flatten(0, 1) + self.state(state))[None]
