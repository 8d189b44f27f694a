import dataclasses

from hrleval.analysis.canvas import Palette
from hrleval.analysis.report.panels.rounds import panels
from hrleval.evaluation.summary import Labels, summarise_run
from tests.analysis.synthetic import run, study_of


def panels_of(result):
    study = study_of([result])
    return panels(study, Palette(group.contender for group in study.groups))


def test_the_chart_has_the_mean_of_each_round():
    result = run([1, 4, 9, 3, 6, 7], columns={"round": [0, 1, 2] * 2})
    summary = summarise_run(result.episodes, 6, Labels(["round"], ["round"]), 1.0, 1.0)
    chart = panels_of(dataclasses.replace(result, summary=summary))["rounds"]
    assert chart.figure.axes[0].lines[0].get_xydata().tolist() == [[0, 2], [1, 5], [2, 8]]


def test_there_is_no_chart_without_rounds():
    assert panels_of(run([1, 2, 3])) == {}
