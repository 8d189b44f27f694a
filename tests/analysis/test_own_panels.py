"""A user's panel, from a folder of their own."""

import sys

import pandas as pd
import pytest

from tests.analysis.synthetic import run, save, with_manifest

PANEL = """
from hrleval.analysis.canvas import Chart, grid
from hrleval.analysis.panel import Panel
from hrleval.analysis.tables import Table
from hrleval.settings import settings

@settings
class Mean(Panel):
    section = "Mine <b>"
    printed = ("means",)
    column: str = "length"

    def draw(self, context):
        groups = context.study.groups
        rows = [{"who": g.contender, "mean": g.estimate_of(self.column)} for g in groups]
        table = Table("Means", rows)
        figure, [(axes, _)] = grid({"Spread": None})
        axes.hist(groups[0].episodes[self.column])
        return {"means": table, "../spread": Chart("Spread", "", figure, table)}
"""
OWN = "report.panels.mine._target_=own_panel.Mean"


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    (tmp_path / "own_panel.py").write_text(PANEL)
    (tmp_path / "conf/panel").mkdir(parents=True)
    (tmp_path / "conf/panel/mean.yaml").write_text("_target_: own_panel.Mean\n")
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("own_panel", None)


def test_a_sweep_ends_with_a_panel_that_a_yaml_file_names(cli, tmp_path):
    line = "agent=random env=point_robot episodes=3 max_steps=2,3 logger=none hydra.run.dir=out -m"
    code, out, errors = cli(f"--config-dir conf +panel@report.panels.mine=mean {line}")
    assert code == 0, errors
    assert pd.read_csv(tmp_path / "out/report/tables/panel_mine_means.csv")["mean"].tolist() == [
        2,
        3,
    ]
    assert (tmp_path / "out/report/figures/panel_mine____spread.pdf").exists()
    assert "Mine &lt;b&gt;" in (tmp_path / "out/report.html").read_text()
    assert "Means" in out


def test_a_stored_run_cannot_bring_a_panel_and_old_panel_files_go(cli, tmp_path):
    result = run([1, 2], report={"panels": {"mine": {"_target_": "own_panel.Mean"}}})
    save([with_manifest(result, overrides=("agent=ppo", OWN))], tmp_path / "runs")
    assert cli("command=report runs=runs")[0] == 0
    assert "own_panel" not in sys.modules
    assert pd.read_csv(tmp_path / "runs/report/tables/settings.csv")["command"][0].endswith("=ppo")
    table = tmp_path / "runs/report/tables/panel_mine_means.csv"
    assert (cli(f"command=report runs=runs {OWN}")[0], table.exists()) == (0, True)
    assert (cli("command=report runs=runs")[0], table.exists()) == (0, False)


def test_a_panel_that_fails_costs_the_exit_code_but_not_the_report(cli, tmp_path):
    save([run([1, 2])], tmp_path / "runs")
    code, _, errors = cli(f"command=report runs=runs {OWN} report.panels.mine.column=absent")
    assert code == 1
    assert "The panel 'mine' failed: KeyError: 'absent' (own_panel.py, line" in errors
    assert "table-ranking" in (tmp_path / "runs/report.html").read_text()
