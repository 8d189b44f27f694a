"""The shared SAC and PPO beside Stable-Baselines3's, at equal settings and on one core."""

import statistics
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import hrleval
from benchmarks.timing import heading, rate, row, seconds_of
from hrleval.agents.multipolar import Multipolar
from hrleval.agents.multipolar.config import MultipolarTraining, TransferPpo, TransferSac
from hrleval.envs.external import Gym
from hrleval.nn.devices import torch_threads
from hrleval.protocols.training import TrainingJob

PPO = TransferPpo(steps=98_304)
SAC = TransferSac(steps=6000, learning_rate=1e-3)
ENVS = {"PPO": "Acrobot-v1", "SAC": "Pendulum-v1"}


def table(repeats: int) -> Iterator[str]:
    """Each repeat is another training seed. Returns are of 100 fresh episodes."""
    yield heading("training", "steps", "SB3 steps/s", "hrleval", "x SB3", "SB3 return", "hrleval")
    for name, steps in {"PPO": PPO.steps, "SAC": SAC.steps}.items():
        with torch_threads(1):
            runs = [(*_theirs(name, seed), *_ours(name, seed)) for seed in range(repeats)]
        their_time, their_return, our_time, our_return = map(
            statistics.median, zip(*runs, strict=True)
        )
        speeds = rate(steps / their_time), rate(steps / our_time), f"{their_time / our_time:.1f}"
        returns = f"{their_return:.0f}", f"{our_return:.0f}"
        yield row(f"{name} on {ENVS[name]}", f"{steps:,}", *speeds, *returns)


def _ours(name: str, seed: int) -> tuple[float, float]:
    """MULTIPOLAR without sources is the plain learner on a plain network."""
    recipe = MultipolarTraining(ppo=PPO, sac=SAC, reports=1, validation_episodes=0)
    with tempfile.TemporaryDirectory() as folder:
        job = TrainingJob(Gym(id=ENVS[name]), seed, Path(folder), lambda *_: None, "cpu", 1)
        seconds = seconds_of(partial(Multipolar(training=recipe).train, job))
        return seconds, _score(job.latest, name)


def _theirs(name: str, seed: int) -> tuple[float, float]:
    model, steps = (_sb3_ppo(seed), PPO.steps) if name == "PPO" else (_sb3_sac(seed), SAC.steps)
    return seconds_of(partial(model.learn, steps)), _score(model, name)


def _sb3_ppo(seed: int) -> Any:
    import stable_baselines3 as sb3
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    return sb3.PPO(
        "MlpPolicy",
        VecNormalize(make_vec_env(ENVS["PPO"], PPO.num_envs, seed), gamma=PPO.discount),
        learning_rate=PPO.learning_rate,
        n_steps=PPO.horizon,
        batch_size=PPO.num_envs * PPO.horizon // PPO.minibatches,
        n_epochs=PPO.epochs,
        gamma=PPO.discount,
        gae_lambda=PPO.gae_lambda,
        vf_coef=PPO.value_weight,
        max_grad_norm=PPO.max_gradient_norm,
        seed=seed,
        device="cpu",
    )


def _sb3_sac(seed: int) -> Any:
    import stable_baselines3 as sb3

    return sb3.SAC(
        "MlpPolicy",
        ENVS["SAC"],
        learning_rate=SAC.learning_rate,
        buffer_size=SAC.replay_size,
        learning_starts=SAC.warmup,
        batch_size=SAC.batch_size,
        tau=SAC.polyak,
        gamma=SAC.discount,
        policy_kwargs={"net_arch": list(MultipolarTraining().hidden)},
        seed=seed,
        device="cpu",
    )


def _score(agent: Any, name: str) -> float:
    return hrleval.evaluate(agent, ENVS[name], episodes=100, progress=False).summary["return_mean"]
