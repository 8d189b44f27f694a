import dataclasses
import html
import itertools
import os
import re
import shlex
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest

from hrleval.analysis.command_lines import command_line
from hrleval.analysis.report import exports, page
from hrleval.analysis.report.writing import write_report
from hrleval.analysis.study.settings import ReportSettings
from hrleval.analysis.tables import Table
from hrleval.evaluation.intervals import Estimate
from tests.analysis.synthetic import run, save, study_of
from tests.wandb_server import server as server

CHROMIUM_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    " --disable-component-update --disable-sync"
)
ODD = "=1 <script>alert(1)</script> $\\bad{$ 'é'"


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    """Two methods of three training runs with two checkpoints, on a grid of two perturbations."""
    root, rng = tmp_path_factory.mktemp("sweep"), np.random.default_rng(0)
    results = [
        run(
            skill * step / mass - 10 * std + rng.normal(size=10),
            method=method,
            train_seed=seed,
            train_step=step,
            noise={"std": std, "scale": {"mass": mass}},
        )
        for method, skill in {"good": 10, ODD: 1}.items()
        for seed, step, mass, std in itertools.product([0, 1, 2], [1, 2], [1, 2], [0, 1])
    ]
    write_report(save(results, root), [("agent=sac", "no checkpoint")], ReportSettings(), root)
    return root


def test_the_page_leads_with_verdicts_names_failures_and_fetches_nothing(sweep):
    text = (sweep / "report.html").read_text("utf-8")
    sections = re.findall(r'<section id="(\w+)"', text)
    assert sections == ["verdicts", "ranking", "robustness", "episodes", "learning", "settings"]
    assert "Failed: agent=sac: no checkpoint" in text
    assert f"good is better than {ODD} at scale.mass=1 std=0" in html.unescape(text)
    assert "<script>alert" not in text
    assert set(re.findall(r'(?:src|href)="(#|data:|.)', text)) == {"#", "data:"}


def test_figures_are_exported_with_their_data(sweep):
    figures = sweep / "report" / "figures"
    for name in ("ranking", "robustness", "heat_map", "distributions", "learning_curves"):
        assert (figures / f"{name}.pdf").read_bytes().startswith(b"%PDF")
        assert "&lt;script&gt;" in (figures / f"{name}.svg").read_text("utf-8")
    curves = pd.read_csv(figures / "learning_curves.csv")
    good = curves.query("contender == 'good' and condition == 'scale.mass=1 std=0'")
    assert good["return"].tolist() == pytest.approx([10, 20], abs=0.6)
    assert good["return n"].tolist() == [3, 3]


def test_a_rows_command_survives_the_shell(sweep):
    commands = pd.read_csv(sweep / "report" / "tables" / "settings.csv")["command"]
    assert sum(f"method={ODD}" in shlex.split(command) for command in commands) == 24


def test_a_command_keeps_only_the_quotes_that_hydra_needs():
    given = ["a='runs/x.zip'", "b='ppo'", "c='true'", "d='1e3'", "e='.5'", "f='x,y'"]
    assert shlex.split(command_line(given)) == ["hrleval", "a=runs/x.zip", "b=ppo", *given[2:]]


def test_the_page_works_in_a_browser(sweep, tmp_path):
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not on PATH")
    probe = """<script>addEventListener("load", () => {
      const card = document.getElementById("table-checkpoints"), box = card.querySelector("input");
      box.value = "good std=0";
      box.dispatchEvent(new Event("input"));
      document.body.textContent = "found " + [
        [...document.images].filter((image) => image.naturalWidth > 100).length,
        [...card.querySelectorAll("tbody tr")].filter((row) => row.offsetHeight).length,
        document.documentElement.scrollWidth <= innerWidth,
      ];
    })</script>"""
    alone = tmp_path / "report.html"
    alone.write_text((sweep / "report.html").read_text("utf-8") + probe, "utf-8")
    flags = [*CHROMIUM_FLAGS.split(), "--window-size=700,900", "--dump-dom"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [chromium, *flags, f"--user-data-dir={tmp_path / 'profile'}", alone.as_uri()]
    shown = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    assert "<body>found 5,12,true</body>" in shown


def test_text_stays_text_in_every_export():
    row = {"name": "=a_b|*c* 5% <i>", "score": Estimate(-1.5, -2.5, -0.5, 9, "Student t")}
    table = Table("Scores", [row])
    assert exports.to_csv(table).splitlines() == [
        "name,score,score low,score high,score n,score method",
        "'=a_b|*c* 5% <i>,-1.5,-2.5,-0.5,9,Student t",
    ]
    assert r"| =a_b\|\*c\* 5% \<i\> | -1.5 [-2.5, -0.5] |" in exports.to_markdown(table)
    latex = r"=a\_b\textbar{}{*}c{*} 5\% \textless{}i\textgreater{} & $-$1.5"
    assert latex in exports.to_latex(table)


def test_the_worst_videos_are_embedded_within_the_budget_and_links_are_not(tmp_path, monkeypatch):
    result = run([5, 1, 3, 0])
    [folder] = save([result], tmp_path)
    (folder / "videos").mkdir()
    for index in range(3):
        (folder / "videos" / f"episode-{index}.mp4").write_bytes(bytes(10))
    (tmp_path / "private").write_text("x")
    (folder / "videos" / "episode-3.mp4").symlink_to(tmp_path / "private")
    monkeypatch.setattr(page, "VIDEO_BYTES", 25)
    videos, recorded = page.worst_videos(study_of([dataclasses.replace(result, folder=folder)]))
    assert ([video.score for video in videos], recorded) == ([1, 3], 3)


def test_the_command_reads_several_folders_and_goes_on_past_damage(cli, tmp_path):
    save([run([5, 6, 7], agent="a")], tmp_path / "my runs")
    _, cut, garbled, training = save(
        [run([1, 2, 3], agent=name) for name in "bcde"], tmp_path / "2"
    )
    (cut / "episodes.csv").write_text("episode,seed,return,length,outcome\n0,0,1.0,10,terminated\n")
    (garbled / "manifest.json").write_text("{")
    dataclasses.replace(run([1]).manifest, command="train").write(training)
    code, out, _ = cli("command=report output=out report.baseline=b", "runs=my runs,2")
    assert code == 0
    assert re.findall(r"^([a-e]) +(\S+) ", out, re.MULTILINE) == [
        ("a", "3"),
        ("b", "3"),
        ("c", "*1/3"),
    ]
    assert "Skipped the damaged folder '2/job2'" in out
    assert "job3" not in out
    assert (tmp_path / "out" / "report.html").exists()


def test_a_new_report_leaves_no_figure_of_the_last_one(cli, tmp_path):
    save([run([1, 2, 4], agent=name) for name in "ab"], tmp_path / "runs")
    figure = tmp_path / "runs" / "report" / "figures" / "ranking.pdf"
    assert cli("command=report runs=runs")[0] == 0
    assert figure.exists()
    assert cli("command=report runs=runs report.filter.agent=a")[0] == 0
    assert not figure.exists()


def test_the_report_records_the_reference_scores(cli, tmp_path):
    save([run([1, 2, 4])], tmp_path / "runs")
    (tmp_path / "scale.csv").write_text("env,random,expert\nHopper,-17.25,3141.5\n")
    assert cli("command=report runs=runs report.references=scale.csv")[0] == 0
    recorded = pd.read_csv(tmp_path / "runs/report/tables/references.csv")
    assert recorded.to_numpy().tolist() == [["Hopper", -17.25, 3141.5]]
    text = (tmp_path / "runs/report.html").read_text("utf-8")
    assert all(fact in text for fact in ("-17.25", "3141.5", "scale.csv"))


def test_runs_with_no_score_still_get_a_page(tmp_path):
    write_report(save([run([np.nan, np.nan])], tmp_path), [], ReportSettings(), tmp_path)
    assert "0 of 2 episodes scored" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("runs=nowhere", "'nowhere' is not a folder"),
        ("runs=runs report.group_by=agnet", "did you mean 'agent'"),
        ("runs=runs report.metric=lenght", "did you mean 'length'"),
    ],
)
def test_mistakes_are_named(cli, tmp_path, line, message):
    save([run([1, 2])], tmp_path / "runs")
    code, _, err = cli(f"command=report {line}")
    assert code == 1
    assert message in err


def test_a_sweep_ends_with_the_page_and_with_a_wandb_report_if_asked(cli, tmp_path, server):
    sweep = "agent=random env=walker episodes=3 max_steps=2,3 hydra.run.dir=runs logger=none -m"
    assert cli(sweep)[0] == 0
    assert "max_steps=3" in (tmp_path / "runs" / "report.html").read_text("utf-8")
    code, out, _ = cli("command=report runs=runs report.wandb=true")
    assert code == 0
    assert f"W&B report: {server.url}" in out
    assert "Cannot tell" in str(server.reports[-1])
