"""What all learners share: the training loop, seeding, annealing, and snapshots to resume from."""

import itertools
import math
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from hrleval.checkpoints import read_torch_file
from hrleval.evaluation.episodes import seeded_episodes, with_cases
from hrleval.evaluation.observers import Metrics, Returns, Row, finished_rows
from hrleval.evaluation.rollout import rollout
from hrleval.io.console import progress_bar
from hrleval.io.files import replacing
from hrleval.nn.devices import torch_seeded
from hrleval.protocols import Agent, Case, EnvBatch, Episode, Transition
from hrleval.protocols.training import TrainingJob
from hrleval.streams import hash_text


class Learner(Agent):
    """An agent that improves as it plays. `train` calls `learn` after every step of the batch."""

    def __init__(self) -> None:
        self.losses: dict[str, torch.Tensor] = {}
        """Figures from the latest update."""

    @abstractmethod
    def learn(self, transition: Transition, progress: float) -> None:
        """Learn from one step of the batch. `progress` runs from 0 to 1 over the training."""

    @abstractmethod
    def parts(self) -> dict[str, Any]:
        """Everything that a `TrainingSnapshot` must save for training to resume, by name.

        Stored snapshots hold these names, so they must not change.
        """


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
    """Train for `steps` environment steps, and yield `reports` times, the last time at the end.

    A report is the number of steps so far, and figures: the learner's latest losses, and means
    over the episodes that have finished since the previous report. Episodes cycle through `cases`,
    if there are any.

    Once the caller has handled a report, the learner and the parts in `keep` are saved as the
    snapshot of `stage`. A resumed job goes on from there with new episodes, and a stage that had
    finished is restored and yields nothing.
    """
    done = {"batches": 0, "episodes": 0}
    snapshot = TrainingSnapshot(
        job.snapshot(stage), {**learner.parts(), **(keep or {}), "done": done}
    )
    snapshot.restore()

    num_slots = env.num_slots
    batches = math.ceil(steps / num_slots)
    episodes = _remaining_episodes(job.train_seed, cases, done)
    transitions = _learn_from_rollout(learner, env, episodes, done, batches)
    observers = [Returns(num_slots), Metrics(env.metrics, num_slots)]
    recent = _RecentEpisodes(env.metrics)
    start, total = done["batches"] * num_slots, batches * num_slots
    with progress_bar(total, "step", desc=stage, initial=start, unit_scale=True) as bar:
        for rows in finished_rows(transitions, observers):
            bar.update(num_slots)
            recent.add(rows)
            played = done["batches"]
            report_is_due = played * reports // batches > (played - 1) * reports // batches
            if report_is_due:
                means = recent.take_means()
                bar.set_postfix(means, refresh=False)
                losses = {name: loss.item() for name, loss in learner.losses.items()}
                yield played * num_slots, means | losses
                snapshot.save()


def _remaining_episodes(
    seed: int, cases: Sequence[Case], done: dict[str, int]
) -> Iterator[Episode]:
    """The endless list of training episodes, from the first that `done` has not counted."""
    unplayed = itertools.islice(seeded_episodes(seed, "training"), done["episodes"], None)
    for episode in with_cases(unplayed, cases):
        done["episodes"] += 1
        yield episode


def _learn_from_rollout(
    learner: Learner, env: EnvBatch, episodes: Iterator[Episode], done: dict[str, int], total: int
) -> Iterator[Transition]:
    """Play and learn until `done` has counted `total` steps of the batch."""
    assert env.max_steps is not None
    transitions = rollout(env, learner, episodes, env.max_steps)
    for batch, transition in zip(range(done["batches"], total), transitions, strict=False):
        learner.learn(transition, batch / total)
        done["batches"] += 1
        yield transition


class _RecentEpisodes:
    """The figures of the episodes that have finished since the last report."""

    def __init__(self, metrics: Iterable[str]) -> None:
        self._names = ("return", "length", *metrics)
        self._values: dict[str, list[float]] = defaultdict(list)

    def add(self, rows: Sequence[Row]) -> None:
        for row, name in itertools.product(rows, self._names):
            if row.get(name) is not None:
                self._values[name].append(row[name])

    def take_means(self) -> dict[str, float]:
        means = {name: fmean(values) for name, values in self._values.items()}
        means["episodes"] = len(self._values["length"])
        self._values.clear()
        return means


@contextmanager
def seeded_weights(seed: int, name: str) -> Iterator[torch.Generator]:
    """Seed the networks that are built inside this block, and yield a generator for later draws.

    `name` gives each stage of a job its own numbers. Torch's global generator is left as it was.
    """
    with torch_seeded(hash_text(f"{name} weights {seed}")):
        yield torch.Generator().manual_seed(hash_text(f"{name} draws {seed}"))


def anneal(optimiser: torch.optim.Optimizer, initial: float, final: float, progress: float) -> None:
    """Set a learning rate that falls linearly from `initial` to `final * initial`."""
    for group in optimiser.param_groups:
        group["lr"] = initial * (1 - (1 - final) * progress)


class TrainingSnapshot:
    """Saves the named parts of a stage of training, and restores them in place after a kill.

    A part is a tensor, a generator, a dictionary of plain values and tensors, or anything with
    `state_dict` and `load_state_dict`, such as a network or an optimiser.
    """

    def __init__(self, path: Path, parts: Mapping[str, Any]) -> None:
        self._path, self._parts = path, parts

    def save(self) -> None:
        """Write every part. The earlier snapshot is replaced only once the new one is whole."""
        self._path.parent.mkdir(exist_ok=True)
        with replacing(self._path) as partial, partial.open("wb") as file:
            torch.save({name: _state(part) for name, part in self._parts.items()}, file)

    def restore(self) -> None:
        """Go back to the last save, if there was one."""
        if self._path.exists():
            saved = read_torch_file(self._path)
            for name, part in self._parts.items():
                _load(part, saved[name])


def _state(part: Any) -> Any:
    if isinstance(part, torch.Generator):
        return part.get_state()
    return part if isinstance(part, Tensor | dict) else part.state_dict()


def _load(part: Any, state: Any) -> None:
    if isinstance(part, torch.Generator):
        part.set_state(state)
    elif isinstance(part, Tensor):
        part.detach().copy_(state)
    elif isinstance(part, dict):
        part.update(state)
    else:
        part.load_state_dict(state)
