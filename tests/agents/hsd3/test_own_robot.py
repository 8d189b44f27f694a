import dataclasses
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from stable_baselines3 import PPO

import hrleval
from hrleval import UserError, checkpoints
from hrleval.agents.hsd3 import Hsd3, Sd
from hrleval.agents.hsd3.goal_space import Feature, GoalSpace, ObservationView, from_file
from hrleval.agents.hsd3.over_skill import OverSkill
from hrleval.cli import main
from hrleval.envs.bipedal import Bipedal
from hrleval.envs.bipedal.batch import BipedalBatch
from hrleval.envs.external import Gym
from hrleval.nn.devices import torch_threads
from hrleval.protocols import AgentContext, EnvContext, Episode

GOALS = Path(__file__).with_name("puck.yaml")
FUNCTION = "tests.agents.hsd3.puck:sideways"
PUCK = Gym(id="tests.agents.hsd3.puck:Puck-v0", workers=0)
TRAIN = f"command=train logger=none threads=1 env.id={PUCK.id} env.workers=0"
TRAINING = {
    "reports": 1,
    "skill.hidden": [32],
    "skill.goal_steps": 10,
    "skill.top_speed": 2,
    "skill.sac": "{steps:4000,num_envs:16,warmup:200,updates:2,batch_size:64,replay_size:4000,"
    "learning_rate:0.01,discount:0.8}",
    "high_level.hidden": [32],
    "high_level.validation_episodes": 2,
    "high_level.ppo": "{steps:2560,num_envs:16,horizon:8,learning_rate:0.01,discount:0.7}",
}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("puck") / "run"
    training = [f"agent.training.{key}={value}" for key, value in TRAINING.items()]
    own = [f"agent.goal_space={GOALS}", "trust=true", f"hydra.run.dir={folder}"]
    assert main([*TRAIN.split(), *training, *own]) == 0
    return folder


def test_a_robot_from_outside_is_pretrained_trained_and_evaluated(trained):
    result = hrleval.evaluate(trained / "hsd3.safetensors", PUCK, trust=True, progress=False)
    standing_still = -20 * 0.765  # The mean distance from a square's centre.
    assert result.summary["return_mean"] > 0.6 * standing_still
    assert list(result.summary["option_use"]) == ["0", "1", "0,1"]


def test_a_function_is_run_only_when_trusted(trained, cli, tmp_path):
    with pytest.raises(UserError, match=f"{FUNCTION}.*trust=true"):
        hrleval.evaluate(trained / "hsd3.safetensors", PUCK)
    for source in (f"agent.goal_space={GOALS}", f"agent.skill={trained}/skill.safetensors"):
        assert "trust=true" in cli(f"{TRAIN} {source}")[2]
    assert not list(tmp_path.glob("outputs/*"))

    agent = Hsd3(skill=trained / "skill.safetensors")
    with pytest.raises(UserError, match=f"function=.*{FUNCTION}"):
        OverSkill(world=PUCK, agent=agent).make()
    assert OverSkill(world=PUCK, agent=agent, function=[FUNCTION]).make().action_space.shape == (5,)


def test_features_come_from_entries_keys_and_functions():
    box = spaces.Box(-9, 9, (2, 2))
    observed = spaces.Dict(body=box, task=spaces.Dict(aim=box), sensed=spaces.Box(-9, 9, (1,)))
    sources = [{}, {"index": 3}, {"key": "task.aim", "index": 1}, {"function": f"{__name__}:total"}]
    features = [Feature(name=i, low=0, high=1, **source) for i, source in enumerate(sources)]
    view = ObservationView(GoalSpace(features=features, key="sensed", robot_key="body"), observed)
    body = np.array([[[1, 2], [3, 4]]], np.float32)
    seen = view({"body": body, "task": {"aim": -body}, "sensed": np.array([[7.0]])})
    assert seen["sensed"].tolist() == [[7, 4, -2, 10]]
    assert view.sizes == {"body": 4, "task.aim": 4, "sensed": 4}


def total(observation):
    return observation["body"].sum(axis=(1, 2))


def test_a_function_of_one_observation_is_refused():
    space = GoalSpace(features=[Feature(name="x", low=0, high=1, function="numpy:sum")])
    with pytest.raises(UserError, match="a number for each"):
        ObservationView(space, spaces.Box(0, 1, (3,)))(np.zeros((2, 3)))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("- a", "should start with `features:`"),
        ("features: []", "no features"),
        ("features: [{name: x, low: 0}]", "features.0.high must be set"),
        ("features: [{name: x, low: 0, hihg: 1}]", "did you mean 'high'"),
        ("features: [{name: x, low: 0, high: 1, high: 2}]", "'high' is given twice"),
        ("features: [{name: x, low: 0, high: 1,5}]", "unknown setting '5'"),
        ("features: [{name: x, low: 0, high: 1, key: a}]", "needs an index"),
        ("features: [&x {name: x, low: 0, high: 1}, *x]", "has an alias"),
        ("features: [{name: x", "line 1"),
    ],
)
def test_a_bad_goal_space_is_refused_by_its_cause(tmp_path, text, message):
    (tmp_path / "goals.yaml").write_text(text)
    with pytest.raises(UserError, match=f"goals.yaml.*{message}"):
        from_file(tmp_path / "goals.yaml")


def test_values_are_read_as_their_fields_mean_them(tmp_path):
    text = "features:\r\n- {name: no, index: 010, low: -1e-1, high: +2, twist: yes}\r\n"
    (tmp_path / "goals.yaml").write_text(text, "utf-16")
    expected = Feature(name="no", index=10, low=-0.1, high=2, twist=True)
    assert Hsd3(goal_space=tmp_path / "goals.yaml").goal_space.features == (expected,)


def test_an_entry_beyond_the_observation_is_refused():
    space = GoalSpace(features=[Feature(name="x", low=0, high=1, index=6)])
    with pytest.raises(UserError, match=r"entry 6 of 'observation'.*'observation': 6"):
        Hsd3(goal_space=space).check_trainable(PUCK)


def test_the_levels_spaces_are_public():
    task = gymnasium.make("hrleval/WalkerHurdles-v0", goal_features=True)
    high, choice, low = Hsd3(skill="walker").spaces(task.observation_space)
    assert (high.shape, choice["subset"].n, choice["goal"].shape) == ((64,), 31, (7,))
    assert low.shape == (73,)


@pytest.mark.filterwarnings("ignore:.*infinity")
def test_a_task_over_its_skill_is_a_gymnasium_environment_that_sb3_trains_on():
    task = OverSkill(world=Bipedal(), agent=Sd(skill="walker"))
    check_env(task.make().unwrapped, skip_render_check=True)
    assert task.make_vec(3).reset(seed=0)[0].shape == (3, 64)
    with torch_threads(1):
        model = PPO("MlpPolicy", task.make(), n_steps=16, batch_size=16, seed=0).learn(32)
    result = hrleval.evaluate(model, task, episodes=2, max_steps=3, progress=False)
    assert (model.action_space.shape, result.summary["steps"]) == ((7,), 6)


def test_a_simulator_that_fails_within_a_decision_is_left_alone(monkeypatch):
    def failing(self, slots, action):
        stepped.append(slots.tolist())
        fault = {"errors": {0: "crash", 2: "crash"}, "bystanders": {2}} if len(stepped) == 2 else {}
        return dataclasses.replace(step(self, slots, action), **fault)

    step, stepped, slots = BipedalBatch.step, [], np.arange(3)
    monkeypatch.setattr(BipedalBatch, "step", failing)
    env = OverSkill(world=Bipedal(), agent=Sd(skill="walker")).build(EnvContext(3, threads=1))
    env.reset(slots, [Episode(i, i) for i in range(3)])
    decision = env.step(slots, np.zeros((3, 7)))
    assert stepped == 2 * [[0, 1, 2]] + 3 * [[1]]
    assert (set(decision.errors), decision.bystanders) == ({0, 2}, {2})


def test_the_shipped_high_level_scores_the_same_over_the_skill_as_the_whole_agent():
    world = Bipedal()
    env = OverSkill(world=world).make()
    seen = env.unwrapped.batch._steered.world
    context = AgentContext(world.name, seen.observation_space, seen.action_space, 1)
    agent, slot = Hsd3().build(context), np.zeros(1, int)
    agent.reset(slot, [Episode(0, 3)])
    observation, earned = env.reset(seed=3)[0][None], 0
    for _ in range(40):
        parts = {"next_hurdle": observation[:, :3], "observation": observation[:, 3:-1]}
        subset, goal = agent.decide(slot, parts)
        after, reward, *_ = env.step(np.concatenate([np.eye(31)[subset[0]], goal[0]]))
        observation, earned = after[None], earned + reward
    shipped = checkpoints.shipped("hsd3", world.name)
    whole = hrleval.evaluate(shipped, world, episode_seeds=[3], max_steps=200, progress=False)
    assert earned == whole.summary["return_mean"] > 0
