"""Offline data: run folders with `trajectories=true`, or the original's files."""

import csv
import re
import zipfile
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hrleval.agents.meta_dt.loading import TargetReturns
from hrleval.agents.meta_dt.train.collector import DETOUR
from hrleval.agents.meta_dt.world_model import Experience
from hrleval.errors import UserError
from hrleval.io.files import read_json, read_limited
from hrleval.io.pickles import check_archive, load_inert, reading, to_array
from hrleval.protocols.families import TASK, TaskFamily
from hrleval.trees import Array

MAX_EPISODE_MEGABYTES = 64
MAX_TASK_MEGABYTES = 1024

_KEYS = ("observations", "actions", "rewards", "next_observations")
"""The arrays of an episode, in hrleval's trajectories and in most of the original's files."""
_OTHER_KEYS = {"states": "observations", "next_states": "next_observations"}


class EpisodeSizes(NamedTuple):
    """The length of a task family's episodes, and the sizes of its states and actions."""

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
    """The episodes of the training tasks. Those of test tasks count only towards `targets.best`."""

    experience: Experience
    """Arrays of (episodes, time, entries)."""
    tasks: Array
    """A number for each episode's task, from 0."""
    detours: Array
    """How many opening steps of each episode are not to be imitated."""
    targets: TargetReturns


class Peers:
    """Finds other episodes of the same task, given every episode's task number and return."""

    def __init__(self, tasks: Array, returns: Array) -> None:
        counts = np.bincount(tasks)
        self._ranked = np.lexsort([-returns, tasks])
        self._first, self._count = (counts.cumsum() - counts)[tasks], counts[tasks]

    def pick(self, episodes: Array, uniform: Array, best: float = np.inf) -> Array:
        """Draw an episode of the same task for each of `episodes`, perhaps that episode itself.

        `uniform` has the draws, in [0, 1). They choose among the `best` episodes with the highest
        returns.
        """
        ranks = uniform * np.minimum(self._count[episodes], best)
        return self._ranked[self._first[episodes] + ranks.astype(int)]


def read_dataset(folder: Path, family: TaskFamily, sizes: EpisodeSizes) -> Dataset:
    """Read and check every episode under `folder`, in either format."""
    folder = folder.expanduser()
    if not folder.is_dir():
        raise UserError(f"dataset '{folder}' is not a folder")
    training = {case.labels[TASK] for case in family.once_each("train").cases()}
    episodes = list(_recorded_episodes(folder, training, sizes))
    episodes += _original_episodes(folder, family, sizes)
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
    targets = TargetReturns(training=float(np.mean([best[name] for name in names])), best=best)
    stacked = Experience(
        steps=np.stack([episode.experience.steps for episode in kept]),
        next_states=np.stack([episode.experience.next_states for episode in kept]),
    )
    return Dataset(stacked, tasks, np.array([episode.detour for episode in kept]), targets)


def _recorded_episodes(
    folder: Path, training: Collection[str], sizes: EpisodeSizes
) -> Iterator[_Episode]:
    """The episodes of every run with trajectories under `folder`."""
    for trajectories in sorted(folder.rglob("trajectories")):
        for index, task, detour in _listed_episodes(trajectories.with_name("episodes.csv")):
            experience = _trajectory(trajectories / f"episode-{index}.npz", sizes)
            yield _Episode(task, task in training, experience, detour)


def _listed_episodes(table: Path) -> list[tuple[int, str, int]]:
    """The index, task and detour of each episode that has a whole row and did not fail."""
    with reading(table, "table"), table.open(encoding="utf-8-sig", newline="") as file:
        rows = csv.DictReader(file)
        if missing := sorted({"episode", "outcome", TASK} - {*(rows.fieldnames or ())}):
            raise UserError(
                f"'{table}' has no column '{missing[0]}'; use a task family's run, unedited"
            )
        return [
            (int(row["episode"]), row[TASK], int(row.get(DETOUR) or 0))
            for row in rows
            if row["outcome"] != "error" and row[TASK]
        ]


def _trajectory(path: Path, sizes: EpisodeSizes) -> Experience:
    with reading(path, "trajectory"), zipfile.ZipFile(path) as archive:
        check_archive(f"trajectory '{path}'", archive.infolist(), MAX_EPISODE_MEGABYTES)
        arrays = {key: np.load(archive.open(f"{key}.npy")) for key in _KEYS}
        return _checked(arrays, sizes, path)


def _original_episodes(folder: Path, family: TaskFamily, sizes: EpisodeSizes) -> Iterator[_Episode]:
    """The episodes in the original's files, each of which holds one task's, back to back.

    As in the original, the first tasks are for training. One that the environment tests on never
    is, whatever its number, or the test would measure what was learnt by heart.
    """
    training = {case.labels[TASK] for case in family.once_each("train").cases()}
    held_out = {case.labels[TASK] for case in family.once_each("test").cases()} - training
    training_count = len(family.once_each("train").cases())
    goals = _original_goals(folder)
    for number, path in _original_files(folder).items():
        task = family.label(goals[number]) if number in goals else f"original {number}"
        for_training = number < training_count and task not in held_out
        arrays = _original_steps(path)
        for start in range(0, len(arrays["rewards"]), sizes.steps):
            episode = {key: values[start : start + sizes.steps] for key, values in arrays.items()}
            yield _Episode(task, for_training, _checked(episode, sizes, path))


def _original_files(folder: Path) -> dict[int, Path]:
    """The original's dataset files, in the order of their tasks' numbers."""
    files = {}
    for path in folder.iterdir():
        if match := re.fullmatch(r"dataset_task_([0-9]+)\.pkl", path.name):
            files[int(match[1])] = path
    return dict(sorted(files.items()))


def _original_steps(path: Path) -> dict[str, Array]:
    """All of a task's steps. The pickle is read as data, and none of its code is run."""
    with reading(path, "dataset"):
        saved = load_inert(read_limited(path, "dataset", MAX_TASK_MEGABYTES))
        named = {_OTHER_KEYS.get(key, key): values for key, values in saved.items()}
        arrays = {key: to_array(named[key]) for key in _KEYS}
        return arrays | {"rewards": arrays["rewards"].reshape(len(arrays["observations"]))}


def _original_goals(folder: Path) -> dict[int, list[float]]:
    """The goal of each task by its number, where `task_info.json` has one."""
    path = folder / "task_info.json"
    if not path.exists():
        return {}
    goals = {}
    with reading(path, "task list"):
        for name, info in read_json(path, "task list").items():
            if "goal" in info:
                number = int(name.removeprefix("task "))
                goals[number] = np.array(info["goal"], float).ravel().tolist()
    return goals


def _checked(arrays: Mapping[str, Array], sizes: EpisodeSizes, path: Path) -> Experience:
    """One episode's arrays, refused unless they are finite and of the environment's shapes."""
    steps, states, actions = sizes
    shapes = (steps, states), (steps, actions), (steps,), (steps, states)
    for key, shape in zip(_KEYS, shapes, strict=True):
        if arrays[key].shape != shape:
            raise UserError(
                f"'{path}' has an episode with {key} of {arrays[key].shape}, "
                f"but this environment's are {shape}"
            )
        if not np.isfinite(arrays[key]).all():
            raise UserError(f"'{path}' has {key} that are not finite")
    return Experience.of(*(arrays[key] for key in _KEYS))
