"""Parts that are written once give the same results on tensors, and never wait for the device."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from gymnasium import spaces

from hrleval.agents.hsd3 import Hsd3
from hrleval.agents.random import Random
from hrleval.agents.sac import Sac
from hrleval.envs.bipedal import Bipedal
from hrleval.nn import tensors
from hrleval.perturbations import delays, faults, levels, noise
from hrleval.protocols import AgentContext, EnvContext, Episode, PerturbationContext
from hrleval.streams import Streams
from hrleval.trees import leaves, take, to_host, tree_map
from tests.strict_gpu import strict_gpu

SLOTS = np.array([0, 2, 3, 5])
EPISODES = [Episode(i, 2**62 + i) for i in SLOTS.tolist()]
XP = tensors.Tensors("cuda")


def assert_same(ours, theirs, tolerance=1e-5):
    for (_, found), (_, expected) in zip(leaves(ours), leaves(theirs), strict=True):
        found = to_host(found)
        assert found.dtype == expected.dtype
        np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(
    ("mistake", "wait"),
    [
        (lambda x: x[SLOTS], "__getitem__"),
        (lambda x: x[x > 0], "__getitem__"),
        (lambda x: bool(x.any()), "__bool__"),
        (lambda x: x.__setitem__(XP.asarray(SLOTS), 0), "__setitem__"),
        (lambda x: torch.zeros(3).to("cuda"), "copy to cuda"),
        (to_host, "copy to cpu"),
    ],
)
def test_the_stand_in_notices_waits_and_allows_none_in_a_graph(mistake, wait):
    with strict_gpu() as gpu:
        values = XP.asarray(np.arange(6.0))
        assert not gpu.waits
        graphed = tensors.Graphed(lambda xp: mistake(values), "cuda")
        graphed()
        assert gpu.waits == [wait]
        with pytest.raises(AssertionError, match="a graph cannot"):
            graphed()


def test_a_graph_runs_once_in_each_call_and_keeps_its_constants():
    with strict_gpu() as gpu:
        total = XP.zeros(2)
        graphed = tensors.Graphed(lambda xp: total.add_(xp.asarray([1, 10])) * 2, "cuda")
        assert [to_host(graphed()).tolist() for _ in range(4)] == [
            [2 * k, 20 * k] for k in range(1, 5)
        ]
        assert gpu.replays == 3


def test_streams_draw_the_same_numbers():
    def draws(xp):
        streams = Streams("policy", 6, xp)
        streams.reset(SLOTS, EPISODES)
        return {
            "uniform": streams.uniform(SLOTS, (50,)),
            "normal": streams.normal(SLOTS[1:], (7, 3)),
            "choice": streams.categorical(SLOTS, xp.zeros((4, 9, 5))),
            "box": streams.sampler(spaces.Box(-2, 3, (2,)))(SLOTS),
        }

    with strict_gpu() as gpu:
        ours, theirs = draws(XP), draws(np)
        assert not gpu.waits
        assert_same(ours, theirs)
        assert_same(ours["uniform"], theirs["uniform"], tolerance=0)


@pytest.fixture(scope="module")
def hurdles():
    """The environment, and what it showed in twelve steps of random actions."""
    env, random = Bipedal().build(EnvContext(6, 1)), np.random.default_rng(0)
    env.reset(SLOTS, EPISODES)
    return env, [env.step(SLOTS, random.uniform(-1, 1, (4, 6))).observation for _ in range(12)]


PERTURBATIONS = [
    noise.ObservationNoise(entries=["observation.2-8"]),
    noise.OpeningNoise(duration=3),
    noise.ObservationBias(),
    noise.ActionNoise(),
    noise.RewardNoise(),
    faults.ObservationDropout(),
    faults.ObservationDropout(fill="last"),
    faults.ObservationStuck(p=0.5, start=2),
    faults.ActionRandom(p=0.5),
    faults.ActionWeak(),
    delays.ObservationDelay(steps=2),
    delays.ActionDelay(steps=2),
    delays.ActionRepeat(),
    delays.RewardDelay(),
    levels.LevelNoise(),
    levels.GoalNoise(),
    levels.OptionForbid(options=["*1*"], p=0.5),
]


@pytest.mark.parametrize(
    ("agent", "perturbation"),
    [
        *((Hsd3(), perturbation) for perturbation in PERTURBATIONS),
        (Hsd3(deterministic=False), noise.ActionNoise(std=0)),
        (Sac(deterministic=False), noise.ActionNoise(std=0)),
        (Random(), noise.ActionNoise(std=0)),
    ],
    ids=lambda part: type(part).__name__,
)
def test_agents_and_perturbations_act_alike_without_waiting(hurdles, agent, perturbation):
    env, observations = hurdles
    assert agent.takes_tensors
    assert perturbation.takes_tensors

    def built(xp, device):
        shapes = {"observation_space": env.observation_space, "action_space": env.action_space}
        acting = agent.build(
            AgentContext("WalkerHurdles", **shapes, num_slots=6, device=device, xp=xp)
        )
        world = SimpleNamespace(**shapes, num_slots=6, max_steps=1000, xp=xp)
        return acting, perturbation.build(PerturbationContext("perturbation", "", world, acting))

    def played(xp, acting, changing):
        record = {}
        for step, observation in enumerate(observations):
            # All start, then one starts over, and from the ninth step on another is finished.
            live = slice(step > 8, None)
            for part in (changing, acting) if step in (0, 3) else ():
                part.reset(SLOTS[step:], EPISODES[step:])
            slots = SLOTS[live]
            seen = changing.observation(slots, tree_map(xp.asarray, take(observation, live)))
            action = changing.action(slots, acting.act(slots, seen))
            reward = changing.reward(slots, xp.full(len(slots), step + 0.5), slots == step - 8)
            record[step] = {"action": action, "reward": reward, **acting.diagnostics(slots)}
        return record

    expected = played(np, *built(np, "cpu"))
    with strict_gpu() as gpu, pytest.MonkeyPatch.context() as patch:
        patch.setattr("hrleval.nn.networks.WARP_ROWS", 3)
        parts = built(XP, "cuda")
        gpu.waits.clear()
        found = played(XP, *parts)
        assert not gpu.waits
        assert_same(found, expected, tolerance=1e-3)
