"""`env=town`: two small towns on highway-env, which run anywhere."""

import importlib.util
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from hrleval.envs.driving.drive import Simulator, Trip
from hrleval.envs.driving.settings import Driving
from hrleval.envs.driving.town import plans
from hrleval.envs.driving.town.plans import CONDITIONS, PLANS
from hrleval.envs.suites import Suite, named
from hrleval.errors import UserError, missing_extra
from hrleval.protocols import EnvBatch, EnvContext, available_cores
from hrleval.protocols.tuning import BatchTuning
from hrleval.settings import settings

MOST_VEHICLES = 60


@settings
class TownTrip(Trip):
    """The reset options of the town."""

    town: Annotated[str, BeforeValidator(lambda name: named("town", name, PLANS))] = "grid"
    """`grid`, for training, or `borough`, for testing."""
    weather: Annotated[str, BeforeValidator(lambda n: named("condition", n, CONDITIONS))] = "clear"
    """One of our own conditions: `clear`, `rain`, `fog` or `snow`."""
    vehicles: Annotated[int, Field(ge=0, le=MOST_VEHICLES)] = 0
    """How many other cars are about."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_poses(PLANS[self.town].pose_count)


@settings
class Town(BatchTuning, Driving):
    """Driving suites in two small towns. Without a suite, each episode draws a random route."""

    trip_type = TownTrip

    def __post_init__(self) -> None:
        super().__post_init__()
        if "ran_light" in self.fail_on:
            raise UserError("the town has no traffic lights; leave ran_light out of fail_on")
        if importlib.util.find_spec("highway_env") is None:
            raise missing_extra("env=town", "town")

    @property
    def name(self) -> str:
        return "Town"

    @property
    def preferred_slots(self) -> int:
        return 64 * available_cores()

    def catalogue(self) -> Iterable[Suite]:
        return plans.catalogue()

    def aliases(self) -> Mapping[str, Sequence[str]]:
        return plans.aliases()

    def build(self, context: EnvContext) -> EnvBatch:
        # One worker would only take turns with this process.
        is_shared = min(context.threads, context.num_slots) > 1
        return self._batch(context, context.threads if is_shared else 0)

    def simulator(self, slot: int) -> Simulator[Any]:
        from hrleval.envs.driving.town.simulator import TownSimulator

        return TownSimulator()
