import hashlib
import json
import re
import sys
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import hrleval
from hrleval.agents.external import External
from hrleval.errors import UserError
from hrleval.settings import from_config, to_config
from tests.agents.external.bench import OBSERVATIONS, act, play, recordings
from tests.toys import ConstantAgent, Countdown

TESTS = Path(__file__).parents[2]
MANUAL = (TESTS.parent / "docs/external-agents.md").read_text()

POLICIES = """
import numpy as np

def function(observation, gain):
    return gain * observation[:, :2]

def factory(action_space, gain):
    return lambda observation: gain * observation[:, : action_space.shape[0]]

class Class:
    def __init__(self, context, gain):
        self.policy = factory(context.action_space, gain)

    def __call__(self, observation):
        return self.policy(observation)

def moody(observation, deterministic):
    return np.full((len(observation), 2), deterministic)

def quits(observation):
    raise SystemExit(0)

def quits_at_once():
    raise SystemExit(0)

def nothing():
    return None
"""

Q_NETWORK = """
from torch import nn

class QNetwork(nn.Sequential):
    def __init__(self, env):
        super().__init__(nn.Linear(*env.single_observation_space.shape, env.single_action_space.n))
"""


@pytest.fixture
def module(tmp_path, monkeypatch):
    """Writes an importable module."""
    monkeypatch.syspath_prepend(tmp_path)
    yield lambda name, code: (tmp_path / f"{name}.py").write_text(code)
    for file in tmp_path.glob("*.py"):
        sys.modules.pop(file.stem, None)


def example(containing):
    return next(
        code for code in re.findall(r"```\w*\n(.*?)```", MANUAL, re.S) if containing in code
    )


def evaluate(agent, **settings):
    return hrleval.evaluate(agent, Countdown(), episode_seeds=(0, 1, 2), progress=False, **settings)


@pytest.mark.parametrize("name", ["function", "factory", "Class"])
def test_a_target_may_be_the_policy_or_make_it(module, name):
    module("mine", POLICIES)
    actions = act(policy={"_target_": f"mine.{name}", "gain": 2})
    np.testing.assert_allclose(actions, 2 * OBSERVATIONS[:, :2], rtol=1e-6)


def test_a_policy_can_ask_for_the_action_mode(module):
    module("mine", POLICIES)
    assert act(policy={"_target_": "mine.moody"}).all()
    assert not act(policy={"_target_": "mine.moody"}, deterministic=False).any()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "give agent.checkpoint=FILE or"),
        ({"policy": "mine.function"}, "agent.policy._target_="),
        ({"policy": {"_target_": "mine.absent"}}, "cannot import"),
        ({"policy": {"_target_": "mine.np"}}, "neither callable nor"),
        ({"policy": {"_target_": "mine.nothing"}}, "gave a NoneType"),
        ({"policy": {"_target_": "mine.Class"}}, "set agent.policy.gain"),
        ({"policy": {"_target_": "mine.function"}}, "set agent.policy.gain"),
        ({"policy": {"_target_": "mine.function", "gian": 2}}, "did you mean 'gain'"),
        ({"policy": {"_target_": "mine.moody"}, "checkpoint": __file__}, "would be ignored"),
        ({"policy": {"_target_": "mine.quits"}}, r"sys.exit\(0\) at mine.py"),
        ({"policy": {"_target_": "mine.quits_at_once"}}, r"sys.exit\(0\) at mine.py"),
        ({"policy": lambda o: o[..., :2] / np.linalg.norm(o)}, "others in its batch.*batched="),
        ({"checkpoint": __file__, "inputs": "tensors"}, "inputs is for Python code"),
        ({"policy": lambda checkpoint: None}, "set agent.checkpoint"),
        ({"policy": lambda observation: observation[0]}, "agent.batched=false"),
        ({"policy": lambda observation: observation.tanh()}, "(?s)test_code.py.*agent.inputs"),
    ],
)
def test_mistakes_name_the_way_out(module, settings, message):
    module("mine", POLICIES)
    with pytest.raises(ValueError, match=message):
        act(**settings)


def test_a_module_whose_forward_takes_the_action_mode_is_given_it():
    class Actor(nn.Module):
        def forward(self, observation, deterministic=False):
            return torch.full((len(observation), 2), float(deterministic))

    assert act(policy=Actor()).all()
    assert not act(policy=Actor(), deterministic=False).any()
    assert not act(policy=partial(Actor(), deterministic=False)).any()


def test_mixed_rows_are_found_though_all_episodes_start_alike():
    episodes = [np.vstack([np.ones(3), seen]) for seen in recordings()]
    with pytest.raises(UserError, match="others in its batch"):
        play(episodes, policy=lambda o: o[:, :2] / np.linalg.norm(o))


def test_a_policy_that_samples_is_labelled_so_and_passes_the_audit():
    def policy(observation):
        return torch.rand(len(observation), 1)

    result = evaluate(policy)
    assert result.summary["sampled"]
    assert result.manifest.audit["outcome"] == "passed"


def test_state_that_cannot_be_seen_is_found_by_the_audit():
    class Hashes:
        def __init__(self):
            self.past = hashlib.sha256()

        def __call__(self, observation):
            self.past.update(observation.tobytes())
            return [self.past.digest()[0] / 255]

    result = evaluate(External(policy=Hashes, batched=False))
    assert result.manifest.audit["outcome"] == "isolated"
    for seed, score in enumerate(result.episodes["return"]):
        policy = Hashes()
        actions = [policy(np.float32([left])) for left in range(seed + 1, 0, -1)]
        assert score == pytest.approx(np.sum(actions))


def test_a_large_array_that_changes_late_is_put_back():
    grid = np.zeros((500, 500))

    def policy(observation):
        grid[0, 0] += observation[0] == 3
        return grid[0, :1]

    agent = External(policy=policy, batched=False)
    result = hrleval.evaluate(agent, Countdown(longest=20), episode_seeds=(9, 19, 1, 14))
    assert result.episodes["return"].tolist() == [3, 3, 0, 3]
    assert not grid.any()


def test_a_policy_that_samples_is_not_taken_for_one_that_mixes_rows():
    coins = np.random.default_rng(0)
    for _ in range(50):
        assert act(policy=lambda o: coins.integers(2, size=(len(o), 1)).repeat(2, 1)).max() <= 1


def test_a_callable_can_take_tensors_or_single_observations():
    expected = np.tanh(OBSERVATIONS[:, :2])
    for settings in (
        {"policy": lambda batch: batch[:, :2].tanh(), "inputs": "tensors"},
        {"policy": lambda one: np.tanh(one[:2]), "batched": False},
        {"policy": lambda one: one[:2].tanh(), "inputs": "tensors", "batched": False},
    ):
        np.testing.assert_allclose(act(**settings), expected, atol=1e-6)


@pytest.mark.parametrize("batched", [True, False])
def test_a_policy_that_writes_into_its_input_harms_nothing(batched):
    observation = np.ones((5, 3))
    act(observation, policy=lambda o: np.negative(o, out=o)[..., :2], batched=batched)
    assert (observation == 1).all()


def test_a_live_module_is_evaluated_and_left_as_it_was():
    network = nn.Sequential(nn.Linear(3, 2), nn.Dropout(0.5), nn.Identity().eval()).double()
    expected = network[0](torch.from_numpy(OBSERVATIONS)).detach()
    np.testing.assert_allclose(act(policy=network), expected, atol=1e-6)
    assert [part.training for part in network] == [True, True, False]


def test_a_modules_rows_do_not_depend_on_the_batch():
    network = nn.Sequential(nn.Linear(3, 256), nn.Tanh(), nn.Linear(256, 2))
    np.testing.assert_array_equal(act(OBSERVATIONS[3:4], policy=network), act(policy=network)[3:4])


def test_sampling_from_torchs_generator_repeats_and_leaves_it_alone():
    agent = External(policy=torch.rand_like, inputs="tensors")
    before = torch.get_rng_state()
    first = evaluate(agent).episodes
    assert torch.equal(torch.get_rng_state(), before)
    torch.rand(1)
    pd.testing.assert_frame_equal(evaluate(agent).episodes, first)


def test_a_live_agent_is_recorded_but_not_confused_with_another(tmp_path):
    agent = External(policy=ConstantAgent(0.5, (1,)))
    assert evaluate(agent, folder=tmp_path).episodes["return"].tolist() == [0.5, 1, 1.5]
    assert evaluate(agent, folder=tmp_path, resume=True).summary["complete"]
    with pytest.raises(UserError, match="other settings"):
        evaluate(External(policy=ConstantAgent(1, (1,))), folder=tmp_path, resume=True)
    with pytest.raises(UserError, match="'ConstantAgent' was a Python object"):
        from_config(json.loads(json.dumps(to_config(agent))))


def test_an_edited_module_is_not_resumed(module, tmp_path):
    module("mine", POLICIES)
    agent = External(policy={"_target_": "mine:factory", "gain": 1})
    evaluate(agent, folder=tmp_path / "run")
    module("mine", POLICIES.replace("gain *", "-gain *"))
    with pytest.raises(UserError, match="other settings or files"):
        evaluate(agent, folder=tmp_path / "run", resume=True)


def test_the_manuals_class_keeps_memory_per_slot_and_reports_options(module, cli, tmp_path):
    module("mine", example("class Smooth"))
    line = "agent=external agent.policy._target_=mine.Smooth agent.policy.rate=0.25 env=countdown"
    line += " logger=none hydra.run.dir=run episode_seeds=[0,1,7] num_envs=2"
    assert cli(line, "--config-dir", str(TESTS / "conf"))[0] == 0
    rows = pd.read_csv(tmp_path / "run/episodes.csv")
    assert rows["return"].tolist() == [0.25, 0.5 + 0.625, 0.25]
    assert rows["use/push"].tolist() == [1, 1, 1]


def test_the_manuals_cleanrl_example_scores_as_a_plain_loop_does(module, cli, tmp_path):
    plug = example("QNetwork(envs)")
    assert len(plug.splitlines()) <= 10
    module("plug", plug)
    module("dqn", Q_NETWORK)
    weights = {"0.weight": torch.tensor([[0.0, 0, 0, 0], [0, 0, 1, 0]]), "0.bias": torch.zeros(2)}
    torch.save(weights, tmp_path / "dqn.cleanrl_model")
    line = example("plug.load").removeprefix("python run.py")
    code, _, errors = cli(f"{line} episodes=4 logger=none hydra.run.dir=run")
    assert code == 0, errors

    env = gymnasium.make("CartPole-v1")
    for row in pd.read_csv(tmp_path / "run/episodes.csv").itertuples():
        observation, ended, length = env.reset(seed=row.seed)[0], False, 0
        while not ended:
            observation, _, ended, *_ = env.step(int(observation[2] > 0))
            length += 1
        assert row.length == length
