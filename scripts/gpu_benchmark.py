"""One part of gpu_check.py's benchmark. It prints its figures as lines of JSON, as they come.

Rates are scored steps a second, each from one run. A later line replaces an earlier one of the
same name, so a part that is stopped still leaves the rate that it had reached.
"""

import argparse
import dataclasses
import json
import platform
import sys
import time
from collections.abc import Iterator
from contextlib import closing
from importlib import metadata
from typing import Any

import psutil
import torch
from benchmarks.physics import bare_physics

from hrleval.agents.hsd3 import Hsd3
from hrleval.agents.random import Random
from hrleval.envs.bipedal import Bipedal
from hrleval.envs.external import Gym
from hrleval.evaluation.journal import MemoryJournal
from hrleval.evaluation.parallel import open_rollouts
from hrleval.evaluation.session import Session
from hrleval.evaluation.settings import WARP_SLOTS, Evaluation
from hrleval.perturbations.dynamics import Dynamics
from hrleval.perturbations.noise import ActionNoise, ObservationNoise
from hrleval.protocols import Observer, PerturbationSettings, Transition, available_cores

Figures = Iterator[dict[str, Any]]

JOBS = {
    "hurdles": Evaluation(agent=Hsd3(), env=Bipedal(), episodes=WARP_SLOTS),
    "cheetah": Evaluation(agent=Random(), env=Gym(id="HalfCheetah-v5"), episodes=WARP_SLOTS),
    # No agent is shipped for it. Random ones fall within seconds, so resets weigh heavily here.
    "humanoid": Evaluation(agent=Random(), env=Bipedal(robot="humanoid_pc"), episodes=10**6),
}
DISTURBANCES: dict[str, PerturbationSettings] = {
    "actions": ActionNoise(std=0.05),
    "dynamics": Dynamics(scale={"mass": (0.9, 1.1), "friction": (0.9, 1.1)}),
    "observations": ObservationNoise(std=0.01),
}
WHOLE_RUN_SECONDS, WINDOW_SECONDS, BARE_SECONDS = 30.0, 6.0, 1.5
"""How long the headline job, any other job, and bare Warp may run."""
DRY: dict[str, Any] = {"episodes": 12, "num_envs": 12, "max_steps": 5}


class StepCounter(Observer):
    """Counts the steps of all slots, in any number of threads."""

    takes_tensors = True

    def __init__(self) -> None:
        self.sizes: list[int] = []

    def watch(self, transition: Transition) -> None:
        self.sizes.append(len(transition.slots) - len(transition.errors))


def machine(dry: bool) -> Figures:
    """Describe the hardware and the libraries."""
    import warp as wp

    if not (dry or (torch.cuda.is_available() and wp.is_cuda_available())):
        sys.exit("torch or Warp finds no GPU; try --dry-run")
    yield {
        "gpu": None if dry else torch.cuda.get_device_name(),
        "cores": available_cores(),
        "python": platform.python_version(),
        **{name: metadata.version(name) for name in ("torch", "warp-lang", "mujoco-warp")},
    }


def first_step(job: Evaluation) -> Figures:
    """Time this process up to the end of the job's first step, which compiles what is missing."""
    with open_rollouts(job) as rollouts, closing(rollouts.rows(job.episode_list())) as playing:
        next(playing)
        yield {"seconds_to_first_step": time.time() - psutil.Process().create_time()}


def timed(name: str, job: Evaluation, limit: float) -> Figures:
    """Play a job until it ends or `limit` seconds have passed, and give its rate as it goes.

    `whole_run` counts every step and second, with the first resets and the last rows. `steady`
    leaves out the first two steps, in which every slot is reset and the graphs are recorded.
    """
    counter, journal = StepCounter(), MemoryJournal()

    def counted(session: Session) -> Session:
        return dataclasses.replace(session, observers=[counter])

    with open_rollouts(job) as rollouts:
        began = time.perf_counter()
        with closing(rollouts.rows(job.episode_list(), counted)) as playing:
            journal.append([*next(playing), *next(playing)])
            warm = told = time.perf_counter()
            first = sum(counter.sizes)
            figures: dict[str, float] = {"num_envs": rollouts.num_slots}
            for rows in playing:
                if rows:
                    journal.append(rows)
                if (now := time.perf_counter()) > told + 1:
                    told, figures["steady"] = now, (sum(counter.sizes) - first) / (now - warm)
                    yield {name: figures}
                if now > warm + limit:
                    break
            else:
                figures["whole_run"] = sum(counter.sizes) / (time.perf_counter() - began)
            figures["steady"] = (sum(counter.sizes) - first) / (time.perf_counter() - warm)
            yield {name: figures}
        if job.physics == "warp":
            with rollouts.session() as session:
                figures["bare_warp"] = bare_warp(session.env)[0]
            yield {name: figures | {"of_bare_warp": figures["steady"] / figures["bare_warp"]}}


def bare_warp(env: Any, physics: Any = None) -> tuple[float, bool]:
    """Return the rate of Warp's graph alone, and whether it gave the same bits every time.

    Each repeat starts from the states and controls at which `env` stopped. `physics` stands in for
    its own.
    """
    physics, controls = physics or env.physics, env.physics.controls.clone()

    def step() -> torch.Tensor:
        for name, values in env.state.items():
            physics.fields[name].copy_(values)
        physics.controls.copy_(controls)
        physics.advance()
        return physics.fields["qvel"].to("cpu", copy=True)  # This waits for the device.

    step()  # The graph is recorded in the second step.
    first, repeats, is_same = step(), 0, True
    began = time.perf_counter()
    while time.perf_counter() < began + BARE_SECONDS:
        is_same &= torch.equal(step().view(torch.int32), first.view(torch.int32))
        repeats += 1
    return repeats * env.num_slots / (time.perf_counter() - began), is_same


def on_warp(job: Evaluation, is_headline: bool) -> Figures:
    """Time a job in both modes. The headline is also timed with noise and drawn dynamics."""
    fast = dataclasses.replace(job, repeatable=False)
    yield from timed("fast", fast, WHOLE_RUN_SECONDS if is_headline else WINDOW_SECONDS)
    yield from timed("repeatable", job, WINDOW_SECONDS)
    if is_headline:
        yield from timed("perturbed", dataclasses.replace(fast, also=DISTURBANCES), WINDOW_SECONDS)


def on_cpu(job: Evaluation) -> Figures:
    """Time the job on the CPU's physics with all cores, and that physics alone."""
    brief = dataclasses.replace(
        job, episodes=min(job.total, 64 * job.cores), max_steps=job.max_steps or 100
    )
    yield {"bare_cpu_physics": bare_physics(dataclasses.replace(brief, device="cpu"))()}
    yield from timed("cpu_physics", job, WINDOW_SECONDS / 2)


def determinism(job: Evaluation) -> Figures:
    """Give the rate of bare Warp under each part of its deterministic mode, and if that repeats."""
    from mujoco_warp import DeterminismType

    from hrleval.envs.physics.warp import WarpPhysics

    job = dataclasses.replace(job, repeatable=False, max_steps=job.max_steps or 100)
    with open_rollouts(job) as rollouts, rollouts.session() as session:
        for _ in session.rows(job.episode_list()):
            pass
        env: Any = session.env
        orders = DeterminismType.CONTACTS | DeterminismType.CONSTRAINT
        for parts in (orders, DeterminismType.ATOMICS, DeterminismType.ALL, DeterminismType.NONE):
            device = str(env.tensors.device)
            physics = WarpPhysics(env.host.physics, env.host.control_step, device, int(parts))
            rate, repeats = bare_warp(env, physics)
            yield {str(parts.name): {"bare_warp": rate, "repeats": repeats}}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["machine", "start", "warp", "cpu", "determinism"])
    parser.add_argument("job", choices=JOBS, nargs="?", default="hurdles")
    parser.add_argument("--fast", action="store_true", help="start with repeatable=false")
    parser.add_argument("--perturbed", action="store_true", help="start with the disturbances")
    parser.add_argument("--dry-run", action="store_true", help="tiny sizes, and no GPU")
    flags = parser.parse_args()

    job = dataclasses.replace(JOBS[flags.job], **DRY if flags.dry_run else {})
    warped = dataclasses.replace(job, physics="warp")
    also = DISTURBANCES if flags.perturbed else {}
    parts = {
        "machine": machine(flags.dry_run),
        "start": first_step(dataclasses.replace(warped, repeatable=not flags.fast, also=also)),
        "warp": on_warp(warped, is_headline=flags.job == "hurdles"),
        "cpu": on_cpu(job),
        "determinism": determinism(warped),
    }
    for figures in parts[flags.part]:
        print(json.dumps(figures), flush=True)


if __name__ == "__main__":
    main()
