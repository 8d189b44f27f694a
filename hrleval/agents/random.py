"""The baseline that any agent should beat: uniform random actions."""

from collections.abc import Sequence

from hrleval.protocols import Agent, AgentContext, AgentSettings, Episode, Provenance
from hrleval.settings import settings
from hrleval.streams import Streams
from hrleval.trees import Array, Tree


@settings
class Random(AgentSettings):
    """Uniform over a bounded Box, Discrete, MultiDiscrete or MultiBinary action space."""

    batch_independent = takes_tensors = True

    deterministic: bool = False
    """Ignored, so that a sweep can set it for every agent: random actions are always sampled."""

    def provenance(self, env_name: str) -> Provenance:
        return Provenance(method="random", reads_observations=False)

    def build(self, context: AgentContext) -> Agent:
        return RandomAgent(context)


class RandomAgent(Agent):
    """Draws each action from its episode's own stream."""

    def __init__(self, context: AgentContext) -> None:
        self._streams = Streams("policy", context.num_slots, context.xp)
        self._draw = self._streams.sampler(context.action_space)

    def reset(self, slots: Array, episodes: Sequence[Episode]) -> None:
        self._streams.reset(slots, episodes)

    def act(self, slots: Array, observation: Tree) -> Array:
        return self._draw(slots)
