"""`command=evaluate`, the default."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from hrleval.analysis.study.settings import ReportSettings
from hrleval.commands import AnyLogger, Command, Launch, Outcome, SavedAnywayError
from hrleval.errors import UserError
from hrleval.evaluation.looks import Look
from hrleval.evaluation.settings import Evaluation
from hrleval.protocols import LoggerSettings
from hrleval.settings import settings


@settings
class Evaluate(Evaluation, Command):
    """Play the episodes into a run folder, and log the result."""

    logger: AnyLogger
    """Where the result goes besides the run folder."""
    report: ReportSettings = ReportSettings()
    """What the report at the end of a sweep compares, and how."""
    checkpoints: str | None = None
    """A job for each file of a pattern (`runs/{method}/{train_step}.zip`), folder or CSV."""
    resume: bool = False
    """Continue the run or sweep in the output folder, playing only what is missing."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.report.check_can_judge(self)

    def run(self, launch: Launch) -> Path:
        """Evaluate into the job's run folder, and return that folder."""
        from hrleval.workflows.evaluate import run_evaluation

        look = launch.look if self.report.plays_in_looks else None
        result = run_evaluation(
            launch.with_its_share(self),
            self._folder_in_sweep(launch) if launch.in_sweep else launch.output,
            # A used sweep folder has been refused already, so whatever is there is this job's own.
            resume=self.resume or launch.in_sweep,
            names=launch.choices,
            overrides=launch.overrides,
            sweep=launch.sweep,
            look=look,
        )
        assert result.folder is not None
        if look is None or look.is_closing:
            log_saved_run(self.logger, result.folder)
        return result.folder

    def play_ahead(self, planned: Sequence[Outcome]) -> None:
        """Play the jobs that differ only in strengths in one batch; `run` then finds them done."""
        from hrleval.evaluation import runner, together
        from hrleval.evaluation.session import without_notices

        jobs = []
        for outcome in planned:
            command, launch = outcome.command, outcome.launch
            assert isinstance(command, Evaluate)
            if command.physics != "warp" or command.report.plays_in_looks:
                continue
            # Each job gives its own notices and failures when its turn comes.
            with without_notices(), suppress(Exception):
                job = runner.prepare(
                    command,
                    command._folder_in_sweep(launch),
                    resume=True,
                    names=launch.choices,
                    overrides=launch.overrides,
                    sweep=launch.sweep,
                )
                jobs.append(job)
        together.play_together(jobs)

    def _folder_in_sweep(self, launch: Launch) -> Callable[..., Path]:
        from hrleval.workflows.evaluate import job_folder

        return partial(job_folder, launch.output, swept=launch.swept, baseline=self.report.baseline)

    def next_look(self, look: Look, outcomes: Sequence[Outcome]) -> Look | None:
        """Have a gate's jobs play on until it is decided, and then close them."""
        if not self.report.plays_in_looks:
            return None
        from hrleval.evaluation.folder import Result
        from hrleval.workflows.gate import next_look

        results = [Result.load(folder) for folder in _folders_of(outcomes)]
        return next_look(look, results, self.report, any(o.error is not None for o in outcomes))

    def conclude(self, outcomes: Sequence[Outcome]) -> None:
        """Print a single run's table, or write a sweep's report. Episodes with errors fail it."""
        from hrleval.analysis.terminal import print_run
        from hrleval.evaluation.folder import Result

        launch, folders = outcomes[0].launch, _folders_of(outcomes)
        if launch.in_sweep or self.report != ReportSettings():
            from hrleval.commands.report import report_on

            failures = [(o.launch.label, o.error) for o in outcomes if o.error is not None]
            results = report_on(folders, failures, self.report, launch.output)
        else:
            results = [Result.load(folders[0])]
            print_run(results[0])
            print(f"\nRun folder: {launch.output}")
        if failed := sum(result.summary["errors"] for result in results):
            raise UserError(
                f"episodes that ended in an error: {failed}; episodes.csv has the causes"
            )


def _folders_of(outcomes: Sequence[Outcome]) -> list[Path]:
    return list(dict.fromkeys(outcome.folder for outcome in outcomes if outcome.folder))


def log_saved_run(settings: LoggerSettings, folder: Path) -> None:
    """Log a finished run. If the logger fails, the job fails but keeps its place in the results."""
    from hrleval.workflows.evaluate import log_run

    try:
        log_run(settings, folder)
    except UserError as error:
        raise SavedAnywayError(error, folder) from error
