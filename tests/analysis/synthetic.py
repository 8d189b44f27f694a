"""Runs with chosen scores, in memory or as folders, for tests of the analysis."""

import dataclasses
import hashlib
import json

import numpy as np
import pandas as pd

from hrleval.analysis.canvas import Palette
from hrleval.analysis.panel import PanelContext
from hrleval.analysis.statistics.comparisons import compare
from hrleval.analysis.study.arrangement import arrange
from hrleval.analysis.study.settings import ReportSettings
from hrleval.evaluation.folder import Result
from hrleval.evaluation.manifest import Manifest
from hrleval.evaluation.summary import Labels, summarise
from hrleval.io.files import write_json


def run(returns, *, agent="ppo", env="Hopper", noise=None, seeds=None, columns=None, **config):
    """`noise` is a std or a perturbation's settings; `content` is what `checkpoint` holds."""
    returns = np.asarray(returns, float)
    rows = pd.DataFrame(
        {
            "episode": range(len(returns)),
            "seed": range(len(returns)) if seeds is None else seeds,
            "return": returns,
            "length": 10,
            "outcome": np.where(np.isnan(returns), "error", "terminated"),
            **(columns or {}),
        }
    )
    planned, path = config.setdefault("episodes", len(rows)), config.pop("checkpoint", None)
    digest = hashlib.sha256(str(config.pop("content", path)).encode()).hexdigest()
    given = {"agent": agent, "env": env, **config}
    perturbation = noise if isinstance(noise, dict) else {} if noise is None else {"std": noise}
    config = {
        "agent": {"_target_": "never.Imported", "checkpoint": path},
        "env": {"_target_": "never.Imported"},
        "perturbation": {"_target_": "never.Imported", **perturbation},
        "seed": 0,
        "episode_seeds": None,
        **config,
    }
    summary = summarise(rows, planned)
    identity = json.dumps([agent, env, config | {"shard": None}])
    manifest = Manifest(
        command="evaluate",
        status="complete" if summary["complete"] else "incomplete",
        config=config,
        fingerprint=hashlib.sha256(identity.encode()).hexdigest()[:16],
        overrides=tuple(f"{key}={value}" for key, value in given.items()),
        names={"agent": agent, "env": env, "perturbation": "none" if noise is None else "noise"},
        files={"checkpoint": {"path": f"/{path}", "sha256": digest}} if path else {},
    )
    return Result(rows, summary, manifest)


def labelled(returns, labels, **given):
    """A run whose episodes have these labels, such as `{"task": [...]}`."""
    result = run(returns, columns=labels | given.pop("columns", {}), **given)
    summary = summarise(result.episodes, len(returns), Labels(tuple(labels)))
    return dataclasses.replace(result, summary=summary)


def with_manifest(result, **fields):
    return dataclasses.replace(result, manifest=dataclasses.replace(result.manifest, **fields))


def save(results, root):
    folders = [root / f"job{i}" for i in range(len(results))]
    for result, folder in zip(results, folders, strict=True):
        folder.mkdir(parents=True)
        result.episodes.to_csv(folder / "episodes.csv", index=False)
        write_json(folder / "summary.json", result.summary)
        result.manifest.write(folder)
    return folders


def study_of(results, **settings):
    return arrange(results, ReportSettings(**settings))


def drawn_by(panel, study):
    palette = Palette(group.contender for group in study.groups)
    return panel.draw(PanelContext(study, compare(study), palette, ()))
