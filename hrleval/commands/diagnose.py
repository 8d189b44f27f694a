"""`command=diagnose`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from hrleval.analysis.study.settings import ReportSettings
from hrleval.commands import Command, Launch
from hrleval.commands.report import report_on
from hrleval.commands.reproduce import AgentFiles
from hrleval.errors import UserError
from hrleval.io.files import require_file, require_room
from hrleval.settings import settings
from hrleval.workflows.diagnose import DiagnosisSettings

if TYPE_CHECKING:
    from hrleval.analysis.diagnosis import Diagnosis


@settings
class Diagnose(DiagnosisSettings, Command):
    """Find out why the episodes of recorded runs failed, by playing them again with changes."""

    makes_runs: ClassVar[bool] = False

    runs: str
    """A run's or a sweep's folder, a W&B run's address, or `wandb://entity/project/id`."""
    agent: AgentFiles = AgentFiles()
    """Where the agent's files are now, if they have moved since the run."""
    trust: bool = False
    """Allow a run to name code from outside hrleval, and files that can run code."""
    report: ReportSettings = ReportSettings()
    """What the report, which is written anew with the diagnosis in it, compares."""

    def run(self, launch: Launch) -> None:
        """Diagnose each run, write the report, and fail if any run could not be diagnosed."""
        from hrleval.workflows.stored import evaluation_folders

        checkpoint = self.agent.checkpoint and require_file(self.agent.checkpoint)
        folders = evaluation_folders(self.runs)
        diagnoses, refusals = {}, []
        for folder in folders:
            try:
                diagnoses[folder] = self._diagnose(folder, checkpoint)
            except UserError as error:
                refusals.append(f"cannot diagnose '{folder}': {error}")
        try:
            if diagnoses:
                report_on(folders, [], self.report, self._report_folder(folders))
        finally:
            for folder, diagnosis in diagnoses.items():
                _print_diagnosis(folder, diagnosis)
        if refusals:
            raise UserError("\n".join(refusals))

    def _diagnose(self, folder: Path, checkpoint: Path | None) -> "Diagnosis":
        from hrleval.evaluation.folder import Result
        from hrleval.workflows.diagnose.running import diagnose_run, save_diagnosis
        from hrleval.workflows.reproduce import recorded_evaluation

        require_room(folder, "runs")
        result = Result.load(folder)
        evaluation = recorded_evaluation(result, self.trust, checkpoint)
        diagnosis = diagnose_run(result, self, evaluation)
        return save_diagnosis(diagnosis, folder, evaluation, self.clips)

    def _report_folder(self, folders: list[Path]) -> Path:
        if (named := Path(self.runs).expanduser()).is_dir():
            return named
        return Path(os.path.commonpath([folder.absolute() for folder in folders]))


def _print_diagnosis(folder: Path, diagnosis: "Diagnosis") -> None:
    from hrleval.analysis.diagnosis import CLIPS, NAME
    from hrleval.analysis.terminal import print_claim, print_table, print_text

    print()
    print_text(f"Diagnosis of {folder}", "bold")
    for question, finding in diagnosis.findings().items():
        print_claim(question, finding, "bold")
    if diagnosis.causes:
        print_table(diagnosis.tables()["causes"])
    print_text(f"Details: {folder / NAME}", "dim")
    if diagnosis.clips:
        print_text(f"Clips: {folder / CLIPS}", "dim")
