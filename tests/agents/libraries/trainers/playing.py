"""Plays a library's own policy in a plain loop, and records what hrleval has to reproduce."""

import json
from pathlib import Path

import gymnasium
import numpy as np

SEEDS = [3, 4, 5]
MAX_STEPS = 30
RECORDED_STEPS = 6


def record(folder, checkpoint, act, *, env_id="Hopper-v5", env=None, reset=None, **more):
    """Write `expected.json`: the returns, and the first observations and actions of one episode.

    `act` maps one observation to one action. `more` may hold the agent's `settings`, and the `std`
    of the policy's noise at the first observation, as a function of that observation.
    """
    env = env or gymnasium.make(env_id)
    returns, steps = [], []
    for seed in SEEDS:
        if reset:
            reset()
        observation, _ = env.reset(seed=seed)
        returns.append(0.0)
        for _ in range(MAX_STEPS):
            action = np.asarray(act(observation))
            steps.append((np.asarray(observation).tolist(), action.tolist()))
            observation, reward, terminated, truncated, _ = env.step(action[()])
            returns[-1] += float(reward)
            if terminated or truncated:
                break
    observations, actions = zip(*steps[:RECORDED_STEPS], strict=True)
    if "std" in more:
        if reset:
            reset()
        more["std"] = np.ravel(more["std"](np.array(observations[0]))).tolist()
    expected = {
        "checkpoint": Path(checkpoint).relative_to(folder).as_posix(),
        "env": env_id,
        "seeds": SEEDS,
        "max_steps": MAX_STEPS,
        "returns": returns,
        "observations": observations,
        "actions": actions,
        "settings": {},
    }
    (folder / "expected.json").write_text(json.dumps(expected | more) + "\n")
