"""`command=report`."""

import dataclasses
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from hrleval.analysis.study.settings import ReportSettings
from hrleval.commands import Command, GateFailedError, Launch
from hrleval.errors import UserError
from hrleval.io.files import require_room
from hrleval.settings import settings

if TYPE_CHECKING:
    from hrleval.evaluation.folder import Result


@settings
class Report(Command):
    """Compare runs that were made earlier. They are only read, and nothing in them is run."""

    makes_runs: ClassVar[bool] = False

    runs: str | tuple[str, ...]
    """Folders to search, patterns such as `outputs/2027*`, or W&B addresses, between commas."""
    output: Path | None = None
    """Where the report goes; by default into `runs` if that is one folder, else under `outputs`."""
    report: ReportSettings = ReportSettings()
    """What the report compares, and how."""

    def run(self, launch: Launch) -> None:
        """Find the runs, download those that are on W&B, and report on them."""
        from hrleval.loggers.wandb.downloads import download, is_wandb
        from hrleval.workflows.stored import folders_matching

        sources = self._sources()
        addresses = [source for source in sources if is_wandb(source)]
        patterns = [source for source in sources if source not in addresses]
        roots = [root for pattern in patterns for root in folders_matching(pattern)]
        fresh = Path("outputs") / f"report_{datetime.now():%Y-%m-%d_%H-%M-%S}"
        output = (self.output or (fresh if addresses or len(roots) > 1 else roots[0])).expanduser()
        require_room(output, "output")
        roots += [run for address in addresses for run in download(address, output / "runs")]

        from hrleval.analysis.study.didrive import find_result_files
        from hrleval.analysis.study.runs import find_runs
        from hrleval.workflows.stress.result import RESULT

        folders, files = find_runs(roots), find_result_files(roots)
        if not (folders or files):
            raise UserError(
                f"no runs in '{', '.join(sources)}'; a run's folder has a manifest.json, "
                "and DI-drive's results are named SUITE_seedN.csv"
            )
        stress_tests = [folder for folder in folders if (folder / RESULT).is_file()]
        if files or len(stress_tests) < len(folders) or self.report.is_gate:
            report_on(folders, [], with_stress_tests(self.report, stress_tests), output, files)
        else:
            _print_stress_tests(stress_tests)

    def _sources(self) -> list[str]:
        """A folder's name may itself have a comma."""
        if isinstance(self.runs, str) and Path(self.runs).expanduser().exists() and self.runs:
            return [self.runs]
        parts = self.runs.strip("[]").split(",") if isinstance(self.runs, str) else self.runs
        if sources := [source for part in parts if (source := part.strip(" '\""))]:
            return sources
        raise UserError("runs is empty; name a folder of runs")


def with_stress_tests(settings: ReportSettings, folders: Sequence[Path]) -> ReportSettings:
    """Add a panel for each finished stress test, under the name of its folder."""
    from hrleval.workflows.stress.panel import BreakingPoints

    panels = dict(settings.panels)
    for number, folder in enumerate(folders, start=1):
        key = f"{folder.name}_{number}" if folder.name in panels else folder.name
        panels[key] = BreakingPoints(folder=folder, whose=f" in {folder}" * (len(folders) > 1))
    return dataclasses.replace(settings, panels=panels)


def _print_stress_tests(folders: Sequence[Path]) -> None:
    """Print what each found. With no evaluation beside them, there is no page to write."""
    from hrleval.evaluation.manifest import Manifest
    from hrleval.workflows.stress.presentation import print_result, title_of
    from hrleval.workflows.stress.result import StressResult

    for folder in folders:
        print_result(StressResult.read(folder), title_of(Manifest.read(folder)))
        print(f"\nSaved in {folder}")


def report_on(
    folders: Sequence[Path],
    failures: Sequence[tuple[str, str]],
    settings: ReportSettings,
    output: Path,
    files: Sequence[Path] = (),
) -> "list[Result]":
    """Report on these run folders and DI-drive's `files`, apply any gate, and return the runs.

    `failures` are the label and cause of each job that failed.
    """
    if not settings.is_gate:
        return _write(folders, failures, settings, output, files)
    from hrleval.analysis.gate import summary
    from hrleval.workflows.gate import judge
    from hrleval.workflows.stored import load_stored

    lost = [f"the job {label} failed: {cause}" for label, cause in failures]
    loaded, damaged = load_stored(folders, files)
    decision = judge(loaded, settings, [*lost, *damaged])
    path = summary.save_summary(decision, output)  # First, so that a failing report leaves it.
    results = _write(folders, failures, settings, output, files)
    summary.print_decision(decision)
    print(f"Summary: {path}")
    if decision.status == "failed":
        raise GateFailedError
    if decision.status != "passed":
        raise UserError(summary.why_undecided(decision))
    return results


def _write(
    folders: Sequence[Path],
    failures: Sequence[tuple[str, str]],
    settings: ReportSettings,
    output: Path,
    files: Sequence[Path],
) -> "list[Result]":
    """Write the report, and publish it to W&B if that is asked for."""
    from hrleval.analysis.report.writing import write_report

    report = write_report(folders, failures, settings, output, files)
    if settings.wandb:
        from hrleval.loggers.wandb.reports import publish_report

        print(f"W&B report: {publish_report(report.built, report.shown)}")
    if report.built.failed_panels:
        raise UserError(
            f"{' '.join(report.built.failed_panels)}; the rest of the report was written"
        )
    return report.loaded
