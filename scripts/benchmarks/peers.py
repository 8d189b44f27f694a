"""The benchmark's peers, each at its best. Every step that they take is counted, scored or not."""

import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from typing import Any

import numpy as np
import torch

from hrleval.nn.devices import torch_threads
from hrleval.protocols import available_cores

VECTORS = ((16, False), (64, False), (256, False), (2, True), (8, True))
"""SB3's vector settings to try: environments, and whether each has a process."""
SECONDS = 1.5


def fresh_model(env_id: str) -> Any:
    """An untrained SB3 policy with two ReLU layers of 256."""
    from stable_baselines3 import PPO

    shape = {"net_arch": [256, 256], "activation_fn": torch.nn.ReLU}
    return PPO("MlpPolicy", env_id, policy_kwargs=shape, seed=0, device="cpu")


def best(timers: Sequence[Callable[[], float]]) -> Callable[[], float]:
    """The fastest of these, by one trial of each."""
    return max(timers, key=lambda timer: timer())


def sb3(model: Any, env_id: str, count: int, processes: bool) -> float:
    """`evaluate_policy`, stopped after a while, so that its idle end does not count against it."""
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.vec_env import SubprocVecEnv

    steps = 0

    def count_step(*_: Any) -> None:
        nonlocal steps
        steps += 1
        if steps % count == 0 and time.perf_counter() > began + SECONDS:
            raise TimeoutError

    vector = {"vec_env_cls": SubprocVecEnv, "vec_env_kwargs": {"start_method": "fork"}}
    env = make_vec_env(env_id, count, seed=0, **(vector if processes else {}))  # type: ignore[arg-type]
    with closing(env), torch_threads(1):
        began = time.perf_counter()
        with suppress(TimeoutError):
            evaluate_policy(model, env, 10**9, callback=count_step)
        return steps / (time.perf_counter() - began)


def envpool(model: Any, env_id: str, count: int) -> float:
    """A batched torch loop with no bookkeeping at all."""
    import envpool

    policy = torch.nn.Sequential(model.policy.mlp_extractor.policy_net, model.policy.action_net)
    env = envpool.make_gymnasium(env_id, num_envs=count, num_threads=available_cores(), seed=0)
    is_discrete = not env.action_space.shape
    with torch_threads(1), torch.inference_mode():
        observation, steps, began = env.reset()[0], 0, time.perf_counter()
        while (seconds := time.perf_counter() - began) < 2 * SECONDS:
            output = policy(torch.from_numpy(observation.astype(np.float32))).numpy()
            observation = env.step(output.argmax(1) if is_discrete else output.clip(-1, 1))[0]
            steps += count
    return steps / seconds
