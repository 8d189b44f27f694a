"""`device=cuda`, on a GPU if there is one, and otherwise on a stand-in that catches mix-ups."""

import contextlib
import dataclasses
import importlib.util

import numpy as np
import pandas as pd
import pytest
import torch
from gymnasium import spaces
from torch._subclasses import FakeTensorMode

import hrleval
from hrleval.agents.external import External
from hrleval.agents.hsd3 import Hsd3, HsdBandit, Sd
from hrleval.agents.meta_dt import MetaDt
from hrleval.agents.multipolar import Multipolar
from hrleval.agents.random import Random
from hrleval.agents.sac import Sac
from hrleval.agents.sb3 import Sb3
from hrleval.agents.unreal import Unreal
from hrleval.envs.bipedal import Bipedal
from hrleval.envs.external import Gym
from hrleval.envs.meta import PointRobot
from hrleval.envs.navigation import Maze
from hrleval.evaluation.parallel import open_rollouts
from hrleval.evaluation.session import choose_device, open_session, resolve
from hrleval.evaluation.settings import Evaluation
from hrleval.nn.devices import torch_seeded, torch_threads
from hrleval.nn.networks import GPU_ROWS, Architecture, Network, for_acting, infer
from hrleval.nn.recurrent import SlotMemory
from hrleval.protocols import Observer
from hrleval.protocols.training import TrainingJob
from tests.gpu import stand_in

pytestmark = pytest.mark.filterwarnings("ignore:.*CUDA is not available")

SAC = {"steps": 24, "num_envs": 4, "warmup": 16, "updates": 1, "batch_size": 4, "replay_size": 64}
PPO = {"steps": 16, "num_envs": 4, "horizon": 4, "epochs": 1, "minibatches": 2}
BRIEF = {"reports": 1, "validation_episodes": 1}
FITTING = {"updates": 2, "batch_size": 4}
UNREAL = {"hidden": 16, "num_envs": 2, "rollout": 4, "replay_steps": 3, "replay_runs": 2}
WALKER = Bipedal(task="pole_balance")  # It soon ends.


def hierarchy(method, learner="ppo", **more):
    high_level = {"learner": learner, "hidden": [8], "validation_episodes": 1}
    training = {"high_level": high_level | {"ppo": PPO, "sac": SAC | {"steps": 48}}, "reports": 1}
    return method(**more, training=training | {"skill": {"hidden": [8], "sac": SAC}}), WALKER


def multipolar(env):
    training = BRIEF | {"ppo": PPO, "sac": SAC}
    return Multipolar(sources=[Random()], training=training), Gym(id=env)


def meta_dt():
    stages = {
        "data": {"episodes": 2, "hidden": [8], "sac": SAC},
        "world": FITTING | {"hidden": 8},
        "transformer": FITTING | {"width": 16},
    }
    return MetaDt(training=BRIEF | stages), PointRobot(train_tasks=2, test_tasks=1)


def unreal():
    training = UNREAL | {"steps": 24, "replay_size": 16, "segmentation": "lstm"}
    return Unreal(training=training | {"reports": 1, "validation_episodes": 0}), Maze()


METHODS = {
    "hsd3": lambda: hierarchy(Hsd3),
    "hsd3_by_sac": lambda: hierarchy(Hsd3, "sac", skill="walker"),
    "sd": lambda: hierarchy(Sd, skill="walker"),
    "hsd_bandit": lambda: hierarchy(HsdBandit, skill="walker"),
    "sac": lambda: (Sac(training=BRIEF | {"hidden": [8], "sac": SAC}), WALKER),
    "multipolar_by_ppo": lambda: multipolar("CartPole-v1"),
    "multipolar_by_sac": lambda: multipolar("Pendulum-v1"),
    "meta_dt": meta_dt,
    "unreal": unreal,
}


@pytest.fixture
def gpu():
    with contextlib.nullcontext() if torch.cuda.is_available() else stand_in(), torch_threads(1):
        yield


class Decisions(Observer):
    """Each step's actions, and the agent's diagnostics."""

    def __init__(self, agent):
        self._agent, self.steps = agent, []

    def watch(self, transition):
        self.steps.append(
            {"action": transition.action, **self._agent.diagnostics(transition.slots)}
        )


def assert_acts_as_on_the_cpu(agent, env, steps=12, **settings):
    def decisions(device):
        job = Evaluation(
            agent=agent, env=env, max_steps=steps, threads=1, device=device, **settings
        )
        with open_session(job := resolve(job)[0]) as session:
            seen = Decisions(session.agent)
            list(session.rows(job.episode_list(), [seen]))
        return seen.steps

    ours, theirs = decisions("cuda"), decisions("cpu")
    for name, expected in theirs[0].items():  # Later steps may part ways.
        assert np.isclose(ours[0][name], expected, atol=5e-3, equal_nan=True).mean() > 0.99, name


@pytest.mark.parametrize("name", METHODS)
def test_each_method_trains_resumes_and_then_acts_as_on_the_cpu(name, gpu, tmp_path):
    agent, env = METHODS[name]()
    job = TrainingJob(env, 0, tmp_path, lambda *_: None, "cuda", 1)
    checkpoint = agent.train(job)
    assert agent.train(job) == checkpoint
    assert_acts_as_on_the_cpu(type(agent)(checkpoint=checkpoint), env, episodes=3)


@pytest.mark.skipif(not importlib.util.find_spec("sb3_contrib"), reason="needs sb3-contrib")
@pytest.mark.parametrize(
    ("algorithm", "policy", "env"),
    [
        ("RecurrentPPO", "MlpLstmPolicy", Gym(id="CartPole-v1")),
        ("QRDQN", "MlpPolicy", Gym(id="CartPole-v1")),
        ("TQC", "MlpPolicy", Gym(id="Pendulum-v1")),
    ],
)
def test_sb3s_models_act_as_on_the_cpu(algorithm, policy, env, gpu, tmp_path):
    kind = getattr(importlib.import_module("sb3_contrib"), algorithm)
    kind(policy, env.id, device="cpu", policy_kwargs={"net_arch": [8]}).save(tmp_path / "a.zip")
    assert_acts_as_on_the_cpu(Sb3(checkpoint=tmp_path / "a.zip", deterministic=False), env)


def test_a_users_module_acts_as_on_the_cpu(gpu):
    policy = {"_target_": "torch.nn.AdaptiveAvgPool1d", "output_size": 1}
    assert_acts_as_on_the_cpu(External(policy=policy), Gym(id="Pendulum-v1"))


def test_a_rows_bits_do_not_depend_on_the_batch(gpu):
    plain = Network(Architecture(inputs=73, hidden=[256, 256], outputs=12, skip=True))
    network, inputs = for_acting(plain, "cuda"), np.random.default_rng(0).normal(size=(1100, 73))
    whole = infer(network, inputs, "cuda")
    np.testing.assert_allclose(whole, infer(plain, inputs, "cpu"), atol=1e-4)
    for rows in (1, 17, GPU_ROWS, GPU_ROWS + 1):
        assert (infer(network, inputs[-rows:], "cuda") == whole[-rows:]).all()


def test_a_tree_of_any_types_crosses_once_each_way_through_pinned_memory():
    def network(x):
        return {"odd": x["n"] % 2 == 1, "sum": {"of": x["image"].sum(1) + x["real"][:, 0]}}

    image, real = np.arange(15, dtype=np.uint8).reshape(5, 3), np.full((5, 2), 0.5)
    with stand_in() as gpu:
        outputs = infer(network, {"image": image, "n": np.arange(5), "real": real}, "cuda")
    assert gpu.copies == {("cuda", True): 1, ("cpu", True): 1}
    assert outputs["odd"].tolist() == [False, True, False, True, False]
    assert outputs["sum"]["of"].tolist() == [3.5, 12.5, 21.5, 30.5, 39.5]


def test_a_recurrent_state_stays_on_the_gpu_and_padding_spoils_no_slots():
    def running_total(x):
        memory[x["keys"]] = total = memory[x["keys"]] + x["value"] + 1
        return total

    def add(slots, value):
        inputs = {"keys": memory.keys(np.array(slots)), "value": np.full(len(slots), value)}
        return infer(running_total, inputs, "cuda").tolist()

    with stand_in() as gpu:
        memory = SlotMemory(3, torch.full((), 0.5, device="cuda"))
        assert add([0, 2], 9.0) == [10.5, 10.5]
        memory.clear(np.array([2]))
        assert add([0, 1, 2], 1.0) == [12.5, 2.5, 2.5]
    assert gpu.copies == {("cuda", True): 2, ("cpu", True): 2}


def test_seeding_reaches_the_gpus_generator_and_is_undone(monkeypatch):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.zeros(1, device=device)
    if device == "cpu":
        monkeypatch.setattr(torch.cuda, "default_generators", (torch.Generator(),))
    generator = torch.cuda.default_generators[0]

    def draw(seed):
        with torch_seeded(seed):
            return torch.rand(1, generator=generator, device=device).item()

    before = generator.get_state()
    assert draw(1) == draw(1) != draw(2)
    assert generator.get_state().equal(before)


def test_convolutions_keep_all_their_digits_while_a_session_is_open(gpu):
    with open_session(Evaluation(agent=Unreal(), env=Maze(), episodes=1, device="cuda")):
        assert not torch.backends.cudnn.allow_tf32
    assert torch.backends.cudnn.allow_tf32


def test_threads_are_dealt_their_episodes_in_a_fixed_order_and_rows_repeat(gpu):
    class BatchSize(Observer):
        def __init__(self, session):
            self._slots = session.env.num_slots

        def finish(self, slots):
            return {"batch": np.full(len(slots), self._slots)}

    def watched(session):
        return dataclasses.replace(session, observers=[BatchSize(session)])

    def rows(threads):
        short = {"episodes": 110, "max_steps": 3, "num_envs": 49, "device": "cuda"}
        job = Evaluation(agent=Hsd3(), env=Bipedal(), threads=threads, **short)
        with open_rollouts(job) as rollouts:
            finished = rollouts.rows(job.episode_list(), watched)
            table = pd.DataFrame([row for rows in finished for row in rows])
        return table.sort_values("episode", ignore_index=True)

    first = rows(threads=2)
    assert first["batch"].tolist()[:8] == [25, 24, 24, 25, 24, 25, 25, 24]
    assert first.equals(rows(threads=1))


@pytest.mark.parametrize(
    ("job", "shape", "chosen"),
    [
        ({"episodes": 1999}, (9,), "cpu"),
        ({"episodes": 2000}, (9,), "cuda"),
        ({"episodes": 2000, "shard": "1/50", "num_envs": 1}, (9,), "cuda"),
        ({"episodes": 1}, (84, 84, 3), "cuda"),
        ({"episodes": 2000, "agent": External(policy=abs)}, (84, 84, 3), "cpu"),
        ({"episodes": 2000, "device": "cpu"}, (9,), "cpu"),
    ],
)
def test_auto_takes_the_gpu_for_images_and_long_jobs(job, shape, chosen, monkeypatch):
    evaluation, space = (
        Evaluation(**{"agent": Hsd3(), "env": WALKER} | job),
        spaces.Box(0, 1, shape),
    )
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert choose_device(evaluation, spaces.Dict({"seen": space}), 1000) == chosen
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert choose_device(evaluation, space, 1000) == "cpu"


def test_an_absent_gpu_is_refused_before_a_folder_is_made(tmp_path):
    with pytest.raises(hrleval.UserError, match=r"device=cuda:99, but torch finds \d+ GPUs"):
        hrleval.evaluate("hsd3", "walker", device="cuda:99", folder=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_the_stand_in_refuses_what_torchs_fake_tensors_refuse():
    calls = [
        lambda gpu, cpu: gpu + cpu,
        lambda gpu, cpu: gpu + cpu.sum(),
        lambda gpu, cpu: torch.cat([gpu.exp(), cpu]),
        lambda gpu, cpu: torch.where(cpu > 0, gpu, gpu),
        lambda gpu, cpu: torch.nn.functional.linear(cpu, gpu),
        lambda gpu, cpu: torch.ones_like(gpu) * cpu,
        lambda gpu, cpu: gpu.cpu() * cpu,
        lambda gpu, cpu: torch.zeros(2, device=gpu.device) - gpu,
    ]

    def verdict(call):
        try:
            return call(torch.ones(2, 2, device="cuda"), torch.ones(2, 2)).device.type
        except RuntimeError:
            return "refused"

    with FakeTensorMode():
        expected = list(map(verdict, calls))
    with stand_in():
        assert list(map(verdict, calls)) == expected
    assert set(expected) == {"cpu", "cuda", "refused"}
