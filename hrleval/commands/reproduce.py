"""`command=reproduce`."""

from pathlib import Path
from typing import ClassVar

from hrleval.commands import Command, Launch
from hrleval.errors import UserError
from hrleval.io.files import require_file
from hrleval.settings import Index, Positive, Settings, settings


@settings
class AgentFiles(Settings):
    """Where the agent is now."""

    checkpoint: Path | None = None
    """The checkpoint, if it has moved; it is checked against the recorded hash."""


@settings
class Reproduce(Command):
    """Play recorded runs again from their manifests. The exit code is 0 only if they agree."""

    makes_runs: ClassVar[bool] = False

    runs: str
    """A run's or a sweep's folder, a W&B run's address, or `wandb://entity/project/id`."""
    agent: AgentFiles = AgentFiles()
    """Where the agent's files are now, if they have moved since the run."""
    margin: Positive = 0.05
    """Rows that differ are equivalent if the mean moved less than this share of its size."""
    episode: Index | None = None
    """Play only this episode, of one run."""
    video: bool = False
    """Record `episode` into the run's `videos/`."""
    trust: bool = False
    """Allow a run to name code from outside hrleval, and files that can run code."""

    def __post_init__(self) -> None:
        if self.video and self.episode is None:
            raise UserError("video records one episode; add episode=N")

    def run(self, launch: Launch) -> None:
        """Print the verdict, and fail unless every run agrees with its record."""
        from hrleval.loggers.wandb.downloads import is_wandb
        from hrleval.workflows.reproduce import Request, reproduce_all
        from hrleval.workflows.stored import evaluation_folders

        checkpoint = self.agent.checkpoint and require_file(self.agent.checkpoint)
        request = Request(
            checkpoint, is_wandb(self.runs), self.margin, self.episode, self.video, self.trust
        )
        folders = evaluation_folders(self.runs)
        if self.episode is not None and len(folders) > 1:
            raise UserError(f"episode needs one run's folder, such as runs={folders[0]}")
        if not reproduce_all(folders, request).agrees:
            raise UserError("the recorded results were not reproduced")
