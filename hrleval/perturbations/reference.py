"""The reference scale: how much each entry of the observation varies under random actions.

It comes from fixed episodes of the unperturbed environment, so it is the same for every agent,
seed and batch size.
"""

from collections.abc import Iterator

import numpy as np

from hrleval.perturbations.channels import choose
from hrleval.protocols import EnvBatch, Episode
from hrleval.streams import Streams
from hrleval.trees import Array, Tree, leaves, take

EPISODES = 32
STEPS = 200
_FIRST_SEED = 3 << 29  # Past the ranges of evaluation, training and validation.
_DIGITS = 3  # Enough for a scale, and few enough that machines seldom disagree.

Scale = tuple[float, ...]


def measure(env: EnvBatch) -> Scale | dict[str, Scale]:
    """Return each entry's standard deviation, by key for a dictionary. Pixels share one."""
    channels = [c for c in choose(env.observation_space, None) if c.is_real or c.is_image]
    # Summing each episode apart keeps the order of additions the same at any batch size.
    sums = {c.key: np.zeros((2, EPISODES, *c.chosen.shape)) for c in channels}
    origin: dict[str, Array] = {}
    count = 0
    for episodes, observation in _random_play(env):
        count += len(episodes)
        for key, values in leaves(observation):
            if key in sums:
                offset = values - origin.setdefault(key, values[0].astype(float))
                sums[key][:, episodes] += [offset, offset**2]

    scales = {}
    for channel in channels:
        mean, square = sums[channel.key].sum(axis=1) / count
        variance = np.maximum(square - mean**2, 0)
        spread = np.sqrt(variance.mean() if channel.is_image else variance)
        scales[channel.key] = tuple(float(f"{value:.{_DIGITS}g}") for value in spread.flat)
    return scales.get("", scales)


def _random_play(env: EnvBatch) -> Iterator[tuple[Array, Tree]]:
    """Play random actions, and yield each step's episode numbers (n,) and observations."""
    streams = Streams("reference", env.num_slots)
    draw = streams.sampler(env.action_space)
    for first in range(0, EPISODES, env.num_slots):
        slots = np.arange(min(env.num_slots, EPISODES - first))
        episodes = [Episode(i, _FIRST_SEED + i) for i in (first + slots).tolist()]
        streams.reset(slots, episodes)
        yield first + slots, env.reset(slots, episodes)
        for _ in range(min(STEPS, env.max_steps or STEPS)):
            step = env.step(slots, draw(slots))
            live = ~(step.terminated | np.isin(slots, list(step.errors)))
            if step.truncated is not None:
                live &= ~step.truncated
            slots = slots[live]
            if not len(slots):
                break
            yield first + slots, take(step.observation, live)
