import dataclasses
import html
import itertools
import re
import shutil
import sys

import numpy as np
import pytest
from markdown_it import MarkdownIt

from hrleval.analysis.study.settings import ReportSettings
from hrleval.errors import UserError
from hrleval.evaluation.folder import Result
from hrleval.loggers.layout import Link
from hrleval.loggers.wandb.downloads import download
from hrleval.loggers.wandb.reports import publish
from tests.analysis.synthetic import run, save
from tests.loggers.runs import TOYS, WEIGHTS, add_video, evaluated, log, saved_agent, wandb_sync
from tests.toys import Constant, Countdown
from tests.wandb_server import server as server


def blocks(server, kind):
    return [block for block in server.reports[-1]["spec"]["blocks"] if block["type"] == kind]


def grid_with(server, view_type):
    """The config of a panel, and the run ids of each run set of its grid."""
    for grid in (block["metadata"] for block in blocks(server, "panel-grid")):
        for panel in grid["panelBankSectionConfig"]["panels"]:
            if panel["viewType"] == view_type:
                sets = {s["name"]: s["filters"]["filters"][0]["value"] for s in grid["runSets"]}
                return panel["config"], sets
    return None


def test_an_offline_sweep_is_uploaded_once_and_compared(server, tmp_path):
    results = [
        evaluated(tmp_path / f"{method}{n}", Constant(value=v), Countdown(longest=n), method=method)
        for method, v in [("slow", "1"), ("fast", "2")]
        for n in (2, 4)
    ]
    add_video(results[0].folder)
    for result in results:
        log(result.folder, project="study")
    ids = [Link.read(result.folder).id for result in results]
    wandb_sync(results[3].folder / "wandb")
    differing = ["method", "agent.value", "env.longest"]

    link = publish(results, "Fast or slow?", differing, ["fast is better than slow"])
    assert link == f"{server.url}/ada/study/reports/Fast-or-slow--Vmlldzox"
    assert {id: len(run["history"]) for id, run in server.runs.items()} == dict.fromkeys(ids, 1)

    bars, sets = grid_with(server, "Bar Chart")
    assert sets == {"agent=constant method=slow": ids[:2], "agent=constant method=fast": ids[2:]}
    run = server.runs[ids[1]]
    bounds = [run["summary"][metric] for metric in bars["metrics"]]
    assert bounds == pytest.approx([0.4457, 2.5, 4.5543], abs=1e-4)  # By hand, from 1, 2, 3, 4.
    lines, sets = grid_with(server, "Run History Line Plot")
    assert list(sets.values()) == [ids[:2], ids[2:]]
    assert [run["history"][0][key] for key in (lines["xAxis"], lines["metrics"][1])] == [4, 2.5]
    assert grid_with(server, "Run Comparer")
    media, _ = grid_with(server, "Media Browser")
    assert media["mediaKeys"][0] in server.runs[ids[0]]["summary"]
    table = blocks(server, "markdown-block")[0]["content"]
    assert "| constant | slow | 1 | 4 | 4 | 2.5 [0.4, 4.6] |" in table

    server.requests.clear()
    publish(results, "Again", differing, [])
    wandb_sync(*(result.folder / "wandb" for result in results))
    assert "UpsertBucket" not in server.requests
    assert len(server.reports) == 2


def test_users_text_stays_text(server, tmp_path):
    text = "it's a=b | <img src=x> [link](y) *1*\n# or Config('z') > 0 \\"
    result = evaluated(tmp_path, method=text)
    publish([result], "t" * 200, ["method"], [text])

    _, sets = grid_with(server, "Bar Chart")
    assert sets == {f"agent=constant method={text}": list(server.runs)}
    assert [{"text": text}] in [block["children"] for block in blocks(server, "paragraph")]
    table = blocks(server, "markdown-block")[0]["content"]
    cells = [t for t in MarkdownIt().enable("table").parse(table) if t.type == "inline"]
    assert {child.type for cell in cells for child in cell.children} == {"text"}
    assert cells[5].children[0].content == text.replace("\n", " ")


def test_a_moved_folder_is_uploaded_whole(server, tmp_path):
    evaluated(tmp_path / "here", saved_agent(tmp_path))
    log(tmp_path / "here")
    moved = Result.load(shutil.move(tmp_path / "here", tmp_path / "there"))
    publish([moved], "Moved", [], [])
    assert "episodes.csv" in server.artifact_files("folder-")
    assert WEIGHTS in server.uploads


def test_a_checkpoint_that_changed_is_not_uploaded_under_the_old_hash(server, tmp_path, capsys):
    result = evaluated(tmp_path / "run", saved_agent(tmp_path))
    log(result.folder)
    saved_agent(tmp_path, b"trained further")
    publish([result], "Stale", [], [])
    assert "model" not in {artifact["type"] for artifact in server.artifacts}
    assert "changed checkpoint" in capsys.readouterr().err


def test_downloaded_runs_and_runs_of_other_projects_are_shown_where_they_are(server, tmp_path):
    log(evaluated(tmp_path / "theirs").folder, mode="online", project="theirs")
    ours = evaluated(tmp_path / "ours")
    log(ours.folder)
    (theirs,) = download("wandb://ada/theirs", tmp_path / "back")
    paper = dataclasses.replace(ours, folder=None)
    publish([ours, Result.load(theirs), paper], "Both", [], [])
    assert sorted(run["project"] for run in server.runs.values()) == ["hrleval", "theirs"]
    sets = blocks(server, "panel-grid")[0]["metadata"]["runSets"]
    assert [s.get("project", {}).get("name") for s in sets] == [None, "theirs"]


@pytest.mark.parametrize("still_set", [True, False])
def test_runs_synced_under_another_entity_are_found_there(server, tmp_path, monkeypatch, still_set):
    result = evaluated(tmp_path)
    log(tmp_path)
    with monkeypatch.context() as patch:
        patch.setenv("WANDB_ENTITY", "lab")
        wandb_sync("--entity", "lab", tmp_path / "wandb")
    if still_set:
        monkeypatch.setenv("WANDB_ENTITY", "lab")
    else:
        server.teams = ["other", "lab"]
    assert "/lab/hrleval/reports/" in publish([result], "Ours", [], [])
    assert [run["entity"] for run in server.runs.values()] == ["lab"]
    assert list(grid_with(server, "Bar Chart")[1].values()) == [list(server.runs)]


def test_runs_that_this_server_lacks_are_uploaded_again(server, tmp_path):
    results = [evaluated(tmp_path / value, Constant(value=value)) for value in "12"]
    for result in results:
        log(result.folder, mode="online", entity="elsewhere")
    del server.runs[Link.read(results[0].folder).id]
    publish(results, "Both", ["agent.value"], [])
    run_sets = blocks(server, "panel-grid")[0]["metadata"]["runSets"]
    shown = [id for run_set in run_sets for id in run_set["filters"]["filters"][0]["value"]]
    assert sorted(shown) == sorted(server.runs)
    new = server.runs[Link.read(results[0].folder).id]
    assert (new["entity"], new["displayName"]) == ("ada", "agent.value=1")
    assert new["summary"]["return_mean"] == 2.5


def test_a_missing_key_or_extra_is_named(server, tmp_path, monkeypatch):
    results = [evaluated(tmp_path)]
    monkeypatch.delenv("WANDB_API_KEY")
    with pytest.raises(UserError, match="wandb login"):
        publish(results, "No key", [], [])
    monkeypatch.setitem(sys.modules, "wandb_workspaces", None)
    with pytest.raises(ValueError, match="'wandb-reports' extra"):  # Before any job runs.
        ReportSettings(wandb=True)
    assert server.requests == []


def test_from_an_offline_sweep_to_a_report_and_back_on_the_command_line(server, cli):
    noise = "perturbation=action_noise perturbation.std=0,0.5"
    assert cli(f"{TOYS} {noise} episodes=4 hydra.run.dir=sweep -m")[0] == 0
    code, said, _ = cli("command=report runs=sweep report.wandb=true")
    assert code == 0
    assert f"{server.url}/ada/hrleval/reports/" in said
    lines, sets = grid_with(server, "Run History Line Plot")
    assert lines["xAxis"] == "setting/perturbation_std"
    assert [sorted(ids) for ids in sets.values()] == [sorted(server.runs)]
    assert cli("command=report runs=wandb://ada/hrleval")[0] == 0
    code, said, errors = cli(
        f"command=reproduce trust=true runs=wandb://ada/hrleval/{min(server.runs)}"
    )
    assert code == 0, said + errors
    assert "identical" in said


def test_the_report_has_the_verdicts_and_the_aggregate_figures_of_the_page(server, cli, tmp_path):
    runs = [
        run(level + seed + np.arange(3), env=env, method=method, train_seed=seed)
        for (method, level), env, seed in itertools.product({"a": 20, "b": 0}.items(), "XY", (0, 1))
    ]
    save(runs, tmp_path / "runs")
    assert cli("command=report runs=runs report.wandb=true report.names.a=Ours")[0] == 0

    page = html.unescape((tmp_path / "runs" / "report.html").read_text("utf-8"))
    claims = re.findall(r'class="claim">([^<]*)', page)
    texts = [block["children"][0]["text"] for block in blocks(server, "paragraph")]
    texts = list(filter(None, texts))
    assert [text.partition(":")[0] for text in texts[:3]] == claims
    assert claims[0] == "Ours is better than b across 2 tasks"
    assert texts[-1] == (tmp_path / "runs/report/protocol.txt").read_text("utf-8").strip()
    tables = [block["content"] for block in blocks(server, "markdown-block")]
    for name in ("across_tasks", "results"):
        assert (tmp_path / f"runs/report/tables/{name}.md").read_text("utf-8") in tables

    [(id, holder)] = [item for item in server.runs.items() if item[1]["jobType"] == "report"]
    shown = []
    for grid in (block["metadata"] for block in blocks(server, "panel-grid")):
        if grid["runSets"][0]["filters"]["filters"][0]["value"] == [id]:
            shown += grid["panelBankSectionConfig"]["panels"][0]["config"]["mediaKeys"]
    assert shown == ["figures/across_tasks", "figures/profiles", "figures/improvement"]
    for key in shown:
        assert server.files[f"{id}/{holder['summary'][key]['path']}"].startswith(b"\x89PNG")
