"""Builds an external agent for given spaces, and asks it for actions."""

import numpy as np
from gymnasium import spaces

from hrleval.agents.external import External
from hrleval.protocols import AgentContext, Episode
from hrleval.protocols.agents import NeedsOneSlot

SENSES = spaces.Box(-np.inf, np.inf, (3,), np.float32)
MOTORS = spaces.Box(-9.0, 9.0, (2,), np.float32)
OBSERVATIONS = np.random.default_rng(0).normal(size=(5, 3))


def build(count, senses=SENSES, motors=MOTORS, trust=True, isolated=False, **settings):
    external = External(**settings).for_env(None)
    external.provenance("Toy")
    return external.build(
        AgentContext("Toy", senses, motors, count, trust=trust, isolated=isolated)
    )


def act(observation=OBSERVATIONS, senses=SENSES, motors=MOTORS, trust=True, **settings):
    count = len(next(iter(observation.values())) if isinstance(observation, dict) else observation)
    agent = build(count, senses, motors, trust, **settings)
    agent.reset(np.arange(count), [Episode(i, i) for i in range(count)])
    return agent.act(np.arange(count), observation)


def recordings(size=3, lengths=(4, 9, 2, 7, 12, 5, 3)):
    """The observations of some episodes."""
    noise = np.random.default_rng(1)
    return [noise.normal(size=(length, size)).astype(np.float32) for length in lengths]


def play(episodes, slots=3, **settings):
    """Each episode's actions, with slots refilled as they end, as in an evaluation."""
    senses = spaces.Box(-np.inf, np.inf, episodes[0].shape[1:], np.float32)
    try:
        agent = build(slots, senses, **settings)
    except NeedsOneSlot:
        slots, agent = 1, build(1, senses, **settings)
    waiting, playing, actions = list(range(len(episodes))), {}, [[] for _ in episodes]
    while waiting or playing:
        for slot in range(slots):
            if slot not in playing and waiting:
                playing[slot] = index = waiting.pop(0)
                agent.reset(np.array([slot]), [Episode(index, 100 + index)])
        live = sorted(playing)
        seen = np.stack([episodes[playing[slot]][len(actions[playing[slot]])] for slot in live])
        for slot, action in zip(live, agent.act(np.array(live), seen), strict=True):
            actions[playing[slot]].append(action)
            if len(actions[playing[slot]]) == len(episodes[playing[slot]]):
                del playing[slot]
    agent.close()
    return [np.array(rows) for rows in actions]
