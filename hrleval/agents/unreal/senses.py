"""What the network is told, alike in training and in evaluation."""

from typing import Any

import numpy as np
from gymnasium import Space, spaces

from hrleval.agents.unreal.encoders import SIDE
from hrleval.agents.unreal.network import Architecture
from hrleval.errors import UserError
from hrleval.trees import Array, Tree


def sizes_of(observation_space: Space[Any], action_space: Space[Any]) -> dict[str, int]:
    """The fields of an `Architecture` that these spaces decide."""
    parts: dict[str, Any] = {"image": observation_space}
    if isinstance(observation_space, spaces.Dict):
        parts = dict(observation_space)
    image, objective = parts.pop("image", None), parts.pop("objective", spaces.Box(0, 1, (0,)))
    if (
        parts
        or not (isinstance(image, spaces.Box) and isinstance(objective, spaces.Box))
        or image.dtype != np.uint8
        or image.shape not in [(SIDE, SIDE, channels) for channels in range(1, 5)]
        or len(objective.shape) != 1
    ):
        raise UserError(
            f"UNREAL needs a uint8 image ({SIDE}, {SIDE}, 1 to 4), or a Dict of such an 'image' "
            f"and a vector 'objective', as env=maze has; this one gives {_brief(observation_space)}"
        )
    if not isinstance(action_space, spaces.Discrete) or action_space.start:
        raise UserError(f"UNREAL needs Discrete actions from 0; this one takes {action_space}")
    actions = int(action_space.n)
    return {"channels": image.shape[2], "objective": objective.shape[0], "actions": actions}


def _brief(space: Space[Any]) -> str:
    if isinstance(space, spaces.Dict):
        return ", ".join(f"'{key}' {_brief(part)}" for key, part in space.items())
    return f"{space.dtype} {space.shape}"


class Senses:
    """Remembers each slot's last action and reward, which are all zeros before the first."""

    def __init__(self, architecture: Architecture, num_slots: int) -> None:
        self._spec = architecture
        self._last = np.zeros((num_slots, architecture.actions + 1), np.float32)

    def reset(self, slots: Array) -> None:
        self._last[slots] = 0

    def observe(self, slots: Array, action: Array, reward: Array) -> None:
        self._last[slots, :-1] = action.reshape(-1, 1) == np.arange(self._spec.actions)
        self._last[slots, -1] = self.felt(reward)

    def felt(self, reward: Array) -> Array:
        low, high = self._spec.reward_clip or (-np.inf, np.inf)
        return np.clip(reward * self._spec.reward_scale, low, high).astype(np.float32)

    def read(self, slots: Array, observation: Tree) -> tuple[Array, Array]:
        """The images, and the context: last action, last reward and objective."""
        parts = observation if isinstance(observation, dict) else {"image": observation}
        objective = [parts["objective"]] if "objective" in parts else []
        return parts["image"], np.hstack([self._last[slots], *objective], dtype=np.float32)
