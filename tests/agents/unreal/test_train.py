import pandas as pd
import pytest
import torch

from hrleval import checkpoints
from hrleval.agents.unreal import loading
from hrleval.agents.unreal.config import UnrealTraining
from hrleval.agents.unreal.train.actor_critic import UnrealLearner
from hrleval.agents.unreal.train.history import ActorHistory, ActorSteps, Unrolled
from hrleval.envs.navigation import Maze
from hrleval.evaluation.episodes import seeded_episodes
from hrleval.evaluation.rollout import rollout
from hrleval.nn.devices import torch_threads
from hrleval.protocols import EnvContext
from hrleval.training.curves import Curves
from tests.agents.unreal.small import network

SMALL = {"hidden": 16, "num_envs": 2, "rollout": 4, "replay_steps": 3, "replay_runs": 2}
TASKS = {"pixel_control", "reward_prediction", "value_replay"}


@pytest.fixture(autouse=True)
def one_thread():
    with torch_threads(1):
        yield


def tiny(**changes):
    training = SMALL | {"steps": 32, "reports": 2, "validation_episodes": 0, "replay_size": 16}
    keys = " ".join(f"agent.training.{k}={v}" for k, v in (training | changes).items())
    return f"command=train agent=unreal env=maze logger=none threads=1 {keys}"


def history(lengths, rewards, terminated=(), truncated=(), failed=(), room=99):
    """One actor's steps. The frame at time t is filled with t, and the next one with 100 + t."""
    kept = ActorHistory(room, torch.Generator().manual_seed(0))
    for t, (length, reward) in enumerate(zip(lengths, rewards, strict=True)):
        image, context = torch.full((84, 84, 3), t, dtype=torch.uint8), torch.zeros(5)
        ends = t in terminated, t in (*terminated, *truncated, *failed), t in failed
        fields = image, context, 0, float(reward), image + 100, context, length, *ends
        kept.add(ActorSteps(*(torch.as_tensor(field)[None] for field in fields)))
    return kept


def test_returns_keep_a_terminal_reward_and_bootstrap_with_memory_elsewhere():
    made = network()
    steps = history([4, 5, 1, 2, 1], [0, 1, 0, 2, 3], terminated=[1], truncated=[3]).latest(5)

    def value(*frames):
        state = torch.zeros(1, 32)
        for frame in frames:
            image = torch.full((1, 84, 84, 3), frame, dtype=torch.uint8)
            state = made.advance(made.encode(image), torch.zeros(1, 5), state)
        return made.logits_and_value(state)[1].item()

    found = Unrolled(made, steps).returns(steps.reward, lambda s: made.logits_and_value(s)[1], 0.5)
    at_the_limit = 2 + 0.5 * value(2, 3, 103)
    expected = [0.5, 1, 0.5 * at_the_limit, at_the_limit, 3 + 0.5 * value(4, 104)]
    assert found.flatten().tolist() == pytest.approx(expected, abs=1e-5)


def test_a_failed_step_teaches_nothing_and_ends_its_episode_a_step_earlier():
    made, kept = network(), history([1, 2, 3, 1], [0, 1, 0, 0], failed=[2])
    run = Unrolled(made, kept.latest(4))
    found = run.returns(run.steps.reward, lambda states: torch.full((len(states),), 8.0), 0.5)
    assert found[:2, 0].tolist() == [2.5, 5]
    outputs = torch.ones(4, 3, requires_grad=True)
    run.learnable(outputs).sum().backward()
    assert outputs.grad[:, 0].tolist() == [1, 1, 0, 1]
    assert kept.reward_samples(1) is None


def test_replayed_runs_are_unbroken_and_reach_the_newest_step():
    runs = history(range(1, 11), [0] * 10, room=6).runs(50, 3).image[..., 0, 0, 0]
    assert set(map(tuple, runs.T.tolist())) == {(4, 5, 6), (5, 6, 7), (6, 7, 8), (7, 8, 9)}


def test_reward_samples_stay_in_one_episode_and_half_are_rewarded():
    kept = history([1, 2, 3, 4, 5, 6, 7, 1, 2, 3], [0, 0, 0, 0, 0, 0, -1, 1, 0, 0], room=9)
    frames, rewards = kept.reward_samples(200)
    drawn = set(zip(map(tuple, frames[..., 0, 0, 0].tolist()), rewards.tolist(), strict=True))
    plain = {(1, 2, 3), (2, 3, 4), (3, 4, 5), (7, 8, 9)}
    assert drawn == {((4, 5, 6), -1), *((window, 0) for window in plain)}
    assert (rewards != 0).float().mean() == pytest.approx(0.5, abs=0.1)
    assert history([1, 2, 3], [0, 0, 0]).reward_samples(2)[1].tolist() == [0, 0]
    assert history([1, 2, 1], [1, 1, 1]).reward_samples(2) is None


@pytest.mark.parametrize(
    "design",
    [
        {"segmentation": "encoder"},
        {"segmentation": "lstm", "lstm": False, "bfloat16": True},
        {"pixel_control": False},
        {"reward_prediction": False},
        {"value_replay": False},
    ],
)
def test_an_update_has_the_chosen_losses_and_moves_every_weight(design):
    training = UnrealTraining(**SMALL, **design, replay_size=8)
    made = network(**{k: v for k, v in design.items() if k not in ("bfloat16", "value_replay")})
    before = {name: weight.clone() for name, weight in made.named_parameters()}
    env = Maze().build(EnvContext(2))
    actors = UnrealLearner(made, training, env.classes, torch.Generator().manual_seed(0))
    for _, transition in zip(range(4), rollout(env, actors, seeded_episodes(0), 9), strict=False):
        actors.learn(transition, 0)
    chosen = {"policy", "value", *filter(lambda task: design.get(task, True), TASKS)}
    chosen |= design.keys() & {"segmentation"}
    assert set(actors.losses) == {f"{name}_loss" for name in chosen}
    assert [name for name, weight in made.named_parameters() if weight.equal(before[name])] == []


def test_a_tasks_weight_multiplies_its_loss():
    def first_losses(**weights):
        env, training = (
            Maze().build(EnvContext(2)),
            UnrealTraining(**SMALL, **weights, replay_size=8),
        )
        actors = UnrealLearner(network(), training, env.classes, torch.Generator().manual_seed(0))
        for _, transition in zip(
            range(4), rollout(env, actors, seeded_episodes(0), 9), strict=False
        ):
            actors.learn(transition, 0)
        return actors.losses

    plain, light = (
        first_losses(),
        first_losses(value_replay_weight=0.5, reward_prediction_weight=0.25),
    )
    changed = {name: light[name] / loss for name, loss in plain.items() if light[name] != loss}
    assert changed == {"value_replay_loss": 0.5, "reward_prediction_loss": 0.25}


def test_training_gives_a_labelled_checkpoint_that_plays(cli, tmp_path):
    line = tiny(encoder="erfnet", segmentation="encoder", optimiser="rmsprop", steps=8, reports=1)
    assert cli(f"{line} train_seed=7 hydra.run.dir=trained")[0] == 0
    header = checkpoints.read_header(tmp_path / "trained/unreal.safetensors")
    assert (header.env, header.train_seed, header.train_step) == ("Maze", 7, 8)
    play = "agent=unreal env=maze episodes=2 max_steps=2 logger=none hydra.run.dir=run"
    assert cli(f"{play} agent.checkpoint=trained/unreal.safetensors")[0] == 0
    assert "confusion" in pd.read_csv(tmp_path / "run/episodes.csv")


def test_the_train_seed_alone_decides_the_weights(cli, tmp_path):
    def weights(name, seed):
        cli(f"{tiny()} train_seed={seed} hydra.run.dir={name}")
        return loading.load(tmp_path / name / "unreal.safetensors").policy.weight.tolist()

    assert weights("a", 1) == weights("b", 1) != weights("c", 2)


def test_dropout_at_the_originals_size_changes_training_but_not_its_repeatability(cli, tmp_path):
    def weights(name, dropout):
        design = {"encoder": "erfnet", "segmentation": "encoder", "image_size": 88}
        line = tiny(**design, dropout=dropout, auxiliary_tasks=False, steps=8, reports=1)
        assert cli(f"{line} hydra.run.dir={name}")[0] == 0
        return loading.load(tmp_path / name / "unreal.safetensors").embedding.weight

    dropped = weights("a", 0.3)
    assert dropped.equal(weights("b", 0.3))
    assert not dropped.equal(weights("c", 0))
    play = "agent=unreal env=maze episodes=1 max_steps=2 logger=none hydra.run.dir=run"
    assert cli(f"{play} agent.checkpoint=a/unreal.safetensors")[0] == 0
    assert "confusion" in pd.read_csv(tmp_path / "run/episodes.csv")


def test_one_switch_leaves_a_plain_actor_critic(cli, tmp_path):
    assert cli(f"{tiny(auxiliary_tasks=False)} hydra.run.dir=run")[0] == 0
    names = pd.read_csv(tmp_path / "run/curves.csv")["name"]
    assert set(names[names.str.endswith("_loss")]) == {"unreal/policy_loss", "unreal/value_loss"}
    assert not hasattr(loading.load(tmp_path / "run/unreal.safetensors"), "control")


def test_a_stopped_run_goes_on_from_its_last_report(cli, tmp_path, monkeypatch):
    log, logged = Curves.log, []

    def fail_once(self, stage, step, figures):
        logged.append(step)
        if logged == [16, 32]:
            raise KeyboardInterrupt
        log(self, stage, step, figures)

    monkeypatch.setattr(Curves, "log", fail_once)
    assert cli(f"{tiny()} hydra.run.dir=run")[0] != 0
    assert cli(f"{tiny()} hydra.run.dir=run resume=true")[0] == 0
    assert logged == [16, 32, 32]
    assert checkpoints.read_header(tmp_path / "run/unreal.safetensors").train_step == 32


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{tiny()} +agent.training.class_weights.wal=2", "did you mean 'wall'"),
        (tiny(dropout=0.3), "only ERFNet's blocks have dropout"),
        (tiny(replay_size=4), "replay_size must hold"),
        ("command=train agent=unreal env=vizdoom env.split=test", "choose the checkpoint on the"),
        ("command=train agent=unreal env=gym env.id=CartPole-v1", "needs a uint8 image"),
    ],
)
def test_a_mistake_is_refused_before_a_folder_is_used(cli, tmp_path, line, message):
    code, _, error = cli(line)
    assert (code, message in error) == (1, True)
    assert not list(tmp_path.glob("outputs/*"))
