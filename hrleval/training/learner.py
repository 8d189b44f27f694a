"""What all learners share: they act in the one loop and learn from what it yields."""

import itertools
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from statistics import fmean
from typing import Any

import torch

from hrleval.evaluation.episodes import seeded_episodes, with_cases
from hrleval.evaluation.observers import Metrics, Returns, Row, finished_rows
from hrleval.evaluation.rollout import Transition, rollout
from hrleval.io.console import progress_bar
from hrleval.nn.devices import torch_seeded
from hrleval.protocols import Agent, Case, EnvBatch, Episode
from hrleval.protocols.training import TrainingJob
from hrleval.streams import hash_text
from hrleval.training.snapshot import Snapshot


class Learner(Agent):
    """An agent that improves as it plays."""

    def __init__(self) -> None:
        self.losses: dict[str, torch.Tensor] = {}
        """Figures from the latest update."""

    @abstractmethod
    def learn(self, transition: Transition, progress: float) -> None:
        """Take in one step, `progress` (0 to 1) of the way through training."""

    @abstractmethod
    def parts(self) -> dict[str, Any]:
        """All that it has learnt and remembers, as a `Snapshot` takes it."""


def train(
    learner: Learner,
    env: EnvBatch,
    job: TrainingJob,
    stage: str,
    *,
    steps: int,
    reports: int,
    cases: Sequence[Case] = (),
    keep: Mapping[str, Any] | None = None,
) -> Iterator[tuple[int, dict[str, float]]]:
    """Train for `steps` steps, pausing `reports` times, the last at the end.

    Each pause yields the steps so far and the means over the episodes finished since the last.
    After it, the learner and `keep` are saved, and a resumed job goes on from there with new
    episodes. A stage that was finished is restored, and yields nothing.
    """
    done = {"batches": 0, "episodes": 0}
    snapshot = Snapshot(job.snapshot(stage), {**learner.parts(), **(keep or {}), "done": done})
    snapshot.restore()
    total, width, recent = -(-steps // env.num_slots), env.num_slots, _Recent(env.metrics)
    observers = [Returns(width), Metrics(env.metrics, width)]
    transitions = _learning(learner, env, _episodes(job.train_seed, cases, done), done, total)
    start = done["batches"] * width
    with progress_bar(total * width, "step", desc=stage, initial=start, unit_scale=True) as bar:
        for rows in finished_rows(transitions, observers):
            bar.update(width)
            recent.add(rows)
            batches = done["batches"]
            if batches * reports // total > (batches - 1) * reports // total:
                means = recent.take()
                bar.set_postfix(means, refresh=False)
                yield batches * width, means | {k: v.item() for k, v in learner.losses.items()}
                snapshot.save()


def _episodes(seed: int, cases: Sequence[Case], done: dict[str, int]) -> Iterator[Episode]:
    unplayed = itertools.islice(seeded_episodes(seed, "training"), done["episodes"], None)
    for episode in with_cases(unplayed, cases):
        done["episodes"] += 1
        yield episode


def _learning(
    learner: Learner, env: EnvBatch, episodes: Iterator[Episode], done: dict[str, int], total: int
) -> Iterator[Transition]:
    assert env.max_steps is not None
    transitions = rollout(env, learner, episodes, env.max_steps)
    for batch, transition in zip(range(done["batches"], total), transitions, strict=False):
        learner.learn(transition, batch / total)
        done["batches"] += 1
        yield transition


class _Recent:
    """The figures of the episodes that have finished since the last report."""

    def __init__(self, metrics: Iterable[str]) -> None:
        self._names = ("return", "length", *metrics)
        self._values: dict[str, list[float]] = defaultdict(list)

    def add(self, rows: Sequence[Row]) -> None:
        for row, name in itertools.product(rows, self._names):
            if row.get(name) is not None:
                self._values[name].append(row[name])

    def take(self) -> dict[str, float]:
        means = {name: fmean(values) for name, values in self._values.items()}
        means["episodes"] = len(self._values["length"])
        self._values.clear()
        return means


@contextmanager
def seeded_weights(seed: int, name: str) -> Iterator[torch.Generator]:
    """Seed the networks built inside, leaving torch's global generator as it was.

    Yields a generator for the learner's own draws.
    """
    with torch_seeded(hash_text(f"{name} weights {seed}")):
        yield torch.Generator().manual_seed(hash_text(f"{name} draws {seed}"))


def anneal(optimiser: torch.optim.Optimizer, initial: float, final: float, progress: float) -> None:
    """Set the learning rate on its line from `initial` down to the share `final` of it.

    It is kept in a tensor, where a `recorded` step sees it change.
    """
    for group in optimiser.param_groups:
        group["lr"] = torch.as_tensor(group["lr"], dtype=torch.float64)
        group["lr"].fill_(initial * (1 - (1 - final) * progress))
