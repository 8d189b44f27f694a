"""Finds run folders, reads them as data, and joins those that evaluated the same thing."""

import dataclasses
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hrleval.analysis.study.factors import grouped
from hrleval.errors import UserError
from hrleval.evaluation import manifest as manifests
from hrleval.evaluation.folder import EPISODES, Result, is_evaluation
from hrleval.evaluation.identity import comparable_configs, evaluation_keys
from hrleval.evaluation.settings import NOT_EVALUATED
from hrleval.evaluation.summary import Labels, summarise
from hrleval.io.console import progress_bar

_LIST_KEYS = ("seed", "episode_seeds")
_MOST_NAMED = 20


@dataclasses.dataclass(frozen=True, repr=False)
class Sharded(Result):
    """An evaluation that several jobs shared."""

    shards: Sequence[Result] = ()


def folders_of(result: Result) -> list[Path]:
    """The run folder of a result, or those of its shards."""
    parts = result.shards if isinstance(result, Sharded) else [result]
    return [part.folder for part in parts if part.folder]


def find_runs(roots: Sequence[Path]) -> list[Path]:
    """The run folders at or under these folders, each once."""
    seen: set[Path] = set()
    return [folder for root in roots for folder in _runs_under(root, seen)]


def _runs_under(root: Path, seen: set[Path]) -> Iterator[Path]:
    for name, children, files in os.walk(root, followlinks=True):
        folder = Path(name)
        is_new, is_run = folder.resolve() not in seen, manifests.NAME in files or EPISODES in files
        seen.add(folder.resolve())
        children[:] = sorted(children) if is_new and not is_run else []
        if is_new and is_run:
            yield folder


def load_runs(folders: Sequence[Path]) -> tuple[list[Result], list[str]]:
    """The evaluations among these runs, and a note on each folder that cannot be read."""
    results, notes = [], []
    for folder in progress_bar(len(folders), "run", iterable=folders, delay=2):
        try:
            if is_evaluation(folder):
                results.append(_load(folder))
        except (OSError, ValueError, TypeError, KeyError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            notes.append(f"Skipped the damaged folder '{folder}': {cause}")
    stale = _superseded(results)
    notes += [
        f"Left out '{folder}': its checkpoint was replaced and run again." for folder in stale
    ]
    return [result for result in results if result.folder not in stale], notes


def _superseded(results: Sequence[Result]) -> list[Path]:
    """Jobs of a sweep that a later one repeats, with the same path and labels but other weights."""
    swept = [r for r in results if r.folder and r.manifest.sweep and r.manifest.files]
    configs = comparable_configs([result.manifest for result in swept])
    stale = []
    for same in grouped(range(len(swept)), lambda i: _job(swept[i], configs[i])).values():
        alike = [swept[i] for i in same]
        newest = max(alike, key=lambda result: result.manifest.started).manifest
        stale += [r.folder for r in alike if r.folder and r.manifest.files != newest.files]
    return stale


def _job(result: Result, config: dict[str, Any]) -> str:
    """Names a job of a sweep by all but the content of its agent's files and code."""
    kept = {key: value for key, value in config.items() if key not in NOT_EVALUATED}
    kept["agent"] = {key: value for key, value in config.get("agent", {}).items() if key != "code"}
    return json.dumps([str(result.folder and result.folder.parent), kept], sort_keys=True)


def _load(folder: Path) -> Result:
    """The rows are the record: a summary that was copied without all of them is not believed."""
    result = Result.load(folder)
    if not pd.api.types.is_integer_dtype(result.episodes["seed"]) and len(result.episodes):
        raise UserError(f"the seed column of {EPISODES} should hold whole numbers")
    summary = result.summary | _summary(result.episodes, int(result.summary["planned"]), [result])
    return dataclasses.replace(result, summary=summary)


def _summary(rows: pd.DataFrame, planned: int, sources: Sequence[Result]) -> dict[str, Any]:
    labels = max((Labels.recorded(run.summary) for run in sources), key=lambda own: len(own.groups))
    summary = summarise(rows, planned, labels)
    for run in sources:
        summary |= {key: run.summary[key] for key in run.summary.keys() & {"option_labels"}}
    return summary if all(map(is_repeatable, sources)) else summary | {"repeatable": False}


def is_repeatable(result: Result) -> bool:
    """False if the run's audit found that an episode gives another result when played again."""
    return bool(result.summary.get("repeatable", True))


def overtaking_seeds(result: Result) -> list[int]:
    """The seeds of the episodes that, in a run cut short, finished ahead of an unfinished one.

    They are the short episodes, so counting them would bias the run's mean.
    """
    if isinstance(result, Sharded):
        return [seed for shard in result.shards for seed in overtaking_seeds(shard)]
    if result.manifest.status in ("complete", "incomplete"):
        return []
    first, step = map(int, (result.manifest.config.get("shard") or "1/1").split("/"))
    rows = result.episodes.sort_values("episode")
    in_order = rows["episode"] == first - 1 + step * np.arange(len(rows))
    return rows["seed"][~in_order].tolist()


def join(results: Sequence[Result]) -> Result:
    """Runs of one checkpoint under one condition, as one. No episode counts twice."""
    if len(results) == 1:
        return results[0]
    newest = sorted(results, key=lambda result: result.manifest.started, reverse=True)
    rows = pd.concat([result.episodes for result in newest], keys=range(len(newest)))
    rows = rows.sort_values("outcome", key=lambda outcome: outcome == "error", kind="stable")
    source = pd.Series(rows.index.get_level_values(0), rows.index)
    rows = rows[source == source.groupby(rows["seed"].to_numpy()).transform("first")]
    rows = rows.sort_values("episode", kind="stable", ignore_index=True).infer_objects()
    return dataclasses.replace(
        newest[0], episodes=rows, summary=_summary(rows, len(rows) + _unplayed(results), newest)
    )


def _by_episode_list(results: Sequence[Result]) -> list[list[Result]]:
    """The runs, gathered by the list from which they take their episodes."""
    lists = grouped(results, lambda r: str([r.manifest.config.get(k) for k in _LIST_KEYS]))
    return list(lists.values())


def _unplayed(results: Sequence[Result]) -> int:
    """Of runs with the same list of episodes, the longest plan holds; other lists add to it."""
    unplayed = 0
    for alike in _by_episode_list(results):
        played = pd.concat(result.episodes["episode"] for result in alike).nunique()
        unplayed += max(0, max(map(_whole_plan, alike)) - played)
    return unplayed


def ceiling_of(results: Sequence[Result]) -> int | None:
    """The episodes that runs of one checkpoint planned together, if a gate stopped any early."""
    if not any("ceiling" in result.summary for result in results):
        return None
    return sum(
        max(result.manifest.planned for result in alike) for alike in _by_episode_list(results)
    )


def _whole_plan(result: Result) -> int:
    config = result.manifest.config
    if config.get("shard"):
        return int(len(config.get("episode_seeds") or ()) or config["episodes"])
    return int(result.summary["planned"])


def join_shards(results: Sequence[Result]) -> tuple[list[Result], list[str]]:
    """Each sharded evaluation as one run, and a note on each that lacks shards."""
    whole = [result for result in results if not result.manifest.config.get("shard")]
    shards = [result for result in results if result.manifest.config.get("shard")]
    notes = []
    keys = evaluation_keys([shard.manifest for shard in shards])
    for indices in grouped(range(len(shards)), keys.__getitem__).values():
        parts = [shards[i] for i in indices]
        joined = join(parts)
        summary = _summary(joined.episodes, _whole_plan(joined), parts)
        config = joined.manifest.config | {"shard": None}
        overrides = tuple(o for o in joined.manifest.overrides if not o.startswith("shard="))
        manifest = dataclasses.replace(joined.manifest, config=config, overrides=overrides)
        whole.append(Sharded(joined.episodes, summary, manifest, joined.folder, parts))
        if len(joined.episodes) < summary["planned"]:
            notes += _missing_shards(parts)
    return whole, notes


def _missing_shards(parts: Sequence[Result]) -> list[str]:
    found = {part.manifest.config["shard"] for part in parts}
    total = int(min(found).rpartition("/")[2])
    named = range(min(total, len(found) + _MOST_NAMED))
    lacking = [name for i in named if (name := f"{i + 1}/{total}") not in found]
    lacking += ["..."] * (len(named) < total)
    return [f"Missing shards of '{parts[0].folder}': {', '.join(lacking)}."] if lacking else []
