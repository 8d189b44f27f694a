"""Gymnasium ids that no longer exist, and what plays in their place."""

from typing import Any, NamedTuple


class Successor(NamedTuple):
    """The current id, and the keywords, that give a retired id's model and observations."""

    id: str
    kwargs: dict[str, Any] = {}  # noqa: RUF012


# Not v5, which changed Walker2d's foot friction, several observations and the alive bonus.
_WITH_V3 = ("HalfCheetah", "Hopper", "Humanoid", "Swimmer", "Walker2d")
_WITHOUT_V3 = ("HumanoidStandup", "InvertedDoublePendulum", "InvertedPendulum", "Reacher")

RETIRED = {
    **{f"{name}-v{old}": Successor(f"{name}-v4") for name in _WITH_V3 for old in (2, 3)},
    **{f"{name}-v2": Successor(f"{name}-v4") for name in _WITHOUT_V3},
    **{f"Ant-v{old}": Successor("Ant-v4", {"use_contact_forces": True}) for old in (2, 3)},
    "CarRacing-v2": Successor("CarRacing-v3"),
    "CliffWalking-v0": Successor("CliffWalking-v1"),
    "FrozenLake-v0": Successor("FrozenLake-v1"),
    "FrozenLake8x8-v0": Successor("FrozenLake8x8-v1"),
    "LunarLander-v2": Successor("LunarLander-v3"),
    "LunarLanderContinuous-v2": Successor("LunarLanderContinuous-v3"),
    "Pendulum-v0": Successor("Pendulum-v1"),
    "Taxi-v3": Successor("Taxi-v4"),
}
