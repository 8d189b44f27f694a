"""Small tasks whose failures have known causes, and an options agent with faults to plant."""

import itertools

import numpy as np
from gymnasium import spaces

from hrleval.protocols import Agent, AgentSettings, EnvBatch, EnvSettings, Provenance, Step
from hrleval.protocols.agents import Taps
from hrleval.settings import settings
from hrleval.streams import Streams

ACCELERATION = 0.02


@settings
class Road(EnvSettings):
    """A car on a road that ends at a cliff, 6 to 10 m ahead. It observes (distance, speed)."""

    forks: bool = True
    repeats: bool = True
    """If not, each reset moves the cliff 5 m further."""

    @property
    def name(self):
        return "Road"

    def build(self, context):
        return RoadBatch(context.num_slots, self.forks, self.repeats)


def road_length(seed):
    return 6 + seed % 97 / 24


class RoadBatch(EnvBatch):
    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = spaces.Box(-1.0, 1.0, (1,), np.float64)
    fps, max_steps, endings = 10.0, 80, ("fell",)

    def __init__(self, num_slots, forks, repeats):
        self.num_slots, self._forks, self._state = num_slots, forks, np.zeros((num_slots, 2))
        self._further = itertools.count(step=0 if repeats else 5)

    def reset(self, slots, episodes):
        further = next(self._further)
        self._state[slots] = [(road_length(episode.seed) + further, 0) for episode in episodes]
        return self._state[slots]

    def step(self, slots, action):
        distance, speed = self._state[slots].T
        speed = np.maximum(speed + ACCELERATION * action[:, 0].clip(-1, 1), 0)
        self._state[slots] = np.c_[distance - speed, speed]
        return Step(self._state[slots], np.ones(len(slots)), distance < speed)

    def save_state(self, slots):
        return self._state[slots] if self._forks else None

    def load_state(self, slots, state):
        self._state[slots] = state

    def render(self, slot):
        picture = np.zeros((40, 220, 3), np.uint8)
        picture[10:30, int(np.clip(200 - 20 * self._state[slot, 0], 0, 210)) :][:, :10] = 255
        return picture


def last_chance_to_brake(seed):
    """The most steps at full throttle after which full braking stops short of the cliff."""
    # Throttle for t steps covers a t (t + 1) / 2, and braking then covers a t (t - 1) / 2.
    return int(np.sqrt(road_length(seed) / ACCELERATION))


@settings
class Driver(AgentSettings):
    """Drives at full throttle, or if `careful` brakes as hard as it can once it nearly must."""

    careful: bool = False
    hides_memory: bool = False

    def provenance(self, env_name):
        return Provenance(method="driver")

    def build(self, context):
        return DriverAgent(self)


class DriverAgent(Agent):
    def __init__(self, settings):
        self._settings, self._steps = settings, {}

    def reset(self, slots, episodes):
        self._steps |= dict.fromkeys(slots.tolist(), 0)

    def act(self, slots, observation):
        distance, speed = observation.T
        must_brake = distance < speed**2 / (2 * ACCELERATION) + 3 * speed + 1
        action = np.where(must_brake & self._settings.careful, -1.0, 1.0)
        if self._settings.hides_memory:  # It waits at first, and counts in no array.
            action *= [self._steps[slot] >= 3 for slot in slots.tolist()]
            self._steps |= {slot: self._steps[slot] + 1 for slot in slots.tolist()}
        return action[:, None]


@settings
class Field(EnvSettings):
    """Walk to a flag in a plane, in gusts that no agent can foresee. It observes both places."""

    gusts: float = 0.05

    @property
    def name(self):
        return "Field"

    def build(self, context):
        return FieldBatch(context.num_slots, self.gusts)


class FieldBatch(EnvBatch):
    observation_space = spaces.Box(-np.inf, np.inf, (4,), np.float64)
    action_space = spaces.Box(-0.5, 0.5, (2,), np.float64)
    fps, max_steps, endings = 10.0, 24, ("goal",)

    def __init__(self, num_slots, gusts):
        self.num_slots, self._gusts = num_slots, gusts
        self._state, self._streams = np.zeros((num_slots, 4)), Streams("field", num_slots)

    def reset(self, slots, episodes):
        self._streams.reset(slots, episodes)
        self._state[slots, :2] = 0
        self._state[slots, 2:] = 9 * self._streams.uniform(slots, (2,)) - 4.5
        return self._state[slots]

    def step(self, slots, action):
        gust = self._gusts * self._streams.normal(slots, (2,))
        self._state[slots, :2] += action.clip(-0.5, 0.5) + gust
        distance = np.abs(self._state[slots, :2] - self._state[slots, 2:]).sum(axis=1)
        return Step(self._state[slots], -distance / 10, distance < 0.4)


@settings
class Compass(AgentSettings):
    """Every third step it picks a quarter of the compass, and a goal up to 1.5 m that way."""

    fault: str = "none"
    gentle: bool = False
    """Whether the skill covers only a tenth of the way in a step, and is asked for more."""

    def provenance(self, env_name):
        return Provenance(method="compass")

    def build(self, context):
        return CompassAgent(self.fault, 10 if self.gentle else 1, context.num_slots)


class CompassAgent(Agent):
    WAYS = np.array([(1, 1), (-1, 1), (1, -1), (-1, -1)])
    options, features = ("NE", "NW", "SE", "SW"), ("x", "y")

    def __init__(self, fault, excess, num_slots):
        self._fault, self._excess = fault, excess
        self.taps = Taps("high.option", "high.goal")
        self._steps, self._option = np.zeros((2, num_slots), int)
        self._goal, self._place = np.zeros((2, num_slots, 2))
        self._streams = Streams("policy", num_slots)

    def reset(self, slots, episodes):
        self._steps[slots] = 0
        self._streams.reset(slots, episodes)

    def act(self, slots, observation):
        due = self._steps[slots] % 3 == 0
        if due.any():
            self._decide(slots[due], observation[due])
        self._steps[slots] += 1
        self._place[slots] = observation[:, :2]
        action = ((self._goal[slots] - observation[:, :2]) / self._excess).clip(-0.5, 0.5)
        if self._fault == "weak legs":
            return 0.3 * action
        if self._fault == "crossed legs":
            return action[:, ::-1]
        if self._fault == "shaky legs":
            return action + 1.5 * self._streams.normal(slots, (2,))
        return action

    def _decide(self, slots, observation):
        place, to_flag = observation[:, :2], observation[:, 2:] - observation[:, :2]
        preferences = to_flag @ self.WAYS.T
        if self._fault == "never west":
            preferences[:, [1, 3]] = -99
        if self._fault == "erratic":
            preferences = preferences + 4 * self._streams.normal(slots, (4,))
        self._option[slots] = option = self.taps("high.option", slots, preferences).argmax(axis=1)
        stride = self.WAYS[option] * np.abs(to_flag).clip(0, 1.5)
        stride *= (0.25 if self._fault == "timid" else 1) * max(self._excess / 3, 1)
        self._goal[slots] = place + 2 * self.taps("high.goal", slots, stride / 2)

    def diagnostics(self, slots):
        return {
            "option": self._option[slots],
            "decided": self._steps[slots] % 3 == 1,
            "goal": self._goal[slots],
            "achieved": self._place[slots],
        }
