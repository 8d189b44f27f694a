"""Whole jobs on `physics=warp`. Those that compile Warp's kernels have the mark `warp`."""

import dataclasses
import importlib.util
import json
import logging

import numpy as np
import pandas as pd
import pytest

import hrleval
from hrleval import checkpoints
from hrleval.agents.hsd3 import Hsd3
from hrleval.agents.random import Random
from hrleval.envs.bipedal import Bipedal
from hrleval.envs.external import Gym
from hrleval.evaluation import parallel
from hrleval.evaluation.folder import Result
from hrleval.evaluation.intervals import mean_interval
from hrleval.evaluation.settings import Evaluation
from hrleval.perturbations.dynamics import Dynamics
from hrleval.perturbations.noise import ActionNoise, ObservationNoise
from hrleval.perturbations.push import Push
from hrleval.viewer.video import check_can_record
from hrleval.workflows.reproduce import Request, reproduce
from tests.strict_gpu import with_warp

ON_WARP = {"physics": "warp", "threads": 1, "progress": False}
DISTURBED = {
    "a": Push(start=1),
    "b": Dynamics(scale={"mass": (0.8, 1.2)}),
    "c": ObservationNoise(std=0.01),
}
AS_RECORDED = Request(None, from_wandb=False, margin=0.05, episode=None, video=False, trust=False)


def compiles(test):
    is_missing = importlib.util.find_spec("mujoco_warp") is None
    return pytest.mark.warp(pytest.mark.skipif(is_missing, reason="needs the warp extra")(test))


@compiles
@pytest.mark.parametrize(
    ("agent", "env", "episodes", "steps"),
    [
        ("hsd3-WalkerHurdles-long", "walker", 128, 200),
        ("random", "Hopper-v5", 256, 60),
        ("random", "Ant-v5", 64, 25),
    ],
)
def test_mean_returns_are_within_five_percent(agent, env, episodes, steps, record_property):
    job = {"episodes": episodes, "max_steps": steps, **ON_WARP}
    ours = hrleval.evaluate(agent, env, **job).episodes
    theirs = hrleval.evaluate(agent, env, **job | {"physics": "cpu"}).episodes
    assert list(ours) == list(theirs)
    shift, margin = mean_interval(ours["return"] - theirs["return"]), 0.05 * theirs["return"].mean()
    record_property("returns", [theirs["return"].mean(), *shift[:3]])
    assert -abs(margin) < shift.low <= shift.high < abs(margin)


@compiles
def test_a_run_repeats_and_reproduces_and_its_back_end_is_part_of_what_it_is(tmp_path):
    def run(**how):
        short = {"episodes": 14, "num_envs": 12, "max_steps": 7, "also": DISTURBED}
        return hrleval.evaluate(Hsd3(deterministic=False), "walker", **short, **ON_WARP | how)

    first, cpu = run(folder=tmp_path), run(physics="cpu")
    assert first.episodes.equals(run().episodes)
    assert reproduce(tmp_path, AS_RECORDED, alone=True).verdict == "identical"
    assert first.manifest.fingerprint != cpu.manifest.fingerprint
    assert {"mujoco-warp", "warp-lang"} <= first.manifest.versions.keys()
    numbers = cpu.episodes.select_dtypes("number").columns
    pd.testing.assert_frame_equal(first.episodes[numbers], cpu.episodes[numbers], atol=1e-3)


@compiles
def test_a_run_that_need_not_repeat_is_judged_equivalent(tmp_path):
    job = {"episodes": 12, "max_steps": 5, "repeatable": False, "folder": tmp_path}
    rows = hrleval.evaluate("random", "Hopper-v5", **job, **ON_WARP).episodes
    # The CPU back end always repeats, so the last bits are changed as a GPU would change them.
    rows["return"] += 1e-9 * (-1) ** rows["episode"]
    rows.to_csv(tmp_path / "episodes.csv", index=False)
    finding = reproduce(tmp_path, AS_RECORDED, alone=True)
    assert finding.verdict == "equivalent"
    assert any("repeatable=false" in reason for reason in finding.reasons)


@compiles
def test_physics_that_need_not_repeat_is_not_taken_for_a_leak(monkeypatch):
    from hrleval.envs.physics.warp import WarpPhysics

    def advance(physics, advance=WarpPhysics.advance):
        advance(physics)
        physics.fields["qvel"] += random.normal(0, 0.01)

    random = np.random.default_rng(0)
    monkeypatch.setattr(WarpPhysics, "advance", advance)
    job = {"episodes": 3, "max_steps": 5, "repeatable": False, **ON_WARP}
    result = hrleval.evaluate(lambda seen: np.tanh(seen[..., :3]), "Hopper-v5", **job)
    assert result.manifest.audit["outcome"] == "passed"


@compiles
def test_until_an_episode_ends_the_host_reads_only_each_steps_flags(monkeypatch):
    monkeypatch.setattr("hrleval.nn.networks.WARP_ROWS", 16)
    job = Evaluation(
        agent=Hsd3(deterministic=False),
        env=Bipedal(),
        perturbation=ActionNoise(),
        also=DISTURBED,
        episodes=5,
        num_envs=4,
        max_steps=12,
        physics="warp",
        device="cuda",
    )
    with with_warp() as gpu, parallel.open_rollouts(job) as rollouts:
        gpu.waits.clear()
        played = rollouts.rows(job.episode_list())
        assert not any(next(played) for _ in range(11))
        assert gpu.waits == ["copy to cpu"] * 11
        rows = pd.DataFrame([row for rows in played for row in rows])
    with parallel.open_rollouts(dataclasses.replace(job, physics="cpu", device="cpu")) as rollouts:
        expected = pd.DataFrame([row for rows in rollouts.rows(job.episode_list()) for row in rows])
    numbers = expected.select_dtypes("number").columns
    pd.testing.assert_frame_equal(rows[numbers], expected[numbers], atol=1e-3)


@compiles
def test_divergence_is_never_a_score_and_other_slots_go_on():
    blast = Push(force=1e20, start=2)
    job = {"episodes": 3, "num_envs": 2, "max_steps": 4, "perturbation": blast}
    rows = hrleval.evaluate("random", "HalfCheetah-v5", **job, **ON_WARP).episodes
    assert rows["error"].tolist() == ["physics diverged, after 3 attempts"] * 3
    assert rows["return"].isna().all()


@compiles
def test_users_parts_and_trajectories_get_numpy_arrays(tmp_path):
    def policy(observation):
        assert isinstance(observation, np.ndarray)
        return np.tanh(observation[..., :6])

    job = {"episodes": 3, "max_steps": 4, **ON_WARP}
    ours = hrleval.evaluate(policy, "HalfCheetah-v5", **job).episodes
    theirs = hrleval.evaluate(policy, "HalfCheetah-v5", **job | {"physics": "cpu"}).episodes
    assert 0 < (ours["return"] - theirs["return"]).abs().max() < 1e-3

    rows = hrleval.evaluate("random", "HalfCheetah-v5", **job, trajectories=True, folder=tmp_path)
    saved = np.load(tmp_path / "trajectories" / "episode-2.npz")
    assert saved["rewards"].sum() == pytest.approx(rows.episodes["return"][2])


@compiles
@pytest.mark.parametrize("video", [2, "worst", "best"])
def test_a_video_is_drawn_from_the_poses_of_the_scored_episode(tmp_path, video):
    try:
        check_can_record(Evaluation(agent=Hsd3(), env=Bipedal(), episodes=1))
    except hrleval.UserError as error:
        pytest.skip(str(error))
    env = Gym(id="HalfCheetah-v5")
    job = {"episodes": 7, "num_envs": 3, "max_steps": 3, "metrics": {"x_position": "last"}}
    rows = hrleval.evaluate("random", env, **job, video=video, folder=tmp_path, **ON_WARP).episodes
    wanted = {2: [0, 1], "worst": [rows["return"].idxmin()], "best": [rows["return"].idxmax()]}
    names = [f"episode-{i}.{kind}" for i in wanted[video] for kind in ("mp4", "poses.npy")]
    assert sorted(path.name for path in (tmp_path / "videos").iterdir()) == names
    poses = np.load(tmp_path / "videos" / names[-1])
    assert poses.shape == (3, 9)
    assert poses[-1, 0] == pytest.approx(rows["x_position"][wanted[video][-1]])

    for path in (tmp_path / "videos").iterdir():
        path.unlink()
    again = dataclasses.replace(AS_RECORDED, episode=5, video=True)
    assert reproduce(tmp_path, again, alone=True).verdict == "identical"
    assert (tmp_path / "videos" / "episode-5.mp4").exists()


@compiles
def test_a_sweep_over_strengths_is_one_batch_with_each_runs_rows(cli, tmp_path, monkeypatch):
    opened, open_rollouts = [], parallel.open_rollouts
    for module in ("together", "audit"):
        monkeypatch.setattr(
            f"hrleval.evaluation.{module}.open_rollouts",
            lambda job: opened.append(job.slots()) or open_rollouts(job),
        )
    job = "agent=random env=gym env.id=Hopper-v5 physics=warp episodes=2 max_steps=4 logger=none"
    swept = "perturbation=action_noise perturbation.std=0,0.5,0.5 +perturbation@also.a=dynamics"
    line = f"{job} {swept} also.a.scale.mass=1,2 hydra.sweep.dir=study -m"
    assert cli(line)[0] == 0
    assert opened == [8]
    runs = [Result.load(path.parent) for path in tmp_path.glob("study/*/manifest.json")]
    assert len({run.episodes["return"].sum() for run in runs}) == 4
    for run in runs:
        assert run.manifest.status == "complete"
        assert run.summary["steps_per_second"] > 0
        assert reproduce(run.folder, AS_RECORDED, alone=True).verdict == "identical"


@compiles
def test_stress_and_ppo_run_on_warp(cli, tmp_path, monkeypatch):
    from hrleval.envs.physics.warp_batch import WarpBatch

    sizes, step = [], WarpBatch.step
    monkeypatch.setattr(
        WarpBatch, "step", lambda *given: sizes.append(len(given[1])) or step(*given)
    )
    stress = "command=stress agent=random env=gym env.id=Hopper-v5 perturbation=action_noise"
    assert cli(f"{stress} physics=warp episodes=8 max_steps=3 stress.floor=0 logger=none")[0] == 0
    assert max(sizes) > 8

    sizes.clear()
    skill = checkpoints.shipped("hsd3", "WalkerHurdles")
    ppo = ["steps=24", "num_envs=12", "horizon=2", "minibatches=1", "epochs=1"]
    train = [
        *f"command=train agent.skill={skill} physics=warp logger=none hydra.run.dir=run".split(),
        *(f"agent.training.high_level.ppo.{each}" for each in ppo),
        *("agent.training.high_level.validation_episodes=1", "agent.training.reports=1"),
    ]
    assert cli("", *train)[0] == 0
    assert sizes[0] == 12
    assert json.loads((tmp_path / "run/manifest.json").read_text())["config"]["physics"] == "warp"


@pytest.mark.parametrize("env", [Gym(id="Hopper-v5", native=False), Gym(id="CartPole-v1")])
def test_what_warp_cannot_run_is_refused_by_name(env, tmp_path):
    with pytest.raises(hrleval.UserError, match=f"cannot run {env.name} faithfully"):
        hrleval.evaluate("random", env, physics="warp", folder=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_mjx_is_refused_with_its_successor_and_its_runs_still_report(cli, tmp_path):
    with pytest.raises(hrleval.UserError, match="replaced by physics=warp"):
        hrleval.evaluate("random", "Hopper-v5", physics="mjx")
    hrleval.evaluate("random", "Hopper-v5", episodes=2, max_steps=2, folder=tmp_path)
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    manifest["config"]["physics"] = "mjx"
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    assert cli(f"command=report runs={tmp_path}")[0] == 0
    assert (tmp_path / "report.html").exists()
    finding = reproduce(tmp_path, AS_RECORDED, alone=True)
    assert finding.verdict == "cannot tell"
    assert "replaced by physics=warp" in finding.reasons[0]


@pytest.mark.parametrize(
    ("env", "episodes", "device", "is_told"),
    [
        ("Hopper-v5", 4096, "cuda", True),
        ("Hopper-v5", 4095, "cuda", False),
        ("Hopper-v5", 4096, "cpu", False),
        ("CartPole-v1", 4096, "cuda", False),
    ],
)
def test_a_job_that_could_fill_a_gpu_is_told_of_warp(
    env, episodes, device, is_told, monkeypatch, caplog
):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 1)
    job = Evaluation(agent=Random(), env=Gym(id=env), episodes=episodes, device=device, num_envs=1)
    with caplog.at_level(logging.INFO, "hrleval"), parallel.open_rollouts(job):
        assert ("physics=warp" in caplog.text) == is_told
