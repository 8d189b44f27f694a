"""Reserving and reaching a CARLA server, and putting its world in step with us."""

import fcntl
import os
import re
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import carla

from hrleval.envs.driving import FPS
from hrleval.envs.suites import named
from hrleval.errors import UserError
from hrleval.io.console import note, warn

_GREETING_SECONDS = 10.0
_RELEASE = re.compile(r"(\d+\.\d+\.\d+)(\.\d+)?(-dirty)?")


@contextmanager
def reserved(address: str) -> Iterator[None]:
    """Keep this user's other jobs off a server, first waiting for any that has it now.

    Two jobs on one server would tick the same world and destroy each other's cars.
    """
    host, _, port = address.rpartition(":")
    with suppress(OSError):  # An unknown host is reported by `connect`.
        host = socket.gethostbyname(host)
    path = Path(tempfile.gettempdir(), f"hrleval-carla-{os.getuid()}-{host}-{int(port)}.lock")
    # The lock belongs to the process, so it ends with the job, however that ends.
    with os.fdopen(os.open(path, os.O_CREAT | os.O_WRONLY | os.O_NOFOLLOW, 0o600), "w") as file:
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            note(f"waiting for another job to finish with the CARLA server at {address}")
            fcntl.lockf(file, fcntl.LOCK_EX)
        yield


def free_port() -> int:
    """A port that nothing on this machine listens on, for a traffic manager."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def connect(address: str, timeout: float) -> Any:
    """A client of the server. An absent one stops the run, or every episode would wait for it."""
    host, _, port = address.rpartition(":")
    greeting = min(timeout, _GREETING_SECONDS)
    try:
        # CARLA's client waits out its time even where the connection is refused.
        socket.create_connection((host, int(port)), greeting).close()
        client = carla.Client(host, int(port))
        client.set_timeout(greeting)
        client.get_server_version()
    except (OSError, RuntimeError) as error:
        raise UserError(
            f"no CARLA server answers at {address}; start one, or set env.servers"
        ) from error
    client.set_timeout(timeout)
    return client


def check_version(client: Any, address: str) -> None:
    """Refuse a server of another release than the client, as such a pair may crash at any call.

    A build from source reports a commit, which says nothing of its release, so it only warns.
    """
    ours, theirs = client.get_client_version(), client.get_server_version()
    versions = f"the CARLA server at {address} is version {theirs}, but the client is {ours}"
    our_release, their_release = _RELEASE.fullmatch(ours), _RELEASE.fullmatch(theirs)
    if our_release and their_release:
        if our_release[1] != their_release[1]:
            raise UserError(f"{versions}; install the client that matches it")
    elif ours != theirs:
        warn(f"{versions}; if they fail together, install the client that was built with it")


def world_in(client: Any, town: str, rendering: bool, is_tidy: bool) -> Any:
    """The empty town, advancing only when it is ticked.

    Loading takes many seconds, so the server's world is kept if it is this town and `is_tidy`,
    which says that we have used it and removed all our actors.
    """
    world = client.get_world()
    if _short(world.get_map().name).casefold() != town.casefold():
        world = client.load_world(named("town", town, map(_short, client.get_available_maps())))
    elif not is_tidy:
        world = client.reload_world(False)
    _apply(
        world, synchronous_mode=True, fixed_delta_seconds=1 / FPS, no_rendering_mode=not rendering
    )
    world.reset_all_traffic_lights()
    return world


def release(world: Any) -> None:
    """Let the world run by itself again; in synchronous mode it would wait for ticks for ever."""
    _apply(world, synchronous_mode=False, fixed_delta_seconds=None, no_rendering_mode=False)


def _apply(world: Any, **values: Any) -> None:
    settings = world.get_settings()
    for name, value in values.items():
        setattr(settings, name, value)
    world.apply_settings(settings)


def _short(map_name: str) -> str:
    return map_name.rpartition("/")[2]
