"""What all learners share: they act in the one loop and learn from what it yields."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import fmean

import torch

from hrleval.evaluation.episodes import seeded_episodes
from hrleval.evaluation.loop import Transition, play
from hrleval.evaluation.observers import Metrics, Returns, finished_rows
from hrleval.progress import progress_bar
from hrleval.protocols import Agent, EnvBatch
from hrleval.streams import hash_text


class Learner(Agent):
    """An agent that improves as it plays."""

    def __init__(self) -> None:
        self.losses: dict[str, torch.Tensor] = {}
        """Figures from the latest update."""

    @abstractmethod
    def learn(self, transition: Transition, progress: float) -> None:
        """Take in one step, `progress` (0 to 1) of the way through training."""


def train(
    learner: Learner, env: EnvBatch, steps: int, seed: int, reports: int, title: str
) -> Iterator[tuple[int, dict[str, float]]]:
    """Train for `steps` steps, pausing `reports` times, the last at the end.

    Each pause yields the steps so far and the means over the episodes finished since the last.
    """
    assert env.max_steps is not None
    batches = -(-steps // env.num_slots)
    transitions = play(env, learner, seeded_episodes(seed, "training"), env.max_steps)

    def learning() -> Iterator[Transition]:
        for batch, transition in zip(range(batches), transitions, strict=False):
            learner.learn(transition, batch / batches)
            yield transition

    recent = defaultdict(list)
    observers = [Returns(env.num_slots), Metrics(env.metrics, env.num_slots)]
    with progress_bar(batches * env.num_slots, "step", desc=title, unit_scale=True) as bar:
        for batch, rows in enumerate(finished_rows(learning(), observers), start=1):
            bar.update(env.num_slots)
            for row in rows:
                for name in ("return", "length", *env.metrics):
                    if row.get(name) is not None:
                        recent[name].append(row[name])
            if batch * reports // batches > (batch - 1) * reports // batches:
                means = {name: fmean(values) for name, values in recent.items()}
                bar.set_postfix(means, refresh=False)
                recent.clear()
                yield (
                    batch * env.num_slots,
                    means | {k: v.item() for k, v in learner.losses.items()},
                )


@contextmanager
def seeded_weights(seed: int, name: str) -> Iterator[torch.Generator]:
    """Seed the networks built inside, leaving torch's global generator as it was.

    Yields a generator for the learner's own draws.
    """
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(hash_text(f"{name} weights {seed}"))
        yield torch.Generator().manual_seed(hash_text(f"{name} draws {seed}"))


def anneal(optimiser: torch.optim.Optimizer, initial: float, final: float, progress: float) -> None:
    """Set the learning rate on its line from `initial` down to the share `final` of it."""
    for group in optimiser.param_groups:
        group["lr"] = initial * (1 - (1 - final) * progress)
