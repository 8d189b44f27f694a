import numpy as np
import pytest
import torch
from gymnasium import spaces
from sb3_contrib import ARS, QRDQN, TQC, TRPO, MaskablePPO, RecurrentPPO
from scipy import stats
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import FlattenExtractor
from torch import nn

from hrleval import UserError
from hrleval.agents.layers import ACTIVATIONS
from hrleval.agents.sb3 import Sb3
from hrleval.nn.devices import torch_threads
from hrleval.protocols import Episode
from hrleval.trees import take, tree_map
from tests.agents.sb3.models import (
    CHOICE,
    IMAGE,
    TORQUES,
    VECTOR,
    assert_acts_like,
    build,
    make,
    saved,
    vec,
)

SDE = {"arguments": {"use_sde": True}}
SMALL_CNN = {"features_extractor_kwargs": {"features_dim": 11}}
MIXED = spaces.Dict([("z", VECTOR), ("camera", IMAGE), ("gear", spaces.Discrete(3))])
MULTI = {"policy": "MultiInputPolicy", "features_extractor_kwargs": {"cnn_output_dim": 6}}
CHOICES = spaces.MultiDiscrete([3, 2, 4])
SWITCHES = spaces.MultiBinary(4)

KINDS = {
    "ppo": (PPO, VECTOR, TORQUES, {}),
    "ppo-discrete": (PPO, VECTOR, CHOICE, {}),
    "ppo-multidiscrete": (PPO, CHOICES, CHOICES, {}),
    "ppo-multibinary": (PPO, SWITCHES, SWITCHES, {}),
    "ppo-matrices": (PPO, spaces.Box(-1, 1, (2, 3)), spaces.Box(-1, 1, (2, 2)), {}),
    "ppo-no-hidden-layer": (PPO, CHOICE, TORQUES, {"net_arch": []}),
    "ppo-sde-squashed": (PPO, VECTOR, TORQUES, SDE | {"squash_output": True, "full_std": False}),
    "ppo-cnn": (PPO, IMAGE, TORQUES, {"policy": "CnnPolicy"} | SMALL_CNN),
    "ppo-pixels-to-mlp": (PPO, IMAGE, TORQUES, {}),
    "ppo-dict": (PPO, MIXED, TORQUES, MULTI | {"share_features_extractor": False}),
    "a2c-sde": (A2C, VECTOR, TORQUES, SDE | {"use_expln": True}),
    "trpo": (TRPO, VECTOR, TORQUES, {"net_arch": {"pi": [7], "vf": [5, 5]}}),
    "lstm": (RecurrentPPO, VECTOR, TORQUES, {"policy": "MlpLstmPolicy", "n_lstm_layers": 2}),
    "lstm-dict": (
        RecurrentPPO,
        MIXED,
        CHOICE,
        MULTI | {"policy": "MultiInputLstmPolicy", "enable_critic_lstm": False},
    ),
    "sac": (SAC, VECTOR, TORQUES, {}),
    "sac-sde": (SAC, VECTOR, TORQUES, SDE | {"clip_mean": 0.5}),
    "sac-sde-unclipped": (SAC, VECTOR, TORQUES, SDE | {"clip_mean": 0.0}),
    "sac-dict": (SAC, MIXED, TORQUES, MULTI),
    "sac-wide": (SAC, VECTOR, TORQUES, {"net_arch": [200, 130], "activation_fn": nn.SiLU}),
    "tqc": (TQC, VECTOR, TORQUES, {}),
    "td3": (TD3, VECTOR, TORQUES, {}),
    "td3-cnn": (TD3, IMAGE, TORQUES, {"policy": "CnnPolicy"} | SMALL_CNN),
    "ddpg": (DDPG, VECTOR, TORQUES, {}),
    "dqn": (DQN, VECTOR, CHOICE, {}),
    "dqn-cnn": (DQN, IMAGE, CHOICE, {"policy": "CnnPolicy", "normalize_images": False} | SMALL_CNN),
    "qrdqn": (QRDQN, VECTOR, CHOICE, {"n_quantiles": 5}),
    "ars": (ARS, VECTOR, TORQUES, {}),
    "ars-discrete": (ARS, VECTOR, CHOICE, {}),
    "ars-linear": (ARS, VECTOR, TORQUES, {"policy": "LinearPolicy"}),
}


@pytest.fixture(scope="module")
def kind(tmp_path_factory):
    made = {}

    def get(name):
        if name not in made:
            algorithm, observations, actions, options = KINDS[name]
            model = make(algorithm, vec(observations, actions), **options)
            model.exploration_rate = 0.4
            made[name] = model, saved(model, tmp_path_factory.mktemp(name)), observations, actions
        return made[name]

    with torch_threads(1):
        yield get


def batch_of(space, count):
    space.seed(0)
    return tree_map(lambda *rows: np.stack(rows), *(space.sample() for _ in range(count)))


@pytest.mark.parametrize("name", KINDS)
def test_deterministic_actions_are_sb3s(kind, name):
    assert_acts_like(*kind(name))


@pytest.mark.parametrize("activation", [name for name in ACTIVATIONS if name != "GELUTanh"])
def test_each_known_activation_is_torchs(tmp_path, activation):
    """GELUTanh is JAX's, and no class of torch's."""
    model = make(SAC, vec(), activation_fn=getattr(nn, activation))
    assert_acts_like(model, saved(model, tmp_path), episodes=1)


@pytest.mark.parametrize("deterministic", [True, False])
@pytest.mark.parametrize("name", KINDS)
def test_an_episodes_actions_do_not_depend_on_the_batch(kind, name, deterministic):
    _, path, observations, actions = kind(name)
    batch, slots = batch_of(observations, 37), np.arange(37)
    agent = build(path, observations, actions, slots=37, deterministic=deterministic)
    together = [agent.act(slots, batch) for _ in range(2)]
    for row in (0, 15, 36):
        agent.reset(slots[:1], [Episode(row, row)])
        for expected in together:
            np.testing.assert_array_equal(agent.act(slots[:1], take(batch, [row])), expected[[row]])


@pytest.mark.parametrize(
    "name",
    [
        *("ppo", "ppo-discrete", "ppo-multidiscrete", "ppo-multibinary", "ppo-sde-squashed"),
        *("a2c-sde", "lstm", "sac", "sac-sde", "tqc", "dqn", "qrdqn", "td3", "ars-discrete"),
    ],
)
def test_sampled_actions_have_sb3s_distribution(kind, name):
    model, path, observations, actions = kind(name)
    count = 2000
    same = np.repeat(batch_of(observations, 1), count, axis=0)
    agent = build(path, observations, actions, slots=count, deterministic=False)
    ours = agent.act(np.arange(count), same)

    model.set_random_seed(0)
    if model.use_sde:
        model.policy.reset_noise(count)
    # DQN tosses one coin for a whole batch.
    batches = np.split(same, count if "dqn" in name else 1)
    theirs = np.concatenate([model.predict(batch, deterministic=False)[0] for batch in batches])
    ours, theirs = (np.round(a.reshape(count, -1), 4) for a in (ours, theirs))
    assert stats.ks_2samp(ours, theirs, method="asymp").statistic.max() < 0.06


@pytest.mark.parametrize(("interval", "changes"), [(-1, []), (3, [3, 6])])
def test_gsde_holds_its_noise_between_redraws(tmp_path, interval, changes):
    arguments = {"use_sde": True, "sde_sample_freq": interval}
    agent = build(saved(make(SAC, vec(), arguments=arguments), tmp_path), deterministic=False)
    actions = [agent.act(np.arange(1), np.ones((1, 5))) for _ in range(8)]
    assert [t for t in range(1, 8) if (actions[t] != actions[t - 1]).any()] == changes


def test_layers_shared_with_the_critic_in_old_versions_run_first(tmp_path):
    model = make(PPO, vec())
    current, old = model.policy.state_dict(), {}
    for name, tensor in current.items():
        name = name.replace("policy_net.0", "shared_net.0").replace("policy_net.2", "policy_net.0")
        old[name] = tensor
    model.get_parameters = lambda: {"policy": old}
    model.save(tmp_path / "old.zip", exclude=["get_parameters"])
    assert_acts_like(model, tmp_path / "old.zip")


class Doubling(FlattenExtractor):
    def forward(self, observations):
        return 2 * super().forward(observations)


class OwnPolicy(ActorCriticPolicy):
    pass


@pytest.mark.parametrize(
    ("algorithm", "options", "named"),
    [
        (PPO, {"features_extractor_class": Doubling}, "Doubling"),
        (PPO, {"policy": OwnPolicy}, "OwnPolicy"),
        (PPO, {"activation_fn": nn.Hardswish}, "Hardswish"),
        (MaskablePPO, {}, "MaskableActorCriticPolicy"),
        (RecurrentPPO, {"policy": "MlpLstmPolicy", "lstm_kwargs": {"batch_first": True}}, "batch_"),
    ],
)
def test_what_cannot_be_rebuilt_is_refused_by_name(tmp_path, algorithm, options, named):
    path = saved(make(algorithm, vec(actions=CHOICE), **options), tmp_path)
    with pytest.raises(UserError, match=f"cannot rebuild .* faithfully: .*{named}"):
        build(path, actions=CHOICE)


def test_a_layer_added_by_hand_is_refused(tmp_path):
    model = make(PPO, vec())
    model.policy.mlp_extractor.policy_net[1] = nn.LayerNorm(13)
    with pytest.raises(UserError, match=r"unknown weight 'mlp_extractor\.policy_net\.1\.weight'"):
        build(saved(model, tmp_path))


def test_a_dict_observation_may_have_more_keys_in_another_order(kind):
    _, path, observations, actions = kind("ppo-dict")
    larger = spaces.Dict({"extra": VECTOR, **observations.spaces})
    batch, slots = batch_of(larger, 3), np.arange(3)
    np.testing.assert_array_equal(
        build(path, larger, actions, slots=3).act(slots, batch),
        build(path, observations, actions, slots=3).act(slots, {k: batch[k] for k in observations}),
    )


@pytest.mark.parametrize(
    ("name", "observations", "actions", "shown"),
    [
        ("ppo", spaces.Box(-1, 1, (7,)), TORQUES, r"Box\(5,\), but Noise gives Box\(7,\)"),
        ("ppo", VECTOR, CHOICE, r"\(3,\).* takes Discrete\(4\)"),
        ("ppo", VECTOR, spaces.Box(-1, 1, (3,)), r"0\.3.* takes Box\(-1\.0, 1\.0"),
        ("ppo-cnn", spaces.Box(0, 1, (3, 36, 40)), TORQUES, r"Image\(3, 36, 40\).* Box\(3, 36, 40"),
        ("ppo-dict", spaces.Dict({"z": VECTOR}), TORQUES, r"camera.* gives \{z: Box\(5,\)\}"),
    ],
)
def test_a_bad_pairing_shows_both_spaces(kind, name, observations, actions, shown):
    with pytest.raises(UserError, match=shown):
        build(kind(name)[1], observations, actions)


def test_loading_draws_from_no_global_generator(kind):
    path = kind("lstm")[1]
    before = torch.get_rng_state()
    build(Sb3(checkpoint=path, deterministic=False))
    assert torch.equal(before, torch.get_rng_state())
