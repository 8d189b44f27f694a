"""Users' own parts, some of which share state between episodes."""

import dataclasses
from collections import Counter

import numpy as np
from gymnasium import spaces

from hrleval.protocols import (
    Agent,
    AgentSettings,
    EnvBatch,
    EnvSettings,
    NeedsOneSlot,
    Perturbation,
    PerturbationSettings,
    Provenance,
    Step,
)
from hrleval.settings import settings
from hrleval.streams import Streams

PROCESS = Counter()
"""What outlives every part. Tests clear it."""


@settings
class Line(EnvSettings):
    """A point starts at a place that follows from the seed, and pays minus its distance from 0.

    | `leak` | What happens |
    |---|---|
    | `slots` | All slots share one place. |
    | `late_step` | They share it from step 150 of an episode on. |
    | `late_episode` | A batch pays less once it has started 30 episodes. |
    | `process` | Every batch pays less once the process has started 30. |
    | `success` | Only a batch's first 30 episodes succeed. |
    """

    leak: str = "none"
    steps: int = 10

    @property
    def name(self):
        return "Line"

    def build(self, context):
        return LineBatch(self, context.num_slots)


class LineBatch(EnvBatch):
    observation_space = spaces.Box(-np.inf, np.inf, (1,), np.float32)
    action_space = spaces.Box(-1, 1, (1,), np.float32)
    fps = 1.0

    def __init__(self, settings, num_slots):
        self.num_slots, self.max_steps, self._leak = num_slots, settings.steps, settings.leak
        self.metrics = {"success": "last"}
        self._place, self._step = np.zeros((num_slots, 1), np.float32), np.zeros(num_slots)
        self._started = 0

    def reset(self, slots, episodes):
        self._started += len(slots)
        PROCESS["episodes"] += len(slots)
        self._place[slots, 0], self._step[slots] = [start_of(e.seed) for e in episodes], 0
        return self._place[slots]

    def step(self, slots, action):
        PROCESS["steps"] += len(slots)
        if PROCESS["steps"] == PROCESS["interrupt_at"]:
            raise KeyboardInterrupt
        self._step[slots] += 1
        self._place[slots] += action
        if self._leak == "slots" or (self._leak == "late_step" and self._step[slots[0]] >= 150):
            self._place[slots] = self._place[slots[0]]
        started = {"late_episode": self._started, "process": PROCESS["episodes"]}
        reward = -np.abs(self._place[slots, 0]) - (started.get(self._leak, 0) > 30)
        success = np.full(len(slots), self._leak != "success" or self._started <= 30)
        return Step(
            self._place[slots], reward, np.zeros(len(slots), bool), info={"success": success}
        )


def start_of(seed):
    return np.float32(seed % 1000 / 10 - 50)


def plain_return(seed, steps=10, gain=0.01):
    """What `Homing` scores on `Line`, by a loop that shares nothing."""
    place, total = start_of(seed), 0.0
    for _ in range(steps):
        place += np.clip(-gain * place, -1, 1)
        total -= float(abs(place))
    return total


@settings
class Homing(AgentSettings):
    """Moves towards 0.

    | `quirk` | What happens |
    |---|---|
    | `stale` | Its first action in an episode is that slot's last in the one before. |
    | `rounding` | Its last bit depends on the size of the batch. |
    | `samples` | It adds noise from its own stream. |
    | `unseeded` | It adds noise that no seed decides. |
    | `one_slot` | It cannot be built for several slots. |
    | `never_alone` | It fails on a batch of one. |
    """

    quirk: str = "none"

    def provenance(self, env_name):
        return Provenance()

    def build(self, context):
        if self.quirk == "one_slot" and context.num_slots > 1:
            raise NeedsOneSlot("it cannot be copied")
        return HomingAgent(self.quirk, context.num_slots)


class HomingAgent(Agent):
    def __init__(self, quirk, num_slots):
        self._quirk, self._streams = quirk, Streams("policy", num_slots)
        self._last, self._is_new = np.full((num_slots, 1), np.nan), np.zeros((num_slots, 1), bool)

    def reset(self, slots, episodes):
        self._streams.reset(slots, episodes)
        self._is_new[slots] = True

    def act(self, slots, observation):
        action = np.clip(-0.01 * observation, -1, 1)
        if self._quirk == "stale":
            is_stale = self._is_new[slots] & np.isfinite(self._last[slots])
            action = np.where(is_stale, self._last[slots], action)
            self._last[slots], self._is_new[slots] = action, False
        elif self._quirk == "rounding" and len(slots) > 1:
            action = np.nextafter(action, np.float32(2))
        elif self._quirk == "samples":
            action += self._streams.normal(slots, (1,))
            self.samples = True
        elif self._quirk == "unseeded":
            PROCESS["draws"] += 1
            action += np.random.default_rng(PROCESS["draws"]).normal(size=action.shape)
        elif self._quirk == "never_alone" and len(slots) == 1:
            raise ValueError("expected more than 1 value")
        return action


@settings
class Harmless(PerturbationSettings):
    def build(self, context):
        return Perturbation()


@settings
class Tiring(PerturbationSettings):
    """Weakens actions by a count of all slots' steps, which no reset clears."""

    def build(self, context):
        return TiringActions()


class TiringActions(Perturbation):
    count = 0

    def action(self, slots, action):
        self.count += len(slots)
        return action / self.count


@settings
class Logistic(EnvSettings):
    """The chaotic logistic map, shifted by the action and, with `rounding`, by the batch size."""

    rounding: bool = False

    @property
    def name(self):
        return "Logistic"

    def build(self, context):
        return LogisticBatch(Line(steps=200), context.num_slots, self.rounding)


class LogisticBatch(LineBatch):
    def __init__(self, settings, num_slots, rounding):
        super().__init__(settings, num_slots)
        self._rounding = rounding

    def reset(self, slots, episodes):
        self._place[slots] = 0.5 + super().reset(slots, episodes) / 123
        return self._place[slots]

    def step(self, slots, action):
        place = self._place[slots]
        place = 3.9 * place * (1 - place) + action
        if self._rounding and len(slots) > 1:
            place = np.nextafter(place, np.float32(2))
        self._place[slots] = place
        step = super().step(slots, 0 * action)
        return dataclasses.replace(step, reward=place[:, 0].astype(float))
