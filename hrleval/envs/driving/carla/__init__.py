"""`env=carla`: CARLA's benchmarks, on servers that the user runs. It has not met a live one."""

import dataclasses
import importlib.util
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import AfterValidator, BeforeValidator, Field

from hrleval.envs.driving.carla import suites
from hrleval.envs.driving.drive import Simulator, Trip
from hrleval.envs.driving.settings import Driving
from hrleval.envs.suites import Suite, named
from hrleval.envs.suites.settings import OneOrMore
from hrleval.errors import UserError, missing_extra
from hrleval.protocols import EnvBatch, EnvContext, Provenance
from hrleval.protocols.tuning import BatchTuning
from hrleval.settings import Positive, settings

Camera: TypeAlias = Literal["rgb", "segmentation"]

_LAST_PORT = 65_535


def _weather_number(weather: Any) -> Any:
    is_name = isinstance(weather, str) and not weather.isdecimal()
    return (
        suites.WEATHERS.index(named("weather", weather, suites.WEATHERS)) + 1
        if is_name
        else weather
    )


def _check_address(address: str) -> str:
    match = re.fullmatch(r"[\w.-]+:([0-9]+)", address)
    if not match or not 0 < int(match[1]) <= _LAST_PORT:
        raise UserError(f"'{address}' is not host:port, such as localhost:2000")
    return address


Addresses = Annotated[
    tuple[Annotated[str, AfterValidator(_check_address)], ...], Field(min_length=1), OneOrMore
]


@settings
class CarlaTrip(Trip):
    """The reset options of CARLA. Poses are the map's spawn points."""

    town: str = "Town01"
    """A map that the server has."""
    weather: Annotated[
        int, Field(ge=1, le=len(suites.WEATHERS)), BeforeValidator(_weather_number)
    ] = 1
    """A preset, by its number or its name."""
    pedestrians: Annotated[int, Field(ge=0, le=10_000)] = 0
    """How many pedestrians are in the town."""
    two_wheelers: bool = True
    """Whether the traffic has bicycles and motorcycles."""


@settings
class Carla(BatchTuning, Driving):
    """The CoRL 2017 and NoCrash suites, on CARLA servers that each play one episode at a time."""

    connects = True

    trip_type = CarlaTrip
    where = (*Driving.where, "poses", "servers", "traffic_manager_port", "timeout")

    poses: Path | None = None
    """The folder that holds the suites' pose files, in `corl2017/099` and `carla100/099`."""
    servers: Addresses = ("localhost:2000",)
    """The `host:port` of each CARLA server. A job waits while another job has one of them."""
    traffic_manager_port: Annotated[int, Field(gt=0, le=_LAST_PORT)] | None = None
    """A port on this machine for the first server's traffic, with the other servers' after it.

    By default each server gets any port that is free.
    """
    timeout: Positive = 60.0
    """Seconds to wait for a server, which may be loading a map."""
    cameras: Annotated[tuple[Camera, ...], OneOrMore] = ()
    """Pictures to observe beside the `state`. With none, the server renders nothing."""
    traffic: Literal["di-drive", "mixed"] | None = None
    """Who else is on the road; by default `di-drive`.

    With `di-drive`, every pedestrian runs, may cross the road and can be hurt, and no vehicle is
    larger than a car. With `mixed`, 30% of them run, 30% may cross, and lorries and buses drive.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(set(self.servers)) < len(self.servers):
            raise UserError("servers lists one twice, but each plays one episode at a time")
        names = {*self.aliases(), *(suite.name.casefold() for suite in self.catalogue())}
        if not self.poses and any(str(each).casefold() in names for each in self.suite or ()):
            raise UserError(
                "CARLA's suites need their routes: set env.poses to the folder that holds "
                "corl2017/ and carla100/, which in DI-drive is core/data/benchmark"
            )

    @property
    def name(self) -> str:
        return "CARLA"

    @property
    def preferred_slots(self) -> int:
        return len(self.servers)

    def catalogue(self) -> Iterable[Suite]:
        return suites.catalogue((self.poses or Path()).expanduser())

    def aliases(self) -> Mapping[str, Sequence[str]]:
        return suites.ALIASES

    def for_agent(self, provenance: Provenance) -> Self:
        # A stored run that names no `traffic` was played with `mixed`.
        return dataclasses.replace(self, traffic=self.traffic or "di-drive")

    def build(self, context: EnvContext) -> EnvBatch:
        if importlib.util.find_spec("carla") is None:
            raise missing_extra("env=carla", "carla")
        if context.num_slots > len(self.servers):
            raise UserError(f"num_envs={context.num_slots} needs as many env.servers")
        if context.render and "rgb" not in self.cameras:
            raise UserError("a video of CARLA shows the car's camera; set env.cameras=rgb")
        from hrleval.envs.driving.carla.server import check_version, connect, reserved

        with ExitStack() as held:
            # In one order, so that two jobs never wait for each other.
            for address in sorted(self.servers[: context.num_slots]):
                held.enter_context(reserved(address))
                check_version(connect(address, self.timeout), address)
            batch = self._batch(context, context.num_slots)
            held.callback(batch.close)
            batch.close = held.pop_all().close  # type: ignore[method-assign]
        return batch

    def simulator(self, slot: int) -> Simulator[Any]:
        from hrleval.envs.driving.carla.simulator import CarlaSimulator

        return CarlaSimulator(self, slot)
