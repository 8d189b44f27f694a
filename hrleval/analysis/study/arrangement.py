"""Arranges runs into contenders (who is compared) under conditions (what they all faced)."""

import dataclasses
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from hrleval.analysis.study import factors
from hrleval.analysis.study.factors import Flat, grouped, values
from hrleval.analysis.study.model import Entry, ErrorScores, Group, Study, by_seed, filled
from hrleval.analysis.study.runs import join, overtaking_seeds
from hrleval.analysis.study.settings import ReportSettings
from hrleval.analysis.tables import counted
from hrleval.errors import UserError, unknown
from hrleval.evaluation.folder import Result
from hrleval.evaluation.identity import agent_content
from hrleval.evaluation.summary import Clusters, Labels, clusters_of


def arrange(results: Sequence[Result], settings: ReportSettings) -> Study:
    """Work out from the runs' settings who is compared, and under which conditions."""
    runs, keys = factors.factors_of([result.manifest for result in results], settings.group_by)
    contender_keys, condition_keys = _split(runs, keys, settings.group_by)
    metric, notes = _metric(runs, results, settings)
    if len({run.get(f"metrics.{metric}") for run in runs} - {None}) > 1:
        condition_keys.append(f"metrics.{metric}")  # An entry's sum and its maximum never pool.
    if "physics" in keys:
        notes.append(
            "The runs use different physics back ends, across which pairing is not exact: "
            "episodes start alike, and then drift apart."
        )
    identity = [*condition_keys, *contender_keys, *keys, *factors.TRAINING]
    entries = []
    for same in grouped(range(len(runs)), lambda i: values(runs[i], identity)).values():
        entry = _entry(runs[same[0]], [results[i] for i in same], metric, notes)
        if len(entry.scores) or len(entry.failed):
            entries.append(entry)
    entries.sort(key=lambda entry: factors.ordering(entry.settings, identity))
    study = Study(settings, metric, contender_keys, condition_keys, (), notes=notes)
    notes += _unlabelled_note(entries, contender_keys)
    return dataclasses.replace(study, groups=_groups(study, entries))


def _entry(settings: Flat, sources: Sequence[Result], metric: str, notes: list[str]) -> Entry:
    """Join the runs of one checkpoint under one condition, and note what does not count."""
    joined = join(sources)
    rows = joined.episodes
    if len(rows) < sum(len(source.episodes) for source in sources):
        notes.append("Some runs repeat the episodes of others; each counts once, as last played.")

    fair = [set(run.episodes["seed"]).difference(overtaking_seeds(run)) for run in sources]
    counts = rows["seed"].isin(set.union(*fair))
    if not counts.all():
        notes.append(
            f"'{joined.folder}' was cut short. The ranking leaves out the "
            f"{counted(int((~counts).sum()), 'episode')} that finished ahead of unfinished ones, "
            "which would favour short episodes; resume=true finishes the run."
        )
    rows = rows[counts].set_index("seed")
    is_error = (rows["outcome"] == "error").to_numpy()
    scores = pd.Series([], dtype=float)
    if {f"{metric}_mean", f"{metric}_rate"} & joined.summary.keys():
        scores = rows[metric][~is_error].astype(float)
        scores = by_seed(scores[np.isfinite(scores.to_numpy())])
    if scores.empty:
        notes.append(f"'{joined.folder}' has no episode with a {metric}, and is not ranked.")
    return Entry(settings, joined, sources, scores, rows.index[is_error].difference(scores.index))


def _unlabelled_note(entries: Sequence[Entry], contender_keys: Sequence[str]) -> list[str]:
    """Tell how to pool files that look like the seeds or snapshots of one method."""
    unlabelled = [e.settings for e in entries if not factors.is_labelled(e.result.manifest)]
    has_weights = {"agent.checkpoint", factors.HASH} & set(contender_keys)
    if not has_weights or len({values(run, factors.TRAINING) for run in unlabelled}) < 2:
        return []
    return [
        "Checkpoints without a method label are separate contenders. To pool the seeds or "
        "snapshots of one method, add method=NAME, or for stored runs report.group_by=agent."
    ]


def _split(
    runs: Sequence[Flat], keys: list[str], group_by: Sequence[str]
) -> tuple[list[str], list[str]]:
    """The keys that name contenders, and those that name conditions."""
    if group_by:
        known = {*factors.TRAINING, "name", *(key for run in runs for key in run)}
        for key in group_by:
            if key not in known:
                raise unknown("report.group_by key", key, known)
        rest = [key for key in keys if key == "env" or factors.varies_within(runs, key, group_by)]
        return list(group_by), [key for key in rest if key == "env" or key not in group_by]
    contenders = [key for key in keys if factors.root(key) in ("agent", "method", "labels")]
    if not contenders and not any(map(factors.is_perturbation, keys)):
        contenders = [key for key in keys if key not in ("env", "env.suite")]
    return contenders, [key for key in keys if key not in contenders]


def _metric(
    runs: Sequence[Flat], results: Sequence[Result], settings: ReportSettings
) -> tuple[str, list[str]]:
    asked = sorted({settings.metric or run.get("metric", "return") for run in runs})
    if len(asked) > 1 and settings.fail_if:
        raise UserError(
            f"the runs name different metrics ({', '.join(asked)}); say which one the gate is to "
            "judge, with report.metric=NAME"
        )
    if len(asked) > 1:
        return "return", [
            f"The runs name different metrics ({', '.join(asked)}); ranked by return."
        ]
    measured = (key.rpartition("_") for result in results for key in result.summary)
    known = {"return", *(column for column, _, kind in measured if kind in ("mean", "rate"))}
    if asked[0] not in known:
        raise unknown("metric", asked[0], known)
    return asked[0], []


def _groups(study: Study, entries: Sequence[Entry]) -> list[Group]:
    """A group for each contender under each condition in which it has any score."""
    keys = [*study.condition_keys, *study.contender_keys]
    names = _contender_names(study.contender_keys, entries)
    best = _BestCheckpoint(study, entries) if study.settings.checkpoint == "best" else None
    groups = []
    for alike in grouped(entries, lambda entry: values(entry.settings, keys)).values():
        first = alike[0]
        trainings = grouped(alike, _train_seed).values()
        chosen = _distinct([best.of(own) if best else _last(own) for own in trainings])
        if len(chosen) < len(trainings):
            study.notes.append(
                f"{names[first]}: one checkpoint has several train_seed labels, and counts once."
            )
        if not (scored := [entry for entry in chosen if len(entry.scores)]):
            continue
        group = Group(
            contender=names[first],
            condition=factors.label(first.settings, study.condition_keys) or first.settings["env"],
            settings=first.settings,
            runs={_train_seed(entry): entry.scores for entry in scored},
            chosen=scored,
            entries=[entry for entry in alike if len(entry.scores)],
            is_rate=f"{study.metric}_rate" in scored[0].result.summary,
            clusters=_clusters(alike),
            failed={_train_seed(entry): entry.failed for entry in chosen if len(entry.failed)},
        )
        groups.append(group)
    return groups


def _train_seed(entry: Entry) -> Any:
    return entry.settings.get("train_seed")


def _last(checkpoints: Sequence[Entry]) -> Entry:
    return max(checkpoints, key=lambda entry: entry.step)


def _clusters(entries: Sequence[Entry]) -> Clusters | None:
    """The task or route of every episode that these checkpoints played, by seed."""
    labels = Labels.recorded(entries[0].result.summary)
    if not labels.names:
        return None
    rows = pd.concat(entry.result.episodes for entry in entries)
    return clusters_of(rows.drop_duplicates("seed").set_index("seed"), labels)


def _contender_names(keys: Sequence[str], entries: Sequence[Entry]) -> dict[Entry, str]:
    """Paths lose the folder that they share, and a method needs no word on what loads it."""
    shown = [dict(entry.settings) for entry in entries]
    if "method" in keys:
        loading = [key for key in keys if key in ("agent", "agent.policy", "agent.policy.live")]
        implied = [key for key in loading if not factors.varies_within(shown, key, ["method"])]
        keys = [key for key in keys if key not in implied]
    for key in keys:
        paths = [run for run in shown if isinstance(run.get(key), str)]
        shared = os.path.commonprefix([run[key] for run in paths]).rfind("/") + 1  # noqa: RUF071
        for run in paths:
            run[key] = run[key][shared:]
    names = [factors.label(run, keys) for run in shown]
    if not all(names):  # One has no more to its name than its method, so all say theirs.
        names = [f"{run['method']} {name}".strip() for run, name in zip(shown, names, strict=True)]
    return dict(zip(entries, names, strict=True))


class _BestCheckpoint:
    """Chooses a training run's checkpoint on half of the episodes, and scores it on the others."""

    def __init__(self, study: Study, entries: Sequence[Entry]) -> None:
        self._merits: dict[Entry, float] = {}
        self._held_out: dict[Entry, pd.Index] = {}
        for in_env in grouped(entries, lambda entry: entry.settings["env"]).values():
            if scores := [entry.scores for entry in in_env if len(entry.scores)]:
                self._judge(study, in_env, ErrorScores.of(scores, study.sign, False).penalty)

    def _judge(self, study: Study, entries: Sequence[Entry], penalty: float) -> None:
        """Give each checkpoint one merit, from its choosing half under all of its conditions."""
        keys = [*study.contender_keys, *factors.TRAINING]
        for same in grouped(entries, lambda entry: values(entry.settings, keys)).values():
            means = []
            for entry in same:
                scores, clusters = filled(entry.scores, entry.failed, penalty), _clusters([entry])
                # A task or route falls wholly into one half, the same one for every checkpoint.
                units = clusters.ids.loc[scores.index] if clusters else scores.index
                is_held_out = pd.util.hash_array(units.to_numpy()) % 2 == 1
                self._held_out[entry] = scores.index[is_held_out]
                means.append(scores[~is_held_out].mean())
            self._merits |= dict.fromkeys(same, study.sign * float(np.mean(means)))

    def of(self, checkpoints: Sequence[Entry]) -> Entry:
        """The best of one training run's checkpoints, with only its held-out episodes."""
        if len(checkpoints) == 1 or checkpoints[0] not in self._merits:
            return _last(checkpoints)
        usable = [e for e in checkpoints if np.isfinite(self._merits[e]) and len(self._held_out[e])]
        if not usable:
            raise UserError(
                "report.checkpoint=best needs more episodes: it chooses on half of them"
            )
        best = max(usable, key=lambda entry: (self._merits[entry], entry.step))
        held_out = self._held_out[best]
        scores = best.scores[best.scores.index.isin(held_out)]
        return dataclasses.replace(best, scores=scores, failed=best.failed.intersection(held_out))


def _distinct(chosen: Sequence[Entry]) -> list[Entry]:
    """Labelling one checkpoint with more training seeds does not make it more runs."""
    return [entries[0] for entries in grouped(chosen, _weights).values()]


def _weights(entry: Entry) -> Any:
    """What tells one checkpoint from another: its files and its policy, or else its scores."""
    manifest = entry.result.manifest
    if content := agent_content(manifest):
        return content, str(manifest.config.get("agent", {}).get("policy"))
    return entry.scores.to_numpy().tobytes()
