"""Offline data: run folders with `trajectories=true`, or the original's files."""

import csv
import zipfile
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hrleval.agents.meta_dt.experience import Experience
from hrleval.agents.meta_dt.model import Targets
from hrleval.agents.meta_dt.train import original
from hrleval.agents.meta_dt.train.collector import DETOUR
from hrleval.errors import UserError
from hrleval.io.pickles import check_archive, reading
from hrleval.protocols.families import TASK, TaskFamily
from hrleval.trees import Array

MAX_EPISODE_MEGABYTES = 64


class Sizes(NamedTuple):
    """Of a family's episodes."""

    steps: int
    states: int
    actions: int


class _Episode(NamedTuple):
    task: str
    for_training: bool
    experience: Experience
    detour: int = 0


@dataclass(frozen=True)
class Dataset:
    """The episodes of training tasks. The others only ever reach `targets.best`."""

    experience: Experience
    tasks: Array
    """A number for each episode's task, from 0."""
    detours: Array
    """How many opening steps of each episode are not to be imitated."""
    targets: Targets


class Peers:
    """Finds, for episodes with these tasks and returns, others on the same task."""

    def __init__(self, tasks: Array, returns: Array) -> None:
        counts = np.bincount(tasks)
        self._ranked = np.lexsort([-returns, tasks])
        self._first, self._count = (counts.cumsum() - counts)[tasks], counts[tasks]

    def pick(self, episodes: Array, uniform: Array, best: float = np.inf) -> Array:
        """One of the `best` best for each of the uniform draws, perhaps the episode itself."""
        ranks = uniform * np.minimum(self._count[episodes], best)
        return self._ranked[self._first[episodes] + ranks.astype(int)]


def read_dataset(folder: Path, family: TaskFamily, sizes: Sizes) -> Dataset:
    folder = folder.expanduser()
    if not folder.is_dir():
        raise UserError(f"dataset '{folder}' is not a folder")
    training = {case.labels[TASK] for case in family.once_each("train").cases()}
    episodes = [*_ours(folder, training, sizes), *_originals(folder, family, sizes)]
    kept = [episode for episode in episodes if episode.for_training]
    if not episodes:
        raise UserError(f"'{folder}' holds neither runs with trajectories nor dataset_task_<i>.pkl")
    if len(kept) < 2:
        raise UserError(
            f"'{folder}' has fewer than two episodes of this environment's training tasks; "
            "record with env.split=train, and the same env.train_tasks and env.task_seed"
        )
    best: dict[str, float] = {}
    for episode in episodes:
        best[episode.task] = max(float(episode.experience.returns), best.get(episode.task, -np.inf))
    names, tasks = np.unique([episode.task for episode in kept], return_inverse=True)
    targets = Targets(training=float(np.mean([best[name] for name in names])), best=best)
    stacked = Experience(*map(np.stack, zip(*(e.experience for e in kept), strict=True)))
    return Dataset(stacked, tasks, np.array([episode.detour for episode in kept]), targets)


def _ours(folder: Path, training: Collection[str], sizes: Sizes) -> Iterator[_Episode]:
    for trajectories in sorted(folder.rglob("trajectories")):
        for index, task, detour in _listed(trajectories.with_name("episodes.csv")):
            experience = _trajectory(trajectories / f"episode-{index}.npz", sizes)
            yield _Episode(task, task in training, experience, detour)


def _listed(table: Path) -> list[tuple[int, str, int]]:
    """The index, task and detour of each episode that has a whole row and did not fail."""
    with reading(table, "table"), table.open(encoding="utf-8-sig", newline="") as file:
        rows = csv.DictReader(file)
        for name in sorted({"episode", "outcome", TASK} - {*(rows.fieldnames or ())}):
            raise UserError(f"'{table}' has no column '{name}'; use a task family's run, unedited")
        return [
            (int(row["episode"]), row[TASK], int(row.get(DETOUR) or 0))
            for row in rows
            if row["outcome"] != "error" and row[TASK]
        ]


def _trajectory(path: Path, sizes: Sizes) -> Experience:
    with reading(path, "trajectory"), zipfile.ZipFile(path) as archive:
        check_archive(f"trajectory '{path}'", archive.infolist(), MAX_EPISODE_MEGABYTES)
        arrays = {key: np.load(archive.open(f"{key}.npy")) for key in original.KEYS}
        return _checked(arrays, sizes, path)


def _originals(folder: Path, family: TaskFamily, sizes: Sizes) -> Iterator[_Episode]:
    """Their first tasks are for training, and a file's episodes lie back to back."""
    files, training = original.dataset_files(folder), len(family.once_each("train").cases())
    goals = original.read_goals(folder)
    for number, path in files.items():
        task = family.label(goals[number]) if number in goals else f"original {number}"
        arrays = original.read_task(path)
        for start in range(0, len(arrays["rewards"]), sizes.steps):
            episode = {key: values[start : start + sizes.steps] for key, values in arrays.items()}
            yield _Episode(task, number < training, _checked(episode, sizes, path))


def _checked(arrays: Mapping[str, Array], sizes: Sizes, path: Path) -> Experience:
    steps, states, actions = sizes
    shapes = (steps, states), (steps, actions), (steps,), (steps, states)
    for key, shape in zip(original.KEYS, shapes, strict=True):
        if arrays[key].shape != shape:
            raise UserError(
                f"'{path}' has an episode with {key} of {arrays[key].shape}, "
                f"but this environment's are {shape}"
            )
        if not np.isfinite(arrays[key]).all():
            raise UserError(f"'{path}' has {key} that are not finite")
    return Experience.of(*(arrays[key] for key in original.KEYS))
