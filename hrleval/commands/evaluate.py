"""`command=evaluate`, the default."""

import re
from collections.abc import Sequence
from pathlib import Path

from hrleval.analysis.study.settings import ReportSettings
from hrleval.commands import AnyLogger, Command, Launch, Outcome, SavedAnywayError
from hrleval.errors import UserError
from hrleval.evaluation.settings import NOT_EVALUATED, Evaluation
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

    def run(self, launch: Launch) -> Path:
        from hrleval.evaluation import identity, runner, session

        job, provenance = session.resolve(launch.with_its_share(self))
        manifest = identity.describe(
            job, provenance, launch.choices, launch.overrides, launch.sweep
        )
        # Jobs that differ only in how they are run, such as num_envs=1,16, share a fingerprint.
        how = {k: v for k, v in launch.swept.items() if k in NOT_EVALUATED}
        how |= {"shard": self.shard.replace("/", "of")} if self.shard else {}
        suffixes = [re.sub(r"\W", "", key + value) for key, value in sorted(how.items())]
        folder = launch.folder(launch.choices["agent"], manifest.fingerprint[:10], *suffixes)
        # A used sweep folder has been refused already, so whatever is there is this job's own.
        runner.run_in_folder(job, manifest, folder, resume=self.resume or launch.in_sweep)
        log_saved_run(self.logger, folder)
        return folder

    def conclude(self, outcomes: Sequence[Outcome]) -> None:
        """A single run gets its table; a sweep, the report too."""
        from hrleval.analysis.terminal import print_run
        from hrleval.evaluation.folder import Result

        launch = outcomes[0].launch
        folders = list(dict.fromkeys(outcome.folder for outcome in outcomes if outcome.folder))
        if launch.in_sweep or self.report != ReportSettings():
            from hrleval.analysis.report.writing import write_report

            failures = [(o.launch.label, o.error) for o in outcomes if o.error is not None]
            results = write_report(folders, failures, self.report, launch.output)
        else:
            results = [Result.load(folders[0])]
            print_run(results[0])
            print(f"\nRun folder: {launch.output}")
        if failed := sum(result.summary["errors"] for result in results):
            raise UserError(
                f"episodes that ended in an error: {failed}; episodes.csv has the causes"
            )


def log_saved_run(settings: LoggerSettings, folder: Path) -> None:
    """A logger that fails costs the job its exit code, but not its place in the results."""
    try:
        with settings.open(folder) as logger:
            logger.log_run(folder)
    except UserError as error:
        raise SavedAnywayError(error, folder) from error
