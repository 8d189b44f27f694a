"""Whatever state environments and policies share, the rows are those of a plain loop."""

import numpy as np
import pytest
import torch

import hrleval
from hrleval.envs.external import Gym
from tests.evaluation.sharing import ENVIRONMENTS, POLICIES, STEPS, Drift


def plain_episode(sharing, make_policy, seed):
    """The return and the length of one episode, played with nothing left over from another."""
    Drift.shared = 0.0
    env, policy = Drift(sharing), make_policy()
    (seen, _), total = env.reset(seed=seed), 0.0
    as_batch = torch.tensor if isinstance(policy, torch.nn.Module) else np.array
    for length in range(1, STEPS + 1):  # noqa: B007
        seen, reward, terminated, _, _ = env.step(np.asarray(policy(as_batch(seen[None])))[0])
        total += reward
        if terminated:
            break
    return total, length


@pytest.mark.parametrize("draw", range(8))
def test_rows_are_those_of_a_loop_that_plays_one_fresh_episode_at_a_time(draw, monkeypatch):
    random = np.random.default_rng(draw)
    sharing, make_policy = ENVIRONMENTS[draw % len(ENVIRONMENTS)], POLICIES[draw % len(POLICIES)]
    monkeypatch.setattr(Drift, "shared", 0.0)
    result = hrleval.evaluate(
        make_policy(),
        Gym(make=Drift, kwargs={"sharing": sharing}),
        episodes=int(random.integers(4, 10)),
        num_envs=int(random.integers(1, 6)),
        seed=int(random.integers(1000)),
        max_steps=STEPS,
        threads=1,
    )
    expected = [plain_episode(sharing, make_policy, seed) for seed in result.episodes["seed"]]
    np.testing.assert_allclose(result.episodes[["return", "length"]], expected, rtol=1e-5)
    assert "repeatable" not in result.summary
    if sharing == "none":
        assert result.manifest.audit["outcome"] == "passed"
