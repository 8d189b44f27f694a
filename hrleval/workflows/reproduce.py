"""`command=reproduce`: rebuilds recorded runs from their manifests, plays them, and judges them."""

import dataclasses
import itertools
import math
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from hrleval.checkpoints import PRETRAINED, all_shipped, was_shipped
from hrleval.errors import UserError
from hrleval.evaluation import format_1, identity
from hrleval.evaluation.folder import Result
from hrleval.evaluation.intervals import clustered_interval, mean_interval
from hrleval.evaluation.journal import MemoryJournal, is_later_column
from hrleval.evaluation.manifest import Manifest
from hrleval.evaluation.parallel import open_rollouts
from hrleval.evaluation.settings import Evaluation
from hrleval.evaluation.summary import Labels, clusters_of, summarise
from hrleval.io.console import progress_bar
from hrleval.io.files import refuse_links, sha256
from hrleval.io.pickles import reading
from hrleval.io.secrets import hidden_keys, without_secrets
from hrleval.io.trust import refuse_foreign_code
from hrleval.loggers.wandb import downloads
from hrleval.nn.devices import resolve_device
from hrleval.settings import from_config
from hrleval.viewer import video

Verdict = Literal["identical", "equivalent", "cannot tell", "different"]

VERDICTS: tuple[Verdict, ...] = ("identical", "equivalent", "cannot tell", "different")
"""From best to worst. A sweep's verdict is that of its worst run."""

FEWEST_TO_JUDGE = 10
"""With fewer episodes, an interval on their differences is too fragile to call them equivalent."""

_EVALUATION = f"{Evaluation.__module__}.{Evaluation.__name__}"


@dataclass(frozen=True)
class RunVerdict:
    """The verdict on one run, with the lines that explain it."""

    verdict: Verdict
    reasons: tuple[str, ...] = ()

    @property
    def agrees(self) -> bool:
        """Whether the run counts as reproduced."""
        return self.verdict in ("identical", "equivalent")


@dataclass(frozen=True)
class Request:
    """The settings of `command=reproduce` that apply to each run."""

    checkpoint: Path | None
    from_wandb: bool
    margin: float
    episode: int | None
    video: bool
    trust: bool


def reproduce_all(folders: list[Path], request: Request) -> RunVerdict:
    """Print what is not identical, and the verdict on the whole; return the worst finding."""
    findings, alone = [], len(folders) == 1
    with progress_bar(len(folders), "run", disable=alone) as bar:
        for folder in folders:
            findings.append(finding := reproduce(folder, request, alone))
            if alone or finding.verdict != "identical":
                lines = [f"{folder}: {finding.verdict}", *finding.reasons]
                bar.write(without_secrets("\n  ".join(lines)))
            bar.update()
    counts = Counter(finding.verdict for finding in findings)
    worst = max(findings, key=lambda finding: VERDICTS.index(finding.verdict))
    tally = ", ".join(f"{counts[verdict]} {verdict}" for verdict in VERDICTS if counts[verdict])
    print(f"Verdict: {worst.verdict} (runs: {tally})")
    return worst


def reproduce(run: Path | Result, request: Request, alone: bool) -> RunVerdict:
    """Play one run again and judge it. `alone` says that it is the only run that was asked for.

    Other weights are *different* even if they score the same, or cannot be played at all.
    """
    folder = run if isinstance(run, Path) else run.folder or Path()
    swapped: tuple[str, ...] = ()
    try:
        if request.video:
            refuse_links(folder, "videos")
        with tempfile.TemporaryDirectory() as scratch:
            with reading(folder, "run"):
                recorded = Result.load(run) if isinstance(run, Path) else run
                flaws = [] if request.episode is not None else list(_flaws(recorded))
                rows = _wanted(_as_recorded_now(recorded), request.episode)
                files = _files(recorded.manifest, folder, request, alone, Path(scratch))
                swapped = tuple(_swapped_files(recorded.manifest, files))
                live = None if request.checkpoint else _live_evaluation(recorded)
                job = live or _rebuild(recorded.manifest, files, request.trust)
            now = identity.describe(job, job.agent.provenance(job.env.name), {})
            swapped = tuple(_changed_files(recorded.manifest, now))
            again = _play_again(job, rows["episode"])
            with reading(folder, "run"):
                finding = compare_rows(rows, again, job.metric, request.margin, Labels.of(job.env))
            if request.video and finding.verdict == "identical" and not swapped:
                _film(job, rows, folder / "videos")
    except UserError as error:
        return RunVerdict("different" if swapped else "cannot tell", (*swapped, str(error)))

    changes = [
        *identity.changed_sources(recorded.manifest, now),
        *dataclasses.replace(now, device=job.device).changes_since(recorded.manifest),
    ]
    verdict = "cannot tell" if flaws and finding.agrees else finding.verdict
    if recorded.summary.get("repeatable") is False and finding.verdict != "identical":
        changes.append("its episodes did not repeat when it was recorded, so rows cannot be equal")
    elif job.physics == "warp" and not job.repeatable and finding.verdict != "identical":
        changes.append("with repeatable=false a GPU sums in any order, so rows cannot be equal")
    reasons = dict.fromkeys([*swapped, *finding.reasons, *flaws, *changes])
    return RunVerdict("different" if swapped else verdict, tuple(reasons))


def _files(
    manifest: Manifest, folder: Path, request: Request, alone: bool, scratch: Path
) -> dict[str, Path]:
    """The files to put in the agent's settings. In a sweep, a given one serves the runs it fits."""
    files, given = _find_files(manifest, folder), request.checkpoint
    recorded = manifest.files.get("checkpoint")
    if given and alone and not recorded:
        raise UserError("it read no checkpoint, so leave out agent.checkpoint")
    if given and recorded and (alone or sha256(given) == recorded["sha256"]):
        return files | {"checkpoint": given}
    if request.from_wandb and (named := [role for role in files if _is_named(manifest, role)]):
        fetched = downloads.download_files(folder, scratch)
        return files | {role: fetched[role] for role in named}
    return files


def _as_recorded_now(recorded: Result) -> pd.DataFrame:
    """Return a run's rows with the zeros that format 1 left empty, for sums of no reports."""
    rows, manifest = recorded.episodes, recorded.manifest
    if 1 not in (manifest.format, manifest.first_format):
        return rows
    has_score = rows["outcome"] != "error"
    for name, reduction in manifest.config.get("metrics", {}).items():
        if reduction == "sum" and name in rows:
            rows = rows.assign(**{name: rows[name].mask(rows[name].isna() & has_score, 0)})
    return rows


def _wanted(rows: pd.DataFrame, episode: int | None) -> pd.DataFrame:
    rows = rows if episode is None else rows[rows["episode"] == episode]
    if rows.empty:
        raise UserError("it has no episodes" if episode is None else f"it has no episode {episode}")
    return rows.astype({"episode": int})


def _film(job: Evaluation, rows: pd.DataFrame, folder: Path) -> None:
    job = dataclasses.replace(job, video=1)
    video.check_can_record(job)
    video.record_videos(job, rows, folder, progress=True)
    print(f"The video is in {folder}")


# Playing a run again.


def recorded_evaluation(
    result: Result, trust: bool = False, checkpoint: Path | None = None
) -> Evaluation:
    """Return the settings that play a run's episodes again, and refuse other weights than its own.

    `checkpoint` is where its checkpoint is now, if that has moved.
    """
    manifest, folder = result.manifest, result.folder or Path()
    with reading(folder, "run"):
        files = _find_files(manifest, folder) | ({"checkpoint": checkpoint} if checkpoint else {})
        if files.keys() - manifest.files.keys():
            raise UserError("the run read no checkpoint, so leave out agent.checkpoint")
        for change in _swapped_files(manifest, files):
            raise UserError(change)
        live = None if checkpoint else _live_evaluation(result)
        job = live or _rebuild(manifest, files, trust)
    now = identity.describe(job, job.agent.provenance(job.env.name), {})
    for change in _changed_files(manifest, now):
        raise UserError(change)
    return job


def _live_evaluation(result: Result) -> Evaluation | None:
    """Return the settings with which this process played a run, at that run's batch size."""
    if result.evaluation is None:
        return None
    return dataclasses.replace(result.evaluation, num_envs=result.manifest.num_envs or "auto")


def _find_files(manifest: Manifest, folder: Path) -> dict[str, Path]:
    """Where the agent's files are now, by role, if its settings name them.

    A shipped checkpoint that it played by default is among them if that is no longer the default.
    """
    files = {}
    for role, file in manifest.files.items():
        recorded = Path(file["path"])
        if _is_named(manifest, role):
            files[role] = _find(recorded, file["sha256"], folder)
        elif role == "checkpoint" and was_shipped(recorded):
            found = _find(PRETRAINED / recorded.name, file["sha256"], folder)
            files |= {} if found == PRETRAINED / recorded.name else {role: found}
    return files


def _is_named(manifest: Manifest, role: str) -> bool:
    return manifest.config.get("agent", {}).get(role) is not None


def _find(recorded: Path, content: str, folder: Path) -> Path:
    """Look for a file where it was and, by the end of its path, around the run and the project.

    One that was shipped may now be shipped under another name.
    """
    roots = [folder, *folder.resolve().parents, Path.cwd()]
    tails = [Path(*recorded.parts[start:]) for start in range(1, len(recorded.parts))]
    places = [recorded, *(root / tail for tail in tails for root in roots)]
    if was_shipped(recorded):
        places += [PRETRAINED / recorded.name, *all_shipped()]
    return next((path for path in places if path.is_file() and sha256(path) == content), recorded)


def _rebuild(manifest: Manifest, files: Mapping[str, Path], trust: bool) -> Evaluation:
    """Return the recorded job, on its own device and batch size, with `files` for those it named.

    The config is not resolved again, so no later default changes how it plays. Only the caller's
    `trust` counts, never the manifest's.
    """
    moved = {role: str(path) for role, path in files.items()}
    config = _with_shipped_files(manifest.config)
    config["agent"] = config.get("agent", {}) | moved
    for key in hidden_keys({part: config.get(part) for part in ("agent", "env")}):
        raise UserError(
            f"{key} is a secret, which the manifest does not keep; run its command line again"
        )
    if not trust:
        refuse_foreign_code(config, "the run")
    how = {"num_envs": manifest.num_envs or "auto", "threads": "auto", "trust": trust}
    evaluation = from_config(config | how | {"_target_": _EVALUATION})
    return dataclasses.replace(evaluation, device=_device_or_cpu(manifest.device))


def _with_shipped_files(config: Any) -> Any:
    """Return a config whose paths into another installation of hrleval lead into this one."""
    if isinstance(config, Mapping):
        return {key: _with_shipped_files(value) for key, value in config.items()}
    if isinstance(config, str) and was_shipped(Path(config)):
        return config if Path(config).exists() else str(PRETRAINED / Path(config).name)
    return config


def _play_again(evaluation: Evaluation, indices: pd.Series) -> pd.DataFrame:
    """The rows of the episodes with these indices."""
    wanted, journal = set(indices), MemoryJournal()
    last = max(wanted)
    if last >= evaluation.total:
        raise UserError(f"it has a row for episode {last}, but lists only {evaluation.total}")
    listed = itertools.takewhile(lambda episode: episode.index <= last, evaluation.episode_list())
    with open_rollouts(evaluation) as rollouts, progress_bar(len(wanted), "episode") as bar:
        for rows in rollouts.rows(episode for episode in listed if episode.index in wanted):
            journal.append(rows)
            bar.update(len(rows))
    return journal.rows()


def _device_or_cpu(device: str | None) -> str:
    try:
        return resolve_device(device or "cpu")
    except ValueError:
        return "cpu"


# Judging the result.


def compare_rows(
    recorded: pd.DataFrame,
    again: pd.DataFrame,
    metric: str,
    margin: float,
    labels: Labels | None = None,
) -> RunVerdict:
    """Judge the rows of a replay against the recorded ones, episode by episode.

    `margin` is a share of the recorded mean's size, or of its standard deviation if that is larger.
    Where the `labels` show that episodes share tasks or routes, the interval is over those.
    """
    again = again.drop(columns=[c for c in again if is_later_column(c) and c not in recorded])
    old, new = _comparable(recorded, again), _comparable(again, recorded)
    old, new = old.align(new[old.columns], axis=0)
    differs = (old != new) & (old.notna() | new.notna())
    if not differs.any(axis=None):
        return RunVerdict("identical")

    episode = differs.any(axis=1).idxmax()
    column = differs.loc[episode].idxmax()
    was, now = old.loc[episode, column], new.loc[episode, column]
    first = f"episode {episode} is the first to differ: {column} was {was}, and is now {now}"
    failed_on_one_side = (old["outcome"] == "error") != (new["outcome"] == "error")
    if differs["seed"].any() or failed_on_one_side.any():
        return RunVerdict("different", (first,))

    before = old[metric].astype(float)
    allowed = margin * max(abs(before.mean()), before.std(ddof=0))
    shifts = (new[metric].astype(float) - before).dropna()
    clusters = clusters_of(old.loc[shifts.index].reset_index(), labels or Labels())
    shift = (
        clustered_interval(shifts.to_numpy(), clusters.ids) if clusters else mean_interval(shifts)
    )
    evidence = (
        f"{metric} moved by {shift.value:+.4g} [{shift.low:+.4g}, {shift.high:+.4g}] "
        f"(paired {shift.method}, n={shift.n}); the margin is ±{allowed:.4g}"
    )
    verdict: Verdict = "cannot tell"
    if len(shifts) >= FEWEST_TO_JUDGE and -allowed <= shift.low and shift.high <= allowed:
        verdict = "equivalent"
    elif shift.low > allowed or shift.high < -allowed:
        verdict = "different"
    return RunVerdict(verdict, (first, evidence))


def _comparable(rows: pd.DataFrame, other: pd.DataFrame) -> pd.DataFrame:
    """Return `rows` by episode, with both tables' columns and without the wording of errors."""
    columns = rows.columns.union(other.columns, sort=False).drop("error", errors="ignore")
    return rows.reindex(columns=columns).set_index("episode")


def _swapped_files(recorded: Manifest, files: Mapping[str, Path]) -> Iterator[str]:
    """Describe each of these files that exists, but is not the one that the run read."""
    for role, path in files.items():
        if path.is_file() and sha256(path) != recorded.files[role]["sha256"]:
            change = f"{role} '{path}' is not the file that was evaluated"
            if path.resolve().is_relative_to(PRETRAINED.resolve()):
                version = recorded.versions.get("hrleval", "as it was then")
                change += (
                    f": the shipped {role} has changed. Take hrleval/pretrained/{path.name} from "
                    f"the wheel or the source of hrleval {version}, which made the run, and put "
                    "it in the folder of the run or of its sweep"
                )
                if role == "checkpoint":
                    change += ", or give it with agent.checkpoint=FILE"
            yield change


def _changed_files(recorded: Manifest, now: Manifest) -> Iterator[str]:
    """Describe each file that the agent now reads and that has changed, come or gone."""
    kept = {role: Path(file["path"]) for role, file in now.files.items() if role in recorded.files}
    yield from _swapped_files(recorded, kept)
    for role in sorted(recorded.files.keys() - kept.keys()):
        yield f"{role} '{recorded.files[role]['path']}' is no longer found"
    is_old = 1 in (recorded.format, recorded.first_format)
    expected = format_1.without_later_files(now.files) if is_old else now.files
    for role in sorted(expected.keys() - kept.keys()):
        yield f"{role} '{now.files[role]['path']}' was not part of the run"


def _flaws(recorded: Result) -> Iterator[str]:
    """Say why a run's rows, even if they all agree, do not vouch for its result."""
    rows, summary = recorded.episodes, recorded.summary
    if len(rows) != summary["planned"]:
        yield f"it has {len(rows)} of its {summary['planned']} episodes; finish it with resume=true"
    elif not math.isclose(summarise(rows, 0)["return_mean"] or 0, summary["return_mean"] or 0):
        yield "summary.json is not the summary of episodes.csv"
