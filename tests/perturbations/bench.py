"""A recording environment and agent, between which the real loop plays perturbations."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from gymnasium import spaces

from hrleval.evaluation.session import Session
from hrleval.protocols import Agent, EnvBatch, Episode, PerturbationContext, Step
from hrleval.trees import take, tree_map, zeros_for

REALS = spaces.Box(-np.inf, np.inf, (3,), np.float32)
MOTORS = spaces.Box(-1.0, 1.0, (2,), np.float32)


class Clock(EnvBatch):
    """Every entry observed at step t is t + 1, as is that step's reward. Seed n lasts n steps."""

    max_steps, fps = 10_000, 1.0

    def __init__(self, num_slots, observation_space=REALS, action_space=MOTORS):
        self.num_slots = num_slots
        self.observation_space, self.action_space = observation_space, action_space
        self.log = defaultdict(lambda: defaultdict(list))
        self.seeds, self._time = np.zeros(num_slots, int), np.zeros(num_slots, int)
        self._dynamics, self._forces = [{}] * num_slots, np.zeros((num_slots, 3))

    def set_dynamics(self, slots, scale, values):
        named = {f"x{name}": column for name, column in scale.items()} | values
        for row, slot in enumerate(slots):
            self._dynamics[slot] = take(named, row)

    def push(self, slots, body, force):
        self._forces[slots] = force

    def reset(self, slots, episodes):
        self.seeds[slots] = [episode.seed for episode in episodes]
        self._time[slots], self._forces[slots] = 1, 0
        self.note("dynamics", slots, np.array([self._dynamics[slot] for slot in slots]))
        return self._observe(slots)

    def step(self, slots, action):
        self.note("executed", slots, action)
        self.note("force", slots, self._forces[slots])
        reward = self._time[slots].astype(float)
        self._time[slots] += 1
        return Step(self._observe(slots), reward, self._time[slots] > self.seeds[slots])

    def note(self, what, slots, values):
        for row, slot in enumerate(slots):
            self.log[self.seeds[slot]][what].append(take(values, row))

    def _observe(self, slots):
        blank = zeros_for(self.observation_space, len(slots))
        return tree_map(lambda part: (part.T + self._time[slots]).T.astype(part.dtype), blank)


class Scripted(Agent):
    """Acts `script(t)` in every entry at step t."""

    def __init__(self, env, script):
        self._env, self._script, self._time = env, script, np.zeros(env.num_slots, int)

    def reset(self, slots, episodes):
        self._time[slots] = 0

    def act(self, slots, observation):
        self._env.note("seen", slots, observation)
        blank = zeros_for(self._env.action_space, len(slots))
        action = (blank.T + self._script(self._time[slots])).T.astype(blank.dtype)
        self._time[slots] += 1
        return action

    def observe(self, slots, action, reward):
        self._env.note("told", slots, reward)


@dataclass
class Played:
    row: dict
    seen: object
    executed: np.ndarray
    told: np.ndarray
    force: np.ndarray
    dynamics: dict

    def bits(self):
        signals = [self.seen, self.executed, self.told, self.force]
        return self.row, self.dynamics, [(s.dtype, s.tobytes()) for s in signals]


def tenths(step):
    return (step + 1) / 10


def play(*perturbations, seeds=(5,), parameters=None, slots=2, script=tenths, scale=None, **spaces):
    """What happened in each episode, with the perturbations at `perturbation`, `also.a`, ..."""
    env = Clock(slots, **spaces)
    agent = Scripted(env, script)
    agent.observation_scale = scale
    running = ()
    for key, settings in zip(["perturbation", "also.a", "also.b"], perturbations, strict=False):
        running += (settings.build(PerturbationContext(key, "Clock", env, agent, running)),)
    env.log.clear()
    own = parameters or [{}] * len(seeds)
    episodes = [Episode(i, seed, parameters=own[i]) for i, seed in enumerate(seeds)]
    steps = Session(env, agent, running, env.max_steps, "cpu").rows(episodes)
    rows = {row["seed"]: row for finished in steps for row in finished}
    return [_played(rows[seed], **env.log[seed]) for seed in seeds]


def _played(row, dynamics, **signals):
    stacked = {k: tree_map(lambda *steps: np.array(steps), *notes) for k, notes in signals.items()}
    return Played(row, dynamics=dynamics[0], **stacked)


def play_one(*perturbations, length=5, **options):
    return play(*perturbations, seeds=(length,), **options)[0]
