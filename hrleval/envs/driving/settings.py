"""What the settings of both simulators share."""

import dataclasses
from abc import abstractmethod
from typing import Annotated, Any, ClassVar

import gymnasium
from pydantic import Field

from hrleval.envs.driving import MOST_TICKS
from hrleval.envs.driving.drive import COLUMNS, Drive, Offence, Simulator, TimeLimit, Trip
from hrleval.envs.suites import Options, SuiteSettings
from hrleval.envs.suites.settings import OneOrMore
from hrleval.protocols import EnvBatch, EnvContext, Reduction
from hrleval.settings import Index, from_config, settings


@settings
class Driving(SuiteSettings):
    """Suites of trips, and the rules by which they are judged."""

    trip_type: ClassVar[type[Trip]]
    where: ClassVar[tuple[str, ...]] = ("workers",)
    """Settings that say where episodes are played, and not which."""

    options: dict[str, Any] = Field(default_factory=dict)
    """Reset options for every episode, in place of the suite's own: `{vehicles: 16}`."""
    fail_on: Annotated[tuple[Offence, ...], OneOrMore] = ()
    """Offences that end an episode as a failure; each also becomes a column."""
    time_limit: TimeLimit = "di-drive"
    """The route at 5 km/h plus 20 s, or with `corl2017` at 10 km/h plus 10 s."""
    workers: Index | None = None
    """Worker processes: by default as many as can be kept busy; 0 stays in this process."""

    def __post_init__(self) -> None:
        self.trip_type.of(self.options)

    @abstractmethod
    def simulator(self, slot: int) -> Simulator[Any]:
        """Make the simulator that plays the episodes of one slot."""

    def checked(self, options: Options) -> Options:
        return dataclasses.asdict(self.trip_type.of({**options, **self.options}))

    def identity(self) -> dict[str, Any]:
        return {key: value for key, value in super().identity().items() if key not in self.where}

    def _batch(self, context: EnvContext, usual_workers: int) -> EnvBatch:
        from hrleval.envs.external.batch import batch_of

        metrics: dict[str, Reduction] = dict.fromkeys((*COLUMNS, *self.fail_on), "last")
        flags = {name: False for name in metrics if name != "completion"}
        workers = usual_workers if self.workers is None else self.workers
        # A worker needs no list of episodes: each comes with its reset.
        bare = dataclasses.replace(self, suite=None, weathers=None, episodes_per_suite=None)
        return batch_of(
            bare._limited,
            context,
            metrics=metrics,
            blanks=flags,
            workers=workers,
            numbered=True,
            safe_to_make=True,
        )

    def _limited(self, slot: int) -> gymnasium.Env[Any, Any]:
        return gymnasium.wrappers.TimeLimit(Drive(self.simulator(slot), self), MOST_TICKS)


def make_registered(render_mode: str | None = None, **config: Any) -> Drive:
    """Make an environment for `gymnasium.make`, from settings and their `_target_` as keywords."""
    chosen: Driving = from_config(config)
    return Drive(chosen.simulator(0), chosen, render_mode)
