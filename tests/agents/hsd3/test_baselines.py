import dataclasses
import json
import re

import numpy as np
import pandas as pd
import pytest
import torch

import hrleval
from hrleval import UserError, checkpoints
from hrleval.agents.hsd3 import Hsd3, HsdBandit, Sd, goal_space, subsets
from hrleval.agents.hsd3.config import Shaping
from hrleval.agents.hsd3.train import prepare
from hrleval.agents.recognise import reader_of
from hrleval.agents.sac import Sac
from hrleval.envs.bipedal import Bipedal
from hrleval.protocols import AgentContext, EnvContext, Episode
from hrleval.settings import from_config
from hrleval.training import curves
from tests.agents.hsd3 import originals

SUBSETS = subsets.parse("0#1#2#3+4#5+6", goal_space.walker())
SLOT = np.zeros(1, int)
_HIGH = "agent.training.high_level"
TINY = (
    f"command=train logger=none threads=1 agent.skill=walker agent.training.reports=2 "
    f"{_HIGH}.hidden=[8] {_HIGH}.validation_episodes=1 hydra.run.dir=trained "
    f"{_HIGH}.ppo={{steps:32,num_envs:4,horizon:4}} "
    f"{_HIGH}.sac={{steps:160,num_envs:4,warmup:120,batch_size:4,replay_size:160}}"
)


class Pickled:
    """Stands for the original's bandit. Were it unpickled, it would fail the test."""

    def __init__(self, **state):
        vars(self).update(state)

    def __setstate__(self, state):
        pytest.fail("the pickle was run")


def original_file(folder, arms, bandit):
    weights = originals.gaussian("hi.pi_subgoal", 64, 7 * arms) | originals.gaussian("lo.pi", 73, 6)
    torch.save({"_model": weights, "_bandit_d": bandit}, folder / "checkpoint.pt")
    sidecar = {"cperf": dict.fromkeys(SUBSETS, 1), "task_map": {i: i for i in range(7)}}
    (folder / "checkpoint-lo_abs.json").write_text(json.dumps(sidecar))
    return folder / "checkpoint.pt", weights


def first_decision(settings):
    world = Bipedal().build(EnvContext(1))
    agent = settings.build(AgentContext("", world.observation_space, world.action_space, 1))
    agent.reset(SLOT, [Episode(0, 0)])
    observation = world.reset(SLOT, [Episode(0, 0)])
    subset, goal = agent.decide(SLOT, observation)
    seen = [*observation["next_hurdle"][0], *observation["observation"][0], 0]
    return agent.options[subset[0]], goal[0], seen


def test_the_originals_sd_steers_every_feature(tmp_path):
    path, weights = original_file(tmp_path, 1, Pickled(q=torch.ones(1), n=torch.ones(1)))
    subset, goal, seen = first_decision(Sd(checkpoint=path))
    assert subset == "0+1+2+3+4+5+6"
    assert goal == pytest.approx(originals.mean_action(weights, "hi.pi_subgoal", seen), abs=1e-5)
    with pytest.raises(UserError, match="is for agent=sd, not agent=hsd3"):
        first_decision(Hsd3(checkpoint=path))


@pytest.mark.parametrize("deterministic", [True, False])
def test_the_originals_bandit_plays_its_best_arm(tmp_path, deterministic):
    played = torch.eye(31)[[2, 7, 7, 7]]  # Arm 2 has the higher mean, but 5/2 is below 12/4.
    returns = played * torch.tensor([[5.0], [4], [4], [4]])
    bandit = Pickled(q=torch.zeros(31), rbuf=returns, abuf=played, beta=np.float64(5))
    path, weights = original_file(tmp_path, 31, bandit)
    subset, goal, seen = first_decision(HsdBandit(checkpoint=path, deterministic=deterministic))
    head = originals.mean_action(weights, "hi.pi_subgoal", seen).reshape(31, 7)[7]
    assert subset == "0,3+4"
    assert np.allclose(goal, head * [1, 0, 0, 1, 1, 0, 0], atol=1e-5) == deterministic


def test_a_call_in_an_archive_is_not_made(tmp_path):
    class Payload:
        def __reduce__(self):
            return open, (str(tmp_path / "marker"), "w")

    with pytest.raises(UserError, match="not an agent or skill"):
        first_decision(Sd(checkpoint=original_file(tmp_path, 1, Payload())[0]))
    assert not (tmp_path / "marker").exists()


@pytest.mark.parametrize(
    ("method", "learner", "options"),
    [("hsd3", "sac", 31), ("sd", "ppo", 1), ("hsd_bandit", "ppo", 31), ("hsd_bandit", "sac", 31)],
)
def test_each_method_resumes_and_gives_a_checkpoint_under_its_own_name(
    cli, tmp_path, monkeypatch, method, learner, options
):
    def log(self, stage, step, figures):
        steps.append(step)
        if len(steps) == 2:
            raise KeyboardInterrupt

    steps, line = [], f"{TINY} agent={method} {_HIGH}.learner={learner}"
    monkeypatch.setattr(curves.Curves, "log", log)
    assert (cli(line)[0], cli(f"{line} resume=true")[0]) == (130, 0)
    assert steps == [4_000_080, 4_000_160, 4_000_160]

    path = tmp_path / f"trained/{method}.safetensors"
    result = hrleval.evaluate(reader_of(path), "walker", episodes=2, max_steps=20, progress=False)
    assert result.manifest.config["method"] == method
    shares = result.summary["option_use"].values()
    assert len(shares) == options
    assert method == "hsd3" or max(shares) == 1


def test_sd_takes_one_subset():
    with pytest.raises(UserError, match="gives 3; join its features"):
        Sd(skill="walker", subsets="0#1").check_trainable(Bipedal())


@pytest.mark.parametrize(("given", "expected"), [(None, 1), (3, 3)])
def test_over_any_skill_pole_balance_decides_at_every_step_unless_told(given, expected):
    start, _ = prepare(Hsd3(skill="walker", interval=given), Bipedal(task="pole_balance"))
    assert start.wiring.interval == expected


@pytest.mark.parametrize(
    ("line", "command"),
    [
        ("env=humanoid env.task=gaps", "agent=hsd3 env=humanoid env.task=gaps"),
        ("agent=sd env.task=limbo", "agent=sd env=walker env.task=limbo agent.skill=walker"),
        ("agent=sac env.id=Pendulum-v1", "agent=sac env=gym env.id=Pendulum-v1"),
        ("agent=unreal env=vizdoom env.task=basic", "agent=unreal env=vizdoom env.task=basic"),
        ("agent=meta_dt env=ant_dir", "agent=meta_dt env=ant_dir"),
    ],
)
def test_with_no_checkpoint_the_error_gives_the_command_that_trains_one(cli, line, command):
    assert cli(line)[2].strip().endswith(f"hrleval command=train {command}")


def test_a_preset_gives_way_to_what_is_set():
    training = Hsd3(training={"preset": "paper", "high_level": {"sac": {"steps": 7}}}).training
    sac = training.high_level.sac
    assert (sac.steps, sac.critic_learning_rate, sac.initial_temperature) == (7, 1e-4, 1)
    assert training.skill.hidden == (1024,) * 4
    with pytest.raises(UserError, match="did you mean 'paper'"):
        from_config({"_target_": "hrleval.agents.hsd3.Sd", "training": {"preset": "papr"}})


@pytest.mark.parametrize("kind", [Hsd3, Sd, HsdBandit, Sac])
@pytest.mark.parametrize(("preset", "per_update"), [("paper", 1), ("paper_humanoid", 10)])
def test_the_papers_presets_update_as_often_as_the_original(kind, preset, per_update):
    training = kind(training={"preset": preset}).training
    sac = getattr(training, "high_level", training).sac
    assert (sac.updates, sac.num_envs * sac.update_interval) == (50, 50 * per_update)


def test_the_papers_preset_trains_both_stages(cli, tmp_path):
    brief = "{steps:120,warmup:100,updates:1,update_interval:1,batch_size:4,replay_size:120}"
    stages = [f"agent.training.{s}={{hidden:[8,8],sac:{brief}}}" for s in ("skill", "high_level")]
    line = f"command=train logger=none threads=1 {_HIGH}.validation_episodes=1 hydra.run.dir=run"
    assert cli(line, *stages, "agent.training.preset=paper", "agent.training.reports=1")[0] == 0
    networks = checkpoints.read_header(tmp_path / "run/hsd3.safetensors").architecture["networks"]
    assert {(n["skip"], n["selection"]) for n in networks.values()} == {(True, None)}
    logged = pd.read_csv(tmp_path / "run/curves.csv")["name"].tolist()
    assert {"skill/critic_loss", "high_level/subset_temperature"} <= {*logged}


def test_the_shipped_methods_are_compared_by_one_command(cli, tmp_path):
    line = "agent=hsd3,sd,sac env=walker episodes=4 max_steps=200 logger=none hydra.sweep.dir=sweep"
    code, output, _ = cli(f"{line} -m")
    assert code == 0
    returns = pd.read_csv(tmp_path / "sweep/report/tables/ranking.csv", index_col="contender")
    assert (returns["return"][["hsd3", "sd", "sac"]] >= 1).all()  # No baseline merely stands still.
    said = " ".join(output.split())
    assert said.count("unequal pre-training of a skill") == 2
    assert not re.search("unequal training|different training|different learners", said)


def test_the_shipped_methods_had_the_same_reward_steps_and_updates():
    def terms(method):
        header = checkpoints.read_header(checkpoints.shipped(method, "WalkerHurdles"))
        task = header.training.get("high_level", header.training)
        reward = [task[field.name] for field in dataclasses.fields(Shaping)]
        work = [task["sac"][key] for key in ("num_envs", "updates", "batch_size")]
        return header.train_step, task.get("learner", "sac"), reward, work

    assert terms("hsd3") == terms("sd") == terms("hsd_bandit") == terms("sac")
    assert terms("hsd3")[1] == "sac"
