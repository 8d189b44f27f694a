"""How an agent offers the gradients of its policy, which `perturbation=obs_attack` follows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol, runtime_checkable

from hrleval.trees import Array, Tree

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class PolicyOutput:
    """What decides the actions of a batch, before anything is sampled. Give either or both."""

    actions: "Tensor | None" = None
    """The mean continuous actions (n, size), flattened and in the environment's units.

    They have been through a final tanh, but not through a final clip, which has no gradient.
    """
    logits: "Sequence[Tensor]" = ()
    """The logits or action values (n, choices) of each discrete choice, such as an option."""


@dataclass(frozen=True)
class DifferentiablePolicy:
    """An agent's next decision as a torch function of its next observation."""

    forward: Callable[[Array, Tree], PolicyOutput]
    """Maps `slots` (n,) and their observations (n, ...) to what `act` would decide from them.

    The observations are those that `act` would be given, as tensors on `device`. Real numbers and
    images are float32, and may require gradients. The function applies the agent's preprocessing
    and reads each slot's memory, but it changes nothing and draws no random numbers, because it is
    called many times between two steps. A slot may occur twice, to pad the batch. The agent has not
    yet been told, through `observe`, of the step that led to the observation.
    """
    device: str = "cpu"
    """The torch device on which `forward` takes its tensors."""


@runtime_checkable
class Differentiable(Protocol):
    """An agent that can be attacked through the gradients of its policy."""

    def differentiable_policy(self) -> DifferentiablePolicy:
        """Return the policy, or raise a `UserError` that says why this one has no gradients."""
