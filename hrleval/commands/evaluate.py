"""`command=evaluate`, the default."""

import re
from collections.abc import Sequence
from pathlib import Path

from hrleval.commands import AnyLogger, Command, Launch, Outcome
from hrleval.errors import UserError
from hrleval.evaluation.settings import Evaluation
from hrleval.settings import settings


@settings
class Evaluate(Evaluation, Command):
    """Play the episodes into a run folder, and log the result."""

    logger: AnyLogger
    """Where the result goes besides the run folder."""
    checkpoints: str | None = None
    """A job for each file of a pattern such as `runs/{method}/{train_step}.zip`, a folder or a CSV."""
    resume: bool = False
    """Continue the run or sweep in the output folder, playing only what is missing."""

    def run(self, launch: Launch) -> Path:
        from hrleval.evaluation import runner, session

        job, provenance = session.resolve(launch.with_its_share(self))
        manifest = runner.describe(job, provenance, launch.choices, launch.overrides, launch.sweep)
        # Jobs that differ only in how they are run, such as num_envs=1,16, share a fingerprint.
        how = {k: v for k, v in launch.swept.items() if k in runner.NOT_EVALUATED}
        how |= {"shard": self.shard.replace("/", "of")} if self.shard else {}
        suffixes = [re.sub(r"\W", "", key + value) for key, value in sorted(how.items())]
        folder = launch.folder(launch.choices["agent"], manifest.fingerprint[:10], *suffixes)
        # A used sweep folder has been refused already, so whatever is there is this job's own.
        runner.run_in_folder(job, manifest, folder, resume=self.resume or launch.in_sweep)
        with self.logger.open(folder) as logger:
            logger.log_run(folder)
        return folder

    def conclude(self, outcomes: Sequence[Outcome]) -> None:
        from hrleval.analysis.terminal import print_results
        from hrleval.evaluation.folder import Result

        folders = dict.fromkeys(outcome.folder for outcome in outcomes if outcome.folder)
        results = [Result.load(folder) for folder in folders]
        print_results(results)
        print(f"Saved in {outcomes[0].launch.output}")
        if failed := sum(result.summary["errors"] for result in results):
            raise UserError(f"{failed} episodes ended in an error; episodes.csv has their causes")
