"""`hrleval.stress` and `hrleval.reproduce`: what breaks an agent, and whether a run repeats."""

import dataclasses
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import matplotlib
import pandas as pd
from matplotlib.figure import Figure

from hrleval.agents.sb3 import live
from hrleval.analysis.canvas import STYLE
from hrleval.analysis.report.exports import to_frame
from hrleval.analysis.tables import counted
from hrleval.api.arguments import (
    AnyLogger,
    AnyPerturbation,
    Folder,
    agent_settings,
    checking,
    evaluation_of,
    logger_settings,
    writable,
)
from hrleval.api.reporting import Source, load
from hrleval.api.results import as_html, displayable
from hrleval.errors import UserError
from hrleval.evaluation.folder import EPISODES, Result
from hrleval.evaluation.journal import read_rows
from hrleval.evaluation.manifest import Manifest
from hrleval.io.console import progress_bar
from hrleval.io.files import require_file
from hrleval.io.secrets import without_secrets
from hrleval.loggers.wandb.downloads import is_wandb
from hrleval.workflows import reproduce as reproducing
from hrleval.workflows.evaluate import log_run
from hrleval.workflows.stored import evaluation_folders
from hrleval.workflows.stress import StressSettings, presentation
from hrleval.workflows.stress.result import StressResult
from hrleval.workflows.stress.running import stress_test

_POINT_COLUMNS = ("parameter", "direction", "status", "strength", "low", "high", "limit")


@dataclass(frozen=True, repr=False, eq=False)
class StressTest:
    """Where an agent breaks."""

    result: StressResult
    """Everything that the search found, as `stress.json` holds it."""
    episodes: pd.DataFrame
    """A row for each episode that the search played."""
    title: str
    folder: Path | None = None
    """The run folder, if the search has one."""

    @property
    def breaking_points(self) -> pd.DataFrame:
        """A row per parameter and direction: the `strength` that breaks, from `low` to `high`."""
        points = self.result.breaking_points
        rows = [[getattr(point, name) for name in _POINT_COLUMNS] for point in points]
        return pd.DataFrame(rows, columns=list(_POINT_COLUMNS))

    @property
    def table(self) -> pd.DataFrame:
        """The answers in words, as the command prints them; also those of a joint search."""
        return to_frame(presentation.table_of(self.result, self.title))

    @cached_property
    def figure(self) -> Figure | None:
        """The score against each strength, unless the agent had no lead to lose."""
        if not self.result.was_searched:
            return None
        with matplotlib.rc_context(STYLE):
            figure = presentation.figure_of(self.result, self.title)
            figure.draw_without_rendering()  # Ticks take their style when they are first drawn.
        return displayable(figure)

    def __str__(self) -> str:
        points = self.result.breaking_points
        if joint := self.result.joint:
            return f"the worst of {counted(len(joint.scanned), 'change')}: {joint.worst.verdict}"
        if not points:
            return "nothing to break, as the agent is not clearly above the floor"
        more = f"; and {len(points) - 1} more" * (len(points) > 1)
        return f"{presentation.name_of(points[0], points)} {presentation.finding(points[0])}{more}"

    def __repr__(self) -> str:
        return f"<StressTest: {self}>"

    def _repr_html_(self) -> str:
        table = presentation.table_of(self.result, self.title)
        return as_html(table.title, self.table, [table.note if table.rows else str(self)])


def stress(
    agent: Any,
    env: Any = None,
    *,
    perturbation: AnyPerturbation,
    folder: Folder | None = None,
    logger: AnyLogger | None = None,
    resume: bool = False,
    progress: bool = True,
    **settings: Any,
) -> StressTest:
    """Find how little of each perturbation it takes to break an agent.

    Args:
        agent: The agent, as `evaluate` takes it.
        env: The environment, as `evaluate` takes it.
        perturbation: What is searched, such as `"obs_noise"` or `"dynamics"`.
        folder: The run folder to write. Without one, nothing is kept on disk.
        logger: A logger, as `evaluate` takes it.
        resume: Whether to continue the search in `folder`.
        progress: Whether to show progress bars.
        **settings: The `stress.*` settings without that prefix, such as `parameters=["mass"]` or
            `limits={"std": 2}`, and those of `evaluate`.

    Raises:
        UserError: If a setting is wrong, or the agent does not fit the environment.
    """
    path = writable(folder, resume)
    logger = logger_settings(logger, path)
    own = {field.name for field in dataclasses.fields(StressSettings)} & settings.keys()
    with checking():
        search = StressSettings(**{key: settings.pop(key) for key in own})
    # It stays referenced, as a live model's snapshot lasts only as long as its settings do.
    acting = agent_settings(agent) if live.is_model(agent) else agent
    asked = evaluation_of(acting, env, settings | {"perturbation": perturbation})
    with tempfile.TemporaryDirectory() as scratch:
        found, place = stress_test(
            asked, search, path or Path(scratch), resume=resume, progress=progress
        )
        log_run(logger, place)
        manifest = Manifest.read(place)
        rows = read_rows(place / EPISODES, manifest.text_columns)
    return StressTest(found, rows, presentation.title_of(manifest), path)


@dataclass(frozen=True, repr=False, eq=False)
class Reproduction:
    """What came of playing runs again. It is true only if all of them agree with their record."""

    runs: Sequence[str]
    """The folder of each run, or for one in memory its description."""
    findings: Sequence[reproducing.RunVerdict]

    @property
    def verdict(self) -> reproducing.Verdict:
        """That of the worst run: `identical`, `equivalent`, `cannot tell` or `different`."""
        return max((finding.verdict for finding in self.findings), key=reproducing.VERDICTS.index)

    @property
    def table(self) -> pd.DataFrame:
        """A row for each run, with its verdict and the reasons for it."""
        rows = [
            (run, finding.verdict, without_secrets("; ".join(finding.reasons)))
            for run, finding in zip(self.runs, self.findings, strict=True)
        ]
        return pd.DataFrame(rows, columns=["run", "verdict", "reasons"])

    def __bool__(self) -> bool:
        return all(finding.agrees for finding in self.findings)

    def __repr__(self) -> str:
        return f"<Reproduction: {self.verdict}, {counted(len(self.runs), 'run')}>"

    def _repr_html_(self) -> str:
        return as_html(f"Verdict: {self.verdict}", self.table)


def reproduce(
    runs: Source,
    *,
    checkpoint: Folder | None = None,
    margin: float = 0.05,
    episode: int | None = None,
    video: bool = False,
    trust: bool = False,
) -> Reproduction:
    """Play runs again, and say whether their rows agree.

    Args:
        runs: What `load` takes. A result of this process is played with its own live policy.
        checkpoint: Where the checkpoint is now, if it has moved. Its hash is checked.
        margin: Rows that differ are equivalent if the mean moved less than this share of its size.
        episode: Play only this episode, of one run.
        video: Whether to record `episode` into the run's `videos/`.
        trust: Whether a stored run may name code from outside hrleval.

    Raises:
        UserError: If there is no run, or an argument is wrong.
    """
    sources: list[Path | Result] = []
    if isinstance(runs, str | PathLike):
        sources += evaluation_folders(str(runs))
    else:
        loaded = load(runs)
        if loaded.failures:
            raise UserError(f"some of the runs are missing: {loaded.failures[0]}")
        sources += loaded
    if not margin > 0:
        raise UserError(f"margin={margin}: it should be greater than 0")
    if episode is not None and len(sources) > 1:
        raise UserError("episode needs a single run")
    folders = [run if isinstance(run, Path) else run.folder for run in sources]
    if video and (episode is None or folders[0] is None):
        raise UserError("video records one episode into a run's folder; give both")
    file = None if checkpoint is None else require_file(Path(checkpoint))
    from_wandb = isinstance(runs, str) and is_wandb(runs)
    request = reproducing.Request(file, from_wandb, margin, episode, video, trust)
    alone = len(sources) == 1
    findings = [
        reproducing.reproduce(run, request, alone)
        for run in progress_bar(len(sources), "run", iterable=sources, disable=alone)
    ]
    names = [str(folder or run) for folder, run in zip(folders, sources, strict=True)]
    return Reproduction(names, findings)
