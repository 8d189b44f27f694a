"""The shared SAC and PPO beside Stable-Baselines3's, at equal settings and on one core."""

import statistics
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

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


class _Run(NamedTuple):
    seconds: float
    mean_return: float


def table(repeats: int) -> Iterator[str]:
    """Yield the table's lines. Each repeat is another seed, and returns are of 100 episodes."""
    yield heading("training", "steps", "SB3 steps/s", "hrleval", "x SB3", "SB3 return", "hrleval")
    for name, steps in {"PPO": PPO.steps, "SAC": SAC.steps}.items():
        their_runs, our_runs = [], []
        with torch_threads(1):
            for seed in range(repeats):
                their_runs.append(_theirs(name, seed))
                our_runs.append(_ours(name, seed))
        theirs, ours = _median(their_runs), _median(our_runs)
        speeds = rate(steps / theirs.seconds), rate(steps / ours.seconds)
        ratio = f"{theirs.seconds / ours.seconds:.1f}"
        returns = f"{theirs.mean_return:.0f}", f"{ours.mean_return:.0f}"
        yield row(f"{name} on {ENVS[name]}", f"{steps:,}", *speeds, ratio, *returns)


def _median(runs: list[_Run]) -> _Run:
    seconds = statistics.median(run.seconds for run in runs)
    return _Run(seconds, statistics.median(run.mean_return for run in runs))


def _ours(name: str, seed: int) -> _Run:
    """MULTIPOLAR without sources is the plain learner on a plain network."""
    config = MultipolarTraining(ppo=PPO, sac=SAC, reports=1, validation_episodes=0)
    with tempfile.TemporaryDirectory() as folder:
        job = TrainingJob(Gym(id=ENVS[name]), seed, Path(folder), lambda *_: None, "cpu", 1)
        seconds = seconds_of(partial(Multipolar(training=config).train, job))
        return _Run(seconds, _score(job.latest, name))


def _theirs(name: str, seed: int) -> _Run:
    model, steps = (_sb3_ppo(seed), PPO.steps) if name == "PPO" else (_sb3_sac(seed), SAC.steps)
    return _Run(seconds_of(partial(model.learn, steps)), _score(model, name))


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
