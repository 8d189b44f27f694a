import dataclasses

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hrleval
from hrleval import UserError
from hrleval.analysis.study.runs import join_shards
from hrleval.evaluation import action_traces, segmentation
from hrleval.evaluation.session import open_session
from hrleval.evaluation.settings import Evaluation
from tests.evaluation.faults import fail_at
from tests.evaluation.hall import Hall, HallBatch, Walker
from tests.toys import Constant, Countdown


def rows_of(agent, env=None, **settings):
    settings = {"episode_seeds": [0, 1]} | settings
    return hrleval.evaluate(agent, env or Hall(), **settings).episodes


@pytest.mark.parametrize(
    ("route", "lengths", "spl"),
    [
        ((0, 1), [7, 7], [5 / 7, 5 / 7]),
        ((0, 0, 1, 2), [13, 13], [5 / 13, 5 / 13]),
        ((1,), [16, 20], [0, 0]),
    ],
)
@pytest.mark.parametrize("num_envs", [1, 2])
def test_success_is_weighted_by_the_path_from_the_start(route, lengths, spl, num_envs):
    rows = rows_of(Walker(route=route), num_envs=num_envs)
    assert rows["path_length"].tolist() == lengths
    assert rows["spl"].tolist() == pytest.approx(spl)


def with_info(monkeypatch, change):
    step = HallBatch.step

    def changed(self, slots, action):
        result = step(self, slots, action)
        return dataclasses.replace(result, info=change(dict(result.info)))

    monkeypatch.setattr(HallBatch, "step", changed)


@pytest.mark.parametrize(("shortest", "spl"), [(9, [1, 1]), (np.nan, None), (0, [0, 0])])
def test_spl_is_at_most_one_and_needs_a_shortest_path(monkeypatch, shortest, spl):
    with_info(monkeypatch, lambda info: info | {"shortest_path": 0 * info["success"] + shortest})
    rows = rows_of(Walker(route=(0, 1)))
    assert (rows["spl"].tolist() if "spl" in rows else None) == spl


def test_a_step_without_a_position_is_bridged(monkeypatch):
    def hide_the_corner(info):
        hidden = (info["position"] == (4, 1)).all(axis=1, keepdims=True)
        return info | {"position": np.where(hidden, np.nan, info["position"])}

    with_info(monkeypatch, hide_the_corner)
    assert rows_of(Walker(route=(0, 1)))["path_length"].tolist() == [5, 5]


def test_success_counts_in_a_step_that_has_no_position(monkeypatch):
    with_info(monkeypatch, lambda i: {"success": i["success"]} if i["success"].any() else i)
    assert rows_of(Walker(route=(0, 1)), num_envs=1)["spl"].tolist() == [1, 1]


def test_an_episode_without_positions_has_no_path(monkeypatch):
    def hide_the_second(info):
        hidden = info["shortest_path"][:, None] > 5
        return info | {key: np.where(hidden, np.nan, info[key]) for key in ("position", "start")}

    with_info(monkeypatch, hide_the_second)
    rows = rows_of(Walker(route=(0, 1)), Hall(goals=((4, 5), (7, 5))))
    assert rows[["path_length", "spl"]].notna().to_numpy().tolist() == [[True] * 2, [False] * 2]


def test_an_attempt_that_failed_leaves_nothing_in_the_row(monkeypatch):
    undisturbed = rows_of(Walker())
    fail_at(monkeypatch, HallBatch, 3)
    pd.testing.assert_frame_equal(rows_of(Walker()), undisturbed)


def test_names_that_look_like_formulas_are_the_same_in_a_file(monkeypatch, tmp_path):
    monkeypatch.setattr(HallBatch, "action_names", ("-1", "0", "+1"))
    pd.testing.assert_frame_equal(rows_of(Walker(), folder=tmp_path), rows_of(Walker()))


def test_without_the_signals_there_are_no_columns():
    columns = list(rows_of(Constant(), Countdown()))
    assert columns == ["episode", "seed", "return", "length", "outcome", "ending", "success"]
    assert "confusion" not in rows_of("random")


def test_only_the_mask_is_read_of_an_agents_diagnostics():
    with open_session(job := Evaluation(agent=Walker(), env=Hall(), episodes=2)) as session:
        list(session.rows(job.episode_list()))
    assert session.agent.read == {"segmentation"}


def test_each_episode_has_its_own_trace():
    rows = rows_of(Walker(route=(1, 1, 1, 2)), episode_seeds=[1, 0], num_envs=1)
    assert rows["actions"].tolist() == ["b3cb", "b3c"]
    assert set(rows["action_names"]) == {"east|north|west"}


def test_a_long_trace_is_cut(monkeypatch):
    monkeypatch.setattr(action_traces, "MAX_STEPS", 3)
    assert rows_of(Walker(route=(1, 2, 1, 0)))["actions"].tolist() == ["bcb", "bcb"]


@given(st.lists(st.sampled_from([0, 1, 25, 51]), max_size=60))
def test_traces_round_trip(actions):
    assert action_traces.decode(action_traces.encode(np.array(actions, int))).tolist() == actions


def test_masks_are_scored_from_one_pooled_matrix():
    # Frames 0 to 3 and 0 to 4 hold 64 columns of door, 15 pixels high, of 180 columns in all.
    rows = rows_of(Walker(route=(1,)))
    wall, floor, door, missed = (180 - 64) * 15, 180 * 5, 64 * 15, 64
    assert rows["confusion"][0] == '{"wall":[840],"floor":[0,400],"door":[0,24,336],"lamp":[]}'
    summary = segmentation.summarise_masks(rows)["segmentation"]
    assert summary["class_accuracy"] == {"wall": 1, "floor": 1, "door": 14 / 15}
    assert summary["pixel_accuracy"] == pytest.approx(1 - missed / (wall + floor + door))
    assert summary["mean_iou"] == pytest.approx((1 + floor / (floor + missed) + 14 / 15) / 3)
    share = wall / (wall + floor + door)
    expected = {"pixel_accuracy": share, "mean_accuracy": 1 / 3, "mean_iou": share / 3}
    assert summary["commonest_class"] == pytest.approx(expected)
    assert segmentation.summarise_masks(rows.drop(columns="confusion")) == {}


def test_pixels_are_counted_as_one_by_one():
    true, predicted = np.random.default_rng(0).choice(3, (2, 30, 4, 5), p=[0.8, 0.1, 0.1])
    expected = np.zeros((30, 3, 3), int)
    np.add.at(expected, (np.arange(30)[:, None, None], true, predicted), 1)
    np.testing.assert_array_equal(segmentation.count_pixels(true, predicted, 3), expected)


def test_a_class_that_is_only_predicted_has_no_accuracy_but_lowers_the_mean_iou():
    true, predicted = np.array([[[0, 0, 0, 255]], [[0, 0, 0, 255]]]), np.array([[[0, 0, 1, 2]]] * 2)
    counts = segmentation.count_pixels(true, predicted, 3)
    assert counts.tolist() == [[[2, 1, 0], [0, 0, 0], [0, 0, 0]]] * 2
    scores = segmentation.Matrix("abc", counts[0]).scores()
    assert (scores["mean_accuracy"], scores["mean_iou"]) == (2 / 3, 1 / 3)


@pytest.mark.parametrize(
    ("predicted", "cause"), [(np.full((1, 2, 2), 3), "lacks"), (np.zeros((1, 3, 3), int), "shape")]
)
def test_masks_that_do_not_fit_are_refused(predicted, cause):
    with pytest.raises(UserError, match=cause):
        segmentation.count_pixels(np.zeros((1, 2, 2), int), predicted, 3)


@pytest.mark.parametrize("cell", ["{", '{"wall":[1,2]}', "[3]", '{"wall":["x"]}'])
def test_damaged_counts_are_named(cell):
    with pytest.raises(UserError, match="confusion column"):
        segmentation.pooled(pd.DataFrame({"confusion": [cell]}))


def test_the_matrix_survives_resuming_and_sharding(tmp_path):
    def run(name, **settings):
        agent = Walker(route=(1,))
        return hrleval.evaluate(agent, Hall(), episodes=7, folder=tmp_path / name, **settings)

    whole = segmentation.pooled(run("whole").episodes).counts
    journal = tmp_path / "whole" / "episodes.csv"
    journal.write_text(journal.read_text()[:-200])
    resumed = run("whole", resume=True, num_envs=2)
    [joined], _ = join_shards([run(f"{i}", shard=f"{i}/2") for i in (1, 2)])
    assert whole.sum() == 400 * resumed.summary["steps"]
    for result in (resumed, joined):
        np.testing.assert_array_equal(segmentation.pooled(result.episodes).counts, whole)
