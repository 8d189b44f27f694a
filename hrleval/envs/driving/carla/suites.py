"""The CoRL 2017 and NoCrash suites, under the names and with the figures that DI-drive uses."""

from collections.abc import Iterator
from pathlib import Path

from hrleval.envs.suites import Suite

WEATHERS = (
    *("ClearNoon", "CloudyNoon", "WetNoon", "WetCloudyNoon", "MidRainyNoon", "HardRainNoon"),
    *("SoftRainNoon", "ClearSunset", "CloudySunset", "WetSunset", "WetCloudySunset"),
    *("MidRainSunset", "HardRainSunset", "SoftRainSunset"),
)
"""CARLA's presets, which suites number from 1."""

_TRAIN, _TEST, _NOCRASH_TEST, _VALIDATION, _CLEAR = (
    (1, 3, 6, 8),
    (4, 14),
    (10, 14),
    (1, 8, 14),
    (1,),
)
_TRAFFIC = {  # Vehicles and pedestrians in Town01 and Town04, then in Town02.
    "empty": ((0, 0), (0, 0)),
    "cars": ((20, 0), (15, 0)),
    "regular": ((20, 50), (15, 50)),
    "dense": ((100, 250), (70, 150)),
    "dense cars": ((100, 0), (70, 0)),
    "crowded": ((100, 250), (70, 200)),
}
_PLAIN = {"-v1": _TRAIN, "-v2": _TEST, "-v3": _VALIDATION}
_TABLE = (  # The task, its towns, the traffic, and the weathers for each ending of the name.
    ("Straight", (1, 2, 4), "empty", _PLAIN),
    ("Turn", (1, 2), "empty", _PLAIN),
    ("ChangeLane", (4,), "empty", _PLAIN),
    ("Full", (1,), "empty", {"-v0": _TRAIN}),
    ("Full", (1, 2, 4), "empty", {"-v1": _TRAIN, "-v2": _TEST, "-v5": _VALIDATION}),
    ("Full", (1, 2, 4), "regular", {"-v3": _TRAIN, "-v4": _TEST}),
    ("Full", (1, 2, 4), "cars", {"-v3-np": _TRAIN, "-v4-np": _TEST, "-v6": _VALIDATION}),
    ("NoCrash", (1, 2), "empty", {"-v1": _TRAIN, "-v2": _NOCRASH_TEST}),
    ("NoCrash", (1, 2), "regular", {"-v3": _TRAIN, "-v4": _NOCRASH_TEST}),
    ("NoCrash", (1, 2), "cars", {"-v3-np": _TRAIN, "-v4-np": _NOCRASH_TEST}),
    (
        "NoCrash",
        (1, 2),
        "dense",
        {"-v5": _TRAIN, "-v6": _NOCRASH_TEST, "-v7": _TRAIN, "-v8": _TEST},
    ),
    ("NoCrash", (1, 2), "dense cars", {"-v5-np": _TRAIN, "-v6-np": _NOCRASH_TEST}),
    ("NoCrash", (1, 2), "empty", {"_noweather_empty": _CLEAR}),
    ("NoCrash", (1, 2), "regular", {"_noweather_regular": _CLEAR}),
    ("NoCrash", (1, 2), "crowded", {"_noweather_dense": _CLEAR}),
    ("Straight", (1, 2), "empty", {"-noweather": _CLEAR}),
    ("Turn", (1, 2), "empty", {"-noweather": _CLEAR}),
    ("Full", (1, 2), "empty", {"-noweather-nav": _CLEAR}),
    ("Full", (1, 2), "cars", {"-noweather": _CLEAR}),
)
_WITHOUT_TWO_WHEELERS = tuple(f"-v{version}" for version in range(1, 7))


def catalogue(poses: Path) -> Iterator[Suite]:
    """DI-drive's 81 suites, whose routes are in the pose files under the folder `poses`."""
    for task, towns, traffic, endings in _TABLE:
        is_nocrash = task == "NoCrash"
        folder = poses / ("carla100" if is_nocrash else "corl2017") / "099"
        for number in towns:
            town = f"Town{number:02}"
            vehicles, pedestrians = _TRAFFIC[traffic][number == 2]
            for ending, weathers in endings.items():
                fields = {
                    "town": town,
                    "vehicles": vehicles,
                    "pedestrians": pedestrians,
                    "two_wheelers": not (is_nocrash and ending.startswith(_WITHOUT_TWO_WHEELERS)),
                    "collision_fails": is_nocrash,
                }
                routes = folder / f"{task.lower()}_{town}.txt"
                yield Suite(task + town + ending, fields, routes, weathers)


def _names(*towns: int, ending: str = "", **versions: tuple[int, ...]) -> list[str]:
    return [
        f"{task}Town{town:02}-v{version}{ending}"
        for town in towns
        for task in versions
        for version in versions[task]
    ]


ALIASES = {
    "town1": _names(1, Full=(1, 2, 3, 4), Straight=(1, 2), Turn=(1, 2)),
    "town2": _names(2, Full=(1, 2, 3, 4), Straight=(1, 2), Turn=(1, 2)),
    "all": _names(1, 2, Full=(1, 2, 3, 4), Straight=(1, 2), Turn=(1, 2)),
    "town4": _names(4, Full=(1, 2, 3, 4), Straight=(1, 2), ChangeLane=(1, 2)),
    "train": _names(1, Full=(1,), Straight=(1,), Turn=(1,)),
    "train_ft": _names(1, Full=(1,), Turn=(1,)),
    "train_veh": _names(1, Full=(1, 3)),
    "train_multilane": _names(4, Full=(1,), Straight=(1,), ChangeLane=(1,)),
    "validate": _names(1, 2, Full=(5,)),
    "test": _names(2, Full=(2,), Straight=(1,), Turn=(1,)),
    "test_veh": _names(2, Full=(2, 4)),
    "town1p": _names(1, Full=(5, 6), Straight=(3,), Turn=(3,)),
    "town2p": _names(2, Full=(5, 6), Straight=(3,), Turn=(3,)),
    "ntown1p": _names(1, NoCrash=(7, 8)),
    "ntown2p": _names(2, NoCrash=(7, 8)),
    "empty": _names(1, 2, NoCrash=(1, 2)),
    "regular": _names(1, 2, NoCrash=(3, 4)),
    "dense": _names(1, 2, NoCrash=(5, 6)),
    "regular-np": _names(1, 2, NoCrash=(3, 4), ending="-np"),
    "dense-np": _names(1, 2, NoCrash=(5, 6), ending="-np"),
}
