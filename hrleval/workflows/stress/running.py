"""Runs a stress test into a run folder."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from hrleval.agents.random import Random
from hrleval.errors import UserError
from hrleval.evaluation.folder import EPISODES, SUMMARY, claim
from hrleval.evaluation.journal import Journal
from hrleval.evaluation.manifest import Manifest
from hrleval.evaluation.session import Session, open_session, resolve
from hrleval.evaluation.settings import Evaluation
from hrleval.io.files import write_json
from hrleval.perturbations import Dynamics, Unperturbed
from hrleval.protocols import AgentContext, Episode, PerturbationSettings, Provenance
from hrleval.workflows.stress.plot import draw
from hrleval.workflows.stress.result import Stressed, breaking_point, mean, ranked
from hrleval.workflows.stress.search import Findings, search
from hrleval.workflows.stress.settings import Breaking, Plan
from hrleval.workflows.stress.text import title_of
from hrleval.workflows.stress.trials import Trials, stage_episodes

CommandLine: TypeAlias = Callable[[Mapping[str, float], int], str]
"""From strengths by key and a seed, to the command that replays that episode."""

_TRIALS_AT_ONCE = 3


def resolve_searched(job: Evaluation, breaking: Breaking) -> tuple[Evaluation, Provenance]:
    """Resolve an evaluation whose `dynamics` may leave it to the search to name the parameters."""
    empty = {k: p for k, p in job.perturbations().items() if p == Dynamics()}
    resolved, provenance = resolve(_with_parts(job, dict.fromkeys(empty, Unperturbed())))
    return _with_parts(resolved, empty), provenance


def _with_parts(job: Evaluation, parts: Mapping[str, PerturbationSettings]) -> Evaluation:
    """Return the evaluation alone, with the perturbations under these config keys replaced."""
    parts = {**job.perturbations(), **parts}
    fields = {field.name: getattr(job, field.name) for field in dataclasses.fields(Evaluation)}
    fields["perturbation"] = parts.get("perturbation")
    fields["also"] = {name: parts[f"also.{name}"] for name in job.also}
    return Evaluation(**fields)


def run_stress(
    job: Evaluation,
    breaking: Breaking,
    manifest: Manifest,
    folder: Path,
    command_line: CommandLine,
    resume: bool = False,
) -> Stressed:
    """Search a resolved evaluation's perturbations; write the rows, the result and the plot."""
    plan, episodes = breaking.plan(job.perturbations()), stage_episodes(job)
    floor = None if breaking.floor == "random" else breaking.floor
    with open_session(_for_batches(job, plan)) as session:
        sessions = {"agent": session}
        if floor is None:
            sessions["random"] = _with_random_agent(session, job.env.name)
        manifest = dataclasses.replace(
            manifest, device=session.device, num_envs=session.env.num_slots
        )
        with claim(folder, manifest, resume):
            trials = Trials(
                sessions, episodes, plan.neutral, job.metric, Journal(folder / EPISODES)
            )
            findings = search(plan.ladders, trials, breaking.share, floor)
            result = _result(findings, job, breaking, plan, episodes["confirm"], command_line)
            result.write(folder)
            summary = _summary(result, trials)
            write_json(folder / SUMMARY, summary)
            if result.breaking_points:
                draw(result, title_of(manifest), folder)
            status = "incomplete" if summary["errors"] else "complete"
            dataclasses.replace(manifest, status=status).write(folder)  # type: ignore[arg-type]
    return result


def _for_batches(job: Evaluation, plan: Plan) -> Evaluation:
    """The job with all searched parameters named, and with slots for a whole batch."""
    parts = {key: plan.naming(key, part) for key, part in job.perturbations().items()}
    fields = {field.name: getattr(job, field.name) for field in dataclasses.fields(Evaluation)}
    fields |= {
        "perturbation": parts.get("perturbation"),
        "also": {name: parts[f"also.{name}"] for name in job.also},
        "episodes": job.planned * len(plan.ladders) * _TRIALS_AT_ONCE,
        "episode_seeds": None,
    }
    return Evaluation(**fields)


def _with_random_agent(session: Session, env_name: str) -> Session:
    env = session.env
    context = AgentContext(env_name, env.observation_space, env.action_space, env.num_slots)
    try:
        return dataclasses.replace(session, agent=Random().build(context))
    except UserError as error:
        raise UserError(f"{error}; give the score that counts as nothing, stress.floor") from error


def _result(
    findings: Findings,
    job: Evaluation,
    breaking: Breaking,
    plan: Plan,
    episodes: Sequence[Episode],
    command_line: CommandLine,
) -> Stressed:
    def replay(key: str, strength: float, position: int) -> tuple[int, str]:
        seed = episodes[position].seed
        return seed, command_line(plan.resets(key) | {key: strength}, seed)

    baseline = findings.baseline
    points = [breaking_point(climb, replay) for climb in findings.climbs]
    return Stressed(
        metric=job.metric,
        share=breaking.share,
        nominal=mean(baseline.nominal),
        floor=mean(baseline.floor),
        floor_from="random" if breaking.floor == "random" else "given",
        threshold=mean(baseline.thresholds).value,
        n=len(episodes),
        breaking_points=ranked(points, plan.budgeted),
    )


def _summary(result: Stressed, trials: Trials) -> dict[str, Any]:
    """The cost, and the answers as plain numbers for loggers.

    Only errors in confirming episodes count: the scan may well go further than a simulator can.
    """
    rows = trials.rows
    summary: dict[str, Any] = {
        "episodes": len(rows),
        "steps": int(rows["length"].sum()),
        "batches": trials.batches,
        "errors": int(((rows["outcome"] == "error") & (rows["stage"] == "confirm")).sum()),
        "threshold": result.threshold,
    }
    for point in result.breaking_points:
        name = f"{point.parameter}.{point.direction}"
        summary |= {name: point.strength, f"{name}_ci": [point.low, point.high]}
    return summary
