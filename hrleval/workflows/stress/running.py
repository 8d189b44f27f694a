"""Runs a stress test into a run folder: plays the search's trials, and saves what it found."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from hrleval.agents.random import Random
from hrleval.analysis import command_lines
from hrleval.errors import UserError
from hrleval.evaluation import identity
from hrleval.evaluation.audit import AuditedRollouts
from hrleval.evaluation.episodes import seeded_episodes
from hrleval.evaluation.folder import EPISODES, SUMMARY, claim
from hrleval.evaluation.journal import Journal
from hrleval.evaluation.manifest import Manifest, Status
from hrleval.evaluation.session import Session, check_step_limit, resolve
from hrleval.evaluation.settings import Evaluation
from hrleval.evaluation.summary import Clusters, Labels, clusters_of
from hrleval.io.console import progress_bar
from hrleval.io.files import write_json
from hrleval.perturbations import Dynamics, Unperturbed
from hrleval.protocols import AgentContext, Episode, PerturbationSettings, Provenance
from hrleval.settings import choice_name, to_config
from hrleval.trees import Array
from hrleval.workflows.stress import SearchPlan, StressSettings
from hrleval.workflows.stress.presentation import draw, title_of
from hrleval.workflows.stress.result import StressResult, breaking_point, mean_of, ranked
from hrleval.workflows.stress.search import Stage, Trial, play_baselines, search_grids

CommandLine: TypeAlias = Callable[[Mapping[str, float], int], str]
"""Gives the command that replays an episode, from its strengths by key and its seed."""

_TRIALS_AT_ONCE = 3
_FEWEST_TO_SEARCH = 8
_NOT_REPLAYED = ("command", "stress", "hydra", "resume", "episodes", "seed", "episode_seeds")


def stress_test(
    asked: Evaluation,
    stress: StressSettings,
    folder: Path | Callable[[Manifest], Path],
    *,
    resume: bool = False,
    progress: bool = True,
    names: Mapping[str, str] | None = None,
    overrides: Sequence[str] = (),
    sweep: str | None = None,
) -> tuple[StressResult, Path]:
    """Search an evaluation's perturbations, and return the result and its run folder.

    The other arguments are those of `workflows.evaluate.run_evaluation`. The commands that replay
    failures are made from `overrides`, and are empty without any.
    """
    stress.check(asked)
    job, provenance = _resolved(asked)
    if names is None:
        names = {"agent": choice_name("agent", to_config(job.agent))}
        for key, part in job.perturbations().items():
            names[key] = choice_name("perturbation", to_config(part))
    manifest = identity.describe(job, provenance, names, overrides, sweep)
    manifest = identity.describe_stress(manifest, stress)
    folder = folder(manifest) if callable(folder) else folder
    if resume:
        job, manifest, folder = identity.continued(asked, job, manifest, folder, stress)
    check_step_limit(job, folder if resume else None)
    replay = partial(_replay_command, job, overrides, "experiment" in names)
    return _run(job, stress, manifest, folder, replay, resume, progress), folder


def _resolved(job: Evaluation) -> tuple[Evaluation, Provenance]:
    """Resolve an evaluation whose `dynamics` may leave it to the search to name the parameters."""
    empty = {key: part for key, part in job.perturbations().items() if part == Dynamics()}
    resolved, provenance = resolve(_with_parts(job, dict.fromkeys(empty, Unperturbed())))
    return _with_parts(resolved, empty), provenance


def _run(
    job: Evaluation,
    stress: StressSettings,
    manifest: Manifest,
    folder: Path,
    command_line: CommandLine,
    resume: bool,
    progress: bool,
) -> StressResult:
    """Search a resolved evaluation's perturbations, and write the rows, the result and the plot.

    The episodes are audited as an evaluation's are. If they turn out to share state, the whole
    search is done again in isolation.
    """
    plan = stress.plan(job.perturbations())
    with AuditedRollouts(_sized_for_batches(job, plan), folder if resume else None) as rollouts:
        if stress.floor == "random":
            with rollouts.session() as session:  # Refuse before the folder is made.
                _with_random_agent(job.env.name, session)
        with claim(folder, rollouts.recorded_in(manifest), resume) as manifest:
            journal = Journal(folder / EPISODES, manifest.text_columns)
            while True:
                trials = _TrialPlayer(job, plan, rollouts, journal, progress)
                result = _search(job, stress, plan, trials, command_line)
                if not rollouts.must_replay():
                    break
                journal.clear()
                rollouts.recorded_in(manifest).write(folder)  # A resumed run goes on in isolation.
            result.write(folder)
            summary = _summary(result, journal.rows(), trials.batches) | rollouts.summary
            write_json(folder / SUMMARY, summary)
            if result.was_searched:
                draw(result, title_of(manifest), folder)
            status: Status = "incomplete" if summary["errors"] else "complete"
            dataclasses.replace(rollouts.recorded_in(manifest), status=status).write(folder)
    return result


class _TrialPlayer:
    """Plays batches of trials for `search`. Rows that the journal has are not played again."""

    def __init__(
        self,
        job: Evaluation,
        plan: SearchPlan,
        rollouts: AuditedRollouts,
        journal: Journal,
        progress: bool,
    ) -> None:
        self._progress = progress
        self._job, self._plan, self._rollouts, self._journal = job, plan, rollouts, journal
        self.episodes = _stage_episodes(job, plan.joint)
        self.batches = 0
        self._next_index = 0
        stored = journal.rows().to_dict("records")
        self._stored = {row["episode"]: self._signature(row["seed"], row) for row in stored}

    def __call__(self, trials: Sequence[Trial]) -> list[Array]:
        self.batches += 1
        lists = [self._episodes_of(trial) for trial in trials]
        by_player: dict[str, list[Episode]] = {}
        for trial, episodes in zip(trials, lists, strict=True):
            by_player.setdefault(trial.player, []).extend(episodes)
        missing = sum(episode.index not in self._stored for each in lists for episode in each)
        with progress_bar(
            missing, "episode", desc=f"batch {self.batches}", disable=not self._progress
        ) as bar:
            self._rollouts.play(by_player["agent"], self._journal, bar.update)
            if "random" in by_player:
                adapt = partial(_with_random_agent, self._job.env.name)
                self._rollouts.play(
                    by_player["random"], self._journal, bar.update, adapt, audited=False
                )
        self._journal.sort()
        scores = self._scores()
        return [scores.loc[[episode.index for episode in each]].to_numpy(float) for each in lists]

    def _episodes_of(self, trial: Trial) -> list[Episode]:
        """Return a trial's episodes, with its strength and with the next free indices."""
        parameters = self._plan.neutral | dict(trial.together)
        if trial.key is not None and trial.value is not None:
            parameters[trial.key] = trial.value
        labels: dict[str, Any] = {
            "batch": self.batches,
            "stage": trial.stage,
            "player": trial.player,
        }
        labels |= (
            parameters if self._plan.joint else {"parameter": trial.key, "strength": trial.value}
        )
        episodes = self.episodes[trial.stage]
        first = self._free_index([self._signature(episode.seed, labels) for episode in episodes])
        self._next_index = first + len(episodes)
        return [
            dataclasses.replace(
                episode, index=index, parameters=parameters, labels={**episode.labels, **labels}
            )
            for index, episode in enumerate(episodes, first)
        ]

    def _free_index(self, signatures: Sequence[str]) -> int:
        """Return the first index from which the stored rows, if any, are those of this trial.

        A resumed search may choose other trials than the stored one did, for example under a newer
        hrleval. A row must never be taken for a trial that did not play it.
        """
        first = self._next_index
        while any(self._stored.get(i, own) != own for i, own in enumerate(signatures, first)):
            first += 1
        return first

    def _scores(self) -> pd.Series:
        """Return the score of each episode index. An error has none, not even its length."""
        rows = self._journal.rows().set_index("episode")
        column = rows.reindex(columns=[self._job.metric])[self._job.metric]
        return column.mask(rows["outcome"] == "error")

    def _signature(self, seed: int, labels: Mapping[Any, Any]) -> str:
        """Say which episode of which trial this is, alike for labels and for a row from a file."""
        strength = labels.get("strength")
        if self._plan.joint:
            change = " ".join(f"{labels.get(key, math.nan):.9g}" for key in self._plan.neutral)
        elif strength is None or math.isnan(strength):
            change = ""
        else:
            change = f"{labels['parameter']}={strength:.9g}"
        return f"{seed} {labels.get('stage')} {labels.get('player')} {change}"


def _stage_episodes(job: Evaluation, joint: bool) -> dict[Stage, list[Episode]]:
    """The evaluation's own episodes confirm; a quarter as many others serve the search.

    A joint search tries hundreds of changes, so its scan has only an eighth as many.
    """
    fresh = list(job.episode_list())
    taken = {episode.seed for episode in fresh}
    seeds = (e.seed for e in seeded_episodes(job.seed, "validation") if e.seed not in taken)

    def others(count: int) -> list[Episode]:
        # A list of tasks or routes is often sorted, so a joint search draws from all along it.
        places = np.arange(count) * len(fresh) // count if joint else range(count)
        return [dataclasses.replace(fresh[place], seed=next(seeds)) for place in places]

    fewest = _FEWEST_TO_SEARCH // 2 if joint else _FEWEST_TO_SEARCH
    searching = others(min(len(fresh), max(fewest, len(fresh) // 4)))
    stages: dict[Stage, list[Episode]] = {"search": searching, "confirm": fresh}
    return stages | {"scan": others(math.ceil(len(fresh) / 8))} if joint else stages


def _with_parts(job: Evaluation, parts: Mapping[str, PerturbationSettings]) -> Evaluation:
    """Return the evaluation alone, with the perturbations under these config keys replaced."""
    parts = {**job.perturbations(), **parts}
    fields = {field.name: getattr(job, field.name) for field in dataclasses.fields(Evaluation)}
    fields["perturbation"] = parts.get("perturbation")
    fields["also"] = {name: parts[f"also.{name}"] for name in job.also}
    return Evaluation(**fields)


def _sized_for_batches(job: Evaluation, plan: SearchPlan) -> Evaluation:
    """Return the job with all searched parameters named, and with slots for a whole batch."""
    parts = {key: plan.with_searched_factors(key, p) for key, p in job.perturbations().items()}
    episodes = job.planned * len(plan.grids) * _TRIALS_AT_ONCE
    return dataclasses.replace(_with_parts(job, parts), episodes=episodes, episode_seeds=None)


def _with_random_agent(env_name: str, session: Session) -> Session:
    env = session.env
    context = AgentContext(env_name, env.observation_space, env.action_space, env.num_slots)
    try:
        return dataclasses.replace(session, agent=Random().build(context))
    except UserError as error:
        raise UserError(f"{error}; give the score that counts as nothing, stress.floor") from error


def _search(
    job: Evaluation,
    stress: StressSettings,
    plan: SearchPlan,
    trials: _TrialPlayer,
    command_line: CommandLine,
) -> StressResult:
    """Run the search to its end, and sum it up."""
    confirming = trials.episodes["confirm"]
    clusters = {stage: _clusters(job, episodes) for stage, episodes in trials.episodes.items()}
    ids = {stage: each.ids.to_numpy() if each else None for stage, each in clusters.items()}
    floor = None if stress.floor == "random" else stress.floor
    baselines = play_baselines(trials, stress.share, floor, ids)

    def replay(strengths: Mapping[str, float], position: int) -> tuple[int, str]:
        seed = confirming[position].seed
        return seed, command_line(plan.settings_for(strengths), seed)

    baseline, shared = baselines["confirm"], clusters["confirm"]
    points, joint = [], None
    if baseline.lead.low > 0 and stress.joint:
        from hrleval.workflows.stress.joint import JointSpace, search_jointly  # cma loads slowly.

        joint = search_jointly(JointSpace(plan.grids), trials, baselines, stress, job.seed, replay)
    elif baseline.lead.low > 0:
        searches = search_grids(plan.grids, trials, baselines)
        points = [breaking_point(each, replay) for each in searches]
    return StressResult(
        metric=job.metric,
        share=stress.share,
        nominal=mean_of(baseline.mean(baseline.nominal)),
        floor=mean_of(baseline.mean(baseline.floor)),
        floor_from="random" if floor is None else "given",
        threshold=baseline.mean(baseline.thresholds).value,
        n=len(confirming),
        breaking_points=ranked(points, plan.budgeted),
        unit=shared.unit if shared else "episode",
        units=shared.ids.nunique() if shared else None,
        joint=joint,
    )


def _clusters(job: Evaluation, episodes: Sequence[Episode]) -> Clusters | None:
    """Return the tasks or routes that these episodes share, by the rule of an evaluation."""
    rows = pd.DataFrame([{**episode.labels, "episode": episode.index} for episode in episodes])
    return clusters_of(rows, Labels.of(job.env))


def _summary(result: StressResult, rows: pd.DataFrame, batches: int) -> dict[str, Any]:
    """Return the cost of the search, and its answers as plain numbers for loggers.

    Only errors in confirming episodes count: the scan may well go further than a simulator can.
    """
    summary: dict[str, Any] = {
        "episodes": len(rows),
        "steps": int(rows["length"].sum()),
        "batches": batches,
        "errors": int(((rows["outcome"] == "error") & (rows["stage"] == "confirm")).sum()),
        "threshold": result.threshold,
    }
    for point in result.breaking_points:
        name = f"{point.parameter}.{point.direction}"
        summary |= {name: point.strength, f"{name}_ci": [point.low, point.high]}
    if result.joint:
        for name, change in {
            "worst": result.joint.worst,
            "smallest": result.joint.smallest,
        }.items():
            if change and change.score:
                summary |= {f"{name}.{key}": value for key, value in change.strengths.items()}
                summary[f"{name}.size"] = change.size
                summary[f"{name}.score"] = change.score.value
                summary[f"{name}.score_ci"] = [change.score.low, change.score.high]
    return summary


def _replay_command(
    job: Evaluation,
    overrides: Sequence[str],
    has_experiment: bool,
    strengths: Mapping[str, float],
    seed: int,
) -> str:
    """Return the command line that evaluates and records one episode at these strengths."""
    if not overrides:
        return ""

    def is_kept(override: str) -> bool:
        key = override.partition("=")[0].lstrip("+~")
        return key not in strengths and key.replace("/", ".").split(".")[0] not in _NOT_REPLAYED

    kept = list(filter(is_kept, overrides))
    if has_experiment:
        # It may choose this command and set its keys; Hydra deletes only what exists.
        kept += ["command=evaluate", "stress=off", "~stress"]
    at = [f"{key}={value}" for key, value in strengths.items()]
    return command_lines.command_line([*kept, *at, *_alone(job, seed), "video=1"])


def _alone(job: Evaluation, seed: int) -> list[str]:
    """Return the settings that play only one episode. Its seed does not say which case it was."""
    if not job.env.cases():
        return [f"episode_seeds=[{seed}]"]
    index = next(episode.index for episode in job.episode_list() if episode.seed == seed)
    seeds = job.episode_seeds and f"episode_seeds={list(job.episode_seeds)}".replace(" ", "")
    listing = [seeds] if seeds else [f"seed={job.seed}", f"episodes={job.total}"]
    return [*listing, f"shard={index + 1}/{job.total}"]
