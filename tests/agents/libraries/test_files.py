"""What the files do not say is asked for, and what cannot be rebuilt is refused."""

import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
import torch
import yaml
from gymnasium import spaces

import hrleval
from hrleval.agents.recognise import recognise
from hrleval.envs.external import Gym
from hrleval.envs.external.atari import Atari, AtariPreprocessing
from hrleval.errors import UserError
from hrleval.protocols import AgentContext, Episode
from hrleval.settings import chosen

HOPPER = spaces.Box(-np.inf, np.inf, (11,), np.float64)
TORQUES = spaces.Box(-1, 1, (3,))
ONE = np.arange(1)


def settings_of(case, **settings):
    return chosen("agent", recognise(case.checkpoint), checkpoint=case.checkpoint, **settings)


def first_action(case, observations=HOPPER, actions=TORQUES, seen=None, **settings):
    agent = settings_of(case, **settings).build(AgentContext("Task", observations, actions, 1))
    agent.reset(ONE, [Episode(0, 0)])
    return agent.act(ONE, np.array(case.observations[:1]) if seen is None else seen)[0]


def assert_plays(case, **settings):
    np.testing.assert_allclose(first_action(case, **settings), case.actions[0], atol=2e-5)


def edit_config(case, change):
    path = case.folder / "params" / "agent.yaml"
    config = yaml.full_load(path.read_text())
    change(config)
    path.write_text(yaml.dump(config))


def edit_checkpoint(case, change):
    saved = torch.load(case.checkpoint)
    change(saved)
    torch.save(saved, case.checkpoint)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("rsl_rl_6_mlp", {"activation": "elu"}),
        ("rsl_rl_2_mlp", {"activation": "ELU"}),
        ("skrl_2_ppo", {"activation": "elu", "output": "linear"}),
        ("skrl_1_sac", {"activation": "relu", "output": "tanh"}),
        ("brax_ppo", {"activation": "swish", "normalizer": "own"}),
    ],
)
def test_without_its_config_every_missing_setting_is_asked_for_at_once(copied, name, settings):
    case = copied(name)
    for config in [*case.folder.rglob("agent.yaml"), *case.folder.rglob("*_config.json")]:
        config.unlink()
    with pytest.raises(UserError, match="does not say") as refusal:
        settings_of(case).provenance("")
    asked = [
        key for key in ("activation", "output", "normalizer") if f".{key}" in str(refusal.value)
    ]
    assert asked == list(settings)
    assert_plays(case, **settings)


def test_a_checkpoint_that_we_did_not_write_plays_as_its_weights_say(outside):
    path = outside("cases/rsl_rl_model.pt")
    weights = torch.load(path)["actor_state_dict"]
    env, expected = gymnasium.make("Hopper-v5"), 0.0
    observation, _ = env.reset(seed=1)
    for _ in range(15):
        value = torch.tensor(observation).float() - weights["obs_normalizer._mean"][0]
        value /= weights["obs_normalizer._std"][0] + 0.01
        for i in (0, 2, 4):
            value = weights[f"mlp.{i}.weight"] @ value + weights[f"mlp.{i}.bias"]
            value = torch.nn.functional.elu(value) if i < 4 else value
        observation, reward, *_ = env.step(value.numpy())
        expected += reward
    agent = chosen("agent", recognise(path), checkpoint=path, activation="elu")
    result = hrleval.evaluate(agent, "Hopper-v5", episode_seeds=[1], max_steps=15, progress=False)
    assert result.summary["return_mean"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("name", "labels", "roles"),
    [
        ("rsl_rl_6_mlp", (None, 7, None, None), {"config"}),
        ("rsl_rl_6_sac", (None, 7, None, None), {"config"}),
        ("skrl_2_ppo", (None, 7, None, None), {"config"}),
        ("brax_sac", (None, None, 96, None), {"config", "tree", "data_0"}),
        (
            "cleanrl_ppo_continuous_action",
            ("ppo_continuous_action", 1, None, "Hopper-v5"),
            {"normalizer"},
        ),
    ],
)
def test_labels_and_files_are_those_that_the_run_left(copied, name, labels, roles):
    found = settings_of(copied(name)).provenance("")
    assert (found.method, found.train_seed, found.train_step, found.env_id) == labels
    assert found.files.keys() >= {"checkpoint", *roles}


def test_cleanrls_continuous_ppo_needs_its_statistics(copied, tmp_path):
    case = copied("cleanrl_ppo_continuous_action")
    moved = shutil.move(f"{case.checkpoint}.normalizer.npz", tmp_path / "statistics.npz")
    with pytest.raises(UserError, match=r"agent.normalizer=FILE.*np\.savez"):
        first_action(case)
    assert_plays(case, normalizer=moved)
    assert not np.allclose(first_action(case, normalizer="none"), case.actions[0], atol=0.01)

    running = gymnasium.wrappers.utils.RunningMeanStd(shape=(11,))
    running.mean, running.var = np.load(moved)["mean"], np.load(moved)["var"]
    (tmp_path / "rms.pkl").write_bytes(pickle.dumps(running))
    assert_plays(case, normalizer=tmp_path / "rms.pkl")
    far = np.full((1, 11), 1e4)  # The script clips what it has normalised.
    by_pickle = first_action(case, seen=far, normalizer=tmp_path / "rms.pkl")
    np.testing.assert_array_equal(by_pickle, first_action(case, seen=far, normalizer=moved))


@pytest.mark.parametrize(
    ("name", "widths"),
    [("dqn.cleanrl_model", [32]), ("dqn_elu.cleanrl_model", [120, 84]), ("dqn.pt", [120, 84])],
)
def test_only_cleanrls_own_script_says_the_activation(cleanrl, tmp_path, name, widths):
    torch.manual_seed(0)
    network, seen = cleanrl.mlp([11, *widths, 3], torch.nn.ELU), 3 * torch.randn(50, 11)
    torch.save(torch.nn.ModuleDict({"network": network}).state_dict(), tmp_path / name)
    settings = settings_of(SimpleNamespace(checkpoint=tmp_path / name))
    context = AgentContext("Task", HOPPER, spaces.Discrete(3), 50)
    with pytest.raises(UserError, match=r"agent\.activation=NAME, which is relu unless"):
        settings.build(context)

    (tmp_path / "cleanrl.yaml").write_text("activaton: elu")
    with pytest.raises(UserError, match="activaton"):
        settings.build(context)
    (tmp_path / "cleanrl.yaml").write_text("activation: elu")
    chosen_actions = settings.build(context).act(np.arange(50), seen.numpy())
    np.testing.assert_array_equal(chosen_actions, network(seen).argmax(1))


def test_a_cleanrl_runs_folder_names_the_script_of_its_other_checkpoints(copied):
    case = copied("cleanrl_dqn")
    case.checkpoint = case.checkpoint.rename(case.checkpoint.with_name("step_500.pt"))
    assert_plays(case, observations=spaces.Box(-9, 9, (4,)), actions=spaces.Discrete(2))


def test_a_config_beside_a_cleanrl_model_says_whether_it_was_normalised(copied):
    ppo, dqn = copied("cleanrl_ppo_continuous_action"), copied("cleanrl_dqn")
    Path(f"{ppo.checkpoint}.normalizer.npz").unlink()
    ppo.checkpoint.with_name("cleanrl.yaml").write_text("normalize_observations: false")
    np.testing.assert_array_equal(first_action(ppo), first_action(ppo, normalizer="none"))
    dqn.checkpoint.with_name("cleanrl.yaml").write_text("normalize_observations: true")
    with pytest.raises(UserError, match=r"agent\.normalizer=FILE"):
        first_action(dqn)


@pytest.mark.parametrize(("name", "warns"), [("skrl_2_ppo", True), ("brax_ppo_pickle", False)])
def test_dropping_the_statistics_of_training_is_warned_of(copied, capsys, name, warns):
    settings_of(copied(name), normalizer="none").for_env(Gym(id="Hopper-v5"))
    assert ("replaces the statistics" in capsys.readouterr().err) == warns


def test_legged_gyms_checkpoint_needs_only_its_activation(tmp_path):
    """rsl_rl 1.0 saves no config and no normaliser, and the optimiser beside the weights."""
    torch.manual_seed(0)
    nn, model = torch.nn, torch.nn.Module()
    model.std, model.memory_a = nn.Parameter(torch.ones(3)), nn.ModuleDict({"rnn": nn.LSTM(11, 8)})
    model.memory_c = nn.ModuleDict({"rnn": nn.LSTM(20, 8)})
    model.actor = nn.Sequential(nn.Linear(8, 6), nn.ELU(), nn.Linear(6, 3))
    model.critic = nn.Sequential(nn.Linear(8, 6), nn.ELU(), nn.Linear(6, 1))
    optimizer = torch.optim.Adam(model.parameters()).state_dict()
    saved = {"model_state_dict": model.state_dict(), "optimizer_state_dict": optimizer}
    torch.save(saved | {"iter": 50, "infos": None}, tmp_path / "model_50.pt")

    case = SimpleNamespace(checkpoint=tmp_path / "model_50.pt")
    agent = settings_of(case, activation="elu").build(AgentContext("Task", HOPPER, TORQUES, 1))
    agent.reset(ONE, [Episode(0, 0)])
    seen = torch.randn(5, 1, 11)
    expected = model.actor(model.memory_a.rnn(seen)[0]).detach()
    np.testing.assert_allclose([agent.act(ONE, row.numpy()) for row in seen], expected, atol=1e-6)


def test_the_output_scale_of_an_older_skrl_config_applies(copied):
    case = copied("skrl_1_sac")
    edit_config(case, lambda config: config["models"].update(policy={"output_scale": 3}))
    action = first_action(case, actions=spaces.Box(-3, 3, (3,)), activation="relu", output="tanh")
    np.testing.assert_allclose(action, 3 * np.array(case.actions[0]), atol=1e-4)


def test_skrls_modules_may_be_saved_apart(copied, tmp_path):
    case, apart = copied("skrl_2_scaled"), tmp_path / "observation_preprocessor_48.pt"
    pendulum = {"observations": spaces.Box(-8, 8, (3,)), "actions": spaces.Box(-2, 2, (1,))}
    saved = torch.load(case.checkpoint)
    torch.save(saved["policy"], case.checkpoint)
    torch.save(saved["observation_preprocessor"], apart)
    with pytest.raises(UserError, match=r"agent\.normalizer"):
        first_action(case, **pendulum)
    assert_plays(case, normalizer=apart, **pendulum)  # With the config's own epsilon and clip.


def test_a_preprocessor_that_may_be_the_critics_is_asked_about(copied):
    case = copied("skrl_1_ppo")
    edit_config(case, lambda config: config["agent"].update(observation_preprocessor=None))
    edit_config(case, lambda c: c["models"]["policy"]["network"][0].update(input="OBSERVATIONS"))
    with pytest.raises(UserError, match="own under skrl 1"):
        first_action(case)
    assert_plays(case, normalizer="own")


def test_a_preprocessor_that_saw_no_states_is_not_the_policys(copied):
    """A script of skrl 1 still runs under skrl 2, where its scaler then gets nothing."""
    case, far = copied("skrl_2_ppo"), np.full((1, 11), 9.0)
    expected = first_action(case, seen=far, normalizer="none")
    unfed = {"running_mean": torch.zeros(11), "running_variance": torch.ones(11)}

    def port(saved):
        del saved["observation_preprocessor"]
        saved["state_preprocessor"] = unfed | {"current_count": torch.ones(())}

    edit_checkpoint(case, port)
    found = first_action(case, seen=far, config="none", activation="elu", output="linear")
    np.testing.assert_array_equal(found, expected)


def test_groups_of_a_dict_observation_join_in_the_configs_order(copied):
    case = copied("rsl_rl_6_mlp")
    row = np.array(case.observations[:1])
    seen = {"critic": row, "motion": row[:, 5:], "pose": row[:, :5]}
    space = spaces.Dict({key: spaces.Box(-9, 9, part.shape[1:]) for key, part in seen.items()})
    assert_plays(case, observations=space, seen=seen)
    bare = {"observations": space, "seen": seen, "config": "none", "activation": "elu"}
    with pytest.raises(UserError, match=r"agent\.observation_keys"):
        first_action(case, **bare)
    assert_plays(case, observation_keys=["pose", "motion"], **bare)


def test_a_bare_tanh_needs_a_word_on_other_bounds(copied):
    case, wide = copied("brax_sac"), spaces.Box(0, 4, (3,))
    with pytest.raises(UserError, match=r"agent\.rescale=true"):
        first_action(case, actions=wide)
    assert_plays(case, actions=wide, rescale=False)
    scaled = first_action(case, actions=wide, rescale=True)
    np.testing.assert_allclose(scaled, 2 + 2 * np.array(case.actions[0]), atol=1e-5)


def test_actions_are_clipped_to_the_bounds_only_when_asked(copied):
    case, narrow = copied("rsl_rl_6_mlp"), spaces.Box(-0.01, 0.01, (3,))
    assert_plays(case, actions=narrow)
    clipped = first_action(case, actions=narrow, clip=True)
    np.testing.assert_allclose(clipped, np.clip(case.actions[0], -0.01, 0.01), atol=1e-6)


def test_a_student_plays_in_place_of_its_teacher(copied):
    case = copied("rsl_rl_2_mlp")

    def distil(saved):
        old = saved["model_state_dict"]
        names = {key: key.replace("actor", "student").replace("critic", "teacher") for key in old}
        saved["model_state_dict"] = {names[key]: value for key, value in old.items()}

    edit_checkpoint(case, distil)
    assert_plays(case)


@pytest.mark.parametrize(
    ("name", "change", "said"),
    [
        ("rsl_rl_6_mlp", lambda c: c["actor"].update(hidden_dims=[9, 9]), r"\[9, 9\].*\[8, 6\]"),
        ("rsl_rl_6_mlp", lambda c: c["actor"].update(class_name="my:MLPModel"), "my:MLPModel"),
        ("rsl_rl_6_mlp", lambda c: c["actor"].update(activation="relu7"), "did you mean"),
        (
            "rsl_rl_6_mlp",
            lambda c: c["actor"].update(network_cfg={"class_name": "MLP", "activation": "relu"}),
            "network_cfg",
        ),
        ("rsl_rl_6_mlp", lambda c: c.update(clip_actions="wide"), "agent.yaml.*clip_actions"),
        ("rsl_rl_2_lstm", lambda c: c.update(empirical_normalization=True), "agent.normalizer"),
        ("skrl_2_sac", lambda c: c["models"]["policy"].update(output="sigmoid(ACTIONS)"), "sigmo"),
        (
            "skrl_2_ppo",
            lambda c: c["models"]["policy"]["network"][0].update(activations="gelu"),
            "the activation gelu",
        ),
        (
            "skrl_2_sac",
            lambda c: c["models"]["policy"]["network"][0].update(input="OBSERVATIONS[:, ::-1]"),
            "reads OBSERVATIONS",
        ),
    ],
)
def test_a_config_that_describes_something_else_is_refused(copied, name, change, said):
    edit_config(case := copied(name), change)
    with pytest.raises(UserError, match=said):
        first_action(case)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda actor: actor.update({"encoder.0.weight": torch.ones(2, 2)}), "'encoder.0.weight'"),
        (lambda actor: actor.update({"mlp.1.weight": torch.ones(8)}), "'mlp.1.weight'"),
        (lambda actor: actor["mlp.2.bias"].fill_(torch.nan), "not finite"),
        (lambda actor: actor.update({"mlp.4.weight": torch.ones(3, 5)}), "does not follow"),
        (lambda actor: actor.update({"mlp.4.bias": torch.ones(1).expand(2**40)}), "damaged"),
    ],
)
def test_weights_that_cannot_be_rebuilt_are_refused_by_name(copied, change, said):
    edit_checkpoint(case := copied("rsl_rl_6_mlp"), lambda saved: change(saved["actor_state_dict"]))
    with pytest.raises(UserError, match=said):
        first_action(case)


def test_another_environment_is_refused_with_both_sizes(copied):
    case = copied("rsl_rl_6_gru")
    with pytest.raises(UserError, match=r"observes 11 numbers, but Task gives Box\(17,\)"):
        first_action(case, observations=spaces.Box(-1, 1, (17,)))
    with pytest.raises(UserError, match=r"3 continuous actions, but Task takes Discrete\(3\)"):
        first_action(case, actions=spaces.Discrete(3))


def test_an_incomplete_orbax_folder_is_not_read_as_zeros(copied):
    case = copied("brax_sac")
    case.checkpoint, step = case.checkpoint.parent, case.checkpoint
    with pytest.raises(UserError, match=f"name one, such as .*{step.name}"):
        first_action(case)
    case.checkpoint = step
    for path in step.glob("d/*"):
        path.unlink()
    with pytest.raises(UserError, match="damaged or incomplete"):
        first_action(case)


class Touch:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_no_code_in_a_checkpoint_or_its_config_is_run(copied, tmp_path):
    case, mark = copied("rsl_rl_6_mlp"), tmp_path / "ran"
    edit_checkpoint(case, lambda saved: saved.update(infos={"hook": Touch(mark)}))
    edit_config(case, lambda config: config.update(hook=Touch(mark), resume={}))
    assert "python/object/apply" in (case.folder / "params" / "agent.yaml").read_text()
    assert_plays(case)
    assert not mark.exists()


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.bfloat16])
def test_tensors_of_any_precision_and_layout_are_read(copied, dtype):
    case = copied("rsl_rl_2_lstm")

    def convert(function):
        def change(saved):
            state = saved["model_state_dict"]
            state.update({name: function(weight) for name, weight in state.items()})

        edit_checkpoint(case, change)
        return first_action(case)

    rounded = convert(lambda weight: weight.to(dtype).float())
    transposed = convert(lambda weight: torch.nn.Parameter(weight.to(dtype).t().contiguous().t()))
    np.testing.assert_array_equal(transposed, rounded)


def test_a_missing_setting_is_asked_for_before_torch_loads(copied):
    path = copied("brax_ppo_pickle").checkpoint
    program = (
        "import sys, pathlib, pytest; from hrleval.agents.recognise import reader_of\n"
        f"with pytest.raises(ValueError): reader_of(pathlib.Path({str(path)!r})).provenance('')\n"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("script", ["ppo_atari", "dqn_atari"])
def test_cleanrls_atari_agents_see_the_scripts_frames(cleanrl, tmp_path, script):
    pytest.importorskip("ale_py")
    path, env, act, _ = cleanrl.train(tmp_path, script, "BreakoutNoFrameskip-v4")
    agent = chosen("agent", recognise(path), checkpoint=path)
    provenance = agent.provenance("")
    game = gymnasium.make(provenance.env_id)
    ours = AtariPreprocessing(game, Atari(**provenance.env_wrappers["atari"]))
    built = agent.build(AgentContext("Breakout", ours.observation_space, ours.action_space, 1))
    network = (cleanrl.PpoAtari if script == "ppo_atari" else cleanrl.QNetwork)(env)
    network.load_state_dict(torch.load(path))
    for seed in (1, 2):
        built.reset(ONE, [Episode(0, seed)])
        stack, picture = env.reset(seed=seed)[0], ours.reset(seed=seed)[0]
        for _ in range(6):
            pixels = torch.tensor(picture[None]).float()
            (values,) = built.differentiable_policy().forward(ONE, pixels).logits
            expected = network(torch.tensor(stack[None]).float())
            if script == "ppo_atari":
                values, expected = values.log_softmax(1), expected.logits
            torch.testing.assert_close(values, expected, atol=1e-6, rtol=0)
            action = built.act(ONE, picture[None])[0]
            assert action == act(stack)
            stack, picture = env.step(action)[0], ours.step(action)[0]


def test_gymnasium_1s_grey_picture_is_offered_too():
    gymnasium.register_envs(pytest.importorskip("ale_py"))
    options = Atari(picture="gymnasium_1", noop_max=0, frame_skip=1)
    ours = AtariPreprocessing(gymnasium.make("FreewayNoFrameskip-v4"), options)
    resized = gymnasium.wrappers.ResizeObservation(gymnasium.make(ours.spec.id), (84, 84))
    theirs = gymnasium.wrappers.GrayscaleObservation(resized, keep_dim=True)
    np.testing.assert_array_equal(ours.reset(seed=0)[0], theirs.reset(seed=0)[0])
