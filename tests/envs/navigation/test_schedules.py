import itertools
from collections import Counter

import numpy as np
import pytest
from scipy import sparse, spatial

from hrleval.envs.navigation import Vizdoom, scenarios
from hrleval.envs.navigation.floor_plan import ARMOUR, ROOMS, Paths, inside, is_free


@pytest.mark.parametrize(
    ("start", "goal", "length"),
    [
        ((240, -176), ROOMS["white"], 608 - 240),
        ((240, -176), ROOMS["steel"], 0),
        # Round the corner (304, -192), which keeps the player's 16 units from the door's frame.
        ((264, -222), ROOMS["navy"], 50 + 80),
        ((184, -232), np.array([(214, -192)] * 2), 50),
        ((1040, -176), ARMOUR, 140),
    ],
)
def test_path_lengths_match_a_hand_calculation(start, goal, length):
    assert Paths(goal).length_from(np.array(start, float)) == pytest.approx(length)


def test_path_lengths_match_a_search_on_a_lattice():
    lattice = np.stack(np.meshgrid(np.arange(160, 1121, 8), np.arange(-704, 129, 8)), -1)
    points = lattice[is_free(lattice)].astype(float)
    pairs = spatial.KDTree(points).query_pairs(24, p=np.inf, output_type="ndarray")
    first, second = points[pairs.T]
    clear = np.all([is_free(first + share * (second - first)) for share in (0.25, 0.5, 0.75)], 0)
    graph = sparse.coo_array(
        (np.hypot(*(second - first)[clear].T), tuple(pairs[clear].T)), (len(points),) * 2
    )
    goal = np.flatnonzero(inside(points, ROOMS["green"]))
    searched = sparse.csgraph.dijkstra(graph, directed=False, indices=goal, min_only=True)[::7]
    exact = Paths(ROOMS["green"]).length_from(points[::7])
    np.testing.assert_allclose(exact, searched, rtol=0.015)


def test_no_two_splits_share_a_place():
    def used(split):
        cases = Vizdoom(task="point_goal", split=split, episodes_per_scene=224).cases()
        return {tuple(case.options[key]) for case in cases for key in ("start", "goal")}

    train, val, test = map(used, ("train", "val", "test"))
    assert [len(places) for places in (train, val, test)] == [256, 128, 128]
    assert not any(a & b for a, b in itertools.combinations((train, val, test), 2))
    drawn = [scenarios.for_training("point_goal", np.random.default_rng(i)) for i in range(50)]
    assert {tuple(place) for options in drawn for place in options.values()} <= train


def test_each_scene_has_its_share_spread_from_short_paths_to_long():
    cases = Vizdoom(task="room_goal", episodes_per_scene=7).cases()
    assert Counter(case.labels["scene"] for case in cases) == dict.fromkeys(ROOMS, 7)
    assert [case.labels["scene"] for case in cases[:8]] == list(ROOMS)
    for case in cases:
        assert inside(np.array(case.options["start"]), ROOMS[case.labels["scene"]])
        assert case.options["goal"] == case.labels["room"] != case.labels["scene"]
    from_steel = [case.labels["room"] for case in cases[::8]]
    assert {"navy", "green"} <= set(from_steel)
    assert from_steel[0] != "navy"


def test_a_schedule_for_a_scenario_that_has_none_is_refused():
    with pytest.raises(ValueError, match="split would change nothing on basic"):
        Vizdoom(task="basic", split="test")
    assert (Vizdoom(task="basic").cases(), Vizdoom(task="basic").groups) == ((), ())
