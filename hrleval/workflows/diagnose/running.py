"""Diagnoses one finished run, and saves what was found."""

import dataclasses
import itertools
from collections.abc import Collection, Iterator
from pathlib import Path

import pandas as pd

from hrleval.analysis.diagnosis import CLIPS, NAME, Diagnosis, clip_name
from hrleval.errors import UserError
from hrleval.evaluation.endings import failures, recorded_endings
from hrleval.evaluation.episodes import Purpose, seeded_episodes
from hrleval.evaluation.folder import Result
from hrleval.evaluation.settings import Evaluation
from hrleval.evaluation.step_cap import USUAL_STEPS
from hrleval.evaluation.summary import scored
from hrleval.io.console import note, progress_bar
from hrleval.io.files import refuse_links, write_json
from hrleval.perturbations import Dynamics
from hrleval.protocols import Episode
from hrleval.protocols.envs import GOAL
from hrleval.protocols.families import ROUND
from hrleval.settings import to_config
from hrleval.workflows.diagnose import DiagnosisSettings
from hrleval.workflows.diagnose.branches import Branch, Record, Replayer, open_replayer
from hrleval.workflows.diagnose.causes import acting_perturbations, find_causes
from hrleval.workflows.diagnose.clips import film
from hrleval.workflows.diagnose.decisions import Decisions
from hrleval.workflows.diagnose.judge import Judge
from hrleval.workflows.diagnose.levels import find_level, has_levels
from hrleval.workflows.diagnose.rescue import points_of_no_return

_SHORTEST_HORIZON = 50
_LONGER = 2
"""With no step limit, a changed episode may last about this many times the run's longest."""
_SAMPLE_FACTOR = 4
"""Questions about all episodes, failed or not, take this many times `episodes` of them."""


def diagnose_run(
    result: Result, settings: DiagnosisSettings, evaluation: Evaluation, progress: bool = True
) -> Diagnosis:
    """Diagnose a run by playing `evaluation`, its resolved settings. Nothing is written."""
    evaluation = _on_the_cpu(evaluation)
    if result.manifest.config.get("num_envs") == "auto":  # The run's own batch may have been tiny.
        evaluation = dataclasses.replace(evaluation, num_envs="auto")
    rows = scored(result.episodes)
    if (
        ROUND in evaluation.env.groups
    ):  # Later rounds would need the agent's memory of earlier ones.
        rows = rows[rows[ROUND] == 0]
    if rows.empty:
        raise UserError("it has no scored episode to diagnose")
    with progress_bar(0, " steps", desc="diagnose", disable=not progress) as bar:
        sample = _episodes(evaluation, rows["episode"].head(_SAMPLE_FACTOR * settings.episodes))
        longest = _LONGER * int(rows["length"].max()) + (settings.horizon or USUAL_STEPS)
        with open_replayer(evaluation, longest, bar.update) as replayer:
            rows = _with_endings(rows, sample, replayer, settings)
            diagnosis, judge = _experiment(result, rows, settings, evaluation, replayer)
        if judge and diagnosis.failed and acting_perturbations(evaluation):
            causes = find_causes(evaluation, sample, judge, bar.update)
            diagnosis = dataclasses.replace(diagnosis, causes=tuple(causes))
    return diagnosis


def save_diagnosis(
    diagnosis: Diagnosis, folder: Path, evaluation: Evaluation, clips: int, progress: bool = True
) -> Diagnosis:
    """Write `diagnosis.json` and film the most typical rescues. Return it with those clips."""
    refuse_links(folder, CLIPS)
    write_json(folder / NAME, to_config(diagnosis))  # First, so that no clip can cost the findings.
    for earlier in (folder / CLIPS).glob(clip_name("*")):
        earlier.unlink()
    if not (chosen := {failed.episode: failed for failed in diagnosis.typical_rescues()[:clips]}):
        return diagnosis
    episodes = _episodes(evaluation, chosen)
    wanted = [(e, chosen[e.index], folder / CLIPS / clip_name(e.index)) for e in episodes]
    try:
        written = film(_on_the_cpu(evaluation), wanted, progress)
    except UserError as error:
        note(f"no clips: {error}")
        return diagnosis
    filmed = tuple(episode.index for episode, _, path in wanted if path in written)
    diagnosis = dataclasses.replace(diagnosis, clips=filmed)
    write_json(folder / NAME, to_config(diagnosis))
    return diagnosis


def _experiment(
    result: Result,
    rows: pd.DataFrame,
    settings: DiagnosisSettings,
    evaluation: Evaluation,
    replayer: Replayer,
) -> tuple[Diagnosis, Judge | None]:
    """Find the points of no return, and the level at fault."""
    horizon = settings.horizon or max(round(replayer.env.fps), _SHORTEST_HORIZON)
    has_goal = GOAL in replayer.env.endings
    found = failures(rows, below=settings.fail_below, has_goal=has_goal)
    judge = Judge.of(rows, found, settings.fail_below, has_goal, horizon) if found else None
    failed = rows[found.mask] if found else rows.head(0)
    hook = Decisions(replayer) if has_levels(replayer.agent) else None

    chosen = failed["episode"].head(settings.episodes).tolist()
    first = rows["episode"].head(settings.episodes if hook else 0).tolist()
    episodes = _episodes(evaluation, {*chosen, *first})
    lengths = rows.set_index("episode")["length"][[episode.index for episode in episodes]]
    records = replayer.record(episodes, lengths.tolist(), *([hook] if hook else []))

    diagnosed, levels = [], None
    if judge:
        again = [r for r in records if r.episode.index in chosen and judge.fails(r.row)]
        parts = evaluation.perturbations()
        # Physical parameters belong to the whole episode, and cannot be taken back in its course.
        liftable = any(not isinstance(parts[k], Dynamics) for k in acting_perturbations(evaluation))
        diagnosed = points_of_no_return(replayer, again, judge, liftable, settings.effort)
    if hook:
        unchosen = [record for record in records if record.episode.index in first]
        new_episodes = _new_episodes(evaluation, episodes)
        scorer = judge or Judge("", horizon)  # With no notion of failure, branches are played out.
        is_solved = judge is not None and judge.plays_to_the_end and failed.empty
        levels = find_level(
            replayer, hook, unchosen, scorer, new_episodes, settings.effort, is_solved
        )
    diagnosis = Diagnosis(
        fingerprint=result.manifest.fingerprint,
        failure=judge.meaning if judge else None,
        episodes=len(rows),
        failed=len(failed),
        unrepeated=len(chosen) - len(diagnosed),
        altered=sum(one.length != lengths[one.episode] for one in diagnosed),
        horizon=None if judge is None or judge.plays_to_the_end else horizon,
        fps=replayer.env.fps,
        forked=replayer.forks,
        failures=tuple(diagnosed),
        levels=levels,
    )
    return diagnosis, judge


def _on_the_cpu(evaluation: Evaluation) -> Evaluation:
    """Branches come in batches of every size, and only the CPU gives them all the same bits."""
    device = "cpu" if evaluation.agent.batch_independent else evaluation.device
    return dataclasses.replace(evaluation, physics="cpu", device=device)


def _episodes(evaluation: Evaluation, indices: Collection[int]) -> list[Episode]:
    """Return the evaluation's episodes with these indices, in order."""
    wanted = set(indices)
    last = max(wanted, default=-1)
    if last >= evaluation.total:
        raise UserError(f"it has a row for episode {last}, but lists only {evaluation.total}")
    listed = itertools.takewhile(lambda episode: episode.index <= last, evaluation.episode_list())
    return [episode for episode in listed if episode.index in wanted]


def _with_endings(
    rows: pd.DataFrame, sample: list[Episode], replayer: Replayer, settings: DiagnosisSettings
) -> pd.DataFrame:
    """Return the rows, or those of a replay if only endings can tell failure and they have none."""
    if "success" in rows or settings.fail_below is not None or recorded_endings(rows) is not None:
        return rows
    return scored(pd.DataFrame(replayer.play([Branch.of(Record(e, 1)) for e in sample])))


def _new_episodes(evaluation: Evaluation, known: list[Episode]) -> Iterator[Episode]:
    """Yield episodes with the cases of the known ones, and seeds that the run cannot have had."""
    purpose: Purpose = "evaluation" if evaluation.purpose == "validation" else "validation"
    for new, like in zip(seeded_episodes(evaluation.seed, purpose), itertools.cycle(known)):
        yield Episode(new.index, new.seed, like.options, like.parameters)
