"""Two published walking policies under `env=robot`, beside bare physics of their own scenes.

They are other people's files. `HRLEVAL_SHARED` names the folder whose `robots` has them.
"""

import os
import re
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median

import mujoco
import numpy as np
from mujoco.batch import Batch

from benchmarks.timing import Timer, heading, in_turns, rate, ratio, row, through_hrleval
from hrleval.agents.external import External
from hrleval.envs.robot import Robot
from hrleval.evaluation.session import open_session, resolve
from hrleval.evaluation.settings import Evaluation
from hrleval.protocols import available_cores

EPISODES = 256
POLICIES = {"g1": "motion.pt", "go1": "policy.onnx"}

_ROOT = Path(__file__).parents[2]
_FOLDER = Path(os.environ.get("HRLEVAL_SHARED", _ROOT.parent / "shared")) / "robots"
_BARE_STEPS = 200


def table(repeats: int) -> Iterator[str]:
    if not _FOLDER.is_dir():
        yield f"No robots in {_FOLDER}; set HRLEVAL_SHARED."
        return
    yield heading("control steps/s", "episodes", "bare physics", "hrleval", "of physics")
    for name in POLICIES:
        with tempfile.TemporaryDirectory() as scratch:
            job = job_of(name, Path(scratch))
            timers: dict[str, Timer] = {
                "bare": bare_physics(job),
                "hrleval": partial(through_hrleval, job),
            }
            found = in_turns(timers, repeats, name)
        rates = (rate(median(samples)) for samples in found.values())
        yield row(name.title(), EPISODES, *rates, f"{ratio(found['hrleval'], found['bare']):.0%}")


def job_of(name: str, scratch: Path) -> Evaluation:
    """G1 has its maker's config, and Go1 the robot file that the manual lists."""
    folder, file = _FOLDER / name, _FOLDER / name / "deploy.yaml"
    if not file.exists():
        manual = (_ROOT / "docs" / "robots.md").read_text("utf-8")
        file = scratch / f"{name}.yaml"
        file.write_text(re.findall(rf"`{name}.yaml`:\n\n```yaml\n(.*?)```", manual, re.DOTALL)[0])
    return Evaluation(
        agent=External(checkpoint=folder / POLICIES[name]),
        env=Robot(file=file, model=folder / "scene.xml"),
        episodes=EPISODES,
        device="cpu",
        trust=True,
    )


def bare_physics(job: Evaluation) -> Timer:
    """Replay the job's first steps with `Batch.step` alone, on the scene as its maker wrote it.

    Only the actuators are the job's, so that one call can take a whole control step.
    """
    job, _ = resolve(job)
    assert isinstance(job.env, Robot)
    model = mujoco.MjModel.from_xml_path(str(job.env.model))
    slots, played = np.arange(EPISODES), []
    with open_session(job) as session:
        physics, substeps = session.env.physics, session.env.control_step.substeps  # type: ignore[attr-defined]
        episodes = list(job.episode_list())
        session.agent.reset(slots, episodes)
        observation = session.env.reset(slots, episodes)
        first = physics.batch.state.copy()
        for _ in range(_BARE_STEPS):
            observation = session.env.step(slots, session.agent.act(slots, observation)).observation
            played.append(physics.ctrl.copy())
    model.opt.timestep = physics.model.opt.timestep
    for name in ("biastype", "biasprm", "gainprm", "ctrllimited", "forcelimited", "forcerange"):
        getattr(model, f"actuator_{name}")[:] = getattr(physics.model, f"actuator_{name}")
    batch = Batch(model, EPISODES, available_cores())

    def timer() -> float:
        batch.state[:], began = first, time.perf_counter()
        for controls in played:
            batch.ctrl = controls
            batch.step(None, substeps)
        return EPISODES * _BARE_STEPS / (time.perf_counter() - began)

    return timer
