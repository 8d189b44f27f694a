import dataclasses

import numpy as np
import pytest
import torch
from gymnasium import spaces

import hrleval
from hrleval import UserError, checkpoints
from hrleval.agents.unreal import Unreal, loading
from hrleval.agents.unreal.agent import InputBuilder, UnrealAgent
from hrleval.envs.navigation import Maze
from hrleval.nn.devices import torch_threads
from hrleval.protocols import AgentContext, Episode
from tests.agents.unreal.small import network

IMAGE = spaces.Box(0, 255, (84, 84, 3), np.uint8)
FRAMES = np.random.default_rng(0).integers(256, size=(4, 21, 84, 84, 3), dtype=np.uint8)
LABELS = {"env": "Maze", "train_seed": 3, "train_step": 5, "training": {}}
FIRST = np.zeros(1, int)


@pytest.fixture(autouse=True)
def one_thread():
    with torch_threads(1):
        yield


def context(slots=1, observation=IMAGE, actions=4):
    return AgentContext("Maze", observation, spaces.Discrete(actions), slots)


def watch(agent, slots, frames):
    """The action and diagnostics at each step of new episodes, whose seeds are their slots."""
    agent.reset(slots, [Episode(slot, slot) for slot in slots])
    seen = []
    for images in frames:
        action = agent.act(slots, images[slots])
        agent.observe(slots, action, np.ones(len(slots)))
        seen.append({"action": action, **agent.diagnostics(slots)})
    return {name: np.stack([step[name] for step in seen], axis=1) for name in seen[0]}


@pytest.mark.parametrize(
    "design", [{"segmentation": "encoder", "hidden": 128}, {"segmentation": "lstm", "lstm": False}]
)
def test_no_bit_depends_on_the_batch_or_on_an_earlier_episode(design):
    agent = UnrealAgent(network(**design), context(21), deterministic=False)
    together = watch(agent, np.arange(21), FRAMES)
    for slots in (np.array([18]), np.array([1, 2, 5, 11, 20])):
        for name, values in watch(agent, slots, FRAMES).items():
            np.testing.assert_array_equal(values, together[name][slots], name)


def test_diagnostics_are_the_networks_own_on_the_frames_acted_on():
    seen = watch(UnrealAgent(network(segmentation="encoder"), context(), True), FIRST, FRAMES)
    plain = network(segmentation="encoder").requires_grad_(False)
    features = plain.encode(torch.from_numpy(FRAMES[:, 0]))
    state, last = torch.zeros(1, 32), torch.zeros(1, 5)
    for t in range(4):
        state = plain.advance(features[t, None], last, state)
        logits, value = plain.logits_and_value(state)
        action = int(logits.argmax())
        last = (torch.eye(5)[action] + torch.eye(5)[4])[None]
        assert seen["action"][0, t] == action
        np.testing.assert_allclose(seen["policy"][:, t], logits.softmax(1), atol=1e-5)
        np.testing.assert_allclose(seen["value"][:, t], value, atol=1e-5)
        q = plain.control_q(plain.control_features(state))[:, action]
        np.testing.assert_allclose(seen["pixel_control"][:, t], q, atol=1e-5)
    assert (
        seen["segmentation"][0] == plain.class_logits(features).argmax(1).numpy()
    ).mean() > 0.999
    assert np.isnan(seen["reward_prediction"][0, :2]).all()
    chances = plain.reward_logits(torch.stack([features[:3], features[1:]])).softmax(1)
    np.testing.assert_allclose(seen["reward_prediction"][0, 2:], chances, atol=1e-5)


def test_only_heads_that_exist_are_offered_and_none_runs_until_it_is_read():
    made = network(reward_prediction=False)
    made.control.register_forward_hook(lambda *_: runs.append(1))
    agent, runs = UnrealAgent(made, context(), False), []
    agent.act(FIRST, FRAMES[0, :1])
    offered = agent.diagnostics(FIRST)
    assert (set(offered), "pixel_control" in offered) == (
        {"value", "policy", "pixel_control"},
        True,
    )
    assert not runs
    assert (offered["pixel_control"].shape, runs) == ((1, 20, 20), [1])


def test_sampled_actions_follow_the_policy():
    made, slots = network(), np.arange(400)
    made.policy.weight.data *= 0
    made.policy.bias.data = torch.tensor([0.6, 0.3, 0.1, 1e-9]).log()
    agent = UnrealAgent(made, context(400), deterministic=False)
    agent.reset(slots, [Episode(slot, slot) for slot in slots])
    shares = np.bincount(agent.act(slots, FRAMES[0, slots * 0]), minlength=4) / 400
    assert shares == pytest.approx([0.6, 0.3, 0.1, 0], abs=0.06)


def test_no_last_action_is_all_zeros_and_rewards_are_scaled_then_clipped():
    spec = network(objective=1, reward_scale=0.5, reward_clip=(-0.25, 2)).architecture
    inputs, slots = InputBuilder(spec, 3), np.arange(3)
    inputs.observe(slots, np.array([0, 3, 1]), np.array([3.0, -9.0, 1.0]))
    inputs.reset(slots[2:])
    _, told = inputs.read(slots, {"image": FRAMES[0, :3], "objective": np.full((3, 1), 7.0)})
    assert told.tolist() == [[1, 0, 0, 0, 1.5, 7], [0, 0, 0, 1, -0.25, 7], [0, 0, 0, 0, 0, 7]]


@pytest.fixture
def saved(tmp_path):
    loading.save(network(), path := tmp_path / "unreal.safetensors", **LABELS)
    return path


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (context(actions=6), "'actions': 4}, but Maze needs .*'actions': 6}; it was trained on"),
        (context(observation=spaces.Box(0, 1, (4,))), r"uint8 image .* gives float32 \(4,\)"),
        (context(observation=spaces.Box(0, 255, (64, 64, 3), np.uint8)), r"needs .*\(64, 64\)"),
        (context(observation=spaces.Dict(screen=IMAGE)), "gives 'screen' uint8"),
        (dataclasses.replace(context(), action_space=spaces.Box(0, 1)), "needs Discrete actions"),
    ],
)
def test_spaces_that_do_not_fit_are_refused(saved, wrong, message):
    with pytest.raises(UserError, match=message):
        Unreal(checkpoint=saved).build(wrong)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"hidden": 10**12}, "damaged architecture"),
        ({"encoder": "os.system"}, "damaged architecture"),
        ({"hidden": 4096}, "is not a whole UNREAL agent"),
        ({"segmentation": "lstm"}, "is not a whole UNREAL agent"),
    ],
)
def test_a_header_that_lies_is_refused(saved, change, message):
    header = checkpoints.read_header(saved)
    lying = dataclasses.replace(header, architecture=header.architecture | change)
    checkpoints.save(saved, lying, network().state_dict())
    with pytest.raises(UserError, match=message):
        loading.load(saved)


def test_diverged_weights_are_refused(saved):
    made = network()
    made.policy.bias.data[0] = torch.nan
    loading.save(made, saved, **LABELS)
    with pytest.raises(UserError, match="not finite"):
        loading.load(saved)


@pytest.mark.parametrize(
    ("line", "message"),
    [("env=maze agent.checkpoint=gone", "does not exist"), ("env=walker", "no unreal checkpoint")],
)
def test_a_missing_checkpoint_fails_rather_than_playing_random_weights(cli, line, message):
    code, _, error = cli(f"agent=unreal logger=none {line}")
    assert (code, message in error) == (1, True)


def test_random_weights_are_labelled_as_such():
    result = hrleval.evaluate(Unreal(untrained=True), Maze(), episodes=1, max_steps=2)
    assert result.manifest.config["method"] == "unreal (untrained)"
