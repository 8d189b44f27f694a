"""Tiny Gymnasium environments, which workers can import too."""

import copy
import os
import subprocess
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.mujoco import MujocoEnv

import hrleval
from hrleval.agents.random import Random
from hrleval.envs.external import Gym
from hrleval.protocols import EnvContext, Episode

MODULE = "tests.envs.external.toy_envs"


class Walk(gymnasium.Env):
    """Starts at random, pays `gain` a step, and ends after 1 + seed % 5 steps, or `length`.

    It gives the same observation array every time. `fault` strikes the seeds in `on`.
    """

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float32)
    action_space = spaces.Box(-1.0, 1.0, (1,), np.float32)

    def __init__(self, length=None, fault=None, on=(), infos=(), truncates=False, pause=0.0):
        self._length, self._fault, self._on, self._infos = length, fault, on, infos
        self._truncates, self._pause = truncates, pause
        self._buffer, self._broken = np.zeros(2, np.float32), False
        self.gain, self.bonus, self.unused = 1.0, 0.0, 3.0
        self.clock = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        assert not self._broken, "an instance that failed was used again"
        self._broken = seed in self._on
        if self._broken and self._fault == "reset":
            raise RuntimeError("no route")
        self._end, self.clock = self._length or 1 + seed % 5, 0
        self._buffer[:] = (options or {}).get("start", self.np_random.random()), 0
        return self._buffer, {}

    def step(self, action):
        if self._pause:
            time.sleep(self._pause)
        self.clock += 1
        self._buffer += action[0], 1
        action[0] = 99
        if self._broken:
            self._fail()
        info = self._infos[self.clock - 1] if self.clock <= len(self._infos) else {}
        ended, cut = self.clock == self._end, self._truncates
        return self._buffer, self.gain + self.bonus, ended and not cut, ended and cut, info

    def _fail(self):
        if self._fault == "exit":
            os._exit(7)
        if self._fault == "quit":
            sys.exit(0)
        if self._fault == "nan":
            self._buffer[0] = np.nan
        else:
            raise RuntimeError("lost the\nserver")


class Tiring(Walk):
    """Pays less in each episode that an instance plays."""

    def reset(self, **keywords):
        self.gain /= 2
        return super().reset(**keywords)


class Unseeded(Walk):
    def reset(self, **keywords):
        return super().reset(**keywords | {"options": {"start": np.random.default_rng().random()}})


class Unvarying(Walk):
    def reset(self, **_):
        return super().reset(seed=4)


class Hanging(Walk):
    """Starts a server, writes down both processes, and hangs without releasing the GIL."""

    def _fail(self):
        server = subprocess.Popen(["sleep", "60"])
        Path("pids.part").write_text(f"{os.getpid()} {server.pid}")
        Path("pids.part").rename("pids")
        sum(range(10**10))


class Sampling(gymnasium.Env):
    """Observes draws from any space, and pays 1 for an action that is in its space."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = copy.deepcopy(observation_space), action_space

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), action in self.action_space, False, False, {}


class Slider(MujocoEnv):
    """A 2 kg ball on a rail, whose motor gives `action` newtons; it observes its speed."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(self, render_mode=None):
        space = spaces.Box(-np.inf, np.inf, (1,), np.float64)
        model = str(Path(__file__).with_name("slider.xml"))
        super().__init__(model, 10, space, render_mode, width=64, height=48, camera_name="side")

    def reset_model(self):
        self.set_state(self.np_random.uniform(-0.3, 0.3, 1), np.zeros(1))
        return self.data.qvel.copy()

    def step(self, action):
        if action[0] == 9:
            self.data.qvel[0] = np.inf
        self.do_simulation(action, self.frame_skip)
        return self.data.qvel.copy(), self.data.qpos[0], False, False, {}


for kind in (Walk, Tiring, Unseeded, Unvarying, Hanging, Slider):
    gymnasium.register(f"{kind.__name__}-v0", f"{MODULE}:{kind.__name__}", max_episode_steps=20)


def toy(name="Walk", workers=0, fresh=False, **kwargs):
    return Gym(id=f"{MODULE}:{name}-v0", kwargs=kwargs, workers=workers, fresh=fresh)


def rows(env, seeds=range(10), **settings):
    """The rows of a random agent."""
    return hrleval.evaluate(
        Random(), env, episode_seeds=tuple(seeds), progress=False, **settings
    ).episodes


def start(batch, *seeds):
    """Reset the first slots with these seeds; gives the slots and their observations."""
    slots = np.arange(len(seeds))
    return slots, batch.reset(slots, [Episode(0, seed) for seed in seeds])


def context(num_slots, **more):
    return EnvContext(num_slots, **{"threads": 2} | more)
