"""`command=stress`."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from pydantic import Field

from hrleval.analysis.command_lines import command_line
from hrleval.commands import AnyLogger, Command, Launch, Outcome
from hrleval.commands.evaluate import log_saved_run
from hrleval.errors import UserError
from hrleval.evaluation.manifest import Manifest
from hrleval.evaluation.settings import Evaluation
from hrleval.io.files import read_json
from hrleval.settings import settings
from hrleval.workflows.stress import StressSettings

MOST_EPISODES = 100_000

_EVALUATE_ONLY = ("precision", "shard", "video", "trajectories")
_NOT_REPLAYED = ("command", "stress", "hydra", "resume", "episodes", "seed", "episode_seeds")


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
        for name in _EVALUATE_ONLY:
            if getattr(self, name):
                raise UserError(f"stress takes no {name}; add it to the replay that stress prints")
        if not 2 <= self.planned <= MOST_EPISODES:
            raise UserError(f"stress takes from 2 to {MOST_EPISODES:,} episodes at each strength")
        self.stress.plan(self.perturbations())

    def run(self, launch: Launch) -> Path:
        """Search into the job's run folder, and return that folder."""
        from hrleval.evaluation import identity
        from hrleval.workflows.stress.running import resolve_searched, run_stress

        asked, resume = launch.with_its_share(self), self.resume or launch.in_sweep
        job, provenance = resolve_searched(asked)
        manifest = identity.describe(
            job, provenance, launch.choices, launch.overrides, launch.sweep
        )
        manifest = identity.describe_stress(manifest, self.stress)
        folder = launch.folder(launch.choices["agent"], manifest.fingerprint[:10])
        if resume:
            job, manifest, folder = identity.continued(asked, job, manifest, folder, self.stress)
        run_stress(job, self.stress, manifest, folder, partial(_replay, launch, job), resume)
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


def _replay(launch: Launch, job: Evaluation, strengths: Mapping[str, float], seed: int) -> str:
    """Return the command line that evaluates and records one episode at these strengths."""

    def is_kept(override: str) -> bool:
        key = override.partition("=")[0].lstrip("+~")
        return key not in strengths and key.replace("/", ".").split(".")[0] not in _NOT_REPLAYED

    kept = list(filter(is_kept, launch.overrides))
    if "experiment" in launch.choices:
        # It may choose this command and set its keys; Hydra deletes only what exists.
        kept += ["command=evaluate", "stress=off", "~stress"]
    at = [f"{key}={value}" for key, value in strengths.items()]
    return command_line([*kept, *at, *_alone(job, seed), "video=1"])


def _alone(job: Evaluation, seed: int) -> list[str]:
    """Return the settings that play only one episode. Its seed does not say which case it was."""
    if not job.env.cases():
        return [f"episode_seeds=[{seed}]"]
    index = next(episode.index for episode in job.episode_list() if episode.seed == seed)
    seeds = job.episode_seeds and f"episode_seeds={list(job.episode_seeds)}".replace(" ", "")
    listing = [seeds] if seeds else [f"seed={job.seed}", f"episodes={job.total}"]
    return [*listing, f"shard={index + 1}/{job.total}"]
