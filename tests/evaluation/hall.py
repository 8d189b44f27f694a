"""A walk through a hall, and an agent that offers every diagnostic, all worked out by hand."""

from collections.abc import Mapping

import numpy as np
from gymnasium import spaces

from hrleval.protocols import Agent, AgentSettings, Case, EnvBatch, EnvSettings, Provenance, Step
from hrleval.settings import settings

SIDE = 20
MOVES = {"east": (3, 0), "north": (0, 4), "west": (-3, 0)}
REWARDS = np.array([0, 0.25, -0.5])


def mask_at(step):
    """Five rows of floor, and above them a door that widens by four columns a step, in a wall."""
    mask = np.zeros((SIDE, SIDE), np.uint8)
    mask[:, : 4 * step], mask[15:] = 2, 1
    return mask


@settings
class Hall(EnvSettings):
    """From (1, 1) to (4, 5), five away. Even seeds allow `steps` steps, and odd ones one more."""

    steps: int = 4
    goals: tuple[tuple[int, int], ...] = ()

    @property
    def name(self):
        return "Hall"

    def cases(self):
        return [Case({"goal": goal}, {"room": f"at {goal}"}) for goal in self.goals]

    def build(self, context):
        return HallBatch(self.steps, context.num_slots)


class HallBatch(EnvBatch):
    observation_space = spaces.Box(0, 255, (SIDE, SIDE, 3), np.uint8)
    action_space = spaces.Discrete(3)
    action_names, classes = tuple(MOVES), ("wall", "floor", "door", "lamp")
    fps, max_steps = 10.0, 20_000

    def __init__(self, steps, num_slots):
        self.num_slots, self._steps, self.metrics = num_slots, steps, {"success": "last"}
        self._at, self._goal = np.zeros((2, num_slots, 2))
        self._step, self._limit = np.zeros((2, num_slots), np.int64)

    def reset(self, slots, episodes):
        self._at[slots], self._step[slots] = 1, 0
        self._goal[slots] = [episode.options.get("goal", (4, 5)) for episode in episodes]
        self._limit[slots] = [self._steps + episode.seed % 2 for episode in episodes]
        return self._seen(slots)

    def step(self, slots, action):
        mask = self._masks(slots)
        self._at[slots] += np.array(list(MOVES.values()))[action]
        self._step[slots] += 1
        arrived = (self._at[slots] == self._goal[slots]).all(axis=1)
        info = {
            "success": arrived,
            "position": self._at[slots],
            "start": np.ones((len(slots), 2)),
            "shortest_path": np.hypot(*(self._goal[slots] - 1).T),
            "mask": mask,
        }
        late = self._step[slots] >= self._limit[slots]
        return Step(self._seen(slots), REWARDS[action], arrived, late, info)

    def render(self, slot):
        return np.full((30, 40, 3), (200, 10, 50 * (self._step[slot] % 5)), np.uint8)

    def _masks(self, slots):
        return np.array([mask_at(step) for step in self._step[slots]])

    def _seen(self, slots):
        """The door is red."""
        return (self._masks(slots)[..., None] == 2) * np.array([255, 0, 0], np.uint8)


@settings
class Walker(AgentSettings):
    """Repeats its `route`. It takes the door for floor in the top row, and is otherwise right."""

    route: tuple[int, ...] = (0, 0, 1, 2)
    offers: tuple[str, ...] = (
        "policy",
        "value",
        "pixel_control",
        "reward_prediction",
        "segmentation",
    )
    values: tuple[float, ...] = (2,)

    def provenance(self, env_name):
        return Provenance(method="walker")

    def build(self, context):
        return WalkerAgent(self, context.num_slots)


class WalkerAgent(Agent):
    def __init__(self, settings, num_slots):
        self.settings, self.read = settings, set()
        self._step = np.zeros(num_slots, np.int64)
        if "option" in settings.offers:
            self.options, self.features = ("run", "jump"), ("height", "speed")

    def reset(self, slots, episodes):
        self._step[slots] = -1

    def act(self, slots, observation):
        self._step[slots] += 1
        return np.take(self.settings.route, self._step[slots], mode="wrap")

    def diagnostics(self, slots):
        return Thoughts(self, self._step[slots])


class Thoughts(Mapping):
    """Notes what is read."""

    def __init__(self, agent, steps):
        self._agent, self._steps = agent, steps

    def __iter__(self):
        return iter(self._agent.settings.offers)

    def __len__(self):
        return len(self._agent.settings.offers)

    def __getitem__(self, name):
        self._agent.read.add(name)
        return np.array([self._at(step)[name] for step in self._steps])

    def _at(self, step):
        predicted = mask_at(step)
        predicted[0, : 4 * step] = 1
        return {
            "policy": [0.6, 0.3, 0.1],
            "value": np.take(self._agent.settings.values, step, mode="wrap"),
            "pixel_control": np.arange(16).reshape(4, 4) == 3,
            "reward_prediction": [0.2, 0.5, 0.3] if step >= 2 else [np.nan] * 3,
            "segmentation": predicted,
            "option": step // 2 % 2,
            "decided": step % 2 == 0,
            "goal": [9, np.nan],
            "achieved": [step, -step],
        }
