"""CARLA's suites need no client."""

from collections import Counter
from pathlib import Path

import pytest

from hrleval import UserError
from hrleval.envs.driving.carla import Carla
from hrleval.envs.driving.carla.suites import ALIASES, catalogue
from hrleval.settings import from_config, to_config

SUITES = {suite.name: suite for suite in catalogue(Path())}
TRAIN, TEST, VALIDATION = (1, 3, 6, 8), (4, 14), (1, 8, 14)


@pytest.fixture
def poses(tmp_path):
    """25 lines in each file, of which only 23 are distinct, as in the real one for lane changes."""
    for suite in SUITES.values():
        (tmp_path / suite.routes).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / suite.routes).write_text("".join(f"{n % 23} 99 \n" for n in range(25)))
    return tmp_path


def test_there_are_81():
    assert len(list(catalogue(Path()))) == len(SUITES) == 81
    tasks = Counter(name.partition("Town")[0] for name in SUITES)
    assert tasks == {"Straight": 11, "Turn": 8, "ChangeLane": 3, "Full": 29, "NoCrash": 30}


@pytest.mark.parametrize(
    ("name", "weathers", "vehicles", "pedestrians", "two_wheelers"),
    [
        ("StraightTown04-v3", VALIDATION, 0, 0, True),
        ("TurnTown02-v2", TEST, 0, 0, True),
        ("ChangeLaneTown04-v1", TRAIN, 0, 0, True),
        ("FullTown01-v0", TRAIN, 0, 0, True),
        ("FullTown02-v5", VALIDATION, 0, 0, True),
        ("FullTown04-v3", TRAIN, 20, 50, True),
        ("FullTown02-v4", TEST, 15, 50, True),
        ("FullTown02-v4-np", TEST, 15, 0, True),
        ("FullTown01-v6", VALIDATION, 20, 0, True),
        ("FullTown02-noweather", (1,), 15, 0, True),
        ("FullTown02-noweather-nav", (1,), 0, 0, True),
        ("NoCrashTown01-v2", (10, 14), 0, 0, False),
        ("NoCrashTown02-v3", TRAIN, 15, 50, False),
        ("NoCrashTown01-v5", TRAIN, 100, 250, False),
        ("NoCrashTown02-v6", (10, 14), 70, 150, False),
        ("NoCrashTown02-v6-np", (10, 14), 70, 0, False),
        ("NoCrashTown02-v8", TEST, 70, 150, True),
        ("NoCrashTown01_noweather_regular", (1,), 20, 50, True),
        ("NoCrashTown02_noweather_dense", (1,), 70, 200, True),
    ],
)
def test_suites_have_di_drives_figures(name, weathers, vehicles, pedestrians, two_wheelers):
    task, _, rest = name.partition("Town")
    suite, town = SUITES[name], f"Town{rest[:2]}"
    assert suite.weathers == weathers
    assert suite.fields == {
        "town": town,
        "vehicles": vehicles,
        "pedestrians": pedestrians,
        "two_wheelers": two_wheelers,
        "collision_fails": task == "NoCrash",
    }
    benchmark = "carla100" if task == "NoCrash" else "corl2017"
    assert suite.routes == Path(benchmark, "099", f"{task.lower()}_{town}.txt")


def test_aliases_name_real_suites_once_each():
    for members in ALIASES.values():
        assert len(SUITES.keys() & members) == len(members)
    assert ALIASES["all"] == ALIASES["town1"] + ALIASES["town2"]
    assert ALIASES["test"] == ["FullTown02-v2", "StraightTown02-v1", "TurnTown02-v1"]
    assert ALIASES["ntown1p"] == ["NoCrashTown01-v7", "NoCrashTown01-v8"]


def test_every_line_is_played_in_every_weather_with_every_field(poses):
    cases = Carla(suite="Town4", poses=poses).cases()
    sizes = Counter(case.labels["suite"] for case in cases)
    assert (sizes["ChangeLaneTown04-v1"], sizes["ChangeLaneTown04-v2"]) == (100, 50)
    straight = [case for case in cases if case.labels["suite"].startswith("Straight")]
    assert {case.options["pedestrians"] for case in straight} == {0}


def test_weathers_go_by_number_or_name(poses):
    chosen = Carla(suite="validate", poses=poses, weathers=["hardrainnoon", 14, "6"])
    assert Counter(case.labels["weather"] for case in chosen.cases()) == {6: 50, 14: 50}


def test_results_do_not_depend_on_where_the_servers_are(poses):
    here = Carla(suite="test", poses=poses)
    there = Carla(suite="test", poses=poses, servers=["a.invalid:1", "b.invalid:2"])
    assert here.identity() == there.identity()
    assert from_config(to_config(there)) == there


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"suite": "FullTown01-v0"}, "set env.poses"),
        ({"suite": "train", "poses": "absent"}, "full_Town01.txt' does not exist"),
        ({"suite": "FullTown01-v9"}, "did you mean 'FullTown01-v"),
        ({"options": {"weather": 15}}, "weather=15"),
        ({"servers": "a.invalid"}, "not host:port"),
        ({"servers": ["a.invalid:1", "a.invalid:1"]}, "lists one twice"),
    ],
)
def test_mistakes_are_named(settings, message):
    with pytest.raises(UserError, match=message):
        from_config({"_target_": "hrleval.envs.driving.carla.Carla", **settings}).cases()
