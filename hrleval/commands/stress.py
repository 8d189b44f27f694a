"""`command=stress`."""

import dataclasses
import re
import shlex
import sys
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from pydantic import Field

from hrleval.analysis.stress.settings import Breaking
from hrleval.commands import AnyLogger, Command, Launch, Outcome
from hrleval.errors import UserError
from hrleval.evaluation.manifest import Manifest, fingerprint
from hrleval.evaluation.settings import Evaluation
from hrleval.files import read_json
from hrleval.settings import settings, to_config

MOST_EPISODES = 100_000

_EVALUATE_ONLY = ("precision", "shard", "video", "trajectories")
_NOT_REPLAYED = ("command", "stress", "hydra", "resume", "episodes", "seed", "episode_seeds")
_QUOTED_PATH = re.compile(r"='([\w.-]*/[\w./-]*)'$", re.ASCII)
"""A path that needs none of the quotes that it was given for Hydra's sake."""


@settings
class Stress(Evaluation, Command):
    """Find how little of each perturbation it takes to break the agent."""

    stress: Breaking = Field(default_factory=Breaking)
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
        from hrleval.analysis.stress.running import run_stress
        from hrleval.evaluation import runner, session

        job, provenance = session.resolve(launch.with_its_share(self))
        manifest = runner.describe(job, provenance, launch.choices, launch.overrides, launch.sweep)
        own = {"stress": to_config(self.stress)}
        manifest = dataclasses.replace(
            manifest,
            command="stress",
            config=manifest.config | own,
            fingerprint=fingerprint(own | {"evaluation": manifest.fingerprint}),
        )
        folder = launch.folder(launch.choices["agent"], manifest.fingerprint[:10])
        resume = self.resume or launch.in_sweep
        run_stress(job, self.stress, manifest, folder, partial(_replay, launch), resume)
        with self.logger.open(folder) as logger:
            logger.log_run(folder)
        return folder

    def conclude(self, outcomes: Sequence[Outcome]) -> None:
        from hrleval.analysis.stress.result import Stressed
        from hrleval.analysis.stress.text import print_stressed, title_of
        from hrleval.evaluation.folder import SUMMARY

        swept = {outcome.folder: outcome.launch.swept for outcome in outcomes if outcome.folder}
        failed = 0
        for folder, values in swept.items():
            print_stressed(Stressed.read(folder), title_of(Manifest.read(folder), values))
            summary = read_json(folder / SUMMARY, "summary")
            print(
                f"\n{summary['episodes']:,} episodes and {summary['steps']:,} steps in "
                f"{summary['batches']} batches. Saved in {folder}"
            )
            failed += summary["errors"]
        if failed:
            raise UserError(
                f"{failed} confirming episodes ended in an error and were left out; "
                "episodes.csv has their causes"
            )


def _replay(launch: Launch, strengths: Mapping[str, float], seed: int) -> str:
    """The command line that evaluates and records one episode at these strengths."""

    def is_kept(override: str) -> bool:
        key = override.partition("=")[0].lstrip("+~")
        return key not in strengths and key.replace("/", ".").split(".")[0] not in _NOT_REPLAYED

    kept = [_QUOTED_PATH.sub(r"=\1", each) for each in launch.overrides if is_kept(each)]
    program = ["hrleval"] if Path(sys.argv[0]).stem == "hrleval" else ["python", "run.py"]
    # An experiment may choose this command and set its keys; Hydra deletes only what exists.
    undo = ["command=evaluate", "stress=off", "~stress"] * ("experiment" in launch.choices)
    episode = [*(f"{key}={value}" for key, value in strengths.items()), f"episode_seeds=[{seed}]"]
    return shlex.join([*program, *kept, *undo, *episode, "video=1"])
