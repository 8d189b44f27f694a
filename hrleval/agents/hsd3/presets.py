"""`agent.training.preset`. `quick` is the recipes' defaults; the others are the original's configs.

Steps are environment steps. In its rounds, `updates` follow `update_interval * num_envs` steps.
"""

from typing import Any

from hrleval.protocols.training import merged

_SAC = {
    "actor_interval": 1,
    "polyak": 0.005,
    "final_learning_rate": 1.0,
    "temperature_learning_rate": 1e-4,
    "updates": 50,
}
WALKER_SAC = _SAC | {
    "steps": 10_000_000,
    "num_envs": 1,
    "update_interval": 50,
    "batch_size": 256,
    "replay_size": 1_000_000,
    "warmup": 1_000,
    "discount": 0.99,
    "learning_rate": 3e-4,
}
HUMANOID_SAC = WALKER_SAC | {
    "steps": 100_000_000,
    "num_envs": 5,
    "update_interval": 100,
    "batch_size": 512,
    "replay_size": 2_000_000,
    "warmup": 10_000,
}

_WALKER_SKILL = {
    "networks": "d2rl",
    "hidden": [1024] * 4,
    "reward": "distance",
    "control_cost": 0.001,
    "short_share": 0,
    "cruise_share": 0,
    "sac": _SAC
    | {
        "steps": 50_000_000,
        "num_envs": 20,
        "update_interval": 50,
        "batch_size": 256,
        "replay_size": 3_000_000,
        "warmup": 10_000,
        "n_step": 1,
        "discount": 1 - 1 / 72,
        "learning_rate": 1e-4,
    },
}
_HUMANOID_SKILL = merged(
    _WALKER_SKILL,
    {"control_cost": 0, "sac": {"steps": 250_000_000, "update_interval": 250, "batch_size": 1024}},
)
_HIGH_LEVEL = {
    "learner": "sac",
    "networks": "d2rl",
    "hidden": [256] * 4,
    "progress_reward": 0,
    "fall_penalty": 0,
    "sac": {"initial_temperature": 1.0},
}


def _presets(walker: dict[str, Any], humanoid: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """From what is particular to a method in its high level's SAC, on each robot."""

    def recipe(skill: dict[str, Any], sac: dict[str, Any]) -> dict[str, Any]:
        return {"skill": skill, "high_level": merged(_HIGH_LEVEL, {"sac": sac})}

    return {
        "quick": {},
        "paper": recipe(_WALKER_SKILL, WALKER_SAC | walker),
        "paper_humanoid": recipe(_HUMANOID_SKILL, HUMANOID_SAC | humanoid),
    }


_BLOCKS = {"goal_weights": "own", "critic_learning_rate": 1e-4}
_PLAIN = {"goal_weights": "shared"}
_SLOWER = _PLAIN | {"learning_rate": 1e-4}
_TEN = {"num_envs": 10, "warmup": 31_000}

HSD3 = _presets(_BLOCKS, _BLOCKS | {"subset_learning_rate": 1e-4})
SD = _presets(_PLAIN, _SLOWER)
BANDIT = _presets(_PLAIN | _TEN | {"update_interval": 5}, _SLOWER | _TEN | {"update_interval": 50})
