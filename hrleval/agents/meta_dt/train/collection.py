"""The first stage: train the collectors, and evaluate them with `trajectories=true`."""

from pathlib import Path
from typing import Literal

import numpy as np

from hrleval.agents.meta_dt.recipe import Recipe
from hrleval.agents.meta_dt.train import collector
from hrleval.agents.meta_dt.train.experts import train_expert
from hrleval.api import evaluate
from hrleval.checkpoints import SUFFIX
from hrleval.protocols.families import TASK, Split, TaskFamily
from hrleval.protocols.training import TrainingJob
from hrleval.settings import to_config
from hrleval.streams import hash_text

_MEDIUM_SHARE = {"medium": 1.0, "mixed": 0.7, "expert": 0.0}


def collect(family: TaskFamily, recipe: Recipe, job: TrainingJob, folder: Path) -> int:
    """Fill `folder` with a run for each split and quality; return the environment steps in all."""
    data, path = recipe.data, job.folder / f"collector{SUFFIX}"
    splits: list[Split] = ["train", "test"] if data.test_tasks else ["train"]
    steps = _train_collectors(family, splits, recipe, job, path)
    medium = round(_MEDIUM_SHARE[data.quality] * data.episodes)
    counts: dict[Literal["medium", "expert"], int] = {
        "medium": medium,
        "expert": data.episodes - medium,
    }
    for split, quality in ((s, q) for s in splits for q in counts if counts[q]):
        env, name = family.once_each(split), f"{split}_{quality}"
        agent = collector.Collector(
            checkpoint=path, quality=quality, noise=data.noise, detour=data.detour, probe=data.probe
        )
        summary = evaluate(
            agent,
            env,
            episodes=counts[quality] * len(env.cases()),
            seed=hash_text(f"{name} {job.train_seed}") % 2**31,
            purpose="training",
            trajectories=True,
            folder=folder / name,
            resume=True,
            threads=job.threads,
            device=job.device,
        ).summary
        steps += summary["steps"] if split == "train" else 0
        job.log("data", steps, {f"{name}_return": summary["return_mean"]})
    return steps


def _train_collectors(
    family: TaskFamily, splits: list[Split], recipe: Recipe, job: TrainingJob, path: Path
) -> int:
    """A conditioned collector never trains on a test task; it is only asked to play them."""
    training = family.once_each("train").cases()
    cases = [case for split in splits for case in family.once_each(split).cases()]
    if recipe.data.collector == "conditioned":
        stages = {"collector": training}
    else:
        stages = {f"collector_{i}": [case] for i, case in enumerate(cases)}
    trained = [train_expert(family, own, recipe, job, stage) for stage, own in stages.items()]
    steps = sum(taken for _, taken in trained)
    collector.save(
        path,
        [actors for actors, _ in trained],
        np.array([case.options[TASK] for case in cases]),
        len(training),
        env=family.name,
        train_seed=job.train_seed,
        train_step=steps,
        training=to_config(recipe.data),
    )
    return steps
