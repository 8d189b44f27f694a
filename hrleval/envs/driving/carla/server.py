"""Reaching a CARLA server, and putting its world in step with us."""

import socket
from typing import Any

import carla

from hrleval.envs.driving import FPS
from hrleval.envs.suites import named
from hrleval.errors import UserError

_GREETING_SECONDS = 10.0


def connect(address: str, timeout: float) -> Any:
    """A client. An absent server stops the run, which would else wait for it in every episode."""
    host, _, port = address.rpartition(":")
    greeting = min(timeout, _GREETING_SECONDS)
    try:
        # CARLA's client waits out its time even where the connection is refused.
        socket.create_connection((host, int(port)), greeting).close()
        client = carla.Client(host, int(port))
        client.set_timeout(greeting)
        ours, theirs = client.get_client_version(), client.get_server_version()
    except (OSError, RuntimeError) as error:
        raise UserError(
            f"no CARLA server answers at {address}; start one, or set env.servers"
        ) from error
    if ours.split("-")[0] != theirs.split("-")[0]:
        raise UserError(
            f"the CARLA server at {address} is version {theirs}, but the client is {ours}; "
            "install the client that matches it"
        )
    client.set_timeout(timeout)
    return client


def fresh_world(client: Any, town: str, rendering: bool) -> Any:
    """The town as it is just after loading, advancing only when it is ticked."""
    world = client.get_world()
    if _short(world.get_map().name).casefold() != town.casefold():
        world = client.load_world(named("town", town, map(_short, client.get_available_maps())))
    _apply(
        world, synchronous_mode=True, fixed_delta_seconds=1 / FPS, no_rendering_mode=not rendering
    )
    return client.reload_world(False)


def release(world: Any) -> None:
    """Left in synchronous mode, a server would wait for ticks for ever."""
    _apply(world, synchronous_mode=False, fixed_delta_seconds=None, no_rendering_mode=False)


def _apply(world: Any, **values: Any) -> None:
    settings = world.get_settings()
    for name, value in values.items():
        setattr(settings, name, value)
    world.apply_settings(settings)


def _short(map_name: str) -> str:
    return map_name.rpartition("/")[2]
