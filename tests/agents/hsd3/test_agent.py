import gzip
import json
import pickle
import shutil

import numpy as np
import pytest
import torch
from gymnasium import spaces

import hrleval
from hrleval import UserError, checkpoints
from hrleval.agents.hsd3 import Hsd3
from hrleval.envs.bipedal import Bipedal
from hrleval.perturbations.noise import ActionNoise, ObservationNoise
from hrleval.protocols import AgentContext, Episode
from tests.toys import Countdown

SHIPPED = checkpoints.PRETRAINED / "hsd3-WalkerHurdles.safetensors"
KEYS = {"next_hurdle": "task_obs", "observation": "robot_obs", "goal_features": "goal_features"}


def play(agent, env=None, **settings):
    settings = {"episodes": 2, "max_steps": 10, "progress": False} | settings
    return hrleval.evaluate(agent, env or Bipedal(), **settings)


@pytest.mark.parametrize("robot", ["Walker", "HumanoidPC"])
def test_the_originals_files_replay_its_trace(reference, robot):
    folder = reference(f"hsd3/{robot}")
    trace = json.loads(gzip.decompress((folder / "trace.json.gz").read_bytes()))
    steps = list(zip(*(env["steps"] for env in trace["envs"]), strict=True))

    def column(step, name):
        return np.array([env[name] for env in step], np.float32)

    def box(name):
        return spaces.Box(-1, 1, column(steps[0], name).shape[1:])

    observed = spaces.Dict({key: box(name) for key, name in KEYS.items()})
    settings = Hsd3(checkpoint=folder / "checkpoint.pt", skill=folder / "checkpoint-lo.pt")
    agent, slots = settings.build(AgentContext("", observed, box("action"), 3)), np.arange(3)
    assert list(agent.options) == trace["subsets"]
    for step in steps:
        starting = slots[column(step, "episode_step") == 0]
        agent.reset(starting, [Episode(0, 0)] * len(starting))
        action = agent.act(slots, {key: column(step, name) for key, name in KEYS.items()})
        seen = agent.diagnostics(slots)

        np.testing.assert_allclose(action, column(step, "action"), atol=1e-4)
        assert seen["option"].tolist() == column(step, "subset").tolist()
        assert seen["decided"].tolist() == (column(step, "episode_step") % 5 == 0).tolist()
        assert np.isfinite(seen["goal"]).tolist() == (column(step, "task") > 0).tolist()


def test_the_originals_checkpoint_finds_its_sidecar_or_asks_for_the_subsets(reference, tmp_path):
    beside = reference("hsd3/Walker/checkpoint.pt")
    alone = shutil.copy(beside, tmp_path)
    with pytest.raises(UserError, match="do not list their subsets"):
        play(Hsd3(checkpoint=alone))
    spelt_out = play(Hsd3(checkpoint=alone, subsets="0#1#2#3+4#5+6"))
    assert spelt_out.episodes.equals(play(Hsd3(checkpoint=beside)).episodes)


def test_the_shipped_agent_clears_hurdles():
    result = play(Hsd3(), episodes=50, max_steps=None)
    assert result.summary["return_mean"] >= 12
    assert sum(result.summary["option_use"].values()) == pytest.approx(1)


def test_the_longer_trained_agent_also_seldom_falls():
    result = play(Hsd3(checkpoint="hsd3-WalkerHurdles-long"), episodes=50, max_steps=None)
    assert result.summary["return_mean"] >= 12
    assert result.summary["fell_over_rate"] <= 0.25


def test_the_shipped_agent_scores_in_most_episodes_of_goal_wall():
    result = hrleval.evaluate("hsd3", Bipedal(task="goal_wall"), episodes=30, progress=False)
    assert result.summary["return_mean"] >= 0.5


@pytest.mark.parametrize(("num_envs", "threads"), [(1, 1), (3, 2), (17, 1)])
def test_sampled_noisy_rows_do_not_depend_on_the_batch(num_envs, threads):
    def rows(**how):
        noise = {"perturbation": ObservationNoise(std=0.05), "also": {"a": ActionNoise(std=0.3)}}
        return play(Hsd3(deterministic=False), episodes=18, max_steps=120, **noise, **how).episodes

    assert rows(num_envs=num_envs, threads=threads).equals(rows(num_envs=18, threads=2))


def test_on_the_goals_task_the_skill_acts_alone_wherever_it_comes_from():
    agents = Hsd3(), Hsd3(skill=SHIPPED), Hsd3(checkpoint=SHIPPED)
    first, *others = (play(agent, Bipedal(task="goals")).episodes for agent in agents)
    assert first["subset"].tolist() == ["0", "1"]
    assert all(first.equals(other) for other in others)


def test_sampling_differs_from_the_likeliest_choice():
    likeliest, sampled = (play(Hsd3(deterministic=d), max_steps=200) for d in (True, False))
    assert not likeliest.episodes.equals(sampled.episodes)
    assert sampled.manifest.config["agent"]["deterministic"] is False


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "does not exist"),
        (lambda whole: b"", "is empty"),
        (lambda whole: whole[:5000], "cut short"),
        (lambda whole: b"not weights at all", "neither hrleval's nor"),
        (lambda whole: whole.replace(b'format\\": 1', b'format\\": 9'), "newer format 9"),
        (lambda whole: whole.replace(b'\\"hsd3\\"', b'\\"abcd\\"'), "is for agent=abcd"),
        (lambda whole: whole.replace(b"skill.head.bias", b"skill.head.gone"), "'head.bias'"),
    ],
)
def test_a_bad_checkpoint_is_refused_by_its_cause(tmp_path, content, message):
    path = tmp_path / "agent.safetensors"
    if content:
        path.write_bytes(content(SHIPPED.read_bytes()))
    with pytest.raises(UserError, match=message):
        play(Hsd3(checkpoint=path))


def test_another_methods_torch_file_is_refused(tmp_path):
    torch.save(torch.nn.Linear(2, 2).state_dict(), tmp_path / "other.pt")
    with pytest.raises(UserError, match="not an agent or skill"):
        play(Hsd3(checkpoint=tmp_path / "other.pt"))


def test_loading_runs_no_code(tmp_path):
    class Payload:
        def __reduce__(self):
            return open, (str(tmp_path / "marker"), "w")

    (tmp_path / "agent.pt").write_bytes(pickle.dumps({"_model": Payload()}, protocol=2))
    with pytest.raises(UserError):
        play(Hsd3(checkpoint=tmp_path / "agent.pt"))
    assert not (tmp_path / "marker").exists()


def test_subsets_cannot_relabel_a_trained_agents_heads():
    assert play(Hsd3(subsets="0#1#2#3+4#5+6")).episodes.equals(play(Hsd3()).episodes)
    with pytest.raises(UserError, match="in another order"):
        play(Hsd3(subsets="1#0#2#3+4#5+6"))


@pytest.mark.parametrize(
    ("agent", "env", "message"),
    [
        (Hsd3(), Bipedal(task="flat"), "no hsd3 checkpoint ships for WalkerFlat"),
        (Hsd3(checkpoint=SHIPPED), Bipedal(task="flat"), r"\(64, 31\).*needs \(61, 31\)"),
        (Hsd3(checkpoint=SHIPPED), Countdown(), r"7 'goal_features'.*observes {'observation': 1}"),
        (Hsd3(rank_max=1), Bipedal(), "with 5 subsets"),
    ],
)
def test_a_bad_pairing_shows_both_sizes(agent, env, message):
    with pytest.raises(UserError, match=message):
        play(agent, env)
