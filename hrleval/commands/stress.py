"""`command=stress`."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import Field

from hrleval.commands import AnyLogger, Command, Launch, Outcome
from hrleval.commands.evaluate import log_saved_run
from hrleval.errors import UserError
from hrleval.evaluation.manifest import Manifest
from hrleval.evaluation.settings import Evaluation
from hrleval.io.files import read_json
from hrleval.settings import settings
from hrleval.workflows.stress import StressSettings


@settings
class Stress(Evaluation, Command):
    """Find how little of each perturbation it takes to break the agent."""

    stress: StressSettings = Field(default_factory=StressSettings)
    """What is searched, and what counts as broken."""
    logger: AnyLogger
    """Where the result goes besides the run folder."""
    resume: bool = False
    """Continue the search in the output folder, playing only what is missing."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.stress.check(self)

    def run(self, launch: Launch) -> Path:
        """Search into the job's run folder, and return that folder."""
        from hrleval.workflows.stress.running import stress_test

        _, folder = stress_test(
            launch.with_its_share(self),
            self.stress,
            lambda manifest: launch.folder(launch.choices["agent"], manifest.fingerprint[:10]),
            resume=self.resume or launch.in_sweep,
            names=launch.choices,
            overrides=launch.overrides,
            sweep=launch.sweep,
        )
        log_saved_run(self.logger, folder)
        return folder

    def conclude(self, outcomes: Sequence[Outcome]) -> None:
        """Print each job's breaking points, and fail if confirming episodes ended in errors."""
        from hrleval.evaluation.folder import SUMMARY
        from hrleval.workflows.stress.presentation import print_result, title_of
        from hrleval.workflows.stress.result import StressResult

        swept = {outcome.folder: outcome.launch.swept for outcome in outcomes if outcome.folder}
        failed = 0
        for folder, values in swept.items():
            print_result(StressResult.read(folder), title_of(Manifest.read(folder), values))
            summary = read_json(folder / SUMMARY, "summary")
            print(
                f"\n{summary['episodes']:,} episodes and {summary['steps']:,} steps in "
                f"{summary['batches']} {'batch' if summary['batches'] == 1 else 'batches'}. "
                f"Saved in {folder}"
            )
            if summary.get("repeatable") is False:
                print("The episodes are not repeatable, so a replay may not fail in the same way.")
            failed += summary["errors"]
        if failed:
            raise UserError(
                f"{failed} confirming episodes ended in an error and were left out; "
                "episodes.csv has their causes"
            )
