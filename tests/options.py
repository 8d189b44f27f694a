"""A small options agent that owes nothing to HSD-3, and a line for it to walk on."""

import numpy as np
from gymnasium import spaces

import hrleval
from hrleval.protocols import Agent, AgentSettings, EnvBatch, EnvSettings, Provenance, Step
from hrleval.protocols.agents import Taps
from hrleval.settings import settings

FLAG = 1.5
ALL_TAPS = ("high.observation", "high.option", "high.goal", "low.observation", "low.goal")


def walk(agent=None, env=None, **how):
    return hrleval.evaluate(agent or Walker(), env or Line(), progress=False, **how)


@settings
class Line(EnvSettings):
    """Observes (x, flag) and pays for being near the flag, for `steps` + seed % 3 steps."""

    steps: int = 6

    @property
    def name(self):
        return "Line"

    def build(self, context):
        return LineBatch(self.steps, context.num_slots)


class LineBatch(EnvBatch):
    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float32)
    action_space = spaces.Box(-1.0, 1.0, (1,), np.float32)
    fps, max_steps = 1.0, 1000

    def __init__(self, steps, num_slots):
        self.num_slots, self._steps = num_slots, steps
        self._state, self._left = np.zeros((num_slots, 2), np.float32), np.zeros(num_slots, int)

    def reset(self, slots, episodes):
        self._state[slots] = 0, FLAG
        self._left[slots] = [self._steps + episode.seed % 3 for episode in episodes]
        return self._state[slots]

    def step(self, slots, action):
        info = {"obstacle_distance": FLAG - self._state[slots, 0]}
        self._state[slots, 0] += action[:, 0]
        self._left[slots] -= 1
        reward = FLAG - np.abs(FLAG - self._state[slots, 0])
        return Step(self._state[slots], reward, self._left[slots] == 0, info=info)


@settings
class Walker(AgentSettings):
    """Picks the stride that ends nearest the flag, then covers half of what is left each step."""

    interval: int | None = None
    taps: tuple[str, ...] = ALL_TAPS
    tells: tuple[str, ...] = ("option", "decided", "goal", "achieved")

    def provenance(self, env_name):
        return Provenance(method="strides")

    def build(self, context):
        return WalkerAgent(self, context.num_slots)


class WalkerAgent(Agent):
    """It always faces 3 radians, and wants to face -3 only when going back."""

    STRIDES = np.array([0, 1, -1])
    relative_features, angular_features = ("x",), ("heading",)

    def __init__(self, settings, num_slots):
        self._interval, self._tells = settings.interval or 2, settings.tells
        self.options = ("stay", "forward", "back") if "option" in self._tells else ()
        self.features = ("heading", "x") if "goal" in self._tells else ()
        self.taps = Taps(*settings.taps)
        self._steps, self._option = np.zeros((2, num_slots), int)
        self._goal, self._x = np.zeros((2, num_slots, 1))

    def reset(self, slots, episodes):
        self._steps[slots] = 0

    def act(self, slots, observation):
        due = self._steps[slots] % self._interval == 0
        if due.any():
            self._decide(slots[due], self.taps("high.observation", slots[due], observation[due]))
        self._steps[slots] += 1
        self._x[slots] = observation[:, :1]
        x = self.taps("low.observation", slots, observation)[:, :1]
        return (self.taps("low.goal", slots, self._goal[slots]) - x) / 2

    def _decide(self, slots, observation):
        x, flag = np.hsplit(observation, 2)
        option = self.taps("high.option", slots, -np.abs(x + self.STRIDES - flag)).argmax(axis=1)
        self._option[slots] = option
        self._goal[slots] = self.taps("high.goal", slots, x + self.STRIDES[option, None])

    def diagnostics(self, slots):
        option = self._option[slots]
        told = {
            "option": option,
            "decided": (self._steps[slots] - 1) % self._interval == 0,
            "goal": np.c_[np.where(option == 2, -3, np.nan), self._goal[slots]],
            "achieved": np.c_[np.full(len(slots), 3.0), self._x[slots]],
        }
        return {name: told[name] for name in self._tells}
