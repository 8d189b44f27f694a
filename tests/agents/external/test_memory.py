"""Policies with state act as they do in a plain loop that loads them anew for each episode."""
# ruff: noqa: NPY002

import copy
import itertools
import random
import sys
import threading
import tracemalloc
import types
from collections import deque
from functools import cache, partial

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

from hrleval.errors import UserError
from hrleval.protocols import Agent, Episode
from hrleval.protocols.agents import NeedsOneSlot
from tests.agents.external.bench import MOTORS, build, play, recordings

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit", "ignore:.*LeafSpec")

EPISODES = recordings()


def plain_loop(load, episodes=EPISODES, call=lambda policy, seen: policy(seen)):
    actions = []
    for episode in episodes:
        policy = load()
        getattr(policy, "reset", int)()
        actions.append([np.array(call(policy, seen.copy())) for seen in episode])
    return actions


def on_tensors(policy, seen):
    with torch.no_grad():
        return policy(torch.from_numpy(seen[None]))[0].numpy()


def assert_same(actions, expected, atol=1e-5):
    np.testing.assert_allclose(np.concatenate(actions), np.concatenate(expected), atol=atol)


class Smooths:
    def __init__(self):
        self.mean, self.lock = np.zeros(2), threading.Lock()

    def __call__(self, seen):
        self.mean += 0.5 * (seen[:2] - self.mean)
        return self.mean

    step = __call__


class Slotted:
    __slots__ = ("last",)

    def __call__(self, seen):
        before, self.last = getattr(self, "last", seen), seen
        return (seen - before)[:2]


class NeedsReset:
    def reset(self):
        self.history = deque(maxlen=3)

    def __call__(self, seen):
        self.history.append(seen[:2])
        return sum(self.history) / 3


class Latches:
    """Changes nothing until, some steps into one episode, it sees a large number."""

    alarmed = False

    def __call__(self, seen):
        if seen[0] > 1.2:
            self.alarmed = True
        return seen[:2] * (-1 if self.alarmed else 1)


class Anchors:
    """Keeps where it started, once, and only uses that later."""

    start = None

    def __call__(self, seen):
        if self.start is None:
            self.start = {"x": float(seen[0])}
        return seen[:2] + (self.start["x"] if seen[1] > 0.5 else 0)


def closure():
    steps = 0

    def policy(seen):
        nonlocal steps
        steps += 1
        return seen[:2] / steps

    return policy


def with_partial():
    def policy(seen, past):
        past.append(seen[:2])
        return past[0]

    return partial(policy, past=[])


def with_class_attribute():
    class Counts:
        steps = 0

        def __call__(self, seen):
            type(self).steps += 1
            return seen[:2] / self.steps

    return Counts()


def with_iterator():
    signs = itertools.cycle([1, -1, 0])
    return lambda seen: seen[:2] * next(signs)


def from_source(source):
    def load():
        module = types.ModuleType("mine")
        exec(source, vars(module))
        return module.policy

    return load


GLOBAL = """
def remember(seen):
    global FIRST
    if "FIRST" not in globals():
        FIRST = seen
    return FIRST

def policy(seen):
    return (seen - remember(seen))[:2]
"""
DEFAULT = """
def policy(seen, sums={"x": 0}):
    sums["x"] = sums["x"] + seen[:2] / 4
    return sums["x"]
"""
KINDS = [
    *(Smooths, Slotted, NeedsReset, Latches, Anchors, closure, with_partial, with_class_attribute),
    *(with_iterator, lambda: Smooths().step, from_source(GLOBAL), from_source(DEFAULT)),
]


@pytest.mark.parametrize("isolated", [False, True])
@pytest.mark.parametrize("load", KINDS)
def test_each_episode_has_its_own_state_and_the_live_policy_keeps_its_first(load, isolated):
    policy, expected = load(), plain_loop(load)
    assert_same(play(EPISODES, policy=policy, batched=False, isolated=isolated), expected)
    assert_same(plain_loop(lambda: policy, EPISODES[:1]), expected[:1])


def test_a_stored_run_shares_the_state_as_it_did():
    shared = closure()
    actions = play(EPISODES, slots=1, policy=closure(), batched=False, revision=1)
    assert_same(actions, plain_loop(lambda: shared))
    isolated = play(EPISODES, policy=closure(), batched=False, revision=1, isolated=True)
    assert_same(isolated, plain_loop(closure))


class InBuffers(nn.Module):
    """As legged_gym and rsl_rl export a recurrent actor."""

    def __init__(self, layers=1):
        super().__init__()
        torch.manual_seed(0)
        self.rnn, self.head = nn.LSTM(3, 8, layers), nn.Linear(8, 2)
        self.register_buffer("hidden", torch.zeros(layers, 1, 8))
        self.register_buffer("cell", torch.zeros(layers, 1, 8))

    def forward(self, seen):
        out, (hidden, cell) = self.rnn(seen.unsqueeze(0), (self.hidden, self.cell))
        self.hidden[:] = hidden
        self.cell[:] = cell
        return self.head(out.squeeze(0))

    @torch.jit.export
    def reset(self):
        self.hidden[:] = 0.25


class InAttribute(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.rnn, self.state = nn.LSTM(3, 2, 2, batch_first=True), None

    def forward(self, seen):
        out, self.state = self.rnn(seen[:, None], self.state)
        return out[:, 0]


class CountsSteps(nn.Module):
    past: list[torch.Tensor]

    def __init__(self):
        super().__init__()
        self.steps, self.past, self.total = 0, [], torch.zeros(1, 2)

    def forward(self, seen):
        self.steps += 1
        self.past.append(seen[:, :2])
        self.total = self.total + seen[:, 1:]
        return self.past[0] + self.total / self.steps


def scripted(module):
    return torch.jit.script(nn.Sequential(module))


@pytest.mark.parametrize(
    ("load", "is_batched"),
    [(InBuffers, True), (partial(InBuffers, 2), True), (InAttribute, True), (CountsSteps, False)],
)
def test_a_live_modules_state_is_batched_where_it_has_a_batch_axis(load, is_batched):
    module, sizes = load(), []
    before = copy.deepcopy(module.state_dict())
    # A profiler sees the calls without being part of the policy, as a hook would be.
    code = module.forward.__code__

    def count(frame, event, _):
        if event == "call" and frame.f_code is code:
            sizes.append(len(frame.f_locals["seen"]))

    sys.setprofile(count)
    try:
        actions = play(EPISODES, policy=module)
    finally:
        sys.setprofile(None)
    assert_same(actions, plain_loop(load, call=on_tensors))
    assert sizes[-1] == (16 if is_batched else 1)
    torch.testing.assert_close(module.state_dict(), before)


@pytest.mark.parametrize("settings", [{}, {"batch_size": 1}, {"isolated": True}])
@pytest.mark.parametrize(
    "make", [lambda: torch.jit.script(InBuffers()), lambda: scripted(CountsSteps())]
)
def test_torchscript_keeps_its_attributes_for_each_episode(tmp_path, make, settings):
    make().save(path := tmp_path / "policy.pt")
    expected = plain_loop(lambda: torch.jit.load(path), call=on_tensors)
    assert_same(play(EPISODES, checkpoint=path, **settings), expected)


@pytest.mark.parametrize("kind", [CountsSteps, InBuffers])
def test_a_torchscript_method_reaches_its_modules_state(kind):
    expected = plain_loop(lambda: kind().forward, call=on_tensors)
    assert_same(play(EPISODES, policy=scripted(kind()).forward), expected)


def test_an_exported_program_keeps_its_buffers_for_each_episode(tmp_path):
    class Sums(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(1, 2))

        def forward(self, seen):
            return self.total.add_(seen[:, :2]) / 4

    torch.export.save(torch.export.export(Sums(), (torch.zeros(1, 3),)), tmp_path / "p.pt2")
    assert_same(play(EPISODES, checkpoint=tmp_path / "p.pt2"), plain_loop(Sums, call=on_tensors))


def test_unitrees_published_lstm_needs_no_setting(outside):
    path, trace = outside("robots/g1/motion.pt"), np.load(outside("robots/g1/trace.npz"))
    seen = trace["observation"].astype(np.float32)
    episodes, motors = [seen[:30], seen[50:60], seen[100:125], seen[:9]], spaces.Box(-99, 99, (12,))
    actions = play(episodes, checkpoint=path, motors=motors)
    assert_same(actions, plain_loop(lambda: torch.jit.load(path), episodes, on_tensors), 1e-4)
    np.testing.assert_allclose(actions[0], trace["action"][:30], atol=1e-4)


def alternates():
    def signs():
        while True:
            yield from (1, -1, 0)

    source = signs()
    return lambda seen: seen[:2] * next(source)


def test_a_policy_that_cannot_be_copied_is_made_anew_for_one_episode_at_a_time():
    with pytest.raises(NeedsOneSlot, match="generator"):
        build(3, policy=alternates)
    assert_same(play(EPISODES, policy=alternates, batched=False), plain_loop(alternates))
    with pytest.raises(UserError, match=r"generator 'signs'.*function that makes"):
        play(EPISODES, policy=alternates(), batched=False)


def own(generator, draw):
    return lambda: lambda seen: draw(generator, (len(seen), 2))


def with_jax_key():
    jax = pytest.importorskip("jax")
    keys = {"key": jax.random.key(0)}

    def policy(seen):
        keys["key"], key = jax.random.split(keys["key"])
        return jax.random.normal(key, (len(seen), 2))

    return policy


def now_and_then():
    plan = {"steps": 0, "action": np.zeros((1, 2))}

    def policy(seen):
        plan["steps"] += 1
        if plan["steps"] % 2 == 0:
            plan["action"] = np.random.normal(size=(1, 2))
        return plan["action"]

    return policy


@pytest.mark.parametrize(
    "load",
    [
        lambda: lambda seen: np.random.normal(size=(len(seen), 2)),
        lambda: lambda seen: [[random.random(), 0] for _ in seen],
        lambda: lambda seen: torch.randn(len(seen), 2),
        lambda: lambda seen: [MOTORS.sample() for _ in seen],
        own(np.random.default_rng(), lambda g, shape: g.normal(size=shape)),
        own(np.random.RandomState(0), lambda g, shape: g.normal(size=shape)),
        own(torch.Generator(), lambda g, shape: torch.randn(shape, generator=g)),
        own(random.Random(0), lambda g, shape: np.full(shape, g.random())),
        with_jax_key,
        now_and_then,
    ],
)
def test_sampled_actions_follow_from_the_episodes_seed_alone(load):
    policy = load()
    before = np.random.get_state()[1].tolist(), random.getstate(), torch.get_rng_state().tolist()
    actions = play(EPISODES, policy=policy)
    after = np.random.get_state()[1].tolist(), random.getstate(), torch.get_rng_state().tolist()
    assert after == before
    assert_same(play(EPISODES, slots=1, policy=load(), deterministic=False), actions, atol=0)
    assert_same(play(EPISODES, policy=load(), isolated=True), actions, atol=0)
    assert len({episode[1, 0] for episode in actions}) == len(EPISODES)


def test_what_the_environment_writes_is_not_taken_for_the_policys_state():
    world = {"wind": 0.0, "map": np.zeros(2)}
    agent, slots = build(2, policy=lambda o: o[:, :2] + world["wind"] + world["map"]), np.arange(2)
    agent.reset(slots, [Episode(0, 0), Episode(1, 1)])
    for step in range(4):
        world["wind"], world["map"][0] = float(step), step
        assert agent.act(slots, np.zeros((2, 3))).tolist() == [[2 * step, step]] * 2


def test_an_actor_that_only_keeps_its_last_distribution_gets_whole_batches():
    class Actor:
        distribution = None

        def __call__(self, seen):
            self.distribution = torch.distributions.Normal(torch.as_tensor(seen[:, :2]), 1)
            return np.full((len(seen), 2), len(seen))

    actor = Actor()
    assert play(EPISODES[:3], policy=actor)[0][0, 0] == 3
    assert vars(actor) == {}


def test_a_network_that_is_loaded_on_first_use_is_not_loaded_for_each_slot(capsys):
    class Lazy:
        network = None

        def __call__(self, seen):
            if self.network is None:
                self.network = nn.Linear(3, 2)
                self.network.load_state_dict({"weight": torch.eye(2, 3), "bias": torch.zeros(2)})
            return self.network(torch.as_tensor(seen)) + len(seen)

    actions = play(EPISODES[:3], policy=Lazy())
    np.testing.assert_allclose(actions[2], EPISODES[2][:, :2] + 3, atol=1e-6)
    assert "random" not in capsys.readouterr().err


def left(seen):
    return seen[..., :2]


def right(seen):
    return -seen[..., :2]


@pytest.mark.parametrize(
    "choose",
    [
        lambda seen: partial(np.multiply, np.sign(seen[:1])),
        lambda seen: partial(np.multiply, np.eye(3)[seen.argmax()]),
        lambda seen: partial(np.multiply, (seen[:1] > 0.8) + 1),
        lambda seen: left if seen[0] > 0 else right,
    ],
)
def test_a_choice_made_in_the_first_step_is_a_memory_and_no_load(choose):
    class Commits:
        skill = None

        def __call__(self, seen):
            if self.skill is None:
                self.skill = choose(seen)
            return self.skill(seen)[:2]

    episodes = [np.float32([[x, -x, 0], [1, 2, 3]]) for x in (-0.6, 0.6, 1, -1)]
    expected = [[choose(rows[0])(seen)[:2] for seen in rows] for rows in episodes]
    np.testing.assert_allclose(play(episodes, policy=Commits(), batched=False), expected)


def test_a_first_step_that_differs_from_the_others_is_no_load():
    class KicksOff:
        rest = None

        def __call__(self, seen):
            if self.rest is None:
                self.rest = np.zeros(2)
                return np.ones(2)
            return self.rest

    for actions in play(EPISODES, policy=KicksOff(), batched=False):
        assert actions[0].tolist() == [1, 1]
        assert not actions[1:].any()


def test_a_first_impression_that_no_trial_shows_is_left_for_the_audit_to_see():
    class Notices:
        mark = None

        def __call__(self, seen):
            if self.mark is None:
                self.mark = seen[:2] == 7
            return self.mark.astype(float)

    policy = Notices()
    play(EPISODES[:1], policy=policy, batched=False)
    assert policy.mark is None


def test_a_cached_network_is_not_taken_for_sampling(capsys):
    @cache
    def network():
        made = nn.Linear(3, 2)
        made.load_state_dict({"weight": torch.eye(2, 3), "bias": torch.zeros(2)})
        return made

    actions = play(EPISODES[:3], policy=lambda seen: network()(torch.tensor(seen)) + len(seen))
    np.testing.assert_allclose(actions[2], EPISODES[2][:, :2] + 3, atol=1e-6)
    assert "random" not in capsys.readouterr().err


def test_a_policy_that_loads_and_later_samples_has_each_episodes_own_seed():
    class Lazy:
        scale = None

        def __call__(self, seen):
            if self.scale is None:
                self.scale = np.ones(2)
            return self.scale * (np.random.uniform() if seen[0] == 7 else 0)

    episodes = [np.float32([[0, 0, 0], [7, 0, 0]])] * 3
    together, alone = (play(episodes, slots, policy=Lazy(), batched=False) for slots in (3, 1))
    np.testing.assert_array_equal(together, alone)
    assert len({actions[1, 0] for actions in together}) == 3


def test_what_a_policy_keeps_for_its_thread_is_each_episodes_own():
    local = threading.local()

    def sums(seen):
        local.total = getattr(local, "total", 0) + seen[:, :2]
        return local.total / 10

    for actions, seen in zip(play(EPISODES, policy=sums), EPISODES, strict=True):
        np.testing.assert_allclose(actions, seen[:, :2].cumsum(0) / 10, atol=1e-6)


def test_weights_are_not_copied_for_each_slot():
    class Large(Smooths):
        weights = np.ones(2**19)  # 4 MB

        def __call__(self, seen):
            return super().__call__(seen * self.weights[0])

    tracemalloc.start()
    play(recordings(lengths=[2] * 32), slots=32, policy=Large(), batched=False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5 * Large.weights.nbytes


def test_a_jax_policy_is_called_at_one_batch_size():
    jax = pytest.importorskip("jax")
    policy = jax.jit(lambda seen: seen[:, :2] * 0 + len(seen))
    assert (np.concatenate(play(EPISODES, policy=policy)) == 3).all()


def test_an_isolated_agent_starts_each_episode_afresh():
    class Forgetful(Agent):
        steps = 0

        def act(self, slots, observation):
            self.steps += 1
            return observation[:, :2] / self.steps

    agent = Forgetful()
    assert_same(play(EPISODES, policy=agent, isolated=True), plain_loop(closure))
    assert agent.steps == 0
