"""Each checkpoint plays as its own library played it."""

import gymnasium
import numpy as np
import pytest
import torch

import hrleval
from hrleval.agents.recognise import recognise
from hrleval.errors import UserError
from hrleval.protocols import AgentContext, Episode
from hrleval.settings import chosen
from hrleval.streams import Streams

SQUASHED_ONTO = {
    "rsl_rl_6_sac": (-0.5, 0.9),
    "cleanrl_sac_continuous_action": (-2, 2),
    **dict.fromkeys(["brax_ppo", "brax_ppo_pickle", "brax_sac", "brax_sac_pickle"], (-1, 1)),
}
"""The cases in which tanh follows the noise."""


def settings_of(case, **more):
    library = recognise(case.checkpoint)
    return chosen("agent", library, checkpoint=case.checkpoint, **case.settings | more)


def started(case, slots, **more):
    env = gymnasium.make(case.env)
    context = AgentContext(case.env, env.observation_space, env.action_space, slots)
    agent = settings_of(case, **more).build(context)
    agent.reset(np.arange(slots), [Episode(i, i) for i in range(slots)])
    return agent


def test_returns_are_the_librarys_episode_for_episode(case):
    result = hrleval.evaluate(
        settings_of(case),
        case.env,
        episode_seeds=case.seeds,
        max_steps=case.max_steps,
        num_envs=2,
        progress=False,
    )
    returns = result.episodes.sort_values("episode")["return"]
    np.testing.assert_allclose(returns, case.returns, rtol=1e-4)


def test_actions_and_their_differentiable_form_are_the_librarys(case):
    agent, slot = started(case, 2), np.array([1])
    for observation, expected in zip(case.observations, case.actions, strict=True):
        seen = torch.tensor([observation], requires_grad=True)
        output = agent.differentiable_policy().forward(slot, seen)
        action = agent.act(slot, np.array([observation]))[0]
        np.testing.assert_allclose(action, expected, atol=2e-5)

        values = output.logits[0] if output.actions is None else output.actions
        assert torch.autograd.grad(values.square().sum(), seen)[0].any()
        if output.actions is None:
            assert values.argmax() == expected
        else:
            reach = np.abs(expected).max()  # The differentiable form is not clipped.
            np.testing.assert_allclose(values[0].detach().clamp(-reach, reach), expected, atol=2e-5)


def test_actions_do_not_depend_on_the_batch(case):
    sampled = {"deterministic": case.std is None}
    alone, among_others = started(case, 19, **sampled), started(case, 19, **sampled)
    noise = np.random.default_rng(0).normal(size=(2, 19, len(case.observations[0])))
    for batch in case.observations[0] + 0.1 * noise:
        singly = [alone.act(np.array([i]), batch[[i]]) for i in range(19)]
        np.testing.assert_array_equal(
            among_others.act(np.arange(19), batch), np.concatenate(singly)
        )


def test_samples_have_the_librarys_spread(case):
    if case.std is None and isinstance(case.actions[0], int) and "dqn" not in case.checkpoint.name:
        choices = started(case, 400, deterministic=False).act(np.arange(400), first(case, 400))
        assert set(choices) == {0, 1}
    elif case.std is None:
        with pytest.raises(UserError, match="no Gaussian or categorical distribution"):
            started(case, 1, deterministic=False)
    else:
        # The policy's own stream gives the same standard normal numbers again.
        slots, streams = np.arange(50), Streams("policy", 50)
        streams.reset(slots, [Episode(i, i) for i in slots])
        noise = np.abs(case.std) * streams.normal(slots, (len(case.std),))
        sampled = started(case, 50, deterministic=False, clip=False).act(slots, first(case, 50))
        mean = started(case, 1, clip=False).act(slots[:1], first(case, 1))
        low, high = SQUASHED_ONTO.get(case.name, (None, None))
        if low is None:
            np.testing.assert_allclose(sampled, mean + noise, atol=1e-4)
        else:
            before = np.arctanh(2 * (mean - low) / (high - low) - 1)
            expected = low + (high - low) * (np.tanh(before + noise) + 1) / 2
            np.testing.assert_allclose(sampled, expected, atol=1e-3)


def first(case, count):
    return np.tile(case.observations[0], (count, 1))
