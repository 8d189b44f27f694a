"""Builds an external agent for given spaces, and asks it for actions."""

import numpy as np
from gymnasium import spaces

from hrleval.agents.external import External
from hrleval.protocols import AgentContext, Episode

SENSES = spaces.Box(-np.inf, np.inf, (3,), np.float32)
MOTORS = spaces.Box(-9.0, 9.0, (2,), np.float32)
OBSERVATIONS = np.random.default_rng(0).normal(size=(5, 3))


def act(observation=OBSERVATIONS, senses=SENSES, motors=MOTORS, trust=True, **settings):
    count = len(next(iter(observation.values())) if isinstance(observation, dict) else observation)
    external = External(**settings)
    external.provenance("Toy")
    agent = external.build(AgentContext("Toy", senses, motors, count, trust=trust))
    agent.reset(np.arange(count), [Episode(i, i) for i in range(count)])
    return agent.act(np.arange(count), observation)
