import numpy as np
import pytest

from hrleval.analysis.report.panels import NavigationPanel
from hrleval.evaluation.intervals import mean_interval, rate_interval
from tests.analysis.synthetic import drawn_by, run, study_of

WALKED = {"success": [True, False, True], "spl": [1, 0, 0.5], "path_length": [5, 9, 10]}
ACTED = {"actions": ["a3b", "b", "ba"], "action_names": "left|right"}
SEEN = {"confusion": ['{"wall":[3,1],"door":[]}', '{"wall":[2],"door":[1,3]}', None]}


def panels_of(*results):
    return drawn_by(NavigationPanel(), study_of(results))


def test_runs_without_the_columns_have_no_panels():
    assert not any(getattr(panel, "rows", panel) for panel in panels_of(run([1, 2])).values())


def test_paths_stand_beside_the_random_baseline():
    lost = {"success": [False] * 3, "spl": [0] * 3, "path_length": [20, 30, 40]}
    agent = run([1, 0, 1], columns=WALKED)
    table = panels_of(run([0, 0, 0], agent="random", columns=lost), agent)["paths"]
    assert [(row["contender"], row["SPL"].value) for row in table.rows] == [
        ("ppo", 0.5),
        ("random", 0),
    ]
    assert table.rows[0]["success"] == rate_interval(2, 3)
    assert "add random" not in table.note
    assert "add random" in panels_of(agent)["paths"].note


def test_training_runs_are_the_unit_where_there_are_several():
    runs = [
        run(
            [i, 0, 1],
            columns=WALKED | {"spl": [i, 0, 0.5]},
            method="m",
            train_seed=i,
            checkpoint=f"{i}",
        )
        for i in (0, 1)
    ]
    [row] = panels_of(*runs)["paths"].rows
    assert row["SPL"][:4] == pytest.approx(mean_interval([0.5 / 3, 0.5])[:4])


def test_masks_are_pooled_and_stand_beside_the_commonest_class():
    panels = panels_of(run([1, 0, 1], columns=SEEN))
    agent, commonest = panels["segmentation"].rows
    assert agent["mean IoU"] == pytest.approx((5 / 7 + 3 / 5) / 2, abs=1e-3)
    assert (commonest["pixel accuracy"], commonest["mean IoU"]) == (0.6, 0.3)
    assert [row["accuracy"] for row in panels["classes"].rows] == [0.833, 0.75]
    [axes] = panels["confusion"].figure.axes
    assert [text.get_text() for text in axes.texts] == ["83%", "17%", "25%", "75%"]


def test_traces_are_drawn_in_the_colours_of_their_legend():
    figure = panels_of(run([1, 0, 1], columns=ACTED))["action_traces"].figure
    left, right = (patch.get_facecolor()[:3] for patch in figure.legends[0].get_patches())
    over = (1, 1, 1)
    expected = [[left, left, left, right], [right, over, over, over], [right, left, over, over]]
    np.testing.assert_allclose(figure.axes[0].images[0].get_array(), expected)
