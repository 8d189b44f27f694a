"""`command=watch`."""

from hrleval.commands import Command, Launch
from hrleval.errors import UserError
from hrleval.evaluation.settings import Evaluation
from hrleval.settings import settings
from hrleval.viewer import Viewing

_EVALUATE_ONLY = ("precision", "shard", "video", "trajectories")


@settings
class Watch(Evaluation, Command):
    """Show what the agent sees and thinks, live or as files. It writes no run folder."""

    makes_runs = False

    watch: Viewing = Viewing()
    """What is shown, and where."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in _EVALUATE_ONLY:
            if getattr(self, name):
                raise UserError(f"watch takes no {name}; to record it, add watch.mp4=FILE.mp4")

    def run(self, launch: Launch) -> None:
        """Show the episodes, and fail if any of them ended in an error."""
        from hrleval.viewer.watching import watch

        rows = watch(self, self.watch)
        for path in filter(None, [self.watch.mp4, self.watch.frames, self.watch.picture]):
            print(f"Saved {path}")
        if failed := sum(row["outcome"] == "error" for row in rows):
            raise UserError(f"episodes that ended in an error: {failed}")
