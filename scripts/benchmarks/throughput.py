"""Scored steps per second, beside bare physics, EnvPool and Stable-Baselines3."""

import dataclasses
import tempfile
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks import peers
from benchmarks.physics import bare_physics
from benchmarks.timing import Timer, heading, in_turns, rate, ratio, row, through_hrleval
from hrleval.agents.hsd3 import Hsd3
from hrleval.agents.sb3 import Sb3
from hrleval.envs.bipedal import Bipedal
from hrleval.envs.external import Gym
from hrleval.evaluation.settings import Evaluation
from hrleval.perturbations.dynamics import Dynamics
from hrleval.perturbations.noise import ActionNoise, ObservationNoise

WALKER: dict[Any, int] = {
    "hurdles": 256,
    "limbo": 256,
    "hurdles_limbo": 256,
    "gaps": 1024,
    "stairs": 512,
    "goal_wall": 1024,
    "pole_balance": 256,
}
MUJOCO = {
    "HalfCheetah-v5": 512,
    "Walker2d-v5": 1024,
    "Hopper-v5": 1024,
    "Ant-v5": 128,
    "Humanoid-v5": 1024,
}
OTHERS = {"CartPole-v1": 10_000, "Acrobot-v1": 1024, "Pendulum-v1": 2048}
GENERAL = {"LunarLander-v3": 1024, "InvertedDoublePendulum-v5": 4096}
"""With no batched form of ours."""
EPISODES = WALKER | MUJOCO | OTHERS | GENERAL
PERTURBED = ("hurdles", "HalfCheetah-v5", "Hopper-v5")


def table(repeats: int, only: list[str] | None = None) -> Iterator[str]:
    rates = ("SB3 best", "EnvPool", "bare physics", "hrleval")
    yield heading(
        "steps/s", "episodes", *rates, "of physics", "perturbed", "x EnvPool", "x SB3 best"
    )
    for name in only or EPISODES:
        with tempfile.TemporaryDirectory() as scratch:
            found = in_turns(dict(_timers(name, Path(scratch))), repeats, name)
        yield row(
            f"Walker {name}" if name in WALKER else name,
            f"{EPISODES[name]:,}",
            *(rate(median(found[key])) if key in found else "" for key in rates),
            _ratio(found, "hrleval", "bare physics", ".0%"),
            _ratio(found, "perturbed", "perturbed physics", ".0%"),
            _ratio(found, "hrleval", "EnvPool", ".2f"),
            _ratio(found, "hrleval", "SB3 best", ".1f"),
        )


def disturbed(job: Evaluation) -> Evaluation:
    return dataclasses.replace(
        job,
        perturbation=Dynamics(scale={"mass": (0.9, 1.1), "friction": (0.9, 1.1)}),
        also={"a": ObservationNoise(std=0.01), "b": ActionNoise(std=0.05)},
    )


def _timers(name: str, scratch: Path) -> Iterator[tuple[str, Timer]]:
    how: dict[str, Any] = {"episodes": EPISODES[name], "device": "cpu"}
    if name in WALKER:
        job = Evaluation(agent=Hsd3(), env=Bipedal(**{"task": name}), **how)  # type: ignore[arg-type]
    else:
        model = peers.fresh_model(name)
        model.save(path := scratch / f"{name}.zip")
        job = Evaluation(agent=Sb3(checkpoint=path), env=Gym(id=name), **how)
        yield "SB3 best", peers.best([partial(peers.sb3, model, name, *v) for v in peers.VECTORS])
        if name not in GENERAL:
            pools = [partial(peers.envpool, model, name, count) for count in (64, 256)]
            yield "EnvPool", peers.best(pools)
    yield "hrleval", partial(through_hrleval, job)
    if name in WALKER | MUJOCO:
        yield "bare physics", bare_physics(job)
    if name in PERTURBED:
        yield "perturbed", partial(through_hrleval, disturbed(job))
        yield "perturbed physics", bare_physics(disturbed(job))


def _ratio(found: Mapping[str, list[float]], ours: str, theirs: str, form: str) -> str:
    return format(ratio(found[ours], found[theirs]), form) if theirs in found else ""
