"""`command=robot_report`, which `experiment=robot_report` sets up."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import Field

from hrleval.analysis.study.settings import ReportSettings
from hrleval.commands import AnyLogger, Command, Launch, Outcome
from hrleval.commands.evaluate import log_saved_run
from hrleval.envs.robot import Robot
from hrleval.errors import UserError
from hrleval.evaluation.settings import Evaluation
from hrleval.settings import Count, settings
from hrleval.workflows.stress import StressSettings

TRACKING, BREAKING_POINTS = "tracking", "breaking_points"
USUAL_GRID = {"x": (-0.5, 0.0, 0.5, 1.0), "y": (-0.3, 0.0, 0.3), "yaw": (-0.5, 0.0, 0.5)}


@settings
class RobotReport(Evaluation, Command):
    """Test a robot over a grid of commands, find its breaking points, and write one report.

    The grid is `env.grid`, and is played unperturbed. The perturbations are searched at
    `env.command`, with `episodes` episodes to confirm each breaking point.
    """

    repeats: Count = 4
    """The number of episodes for each command of the grid."""
    stress: StressSettings = Field(default_factory=StressSettings)
    """What is searched, and what counts as broken."""
    report: ReportSettings = ReportSettings()
    """The report's title, its metric, and any panels of your own."""
    logger: AnyLogger
    """Where the results go besides the run folders."""
    resume: bool = False
    """Continue in the output folder, playing only what is missing."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.env, Robot):
            raise UserError("robot_report is for env=robot; for others, use command=stress")
        self.stress.check(self._searched())

    def run(self, launch: Launch) -> Path:
        """Play the grid and the search into a run folder each, and return their parent."""
        from hrleval.workflows.evaluate import run_evaluation
        from hrleval.workflows.stress.running import stress_test

        if launch.in_sweep:
            raise UserError("robot_report takes one robot and one policy; leave out -m")
        unperturbed = {key: launch.choices[key] for key in ("agent", "env")}
        tracking = launch.output / TRACKING
        run_evaluation(self._over_grid(), tracking, resume=self.resume, names=unperturbed)
        not_replayed = ("env.grid", "repeats", "video")
        _, searched = stress_test(
            self._searched(),
            self.stress,
            launch.output / BREAKING_POINTS,
            resume=self.resume,
            names=launch.choices,
            overrides=[o for o in launch.overrides if not o.lstrip("+").startswith(not_replayed)],
        )
        for folder in (tracking, searched):
            log_saved_run(self.logger, folder)
        return launch.output

    def conclude(self, outcomes: Sequence[Outcome]) -> None:
        """Write the report, and fail if any episode that it rests on ended in an error."""
        from hrleval.commands.report import report_on, with_stress_tests
        from hrleval.evaluation.folder import SUMMARY
        from hrleval.io.files import read_json

        output = outcomes[0].launch.output
        tracking, searched = output / TRACKING, output / BREAKING_POINTS
        report_on([tracking], [], with_stress_tests(self.report, [searched]), output)
        summaries = (read_json(folder / SUMMARY, "summary") for folder in (tracking, searched))
        if failed := sum(summary["errors"] for summary in summaries):
            raise UserError(
                f"episodes that ended in an error: {failed}; episodes.csv has the causes"
            )

    def _over_grid(self) -> Evaluation:
        assert isinstance(self.env, Robot)
        env = dataclasses.replace(self.env, grid=self.env.grid or USUAL_GRID)  # type: ignore[arg-type]
        episodes = self.repeats * len(env.cases())
        return self._with(
            env=env, episodes=episodes, episode_seeds=None, perturbation=None, also={}
        )

    def _searched(self) -> Evaluation:
        assert isinstance(self.env, Robot)
        return self._with(env=dataclasses.replace(self.env, grid={}), video=0)

    def _with(self, **changes: Any) -> Evaluation:
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(Evaluation)}
        return Evaluation(**fields | changes)
