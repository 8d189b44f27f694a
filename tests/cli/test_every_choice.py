"""Every file of conf/ is composed and run, for a few steps."""

import re
from pathlib import Path

import pytest

from hrleval.settings import choices
from tests.envs.robot import pup
from tests.samples import sb3_zip

BRIEF = "episodes=2 max_steps=3 threads=1 logger=none"
TRAINED = Path(__file__).parents[1] / "fixtures" / "libraries"
ON_HOPPER = f"env.id=Hopper-v5 agent.checkpoint={TRAINED}"
NEEDS = {
    "agent=brax": f"{ON_HOPPER}/brax_sac/checkpoints/000000000096",
    "agent=cleanrl": f"agent.checkpoint={next(TRAINED.glob('cleanrl_dqn/runs/*/*'))}",
    "agent=rsl_rl": f"{ON_HOPPER}/rsl_rl_6_mlp/model_2.pt",
    "agent=skrl": f"{ON_HOPPER}/skrl_2_ppo/checkpoints/agent_48.pt",
    "agent=sb3": "agent.checkpoint=ppo.zip env.id=CartPole-v1",
    "agent=external": "agent.policy._target_=tests.cli.test_every_choice.lean env.id=CartPole-v1",
    "agent=multipolar": "env.id=Acrobot-v1",
    "env=gym": "env.id=CartPole-v1",
    "env=ogbench": "env.id=pointmaze-medium-navigate-v0",
    "env=robot": f"env.file={pup.FILE}",
    "perturbation=latency": pup.COMMAND_LINE,
    "experiment=robot_report": f"{pup.COMMAND_LINE} video=0 repeats=1 stress.resolution=1",
    "perturbation=dynamics": "perturbation.scale.mass=2",
    "perturbation=option_forbid": "perturbation.options=[1]",
    "perturbation=option_force": "perturbation.options=[1]",
    "experiment=sb3_zoo": "checkpoints=ppo.zip env.id=CartPole-v1",
    "experiment=multipolar_test": "video=0 perturbation.std=0.3 also.action.p=0.3",
    "experiment=multipolar_acrobot_agent": "agent.sources=[]",
    "experiment=hsd3_breaking_points": "stress.resolution=1",
}
INTERRUPTED = 130

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("checks_only")]


def lean(observation):
    return observation[:, 2] > 0


def every(*groups):
    # CARLA needs a server; its own tests play it against a stand-in. Each command has its tests.
    names = [f"{group}={name}" for group in groups for name in choices(group)]
    return [name for name in names if name != "env=carla"]


def run(cli, choice, before="", after=""):
    needs = NEEDS.get(choice, "")
    if "ppo.zip" in needs:
        sb3_zip("ppo.zip", "CartPole-v1", 0)
    code, _, error = cli(f"{before} {choice} {needs} {after} hydra.run.dir=out")
    if "extra: " in error:
        pytest.skip(error)
    return code, error


@pytest.mark.parametrize("choice", every("agent", "env", "perturbation", "logger"))
def test_a_part_plays(cli, choice):
    partner = "agent=random" if choice.startswith("env") else ""
    code, error = run(cli, choice, f"{BRIEF} {partner}")
    assert code == 0, error
    assert len(Path("out/episodes.csv").read_text().splitlines()) == 3


@pytest.mark.parametrize("choice", every("experiment"))
def test_an_experiment_runs(cli, choice):
    config = cli(f"{choice} --cfg job")[1]
    trains = re.search(r"_target_: hrleval\.commands\.(train|transfer)", config)
    code, error = run(cli, choice, after="" if trains else BRIEF)
    assert code == (INTERRUPTED if trains else 0), error
    assert trains or any(Path("out").rglob("episodes.csv"))
