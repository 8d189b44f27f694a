import numpy as np
import pytest
import torch

import hrleval
from hrleval import UserError, checkpoints
from hrleval.agents.sac import Sac
from hrleval.envs.bipedal import Bipedal
from hrleval.envs.external import Gym
from hrleval.protocols import AgentContext, EnvContext, Episode
from tests.agents.hsd3 import originals

PUCK = "tests.agents.hsd3.puck:Puck-v0"
SLOT = np.zeros(1, int)


def test_it_learns_a_gymnasium_task_whose_actions_have_other_bounds(cli, tmp_path):
    sac = "steps:4000,num_envs:16,warmup:200,updates:2,batch_size:64,replay_size:4000"
    training = f"hidden:[32],reports:1,sac:{{{sac},learning_rate:0.01,discount:0.8}}"
    line = f"command=train agent=sac env.id={PUCK} env.workers=0 logger=none threads=1"
    assert cli(f"{line} agent.training={{{training}}} hydra.run.dir=run")[0] == 0
    result = hrleval.evaluate(
        Sac(checkpoint=tmp_path / "run/sac.safetensors"), Gym(id=PUCK, workers=0)
    )
    assert result.summary["return_mean"] > -6  # Standing still scores -15.
    assert result.manifest.config["train_step"] == 4000


def test_discrete_actions_are_refused():
    with pytest.raises(UserError, match=r"continuous actions.*Discrete\(2\)"):
        Sac().check_trainable(Gym(id="CartPole-v1"))


def test_the_originals_file_reads_the_pole_before_the_robot(tmp_path):
    weights = originals.gaussian("pi", 62, 6, trunk=0)
    torch.save({"_model": weights}, tmp_path / "checkpoint.pt")
    world = Bipedal(task="pole_balance").build(EnvContext(1))
    context = AgentContext("", world.observation_space, world.action_space, 1)
    observation = world.reset(SLOT, [Episode(0, 0)])
    action = Sac(checkpoint=tmp_path / "checkpoint.pt").build(context).act(SLOT, observation)
    seen = [*observation["pole"][0], *observation["observation"][0]]
    assert action[0] == pytest.approx(originals.mean_action(weights, "pi", seen, 0), abs=1e-5)


def test_sampled_rows_do_not_depend_on_the_batch():
    def rows(num_envs):
        agent = Sac(deterministic=False)
        return hrleval.evaluate(agent, "walker", episodes=5, max_steps=150, num_envs=num_envs)

    assert rows(2).episodes.equals(rows(5).episodes)


def test_another_task_is_refused():
    shipped = checkpoints.shipped("sac", "WalkerHurdles")
    with pytest.raises(UserError, match=r"from next_hurdle, observation.*'next_bar': 3"):
        hrleval.evaluate(Sac(checkpoint=shipped), Bipedal(task="limbo"))


def test_a_header_that_claims_other_sizes_is_refused(tmp_path):
    whole = checkpoints.shipped("sac", "WalkerHurdles").read_bytes()
    (tmp_path / "sac.safetensors").write_bytes(whole.replace(b"[128, 128]", b"[99999999]"))
    with pytest.raises(UserError, match=r"not a whole SAC agent.*99999999"):
        hrleval.evaluate(Sac(checkpoint=tmp_path / "sac.safetensors"), "walker")
