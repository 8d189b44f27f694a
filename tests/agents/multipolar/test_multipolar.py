import json
import shutil

import gymnasium
import numpy as np
import pandas as pd
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

import hrleval
from hrleval import checkpoints
from hrleval.agents.multipolar import Multipolar
from hrleval.agents.multipolar.config import Embedded, MultipolarDesign
from hrleval.agents.multipolar.networks import ActionVectors, MultipolarActor, unflattened
from hrleval.agents.multipolar.sources import Sources, pack
from hrleval.agents.multipolar.train.adapters import RunningMoments
from hrleval.agents.sb3 import Sb3
from hrleval.commands.transfer import Transfer
from hrleval.envs.external import Gym
from hrleval.errors import UserError
from hrleval.loggers import NoLogger
from hrleval.perturbations.dynamics import Dynamics
from hrleval.protocols import AgentContext, Episode
from hrleval.workflows.transfer import returns_so_far
from tests.agents.sb3.models import normalised

T = "agent.training"
TINY = f"{T}.ppo.steps=128 {T}.ppo.horizon=4 {T}.sac.steps=24 {T}.sac.warmup=16 {T}.reports=2"
TRAIN = f"command=train agent=multipolar logger=none threads=1 {TINY} {T}.validation_episodes=0"


def actor_with(sources=2, **changes):
    source = Embedded(name="", config={}, files={})
    shape = {"observations": 1, "actions": 2, "hidden": (4,), "sources": (source,) * sources}
    kind = {"algorithm": "ppo", "discrete": True, "normalised": False}
    ablations = {"learned_weights": True, "constant_auxiliary": False}
    actor = MultipolarActor(MultipolarDesign(**shape | kind | ablations | changes))
    actor.auxiliary.head.weight.data.zero_()
    actor.auxiliary.head.bias.data.fill_(10)
    return actor


def test_the_policy_matches_a_hand_calculation():
    actor, inputs = actor_with(), torch.tensor([[7.0, 1, 0, 0, 1]])
    assert actor(inputs).tolist() == [[10.5, 10.5]]
    actor.weights.data = torch.tensor([[2.0, 3], [5, -8]])
    assert actor(inputs).tolist() == [[10 + 2 / 2, 10 - 8 / 2]]


def test_the_ablations_freeze_the_weights_and_drop_the_network():
    assert not actor_with(learned_weights=False).weights.requires_grad
    assert actor_with(constant_auxiliary=True)(torch.tensor([[7.0, 1, 0, 1, 0]])).tolist() == [
        [1, 0]
    ]


def test_sacs_spread_comes_from_the_network_and_not_from_the_sources():
    actor = actor_with(1, algorithm="sac", discrete=False)
    assert actor(torch.tensor([[7.0, 0.5, -1]])).tolist() == [[10.5, 9, 10, 10]]


def test_actions_are_one_hot_or_scaled_to_their_bounds():
    choice, torque = (
        ActionVectors(spaces.Discrete(3, start=1)),
        ActionVectors(spaces.Box(0, 4, (1,))),
    )
    assert choice.encode(np.array([3, 1])).tolist() == [[0, 0, 1], [1, 0, 0]]
    assert choice.decode(np.array([2])).tolist() == [3]
    assert torque.encode(np.array([[3.0], [9.0]])).tolist() == [[0.5], [1]]
    assert torque.decode(np.array([[0.5], [-7.0]])).tolist() == [[3], [0]]


def test_running_moments_match_numpys():
    rows, moments = np.random.default_rng(0).normal(5, 3, (50, 2)), RunningMoments(2)
    for part in np.split(rows, [1, 20]):
        moments.add(part)
    np.testing.assert_allclose([moments.mean, moments.std], [rows.mean(0), rows.std(0)])


@pytest.fixture
def sb3_source(tmp_path):
    env = normalised(make_vec_env("Pendulum-v1"))
    model = PPO("MlpPolicy", env, seed=0, device="cpu")
    model.policy.action_net.weight.data *= 100
    (folder := tmp_path / "my source é").mkdir()
    model.save(folder / "model.zip")
    env.save(folder / "vecnormalize.pkl")
    return folder / "model.zip", lambda raw: model.predict(
        env.normalize_obs(raw), deterministic=True
    )[0]


def test_an_embedded_source_keeps_its_own_normaliser_and_needs_no_file(sb3_source):
    path, predict = sb3_source
    packed = pack([Sb3(checkpoint=path, deterministic=False)], "Pendulum-v1")
    shutil.rmtree(path.parent)
    env, slots = gymnasium.make("Pendulum-v1"), np.arange(3)
    sources = Sources(packed, AgentContext("", env.observation_space, env.action_space, 3))
    sources.reset(slots, [Episode(i, i) for i in range(3)])
    raw = np.float32([[1, 0, 0.5], [0, 1, -3], [-1, 0, 7]])
    np.testing.assert_allclose(sources.advice(slots, raw), predict(raw) / 2, atol=1e-5)


@pytest.mark.parametrize("algorithm", ["sac", "ppo"])
def test_continuous_actions_train_over_an_sb3_file_and_the_report_has_the_weights(
    cli, tmp_path, sb3_source, algorithm
):
    sources = f"agent.sources=[{sb3_source[0]}, {sb3_source[0]}]"
    line = f"{TRAIN} env.id=Pendulum-v1 {T}.algorithm={algorithm} hydra.run.dir=trained"
    assert cli(line, sources)[0] == 0
    play = "agent.checkpoint=trained/multipolar.safetensors logger=none episodes=4 max_steps=5"
    assert cli(f"{play} agent.deterministic=true,false hydra.run.dir=runs -m")[0] == 0
    table = pd.read_csv(tmp_path / "runs/report/tables/source_weights.csv")
    learnt = checkpoints.read_tensors(tmp_path / "trained/multipolar.safetensors")["actor.weights"]
    assert table["action 0"][:2].tolist() == pytest.approx(learnt[:, 0].tolist())
    assert (learnt != 1).all()


def test_sac_leaves_fixed_weights_as_they_are(cli, tmp_path, sb3_source):
    line = f"{TRAIN} env.id=Pendulum-v1 agent.weights=fixed hydra.run.dir=trained"
    assert cli(line, f"agent.sources=[{sb3_source[0]}]")[0] == 0
    tensors = checkpoints.read_tensors(tmp_path / "trained/multipolar.safetensors")
    assert tensors["actor.weights"].tolist() == [[1]]


def test_a_checkpoint_brings_back_the_dynamics_that_it_was_trained_with(cli, tmp_path):
    cli(f"{TRAIN} env.id=CartPole-v1 env.dynamics.length=2 hydra.run.dir=trained")
    path = tmp_path / "trained/multipolar.safetensors"

    def lengths(env=None, **more):
        return hrleval.evaluate(path, env, episodes=8, **more).episodes["length"].tolist()

    nominal = Gym(id="CartPole-v1", dynamics={})
    long_pole = lengths(nominal, perturbation=Dynamics(set={"length": 2}))
    assert lengths() == lengths("CartPole-v1") == long_pole != lengths(nominal)
    assert lengths(perturbation=Dynamics(scale={"length": 0.25})) == lengths(nominal)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"files": {"checkpoint": "../../escaped"}}, "is damaged"),
        ({"config": {"_target_": "os.system"}}, "trust=true"),
        ({"config": {"_target_": "hrleval.envs.external.Gym"}}, "not an agent"),
    ],
)
def test_a_hostile_source_is_refused(change, message):
    shipped = checkpoints.shipped("multipolar", "Acrobot-v1")
    [source], tensors = pack([Multipolar(checkpoint=shipped)], "Acrobot-v1")
    env = gymnasium.make("Acrobot-v1")
    context = AgentContext("", env.observation_space, env.action_space, 1)
    with pytest.raises(UserError, match=message):
        Sources(((Embedded(**vars(source) | change),), tensors), context)


def test_the_shipped_agent_swings_up_at_any_batch_size(cli, tmp_path):
    assert cli("agent=multipolar env=gym env.id=Acrobot-v1 logger=none hydra.run.dir=run")[0] == 0
    assert json.loads((tmp_path / "run/summary.json").read_text())["return_mean"] > -110
    alone = hrleval.evaluate(Multipolar(), "Acrobot-v1", episodes=3, num_envs=1).episodes
    assert (
        alone["return"].tolist()
        == pd.read_csv(tmp_path / "run/episodes.csv")["return"][:3].tolist()
    )


def test_another_environment_is_refused_with_both_shapes(cli):
    shipped = checkpoints.shipped("multipolar", "Acrobot-v1")
    code, _, error = cli(f"agent.checkpoint={shipped} env.id=CartPole-v1")
    assert code == 1
    assert "6 observations and 3 discrete actions, but CartPole-v1 has 4" in error


def test_the_first_instance_is_the_originals():
    ends = [(0.3, 1.3)] * 2 + [(0.5, 1.5)] * 2 + [(0.05, 0.95)] * 2 + [(0.25, 1.5)]
    ranges = dict(zip("abcdefg", ends, strict=True))
    study = Transfer(agent=Multipolar(), env=Gym(), logger=NoLogger(), ranges=ranges)
    assert [*next(study.drawn_instances()).values()] == [0.84, 1.01, 1.10, 1.04, 0.43, 0.63, 0.79]


def test_the_studys_metric_weighs_every_finished_episode_alike(tmp_path):
    points = ["env_steps,name,value", "10,m/episodes,0", "20,m/episodes,1", "30,m/episodes,4"]
    points += ["20,m/task_return,-500", "30,m/task_return,-100"]
    (tmp_path / "curves.csv").write_text("\n".join(points))
    np.testing.assert_array_equal(returns_so_far(tmp_path / "curves.csv"), [np.nan, -500, -180])


def test_a_study_trains_sources_elsewhere_and_can_be_extended(cli, tmp_path):
    line = (
        f"experiment=multipolar_cartpole instances=2 k=[0,2] source_sets=1 {TINY} {T}.ppo.epochs=1"
    )
    assert cli(f"{line} repeats=1 hydra.run.dir=study")[0] == 0
    first = (tmp_path / "study/instance0-k2-seed1000/multipolar.safetensors").stat().st_mtime_ns
    assert cli(f"{line} repeats=2 hydra.run.dir=study resume=true")[0] == 0
    assert (
        tmp_path / "study/instance0-k2-seed1000/multipolar.safetensors"
    ).stat().st_mtime_ns == first
    assert pd.read_csv(tmp_path / "study/transfer.csv")["runs"][:2].tolist() == [4, 4]

    def dynamics(pattern):
        manifests = (
            json.loads(p.read_text()) for p in tmp_path.glob(f"study/{pattern}/manifest.json")
        )
        return {str(manifest["config"]["env"]["dynamics"]) for manifest in manifests}

    assert len(dynamics("source*")) == len(dynamics("instance*") - dynamics("source*")) == 2


def test_a_training_sweep_evaluates_agents_that_have_sources(cli, tmp_path):
    source = checkpoints.shipped("multipolar", "Acrobot-v1")
    line = f"{TRAIN} env.id=Acrobot-v1 agent.sources=[{source}] agent.weights=learned,fixed -m"
    scoring = "evaluation.episodes=2 evaluation.max_steps=3 evaluation.points=0"
    code, _, error = cli(f"{line} {scoring} hydra.run.dir=runs")
    assert code == 0, error
    ranking = pd.read_csv(tmp_path / "runs/report/tables/ranking.csv")
    assert set(ranking["contender"]) == {"multipolar_k1", "multipolar_k1_fixed"}


def test_each_part_of_an_observation_gets_its_own_scale():
    batch = {"speed": np.zeros((1, 1, 2), np.uint8), "gear": np.zeros(1, int)}
    scale = unflattened(np.array([0.5, 1.5, 2.5]), batch)
    assert (scale["gear"].tolist(), scale["speed"].tolist()) == (0.5, [[1.5, 2.5]])
