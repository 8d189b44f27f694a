import collections
import dataclasses
import json
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

from hrleval import checkpoints
from hrleval.agents.meta_dt import MetaDt
from hrleval.agents.meta_dt.config import MetaDtTraining, TransformerTraining
from hrleval.agents.meta_dt.loading import MetaDtModel, read_original_world_model
from hrleval.agents.meta_dt.train import prepare
from hrleval.agents.meta_dt.train.datasets import EpisodeSizes, read_dataset
from hrleval.agents.meta_dt.train.fitting import Imitation
from hrleval.agents.meta_dt.world_model import Experience
from hrleval.envs.bipedal import Bipedal
from hrleval.envs.meta import HopperParams, PointRobot
from hrleval.errors import UserError
from hrleval.nn.devices import torch_threads
from hrleval.protocols.training import TrainingJob
from tests.agents.meta_dt.models import random_model

FAMILY, SIZES = PointRobot(train_tasks=3, test_tasks=2), EpisodeSizes(20, 2, 2)


def tiny(data=None, world=None, **others):
    sac = {"steps": 80, "num_envs": 4, "warmup": 40, "updates": 1, "batch_size": 8}
    fitting = {"updates": 6, "batch_size": 8}
    training = MetaDtTraining(
        data={"episodes": 4, "hidden": [8], "sac": sac} | (data or {}),
        world=fitting | {"hidden": 8} | (world or {}),
        transformer=fitting | {"width": 16, "dropout": 0.1, "prompt_share": 0.5},
        validation_episodes=2,
        reports=2,
        **others,
    )
    return MetaDt(training=training)


def train(agent, folder, env=FAMILY, log=lambda *_: None):
    folder.mkdir(exist_ok=True)
    with torch_threads(1):
        return agent.train(TrainingJob(env, 1, folder, log, "cpu", 1))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return train(tiny({"quality": "mixed"}), tmp_path_factory.mktemp("trained"))


def test_the_data_is_saved_trajectories_and_test_tasks_only_give_targets(trained):
    folder = trained.parent / "data"
    tables = {run.name: pd.read_csv(run / "episodes.csv") for run in folder.iterdir()}
    sizes = {"train_medium": 9, "train_expert": 3, "test_medium": 6, "test_expert": 2}
    assert {name: len(table) for name, table in tables.items()} == sizes

    data, training = (
        read_dataset(folder, FAMILY, SIZES),
        [tables["train_expert"], tables["train_medium"]],
    )
    np.testing.assert_allclose(data.experience.returns, pd.concat(training)["return"], rtol=1e-6)
    assert data.detours.tolist() == pd.concat(training)["detour"].tolist()
    assert 0 < data.detours.max() <= 10
    best = pd.concat(tables.values()).groupby("task")["return"].max()
    targets = MetaDtModel.load(trained).targets
    assert targets.best == pytest.approx(best.to_dict())
    assert targets.training == pytest.approx(best[training[0]["task"]].mean())


@pytest.mark.parametrize("stage", ["data", "world", "transformer"])
def test_a_killed_job_ends_in_the_same_checkpoint(trained, tmp_path, stage):
    calls = collections.Counter()

    def killing(name, step, figures):
        calls[name] += 1
        if (name, calls[name]) == (stage, 2):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(tiny({"quality": "mixed"}), tmp_path, log=killing)
    calls.clear()
    again = train(tiny({"quality": "mixed"}), tmp_path, log=lambda name, *_: calls.update([name]))
    assert (calls["collector"], calls["transformer"]) == (0, 1 if stage == "transformer" else 2)
    assert again.with_stem("latest").read_bytes() == trained.with_stem("latest").read_bytes()


def test_the_baseline_reuses_data_and_world_model_and_ignores_its_context(trained, tmp_path):
    agent = tiny({"folder": trained.parent / "data"}, {"file": trained}, context=False)
    stages = set()
    path = train(agent, tmp_path, log=lambda name, *_: stages.add(name))
    assert stages == {"transformer"}
    assert MetaDt(checkpoint=path).provenance("").method == "meta_dt_no_context"
    heads = (MetaDtModel.load(each).world.encoder.head.weight for each in (path, trained))
    assert torch.equal(*heads)


def test_a_few_shot_model_is_never_chosen_from_before_its_first_prompt(trained, tmp_path):
    training = tiny({"folder": trained.parent / "data"}, {"file": trained}).training
    late, curves = dataclasses.replace(training.transformer, prompt_from=3), {}
    agent = MetaDt(training=dataclasses.replace(training, transformer=late))
    path = train(agent, tmp_path, log=lambda _, step, figures: curves.update({step: [*figures]}))
    assert curves == {3: ["loss"], 6: ["loss", "validation_return"]}
    assert path.read_bytes() == path.with_stem("latest").read_bytes()
    with pytest.raises(ValueError, match="no update has a prompt"):
        dataclasses.replace(late, prompt_from=6)


def test_bodies_train_a_state_decoder_on_a_collector_for_each_task(tmp_path):
    data = {"collector": "per_task", "quality": "medium", "episodes": 1, "test_tasks": False}
    path = train(tiny(data), tmp_path, HopperParams(train_tasks=2))
    assert MetaDtModel.load(path).world.shape.predicts == "state"
    assert checkpoints.read_header(path.with_stem("collector")).architecture["actors"] == 2


def test_detours_are_not_imitated_and_prompts_come_from_the_tasks_best_episode(trained):
    start = prepare(tiny({"folder": trained.parent / "data"}), FAMILY)
    training = TransformerTraining(prompt_candidates=1)

    def imitation(data):
        return Imitation(random_model(), data, start.bounds, training, "cpu")

    data, generator = start.data, torch.Generator().manual_seed(0)
    assert imitation(data).loss(generator, 0) > 0
    assert imitation(dataclasses.replace(data, detours=np.full(12, 20))).loss(generator, 0) == 0

    prompts = imitation(data).prompts(torch.arange(12), generator)
    for task, states, times in zip(data.tasks, prompts.states, prompts.times, strict=True):
        best = np.where(data.tasks == task, data.experience.returns, -np.inf).argmax()
        np.testing.assert_array_equal(states, data.experience.states[best, times[:, 0].numpy()])
        assert times.min() >= 4


KEYS = ("observations", "actions", "rewards", "next_observations")


def write_original(folder, tasks=4, steps=40, protocol=4, keys=KEYS):
    random, written = np.random.default_rng(0), []
    for task in range(tasks):
        shapes = (steps, 2), (steps, 2), (steps,), (steps, 2)
        arrays = collections.OrderedDict(zip(keys, map(random.random, shapes), strict=True))
        arrays["terminals"] = np.zeros(steps, bool)
        (folder / f"dataset_task_{task}.pkl").write_bytes(pickle.dumps(arrays, protocol))
        written.append(arrays)
    return written


@pytest.mark.parametrize(
    ("protocol", "keys"), [(3, KEYS), (5, ("states", "actions", "rewards", "next_states"))]
)
def test_the_originals_dataset_is_cut_into_episodes(tmp_path, protocol, keys):
    written = write_original(tmp_path, protocol=protocol, keys=keys)
    (tmp_path / "dataset_task_prompt0.pkl").write_bytes(pickle.dumps([]))
    (tmp_path / "task_info.json").write_text(json.dumps({"task 3": {"goal": [0.5, -0.25]}}))
    data = read_dataset(tmp_path, FAMILY, SIZES)
    assert data.tasks.tolist() == [0, 0, 1, 1, 2, 2]
    np.testing.assert_allclose(data.experience.states[3], written[1][keys[0]][20:], rtol=1e-6)
    best = written[3]["rewards"].reshape(2, 20).sum(1).max()
    assert data.targets.best["goal 0.5000 -0.2500"] == pytest.approx(best)
    assert not data.experience.windows(4)[1, 0].any(), "no window reaches into another episode"


def test_a_file_of_the_originals_is_not_trained_on_if_its_goal_is_a_test_task(tmp_path):
    write_original(tmp_path)
    goal = list(FAMILY.once_each("test").cases()[0].options["task"])
    (tmp_path / "task_info.json").write_text(json.dumps({"task 1": {"goal": goal}}))
    assert read_dataset(tmp_path, FAMILY, SIZES).tasks.tolist() == [0, 0, 1, 1]


def test_the_originals_pickles_are_not_run(tmp_path):
    class Marking:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    (tmp_path / "dataset_task_0.pkl").write_bytes(pickle.dumps({"observations": Marking()}))
    torch.save({"context_encoder": Marking()}, tmp_path / "world.pt")
    for agent in (tiny({"folder": tmp_path}), tiny(world={"file": tmp_path / "world.pt"})):
        with pytest.raises(UserError):
            agent.check_trainable(FAMILY)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("kind", ["reward", "state"])
def test_the_originals_world_model_gives_its_own_context_and_errors(tmp_path, kind):
    def embeddings(**sizes):
        return {
            f"{k}_encoder": nn.Sequential(nn.Linear(n, 16), nn.ReLU()) for k, n in sizes.items()
        }

    with torch.random.fork_rng():
        torch.manual_seed(0)
        layers = {"gru": nn.GRU(48, 128), "context_output": nn.Linear(128, 16)}
        encoder = nn.ModuleDict(embeddings(state=3, action=2, reward=1) | layers)
        sizes = (
            [(64, 128), (128, 128), (128, 1)]
            if kind == "reward"
            else [(48, 128), (128, 128), (128, 3)]
        )
        layers = {f"linear{i}": nn.Linear(*size) for i, size in enumerate(sizes, 1)}
        decoder = nn.ModuleDict(embeddings(state=3, action=2) | layers)
        s, a, r, s2 = torch.randn(6, 3), torch.randn(6, 2), torch.randn(6, 1), torch.randn(6, 3)
    saved = {"context_encoder": encoder.state_dict(), f"{kind}_decoder": decoder.state_dict()}
    torch.save(saved, tmp_path / "best.pt")

    parts = encoder.action_encoder(a), encoder.state_encoder(s), encoder.reward_encoder(r)
    z = encoder.context_output(encoder.gru(torch.cat(parts, 1)[1:5])[0][-1])
    after = [decoder.state_encoder(s2[5])] if kind == "reward" else []
    x = torch.cat([decoder.state_encoder(s[5]), decoder.action_encoder(a[5]), *after, z])
    guess = decoder.linear3(decoder.linear2(decoder.linear1(x).relu()).relu())
    error = (guess - (r if kind == "reward" else s2)[5]).abs().sum().item()

    episode = Experience.of(s.numpy(), a.numpy(), r.numpy()[:, 0], s2.numpy())
    contexts, errors = read_original_world_model(tmp_path / "best.pt", 4).review(episode, "cpu")
    np.testing.assert_allclose(contexts[5], z.detach(), atol=1e-6)
    assert errors[5] == pytest.approx(error, abs=1e-5)


def test_mistakes_are_refused_before_training(trained, tmp_path):
    write_original(tmp_path, steps=30)
    data = {"folder": trained.parent / "data"}
    for agent, env, message in [
        (tiny(), Bipedal(), "trains on a task family"),
        (tiny({"folder": tmp_path / "absent"}), FAMILY, "is not a folder"),
        (tiny({"folder": tmp_path}), FAMILY, r"observations of \(10, 2\)"),
        (tiny(data), PointRobot(task_seed=1), "this environment's training tasks"),
        (tiny(world={"file": trained}), HopperParams(), r"has \(states, actions\) \(2, 2\)"),
        (tiny(world={"horizon": 19}), FAMILY, "episodes have 20 steps"),
    ]:
        with pytest.raises(UserError, match=message):
            agent.check_trainable(env)
