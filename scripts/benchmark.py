"""Scored steps per second, beside bare physics, EnvPool and Stable-Baselines3, in one run.

    pip install '.[benchmark]'
    python scripts/benchmark.py [--only Hopper-v5 ...]

Run it on idle cores. Each figure is the median of the repeats, which take turns.
"""

import argparse
import dataclasses
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import peers
from mujoco.batch import Batch

import hrleval
from hrleval.agents.hsd3 import Hsd3
from hrleval.agents.sb3 import Sb3
from hrleval.envs.bipedal import Bipedal
from hrleval.envs.external import Gym
from hrleval.evaluation.session import open_session
from hrleval.evaluation.settings import Evaluation
from hrleval.perturbations.dynamics import Dynamics
from hrleval.perturbations.noise import ActionNoise, ObservationNoise
from hrleval.progress import progress_bar
from hrleval.protocols import available_cores

EPISODES = {
    "WalkerHurdles": 256,
    "HalfCheetah-v5": 256,
    "Walker2d-v5": 1024,
    "Hopper-v5": 1024,
    "CartPole-v1": 8192,
    "Acrobot-v1": 1024,
    "Pendulum-v1": 2048,
}
MUJOCO = ("HalfCheetah-v5", "Walker2d-v5", "Hopper-v5")
BARE_SLOTS = 256

Timer = Callable[[], float]


def through_hrleval(job: Evaluation) -> float:
    """The whole loop, with its rows written to a run folder."""
    with tempfile.TemporaryDirectory() as folder:
        result = hrleval.evaluate(**vars(job), folder=folder, progress=False)
    return result.summary["steps_per_second"]


def bare_physics(job: Evaluation) -> Timer:
    """Records the job's calls of `Batch.step`; the timer repeats them, from the same states.

    Calls on less than half a batch are left out, so the idle end of a run counts against hrleval.
    """
    calls: list[tuple[Batch, Any, Any, tuple[Any, ...]]] = []

    def recording(batch: Batch, slots: Any, *rest: Any, step: Any = Batch.step) -> None:
        if 2 * len(slots) >= batch.nsim:
            calls.append((batch, slots, batch.state[slots], rest))
        step(batch, slots, *rest)

    job = dataclasses.replace(job, num_envs=BARE_SLOTS)
    with mock.patch.object(Batch, "step", recording), open_session(job) as session:
        for _ in session.rows(job.episode_list()):
            pass

    def timer() -> float:
        seconds = 0.0
        for batch, slots, state, rest in calls:
            batch.state[slots] = state
            began = time.perf_counter()
            batch.step(slots, *rest)
            seconds += time.perf_counter() - began
        return sum(len(slots) for _, slots, _, _ in calls) / seconds

    return timer


def timers(name: str, episodes: int, scratch: Path) -> Iterator[tuple[str, Timer]]:
    if name == "WalkerHurdles":
        job = Evaluation(agent=Hsd3(), env=Bipedal(), episodes=episodes)
    else:
        model = peers.fresh_model(name)
        model.save(path := scratch / f"{name}.zip")
        job = Evaluation(agent=Sb3(checkpoint=path), env=Gym(id=name), episodes=episodes)
        yield "SB3 default", partial(peers.sb3, model, name, 1, False)
        yield "SB3 best", peers.best([partial(peers.sb3, model, name, *v) for v in peers.VECTORS])
        yield "EnvPool", peers.best([partial(peers.envpool, model, name, n) for n in (64, 256)])
    yield "hrleval", partial(through_hrleval, job)
    if name == "WalkerHurdles" or name in MUJOCO:
        yield "physics", bare_physics(job)
        disturbed = dataclasses.replace(
            job,
            perturbation=Dynamics(scale={"mass": (0.9, 1.1), "friction": (0.9, 1.1)}),
            also={"a": ObservationNoise(std=0.01), "b": ActionNoise(std=0.05)},
        )
        yield "perturbed", partial(through_hrleval, disturbed)
        yield "perturbed physics", bare_physics(disturbed)


def table_row(name: str, episodes: int, rates: dict[str, float]) -> str:
    def ratio(ours: str, theirs: str, form: str) -> str:
        return form.format(rates[ours] / rates[theirs]) if theirs in rates else ""

    columns = ("SB3 default", "SB3 best", "EnvPool", "physics", "hrleval")
    cells = [f"{np.round(rates[key], -2):,.0f}" if key in rates else "" for key in columns]
    cells += [
        ratio("hrleval", "physics", "{:.0%}"),
        ratio("perturbed", "perturbed physics", "{:.0%}"),
    ]
    cells += [ratio("hrleval", "EnvPool", "{:.2f}"), ratio("hrleval", "SB3 best", "{:.1f}")]
    return f"| {name} | {episodes:,} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=EPISODES, default=list(EPISODES))
    parser.add_argument("--episodes", type=int, help="in place of each environment's own count")
    parser.add_argument("--repeats", type=int, default=3)
    flags = parser.parse_args()

    print(f"Steps per second on {available_cores()} cores\n")
    print(
        "| environment | episodes | SB3 default | SB3 best | EnvPool | bare physics | hrleval "
        f"| of physics | perturbed | x EnvPool | x SB3 best |\n|---|{'--:|' * 10}"
    )
    for name in flags.only:
        episodes = flags.episodes or EPISODES[name]
        with tempfile.TemporaryDirectory() as scratch:
            chosen = dict(timers(name, episodes, Path(scratch)))
            samples: dict[str, list[float]] = {key: [] for key in chosen}
            with progress_bar(flags.repeats * len(chosen), "timing", desc=name) as bar:
                for key, timer in [*chosen.items()] * flags.repeats:
                    samples[key].append(timer())
                    bar.update()
        rates = {key: statistics.median(values) for key, values in samples.items()}
        print(table_row(name, episodes, rates), flush=True)


if __name__ == "__main__":
    main()
