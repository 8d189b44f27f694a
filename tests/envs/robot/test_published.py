"""Two published policies follow the traces of their makers' own loops."""

import re
from pathlib import Path

import numpy as np
import pytest

from hrleval.agents.external import External
from hrleval.envs.robot import Robot
from hrleval.evaluation.rollout import rollout
from hrleval.evaluation.session import open_session, resolve
from hrleval.evaluation.settings import Evaluation

MANUAL = Path(__file__).parents[3] / "docs" / "robots.md"


@pytest.mark.parametrize(("name", "policy"), [("g1", "motion.pt"), ("go1", "policy.onnx")])
def test_a_policy_follows_its_trace_in_closed_loop(outside, tmp_path, name, policy):
    folder = outside(f"robots/{name}")
    file, trace = folder / "deploy.yaml", np.load(folder / "trace.npz")
    if name == "go1":
        file = tmp_path / "go1.yaml"
        file.write_text(re.search(r"`go1.yaml`:\n\n```yaml\n(.*?)```", MANUAL.read_text(), re.S)[1])
    env = Robot(file=file, model=folder / "scene.xml", reset_noise=0)
    agent = External(checkpoint=folder / policy)
    job, _ = resolve(Evaluation(agent=agent, env=env, episodes=2, threads=1, trust=True))
    with open_session(job) as session:
        steps = list(rollout(session.env, session.agent, job.episode_list(), 249))
        position = session.env.physics.qpos[1, :3]
    for key in ("observation", "action"):
        played = np.array([getattr(step, key)[1] for step in steps[:100]])
        np.testing.assert_allclose(played, trace[key][:100], atol=1e-4, rtol=0)
    assert np.linalg.norm(position - trace["qpos"][-1, :3]) < 0.05
