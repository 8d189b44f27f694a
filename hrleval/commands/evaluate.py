"""`command=evaluate`, the default."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hrleval.commands import AnyLogger, Command, Launch, Outcome
from hrleval.errors import UserError
from hrleval.evaluation.settings import Evaluation
from hrleval.settings import settings


@settings
class Evaluate(Evaluation, Command):
    """Play the episodes into a run folder, and log the result."""

    logger: AnyLogger
    """Where the result goes besides the run folder."""
    resume: bool = False
    """Continue the run or sweep in the output folder, playing only what is missing."""

    def run(self, launch: Launch) -> Path:
        from hrleval.evaluation import runner, session

        job, provenance = session.resolve(self)
        manifest = runner.describe(job, provenance, launch.choices, launch.overrides)
        # Jobs that differ only in how they are run, such as num_envs=1,16, share a fingerprint.
        how = [f"{k}{v}" for k, v in launch.swept.items() if k in runner.NOT_EVALUATED]
        folder = launch.folder(launch.choices["agent"], manifest.fingerprint[:10], *how)
        runner.run_in_folder(job, manifest, folder, self.resume)
        with self.logger.open(folder) as logger:
            logger.log_run(folder)
        return folder

    @classmethod
    def conclude(cls, outcomes: Sequence[Outcome], config: Mapping[str, Any]) -> None:
        from hrleval.analysis.terminal import print_results
        from hrleval.evaluation.folder import Result

        results = [Result.load(outcome.folder) for outcome in outcomes if outcome.folder]
        print_results(results)
        print(f"Saved in {outcomes[0].launch.output}")
        if failed := sum(result.summary["errors"] for result in results):
            raise UserError(f"{failed} episodes ended in an error; episodes.csv has their causes")
