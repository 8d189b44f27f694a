"""A study's results as tables."""

import math
from collections.abc import Sequence
from typing import Any

from hrleval.analysis.command_lines import command_line
from hrleval.analysis.statistics.comparisons import Verdicts, baseline_of, pairs_of
from hrleval.analysis.statistics.robustness import Curve
from hrleval.analysis.statistics.samples import (
    as_rate,
    interquartile_mean,
    two_way_mean,
    worst_mean,
)
from hrleval.analysis.statistics.suite import Suite
from hrleval.analysis.study import factors
from hrleval.analysis.study.arrangement import Entry, Group, Study, on_shared_episodes
from hrleval.analysis.tables import Table, counted, mean_of, rates_of
from hrleval.evaluation.folder import Result
from hrleval.evaluation.intervals import Estimate

_ANY_EPISODES = "on any episodes"
_CLEARLY_WIDER = 1.25
_CHOICES = {
    "last": "Each training run counts once, by its last checkpoint.",
    "best": "Each training run counts once, by its best checkpoint: chosen on half of the"
    " episodes, and scored on the other half.",
}


def ranking(study: Study) -> Table:
    rows = [
        {
            "condition": condition,
            "rank": 1 + sum(_beats(study, other, group) for other in ranked),
            "contender": group.contender,
            study.metric: group.estimate,
            **_normalised(study, group),
            "95% interval": group.basis if group.is_complete else f"{group.basis} (incomplete)",
            **_on_any_episodes(group),
            **_steps(group),
        }
        for condition, ranked in study.rankings.items()
        for group in ranked
    ]
    notes = []
    if any(group.unit == "episode" for group in study.groups):
        notes.append("An interval over episodes is about one checkpoint, not about its method.")
    if any(_ANY_EPISODES in row for row in rows):
        notes.append(
            f"An interval over training runs holds for the episodes played; '{_ANY_EPISODES}'"
            " adds the luck of their draw (two-way t), which more episodes would lessen."
        )
    if any(len(group.entries) > len(group.chosen) for group in study.groups):
        notes.append(_CHOICES[study.settings.checkpoint])
    keys = ["condition", "rank", "contender"]
    return Table(f"Ranking by {study.metric}", rows, keys, " ".join(notes))


def _on_any_episodes(group: Group) -> dict[str, Estimate]:
    """Easy episodes lift all of a method's runs at once, which their spread cannot show."""
    if len(group.runs) < 2 or not (shared := on_shared_episodes(group)):
        return {}
    wide, own = two_way_mean(shared[0]), group.estimate
    if group.is_rate:
        wide = as_rate(wide)
    is_wider = wide.high - wide.low > _CLEARLY_WIDER * (own.high - own.low)
    return {_ANY_EPISODES: wide} if is_wider else {}


def _beats(study: Study, a: Group, b: Group) -> bool:
    return study.sign * (a.estimate.value - b.estimate.value) > 0


def _normalised(study: Study, group: Group) -> dict[str, Estimate]:
    if group.settings["env"] not in study.references:
        return {}
    low, high = study.references[group.settings["env"]]
    value, *bounds = ((number - low) / (high - low) for number in group.estimate[:3])
    method = f"{group.estimate.method}, rescaled"
    return {"normalised": Estimate(value, min(bounds), max(bounds), group.estimate.n, method)}


def _steps(group: Group) -> dict[str, str]:
    steps = sorted({entry.step for entry in group.chosen if "train_step" in entry.settings})
    return {"train_step": " to ".join(map(str, sorted({steps[0], steps[-1]})))} if steps else {}


def comparisons(study: Study, verdicts: Verdicts) -> Table:
    rows = [
        {
            "contender": one.a.contender,
            "condition": one.a.condition,
            "against": one.b.contender if one.a.condition == one.b.condition else one.b.condition,
            "verdict": one.verdict,
            f"{study.metric} difference": one.difference.estimate,
            "interval": one.basis,
            "remarks": "; ".join(one.remarks),
        }
        for one in verdicts.comparisons
    ]
    return Table("Comparisons", rows, ["contender", "condition", "against"], verdicts.note)


def robustness(study: Study, curves: Sequence[Curve]) -> Table:
    has_shares = any(math.isfinite(s.value) for curve in curves for s in curve.retained)
    rows = [
        {
            "contender": curve.groups[0].contender,
            "strength": ", ".join(filter(None, [curve.setting, curve.key])),
            f"mean {study.metric}": curve.mean,
            **(_shares(curve) if has_shares else {}),
            "range": " to ".join(factors.value_text(curve.strengths[i]) for i in (0, -1)),
            "n": counted(curve.mean.n, curve.groups[0].unit),
        }
        for curve in curves
    ]
    notes = ["The mean is over the range of strengths (95%, Student t)."]
    if has_shares:
        notes.append(
            "Retained is the share kept of the unperturbed lead over the floor, and the area is"
            " its mean (95%, Fieller)."
        )
    if floors := {curve.floor for curve in curves if math.isnan(curve.area.value)}:
        notes.append("A share needs an unperturbed score that is clearly better than the floor.")
        if "0" in floors:
            notes.append("For a floor other than 0, add agent=random or report.references.")
    return Table("Area under the curve", rows, ["contender", "strength"], " ".join(notes))


def _shares(curve: Curve) -> dict[str, Any]:
    least = min(curve.retained, key=lambda share: (math.isnan(share.value), share.value))
    return {"least retained": least, "area": curve.area, "floor": curve.floor}


def across_tasks(study: Study, suites: Sequence[Suite]) -> Table:
    rows = [
        {
            **({"condition": suite.condition} if suite.condition else {}),
            "contender": name,
            "IQM": (iqm := scores.interquartile_mean()),
            "mean": scores.mean(),
            "95% interval": f"{iqm.method}, {iqm.n} runs on {len(suite.tasks)} tasks"
            if math.isfinite(iqm.low)
            else "none: some task has only one training run",
        }
        for suite in suites
        for name, scores in suite.scores.items()
    ]
    scale = (
        "by the reference scores."
        if study.references
        else "so that each task's worst run here is 0 and its best 1; report.references fixes that."
    )
    return Table("Across tasks", rows, _keys(rows, "condition", "contender"), f"Normalised {scale}")


def improvement(study: Study, suites: Sequence[Suite]) -> Table:
    baseline, rows = baseline_of(study), []
    for suite in suites:
        pairs, _ = pairs_of(list(suite.scores), baseline if baseline in suite.scores else None)
        rows += [
            {
                **({"condition": suite.condition} if suite.condition else {}),
                "contender": a,
                "against": b,
                "probability": (chance := suite.scores[a].improvement_over(suite.scores[b])),
                "runs": chance.n,
            }
            for a, b in pairs
        ]
    note = (
        "The chance that a training run beats one of the other's on a random task. 95% stratified"
        " bootstrap intervals, each on its own."
    )
    keys = _keys(rows, "condition", "contender", "against")
    return Table("Probability of improvement", rows, keys, note)


def checkpoints(study: Study) -> Table:
    entries = [(group, entry) for group in study.groups for entry in group.entries]
    labels = [key for key in factors.TRAINING if any(key in e.settings for _, e in entries)]
    counts = {"n": "episodes"}
    if not all(entry.result.summary["complete"] for _, entry in entries):
        counts |= {"planned": "planned", "errors": "errors"}
    rows = [
        {"contender": group.contender, "condition": group.condition}
        | {key: entry.settings.get(key) for key in labels}
        | {name: entry.result.summary[key] for name, key in counts.items()}
        | _described(study, entry)
        for group, entry in entries
    ]
    note = "95% intervals over n episodes: Student t for means, Wilson for rates."
    return Table("Every checkpoint", rows, ["contender", "condition", *labels], note)


def _described(study: Study, entry: Entry) -> dict[str, Any]:
    result, scores = entry.result, entry.scores.to_numpy()
    rates = rates_of(result)
    row: dict[str, Any] = {}
    if study.metric not in rates:
        row |= {
            study.metric: mean_of(result, study.metric),
            "median": float(entry.scores.median()),
            "IQM": interquartile_mean(scores),
            "worst 10%": worst_mean(scores, study.settings.higher_is_better),
        }
    return row | {name: mean_of(result, name) for name in ("return", "length")} | rates


def settings(results: Sequence[Result]) -> Table:
    """A row per run: every setting and version that differs, and the command that repeats it."""
    runs = [factors.settings_of(result.manifest) | _platform(result) for result in results]
    keys = factors.differing(runs)
    jobs = sorted(zip(runs, results, strict=True), key=lambda job: factors.ordering(job[0], keys))
    rows = [
        {key: factors.value_text(run.get(key)) for key in keys} | {"command": _command(result)}
        for run, result in jobs
    ]
    return Table("Settings that differ, and the command for each run", rows)


def shared_settings(results: Sequence[Result]) -> dict[str, str]:
    runs = [factors.settings_of(result.manifest) | _platform(result) for result in results]
    differing = set(factors.differing(runs))
    return {key: factors.value_text(v) for key, v in runs[0].items() if key not in differing}


def _platform(result: Result) -> factors.Flat:
    manifest = result.manifest
    facts = {**manifest.versions, "commit": manifest.commit, "ran on": manifest.device}
    return {key: value for key, value in facts.items() if value}


def _command(result: Result) -> str:
    """A run from Python has no command line, but its folder can be replayed."""
    own = [o for o in result.manifest.overrides if not o.startswith(("resume=", "report."))]
    return command_line(own or ["command=reproduce", f"runs={result.folder}"])


def _keys(rows: Sequence[dict[str, Any]], *names: str) -> list[str]:
    return [name for name in names if any(name in row for row in rows)]
