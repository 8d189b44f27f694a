"""Whole jobs of every agent family, small and large, through Python and the command line."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import hrleval
from benchmarks import peers
from benchmarks.timing import command_seconds, heading, row, seconds_of
from hrleval.agents.autopilot import Autopilot
from hrleval.agents.hsd3 import Hsd3
from hrleval.agents.meta_dt import MetaDt
from hrleval.agents.multipolar import Multipolar
from hrleval.agents.sb3 import Sb3
from hrleval.agents.unreal import Unreal
from hrleval.envs.bipedal import Bipedal
from hrleval.envs.driving.town import Town
from hrleval.envs.external import Gym
from hrleval.envs.meta import PointRobot
from hrleval.envs.navigation import Maze, Vizdoom
from hrleval.perturbations.noise import ObservationNoise
from hrleval.protocols import AgentSettings, EnvSettings

SIZES = (10, 100, 10_000)
PATIENCE = 1.0
"""A job whose 100 episodes take more seconds than this is not run at 10,000, unless asked."""


class Job(NamedTuple):
    agent: AgentSettings
    env: EnvSettings
    line: tuple[str, ...]


def table(everything: bool = False) -> Iterator[str]:
    """Single runs. A cell has the seconds of the call, of it with noise, and of the command."""
    yield heading("agent", "environment", *(f"{size:,} episodes" for size in SIZES), texts=2)
    with tempfile.TemporaryDirectory() as scratch:
        for job in _jobs(Path(scratch)):
            hrleval.evaluate(job.agent, job.env, episodes=1, max_steps=1)  # Pays for the imports.
            small, medium = (_seconds(job, size) for size in SIZES[:2])
            large = _seconds(job, SIZES[2]) if everything or medium[0] < PATIENCE else ()
            cells = (" / ".join(f"{s:.2f}" for s in each) for each in (small, medium, large))
            yield row(job.line[0].removeprefix("agent="), job.env.name, *cells)


def _seconds(job: Job, episodes: int) -> tuple[float, ...]:
    call = partial(hrleval.evaluate, job.agent, job.env, episodes=episodes, progress=False)
    noisy = partial(call, perturbation=ObservationNoise(std=0.01))
    line = *job.line, f"episodes={episodes}", "logger=none"
    return seconds_of(call), seconds_of(noisy), command_seconds(*line)


def _jobs(scratch: Path) -> Iterator[Job]:
    yield Job(Hsd3(), Bipedal(), ("agent=hsd3", "env=walker"))
    for env_id in ("Hopper-v5", "CartPole-v1", "LunarLander-v3"):
        peers.fresh_model(env_id).save(path := scratch / f"{env_id}.zip")
        line = "agent=sb3", f"agent.checkpoint={path}", f"env.id={env_id}"
        yield Job(Sb3(checkpoint=path), Gym(id=env_id), line)
    yield Job(Multipolar(), Gym(id="Acrobot-v1"), ("agent=multipolar", "env.id=Acrobot-v1"))
    yield Job(MetaDt(), PointRobot(), ("agent=meta_dt", "env=point_robot"))
    yield Job(Unreal(), Maze(), ("agent=unreal", "env=maze"))
    yield Job(Unreal(), Vizdoom(), ("agent=unreal", "env=vizdoom"))
    yield Job(Autopilot(), Town(suite=None), ("agent=autopilot", "env=town", "env.suite=null"))
