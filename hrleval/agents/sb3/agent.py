"""An SB3 policy with its preprocessing, memory and random stream in every slot."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from hrleval.agents.sb3.actions import actions_for
from hrleval.agents.sb3.archive import Archive
from hrleval.agents.sb3.normalizer import Normalizer
from hrleval.agents.sb3.policy import rebuild
from hrleval.agents.sb3.preprocessing import Preprocessing, describe
from hrleval.agents.sb3.wrappers import Wrapper
from hrleval.errors import UserError
from hrleval.io.pickles import reading
from hrleval.nn.networks import infer
from hrleval.protocols import Agent, AgentContext, Episode
from hrleval.streams import Streams
from hrleval.trees import Array, Tree, zeros_for


class Sb3Agent(Agent):
    def __init__(
        self,
        archive: Archive,
        wrappers: Sequence[Wrapper],
        normalizer: Normalizer | None,
        context: AgentContext,
        deterministic: bool,
    ) -> None:
        self._preprocess = Preprocessing(archive.observation_space, wrappers, normalizer, context)
        self.observation_scale = self._preprocess.scale
        _check_actions(archive.action_space, context)
        self._action_space, self._device = context.action_space, context.device
        self._streams = Streams("policy", context.num_slots)
        streams = None if deterministic else self._streams

        with reading(archive.path, "checkpoint"):
            policy = rebuild(archive, context.device, context.num_slots)
            self._memory = policy.lstm.memory if policy.lstm else None
            self._network = partial(policy, sampling=not deterministic)
            self._choose = actions_for(archive, policy, streams, context.num_slots)
            # Weights that do not fit each other show here, rather than in the first episode.
            self._decide(np.arange(1), zeros_for(archive.observation_space, 1))

    def reset(self, slots: Array, episodes: Sequence[Episode]) -> None:
        self._streams.reset(slots, episodes)
        self._preprocess.reset(slots)
        self._choose.reset(slots)
        if self._memory is not None:
            self._memory.clear(slots)

    def act(self, slots: Array, observation: Tree) -> Array:
        action = self._decide(slots, self._preprocess(slots, observation))
        self._preprocess.remember(slots, action)
        return action

    def _decide(self, slots: Array, observation: Tree) -> Array:
        inputs = {"observation": observation}
        if self._memory is not None:
            inputs["keys"] = self._memory.keys(slots)
        outputs = infer(self._network, inputs, self._device)
        space = self._action_space
        action = self._choose(slots, outputs).reshape(len(slots), *(space.shape or ()))
        return action.astype(space.dtype, copy=False)


def _check_actions(own: Space[Any], context: AgentContext) -> None:
    given = context.action_space
    fits = describe(own) == describe(given)
    if fits and isinstance(own, spaces.Box) and isinstance(given, spaces.Box):
        fits = np.allclose(own.low, given.low) and np.allclose(own.high, given.high)
    if not fits:
        raise UserError(f"the agent acts in {own}, but {context.env_name} takes {given}")
