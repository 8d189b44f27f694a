import dataclasses
import json
import statistics

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import hrleval
from hrleval.analysis.report.panels import ByGroupPanel
from hrleval.analysis.study.breakdown import breakdowns
from hrleval.analysis.tables import cell_text
from hrleval.evaluation.folder import Result
from hrleval.evaluation.summary import Labels, in_natural_order, summarise_run
from hrleval.loggers.layout import flat_summary, group_tables
from tests.analysis.synthetic import drawn_by, run, study_of
from tests.envs.suites import roads
from tests.loggers.runs import TOYS

ROADS = f"{TOYS} {roads.LINE} logger=none hydra.run.dir=out"


def by_task(returns, tasks, **given):
    result = run(returns, columns={"task": tasks}, **given)
    summary = summarise_run(result.episodes, len(returns), Labels(["task"], ["task"]), 5.0, 10.0)
    return dataclasses.replace(result, summary=summary)


def test_each_group_has_its_own_summary_and_labels_are_not_averaged():
    summary = by_task([1, 3, 10, np.nan], [10, 10, 2, 2]).summary
    assert "task_mean" not in summary
    assert list(summary["groups"]["task"]) == ["2", "10"]
    two, ten = summary["groups"]["task"].values()
    assert (two["episodes"], two["errors"], two["complete"], two["return_mean"]) == (
        1,
        1,
        False,
        10,
    )
    assert (ten["return_mean"], ten["length_mean"], ten["seconds_per_episode"]) == (2, 10, 1)


def test_loggers_get_each_groups_numbers_and_a_table():
    summary = by_task([1, 3, 10], [0.5, 0.5, 2]).summary
    assert flat_summary(summary)["task/0_5/return_mean"] == 2
    assert not any(key.startswith("groups") for key in flat_summary(summary))
    columns, rows = group_tables(summary)["by_task"]
    assert [(row[0], row[columns.index("return_mean")]) for row in rows] == [("0.5", 2), ("2", 10)]


def test_names_and_numbers_are_in_their_natural_order():
    for names in (["a", "B-v2", "B-v10"], ["-2", "-0.5", "1e-05", "0.25", "0.3", "10"]):
        assert in_natural_order(reversed(names)) == names


def test_training_runs_are_the_unit_where_there_are_several():
    runs = [by_task([s + 1, s + 1, 9], list("aab"), train_seed=s) for s in (1, 2, 6)]
    [found] = breakdowns(study_of(runs))
    score = found.table().rows[0]["return"]
    assert (score.value, score.n) == (4, 3)
    assert score[1:3] == pytest.approx(stats.ttest_1samp([2, 3, 7], 0).confidence_interval())


def test_a_group_whose_episodes_all_failed_keeps_its_row():
    table = breakdowns(study_of([by_task([1, np.nan], list("ab"))]))[0].table()
    assert [(row["task"], row["n"], row["errors"]) for row in table.rows] == [
        ("a", 1, 0),
        ("b", 0, 1),
    ]
    assert "Incomplete" in table.note


@pytest.mark.parametrize("size", [3, 100])
def test_the_chart_names_every_group_and_draws_every_contender(size):
    tasks = np.repeat([f"task {i}" for i in range(size)], 2)
    study = study_of([by_task(-np.arange(2 * size), tasks, agent=name) for name in "ab"])
    [axes] = drawn_by(ByGroupPanel(), study)["by_task_chart"].figure.axes
    names = axes.get_yticklabels() if size == 3 else axes.get_xticklabels()[::-1]
    assert [name.get_text() for name in names] == tasks[::2].tolist()
    assert [len(line.get_xdata()) for line in axes.lines] == [size, size]


def test_a_single_run_prints_its_suites_and_keeps_their_summaries(cli, tmp_path):
    code, out, _ = cli(f"{ROADS} env.suite=all")
    assert code == 0
    table = out.partition("By suite")[2].partition("By weather")[0]
    assert [line.split()[0] for line in table.splitlines()[3:6]] == ["Busy-v2", "Busy-v10", "Twice"]
    rows = pd.read_csv(tmp_path / "out/episodes.csv").query("suite == 'Busy-v10'")
    wins = (rows["seed"] % 7 < 3).sum()
    assert f"{wins}/24" in table
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert summary["groups"]["suite"]["Busy-v10"]["success_rate"] == wins / 24
    assert not {"start_mean", "route_mean"} & summary.keys()


def test_a_sweep_gathers_suites_and_seeds_in_one_table(cli, tmp_path):
    code, out, _ = cli(f"{ROADS} env.suite=Busy-v10,all seed=0,1,2 -m")
    assert code == 0
    runs = [pd.read_csv(path) for path in tmp_path.glob("out/*/episodes.csv")]
    rates = [100 * (rows["seed"] % 7 < 3).mean() for rows in runs if len(rows) == 24]
    table = pd.read_csv(tmp_path / "out/report/tables/by_suite.csv", index_col="suite")
    row = table.loc["Busy-v10"]
    assert (len(table), row["n"], row["seeds"]) == (3, 72, "0,1,2")
    assert row["over seeds"] == f"{statistics.mean(rates):.1f}% ± {statistics.stdev(rates):.1f}"
    assert cell_text(row["over seeds"]) in out
    assert 'id="figure-by_suite_chart"' in (tmp_path / "out/report.html").read_text()


def test_too_many_episodes_are_refused_before_a_folder_is_made(cli, tmp_path):
    code, _, errors = cli(f"{ROADS} env.suite=Twice episodes=50")
    assert (code, (tmp_path / "out").exists()) == (1, False)
    assert "each is played once" in errors


def test_an_edited_list_cannot_continue_a_run(cli, tmp_path):
    line = f"{ROADS} env.suite=mine.csv resume=true"
    for start, code in ((1, 0), (1, 0), (2, 1)):
        (tmp_path / "mine.csv").write_text(f"start,weather\n{start},rain\n")
        assert cli(line)[0] == code


def test_labels_stay_text_from_python_and_in_a_run_that_was_cut_short(tmp_path):
    (path := tmp_path / "mine.csv").write_text("suite,weather\n01,rain\n1,rain\n1e3,fog\n")
    result = hrleval.evaluate("random", roads.Roads(suite=path), folder=tmp_path / "run")
    assert result.summary["groups"]["suite"].keys() == {"01", "1", "1e3"}
    dataclasses.replace(result.manifest, status="interrupted").write(result.folder)
    suites, _ = breakdowns(study_of([Result.load(result.folder)]))
    assert [share.value for share in suites.shares] == ["01", "1", "1e3"]


def test_few_shot_rounds_get_a_curve_of_their_means():
    result = run([1, 4, 9, 3, 6, 7], columns={"round": [0, 1, 2] * 2})
    summary = summarise_run(result.episodes, 6, Labels(["round"], ["round"]), 1.0, 1.0)
    chart = drawn_by(ByGroupPanel(), study_of([dataclasses.replace(result, summary=summary)]))[
        "rounds"
    ]
    assert chart.figure.axes[0].lines[0].get_xydata().tolist() == [[0, 2], [1, 5], [2, 8]]
    assert drawn_by(ByGroupPanel(), study_of([run([1, 2, 3])]))["rounds"] is None
