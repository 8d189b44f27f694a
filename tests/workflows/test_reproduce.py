import dataclasses
import json
import shutil

import numpy as np
import pandas as pd
import pytest

import hrleval
from hrleval import checkpoints
from hrleval.evaluation.summary import Labels
from hrleval.workflows.reproduce import _as_recorded_now, compare_rows

SHIPPED = checkpoints.PRETRAINED / "hsd3-WalkerHurdles.safetensors"
QUICK = "episodes=3 max_steps=15 logger=none agent.deterministic=false perturbation=obs_noise"


@pytest.fixture
def project(cli, tmp_path):
    """A project folder with a checkpoint, and a run of it."""
    (tmp_path / "project/models").mkdir(parents=True)
    shutil.copy(SHIPPED, tmp_path / "project/models/mine.safetensors")
    cli(f"{QUICK} agent.checkpoint=project/models/mine.safetensors hydra.run.dir=project/run")
    return tmp_path / "project"


def edit_manifest(folder, change):
    manifest = json.loads((folder / "manifest.json").read_text())
    change(manifest)
    (folder / "manifest.json").write_text(json.dumps(manifest))


def swap(path):
    path.write_bytes(path.read_bytes()[:-4] + bytes(4))


def test_a_sweep_is_identical_and_is_left_as_it_was(cli, tmp_path):
    cli(f"{QUICK} agent=hsd3,random -m hydra.run.dir=sweep")
    before = sorted(tmp_path.rglob("*"))
    code, output, _ = cli("command=reproduce runs=sweep -m")
    assert (code, output) == (0, "Verdict: identical (runs: 2 identical)\n")
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.parametrize(
    ("source", "run"), [("project", "elsewhere/run"), ("project/run", "elsewhere")]
)
def test_a_moved_run_or_project_reproduces(cli, project, tmp_path, source, run):
    shutil.move(tmp_path / source, tmp_path / "elsewhere")
    assert cli(f"command=reproduce runs={run}")[0] == 0


def test_a_swapped_checkpoint_is_different_and_named(cli, project):
    swap(project / "models/mine.safetensors")
    code, output, _ = cli("command=reproduce runs=project")
    assert code == 1
    assert "Verdict: different" in output
    assert "mine.safetensors' is not the file that was evaluated" in output


def test_a_lost_checkpoint_can_be_given_and_is_checked(cli, project, tmp_path):
    (project / "models/mine.safetensors").rename(tmp_path / "found.safetensors")
    code, output, _ = cli("command=reproduce runs=project")
    assert code == 1
    assert "Verdict: cannot tell" in output
    assert cli("command=reproduce runs=project agent.checkpoint=found.safetensors")[0] == 0
    swap(tmp_path / "found.safetensors")
    assert (
        "different" in cli("command=reproduce runs=project agent.checkpoint=found.safetensors")[1]
    )


@pytest.fixture
def package(tmp_path, monkeypatch):
    """A folder of shipped checkpoints that a test may change, as a later release would."""
    folder = tmp_path / "site/hrleval/pretrained"
    folder.mkdir(parents=True)
    shutil.copy(SHIPPED, folder)
    monkeypatch.setattr("hrleval.checkpoints.PRETRAINED", folder)
    monkeypatch.setattr("hrleval.workflows.reproduce.PRETRAINED", folder)
    return folder


def test_a_replaced_shipped_checkpoint_can_be_given_or_put_beside_the_run(cli, package, tmp_path):
    cli(f"{QUICK} hydra.run.dir=run")
    swap(package / SHIPPED.name)
    assert cli("command=reproduce runs=run")[0] == 1
    assert cli(f"command=reproduce runs=run agent.checkpoint={SHIPPED}")[0] == 0
    shutil.copy(SHIPPED, tmp_path / "run")
    assert cli("command=reproduce runs=run")[0] == 0


@pytest.mark.parametrize("given", ["", f"agent.skill={SHIPPED.stem}"])
def test_a_shipped_checkpoint_is_found_under_its_new_name(cli, package, given):
    assert cli(f"{QUICK} {given} hydra.run.dir=run")[0] == 0
    shutil.copy(SHIPPED, package / "renamed.safetensors")
    swap(package / SHIPPED.name)
    assert cli("command=reproduce runs=run")[:2] == (
        0,
        "run: identical\nVerdict: identical (runs: 1 identical)\n",
    )


def test_an_unfinished_run_or_an_edited_summary_is_not_vouched_for(cli, project):
    summary = json.loads((project / "run/summary.json").read_text())
    (project / "run/summary.json").write_text(json.dumps(summary | {"return_mean": 99}))
    assert "not the summary of" in cli("command=reproduce runs=project")[1]
    pd.read_csv(project / "run/episodes.csv").head(2).to_csv(
        project / "run/episodes.csv", index=False
    )
    code, output, _ = cli("command=reproduce runs=project")
    assert code == 1
    assert "2 of its 3 episodes" in output


def test_the_first_differing_episode_and_the_changed_package_are_named(cli, project):
    rows = pd.read_csv(project / "run/episodes.csv")
    rows.loc[1:, "return"] += 5
    rows.to_csv(project / "run/episodes.csv", index=False)
    edit_manifest(project / "run", lambda manifest: manifest["versions"].update(torch="1.0"))
    code, output, _ = cli("command=reproduce runs=project")
    assert code == 1
    assert "episode 1 is the first to differ: return" in output
    assert "torch was 1.0" in output
    assert cli("command=reproduce runs=project/run episode=0")[0] == 0


@pytest.mark.parametrize(
    "part",
    [
        {"agent": {"_target_": "planted.Agent"}},
        {
            "agent": {
                "_target_": "hrleval.agents.external.External",
                "policy": {"_target_": "planted.f"},
            }
        },
        {"env": {"_target_": "hrleval.envs.external.Gym", "id": "planted:Env-v0"}},
        {"env": {"_target_": "hrleval.envs.external.Gym", "make": "planted:make"}},
    ],
)
def test_a_strangers_manifest_runs_no_code(cli, project, tmp_path, part):
    (tmp_path / "planted.py").write_text("open('marker', 'w')")
    edit_manifest(project / "run", lambda manifest: manifest["config"].update(part, trust=True))
    code, output, _ = cli("command=reproduce runs=project")
    assert code == 1
    assert "add trust=true" in output
    assert not (tmp_path / "marker").exists()


@pytest.mark.parametrize(
    ("n", "shift", "spread", "verdict"),
    [
        (100, 0, 0, "identical"),
        (100, 0, 10, "equivalent"),
        (100, 20, 10, "different"),
        (100, 5, 10, "cannot tell"),
        (12, 0, 30, "cannot tell"),
        (3, 0, 0.01, "cannot tell"),
    ],
)
def test_verdicts_follow_the_paired_interval_and_the_margin(n, shift, spread, verdict):
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"episode": range(n), "seed": range(n), "outcome": "truncated"})
    recorded = rows.assign(**{"return": random.normal(100, 10, n)})
    again = rows.assign(**{"return": recorded["return"] + random.normal(shift, spread, n)})
    assert compare_rows(recorded, again, "return", margin=0.05).verdict == verdict


def test_episodes_of_a_few_tasks_are_not_taken_for_many_independent_ones():
    rows = pd.DataFrame({"episode": range(300), "seed": range(300), "outcome": "truncated"})
    recorded = rows.assign(task=[0, 1, 2] * 100, **{"return": 100.0})
    again = recorded.assign(**{"return": [90.0, 100.0, 110.0] * 100})
    assert compare_rows(recorded, again, "return", 0.05).verdict == "equivalent"
    assert compare_rows(recorded, again, "return", 0.05, Labels(["task"])).verdict == "cannot tell"


def test_a_shipped_checkpoint_that_has_changed_is_named_with_the_way_out(cli, tmp_path):
    cli(f"{QUICK} hydra.run.dir=run")

    def as_of_an_older_release(manifest):
        manifest["files"]["checkpoint"]["sha256"] = "0" * 64
        manifest["versions"]["hrleval"] = "0.0.9"

    edit_manifest(tmp_path / "run", as_of_an_older_release)
    code, output, _ = cli("command=reproduce runs=run")
    assert code == 1
    assert f"shipped checkpoint has changed. Take hrleval/pretrained/{SHIPPED.name} from" in output
    assert "hrleval 0.0.9, which made the run" in output


def test_the_empty_sums_of_format_1_are_zeros(cli, tmp_path):
    hrleval.evaluate("random", "CartPole-v1", episodes=2, folder="run")
    recorded = hrleval.Result.load("run")
    rows = recorded.episodes.assign(bonus=[np.nan, 2])
    config = recorded.manifest.config | {"metrics": {"bonus": "sum"}}
    for version, filled in [(1, True), (2, False)]:
        manifest = dataclasses.replace(recorded.manifest, format=version, config=config)
        old = dataclasses.replace(recorded, episodes=rows, manifest=manifest)
        assert (_as_recorded_now(old)["bonus"].tolist() == [0, 2]) is filled
