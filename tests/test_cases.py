"""Other people's ordinary inputs that once gave a wrong number, from the command line."""

import json
import shutil
import sys
from pathlib import Path

import gymnasium
import pytest

POLICY = "agent=external agent.policy._target_=cases"


@pytest.fixture
def run(cli, outside, tmp_path, monkeypatch):
    """Runs a command beside the inputs. Their module and their ids are forgotten afterwards."""
    for file in outside("cases").glob("*.*"):
        shutil.copyfile(file, tmp_path / file.name)
    monkeypatch.syspath_prepend(tmp_path)
    known = set(gymnasium.registry)
    yield lambda line: cli(f"{line} logger=none hydra.run.dir=run hydra.sweep.dir=run")
    sys.modules.pop("cases", None)
    for env_id in gymnasium.registry.keys() - known:
        del gymnasium.registry[env_id]


@pytest.mark.parametrize(
    ("line", "mean"),
    [
        (f"{POLICY}.homing env.id=cases:SharedWorld-v0", -0.74),
        (f"{POLICY}.Balance agent.batched=false env.id=CartPole-v1 episodes=20", 500),
        ("agent=random env.make=cases:training_env", -1191),
        ("agent=random env.id=cases:Rare-v0 precision=1 episodes=20000 seed=1", 495.2),
    ],
)
def test_the_mean_is_the_true_one(run, line, mean):
    assert run(line)[0] == 0
    summary = json.loads(Path("run/summary.json").read_text())
    assert summary["return_mean"] == pytest.approx(mean, rel=0.002, abs=0.005)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("agent.checkpoint=sampling.onnx env.id=Pendulum-v1", "RandomNormalLike"),
        (f"{POLICY}.mean_and_action env.id=Pendulum-v1", "agent.output"),
        ("agent.checkpoint=sac_actor.onnx env.id=Pendulum-v1", "agent.rescale=true"),
        ("agent=random env.id=cases:Flags-v0 episodes=3", "must be true or false"),
        ("agent=random env.id=cases:Shrinks-v0 episodes=200", "ended in an error: 10"),
        ("agent=random env.id=cases:Exits-v0", "ended in an error: 13"),
        ("agent.checkpoint=rsl_rl_model.pt env.id=Hopper-v5", "the rsl_rl checkpoint"),
    ],
)
def test_nothing_is_guessed_or_passed_over(run, line, message):
    code, _, errors = run(line)
    assert code == 1
    assert message in errors


@pytest.mark.parametrize(
    ("line", "verdict"),
    [
        (
            "agent.checkpoint=good_ppo.zip,bad_a2c.zip env.id=CartPole-v1 episodes=8",
            "checkpoint=good_ppo.zip is better than checkpoint=bad_a2c.zip",
        ),
        (
            f"{POLICY}.drive agent.policy.speed=0.5,1.0 env.id=cases:Cliff-v0",
            "policy.speed=0.5 is better than policy.speed=1",
        ),
    ],
)
def test_the_better_agent_wins(run, line, verdict):
    assert verdict in run(f"{line} -m")[1]
