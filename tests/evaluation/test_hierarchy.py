import json
import math

import numpy as np
import pandas as pd
import pytest

from hrleval import UserError
from hrleval.analysis.study.runs import join_shards
from hrleval.evaluation import hierarchy
from hrleval.perturbations.levels import OptionForce
from tests.evaluation.faults import fail_at
from tests.options import Line, LineBatch, Walker, WalkerAgent, walk

SOMETIMES_BACK = {"perturbation": OptionForce(options="back", p=0.1), "episodes": 30}


def test_a_row_holds_the_decisions_worked_out_by_hand():
    """From 0, the goals are 1, 1.75 and 1.5; two steps later it is at 0.75, 1.5 and 1.5."""
    result = walk(episode_seeds=[0])
    row = result.episodes.iloc[0]
    assert (row["decisions"], row["switches"]) == (3, 1)
    assert row[["use/stay", "use/forward", "use/back"]].tolist() == [2 / 6, 4 / 6, 0]
    assert row["goal_error/x"] == pytest.approx((0.25 + 0.25 + 0) / 3)
    assert math.isnan(row["goal_error/heading"])
    assert json.loads(row["decision_sample"]) == {
        "step": [0, 2, 4],
        "option": [1, 1, 0],
        "distance": [1.5, 0.75, 0],
        "goals": {"x": [[1, 1, 0], [0.75, 0.75, 0]]},
    }
    assert result.summary["goal_error/x_mean"] == row["goal_error/x"]
    assert not any("sample" in key for key in result.summary)


def test_an_angles_error_goes_the_short_way_round():
    rows = walk(perturbation=OptionForce(options="back"), episodes=2).episodes
    np.testing.assert_allclose(rows["goal_error/heading"], math.tau - 6)


def test_without_decided_each_change_of_option_is_a_decision():
    row = walk(Walker(tells=["option"]), episode_seeds=[0]).episodes.iloc[0]
    assert (row["decisions"], row["use/forward"]) == (2, 4 / 6)
    assert json.loads(row["decision_sample"])["step"] == [0, 4]


def test_goals_are_followed_without_options():
    rows = walk(Walker(tells=["decided", "goal", "achieved"]), episode_seeds=[0]).episodes
    assert rows["goal_error/x"].tolist() == pytest.approx([1 / 6])
    assert "switches" not in rows


def test_without_decided_each_change_of_goal_is_a_decision():
    rows = walk(Walker(tells=["goal", "achieved"]), episode_seeds=[0, 3], num_envs=1).episodes
    assert rows["decisions"].tolist() == [3, 3]
    assert rows["goal_error/x"].tolist() == pytest.approx([1 / 6] * 2)


@pytest.mark.parametrize(
    ("told", "cause"), [({}, "does not report option"), ({"option": np.array([-1])}, "0 to 2")]
)
def test_diagnostics_that_do_not_fit_the_names_are_refused(monkeypatch, told, cause):
    monkeypatch.setattr(WalkerAgent, "diagnostics", lambda self, slots: told)
    with pytest.raises(UserError, match=cause):
        walk(Walker(tells=["option"]), episodes=1)


def test_only_the_first_episodes_keep_a_sample(monkeypatch, tmp_path):
    monkeypatch.setattr(hierarchy, "SAMPLED_EPISODES", 2)
    alone = walk(episode_seeds=[2, 1, 0, 3], num_envs=1).episodes
    assert alone["decision_sample"].notna().tolist() == [True, True, False, False]
    together = walk(episode_seeds=[2, 1, 0, 3], folder=tmp_path).episodes
    pd.testing.assert_frame_equal(together, alone)


def test_a_long_episode_keeps_an_even_sample_of_bounded_size():
    rows = walk(env=Line(steps=400), episode_seeds=range(0, 60, 3)).episodes
    steps = np.array([json.loads(cell)["step"] for cell in rows["decision_sample"]])
    assert set(rows["decisions"]) == {200}
    assert steps.shape == (20, 40)
    assert (np.diff(steps) == 10).all()
    assert set(steps[:, 0]) == {0, 2, 4, 6, 8}


def test_the_file_is_the_same_at_any_batch_size_and_after_a_kill(tmp_path):
    def written(name, **how):
        walk(**SOMETIMES_BACK, folder=tmp_path / name, **how)
        return (tmp_path / name / "episodes.csv").read_bytes()

    whole = written("alone", num_envs=1)
    assert written("crowd", num_envs=16) == whole
    (tmp_path / "crowd/episodes.csv").write_bytes(whole[: len(whole) // 2])
    assert written("crowd", num_envs=7, resume=True) == whole
    errors = pd.read_csv(tmp_path / "alone/episodes.csv")["goal_error/heading"]
    assert 0 < errors.count() < len(errors)


def test_shards_join_into_the_whole():
    [joined], _ = join_shards([walk(**SOMETIMES_BACK, shard=f"{i}/2") for i in (1, 2)])
    pd.testing.assert_frame_equal(joined.episodes, walk(**SOMETIMES_BACK).episodes)


def test_an_attempt_that_failed_leaves_nothing_in_the_row(monkeypatch):
    undisturbed = walk(episode_seeds=[0]).episodes
    fail_at(monkeypatch, LineBatch, 4)
    pd.testing.assert_frame_equal(walk(episode_seeds=[0]).episodes, undisturbed)
