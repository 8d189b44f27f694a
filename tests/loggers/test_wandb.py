import dataclasses
import os
import shlex
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from hrleval.errors import UserError
from hrleval.evaluation.manifest import Manifest, describe_files
from hrleval.loggers import layout
from hrleval.loggers.wandb import Wandb, client
from tests.loggers.runs import (
    TOYS,
    WEIGHTS,
    add_video,
    episode_table,
    evaluated,
    log,
    saved_agent,
    training,
    wandb_sync,
)
from tests.toys import Countdown
from tests.wandb_server import KEY
from tests.wandb_server import server as server


def test_an_offline_sweep_is_silent_and_syncs_as_one_run_per_job(server, cli, tmp_path):
    os.environ["WANDB_ERROR_REPORTING"] = "true"  # The fixture restores it.
    code, _, errors = cli(f"{TOYS} agent.value=0.5,1,2 episode_seeds=[0,1,2,3] hydra.run.dir=s -m")
    assert code == 0
    assert "wandb:" not in errors
    assert server.requests == []
    assert os.environ["WANDB_ERROR_REPORTING"] == "false"
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert not [path for path in files if KEY.encode() in path.read_bytes()]

    wandb_sync(*tmp_path.glob("s/*/wandb"))
    configs = server.configs()
    returns = {
        configs[id]["agent_value"]: r["summary"]["return_mean"] for id, r in server.runs.items()
    }
    assert returns == {"0.5": 1.25, "1": 2.5, "2": 5.0}
    assert {(run["displayName"], run["groupName"]) for run in server.runs.values()} == {
        (f"agent.value={value}", f"s agent.value={value}") for value in returns
    }
    assert {config["sweep"] for config in configs.values()} == {"s"}
    assert {(c["agent"], c["env"], c["env_longest"]) for c in configs.values()} == {
        ("constant", "Countdown", 7)
    }
    assert [a["state"] for a in server.artifacts if a["type"] == "run"] == ["COMMITTED"] * 3


def test_a_run_has_the_summary_the_episodes_the_videos_and_the_folder(server, tmp_path):
    big = 7 * 2**60 + 3
    result = evaluated(tmp_path, env=Countdown(failing_seeds=(5,)), episode_seeds=[0, 1, 2, big, 5])
    add_video(tmp_path)
    (tmp_path / "notes.txt").write_text("not the run's")
    log(tmp_path, mode="online", entity="lab", project="walk", tags=["a b"])

    (run,) = server.runs.values()
    assert (run["entity"], run["project"], run["tags"]) == ("lab", "walk", ["a b"])
    assert run["exitcode"] == 0
    summary = run["summary"]
    assert (summary["return_mean"], summary["errors"]) == (2.5, 1)
    assert [summary["return_ci_low"], summary["return_ci_high"]] == result.summary["return_ci"]
    assert run["history"][0]["setting/env_longest"] == 7
    table = episode_table(server, run)
    assert table["seed"] == ["0", "1", "2", str(big), "5"]
    assert table["return"][:4] == [1, 2, 3, 4]
    assert table["error"] == [None] * 4 + ["the simulator broke, after 3 attempts"]
    video = summary["videos"]["videos"][0]["path"]
    assert server.files[f"{run['name']}/{video}"] == b"moving pictures"
    stored = server.artifact_files("folder-")
    assert set(stored) == {"manifest.json", "summary.json", "episodes.csv", "videos/episode_2.mp4"}
    assert all(server.files[stored[name]] == (tmp_path / name).read_bytes() for name in stored)


@pytest.mark.parametrize("mode", ["offline", "online"])
def test_a_checkpoint_is_uploaded_once_and_never_copied(server, tmp_path, mode):
    for job in "ab":
        evaluated(tmp_path / job, saved_agent(tmp_path / f"agent_{job}"))
        log(tmp_path / job, mode=mode)
    if mode == "offline":
        wandb_sync("-n", "1", tmp_path / "a/wandb", tmp_path / "b/wandb")
    assert server.uploads.count(WEIGHTS) == 1
    copies = [p for p in tmp_path.rglob("*") if p.is_file() and WEIGHTS in p.read_bytes()]
    assert sorted(p.parents[1].name for p in copies) == ["agent_a", "agent_b"]


def test_checkpoints_can_be_kept_back(server, tmp_path):
    evaluated(tmp_path / "run", saved_agent(tmp_path))
    log(tmp_path / "run", mode="online", checkpoints=False)
    assert len(server.runs) == 1
    assert WEIGHTS not in server.uploads


def test_resuming_gives_no_second_run(server, tmp_path):
    folder = evaluated(tmp_path / "run").folder
    log(folder)
    first = layout.offline_logs(folder)
    evaluated(folder, resume=True)
    log(folder)
    assert layout.offline_logs(folder) == first

    add_video(folder)
    log(folder, project="other")
    assert [log.name for log in layout.offline_logs(folder)] == [first[0].name]

    log(folder, mode="online", project="other")
    server.requests.clear()
    log(folder, mode="online")
    log(folder)
    wandb_sync(folder / "wandb")
    assert "UpsertBucket" not in server.requests
    assert [run["project"] for run in server.runs.values()] == ["other"]


def test_a_training_has_curves_against_steps_and_its_checkpoint(server, tmp_path):
    folder = training(tmp_path / "run")
    with Wandb(mode="online").open(folder) as logger:
        logger.log({"train/return": 1.5}, 100)
        logger.log({"train/return": 4.0}, 200)
        (folder / "last.safetensors").write_bytes(WEIGHTS)
        files = describe_files({"checkpoint": folder / "last.safetensors"})
        dataclasses.replace(Manifest.read(folder), files=files).write(folder)
    (run,) = server.runs.values()
    assert run["jobType"] == "train"
    assert [(r["env_steps"], r["train/return"]) for r in run["history"]] == [(100, 1.5), (200, 4)]
    metrics = server.configs()[run["name"]]["_wandb"]["m"]  # 1: name, 2: pattern, 5: x axis.
    every_curve = next(metric for metric in metrics if metric.get("2") == "*")
    assert metrics[every_curve["5"] - 1]["1"] == "env_steps"
    assert server.uploads.count(WEIGHTS) == 1


def test_a_run_is_closed_as_failed_after_an_error(server, tmp_path):
    with pytest.raises(ValueError, match=r"^diverged"):  # noqa: SIM117
        with Wandb(mode="online").open(training(tmp_path / "a")):
            raise ValueError("diverged")
    log(evaluated(tmp_path / "b").folder, mode="online")
    assert [run["exitcode"] for run in server.runs.values()] == [1, 0]


def test_no_key_in_a_terminal_is_an_error_with_a_way_to_sync(server, tmp_path):
    keyless = {name: value for name, value in os.environ.items() if name != "WANDB_API_KEY"}
    run_py = Path(__file__).parents[2] / "run.py"
    line = f"{TOYS} episodes=3 logger.mode=online hydra.run.dir=run"
    screen, terminal = os.openpty()
    job = subprocess.run(
        [sys.executable, run_py, *line.split()],
        stdin=terminal,
        stderr=terminal,
        cwd=tmp_path,
        env=keyless,
        timeout=60,
    )
    said = os.read(screen, 65536).decode()
    os.close(screen), os.close(terminal)
    assert job.returncode == 1
    assert "no W&B key" in said
    assert "results are safe" in said
    assert server.requests == []

    advice = shlex.split(said.partition("upload them with: ")[2])
    assert advice[:2] == ["wandb", "sync"]
    wandb_sync(tmp_path / advice[2])
    assert [run["summary"]["episodes"] for run in server.runs.values()] == [3]


def test_a_server_that_never_answers_is_waited_for_once(server, tmp_path, monkeypatch):
    monkeypatch.setattr(client, "ANSWER_SECONDS", 1)
    monkeypatch.setattr(client, "PATIENCE_SECONDS", 2)
    attempts, log_in = [], client._log_in
    monkeypatch.setattr(client, "_log_in", lambda host: attempts.append(job) or log_in(host))
    with socket.create_server(("127.0.0.1", 0)) as mute:
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{mute.getsockname()[1]}")
        for job in "ab":
            with pytest.raises(UserError, match="results are safe"):
                log(evaluated(tmp_path / job).folder, mode="online")
            assert len(layout.offline_logs(tmp_path / job)) == 1
    assert attempts.count("b") == 1


def test_a_rate_limit_is_waited_out(server, tmp_path, monkeypatch):
    monkeypatch.setattr(client, "ANSWER_SECONDS", 1)
    server.rate_limited = 2
    log(evaluated(tmp_path).folder, mode="online")
    assert [run["summary"]["return_mean"] for run in server.runs.values()] == [2.5]


def test_a_failure_is_not_held_against_later_jobs(server, tmp_path, monkeypatch):
    monkeypatch.setattr(client, "ANSWER_SECONDS", 1)
    monkeypatch.setattr(client, "PATIENCE_SECONDS", 0)
    server.rate_limited = 1000
    with pytest.raises(UserError, match="results are safe"):
        log(evaluated(tmp_path / "a").folder, mode="online")
    monkeypatch.setattr(client, "ANSWER_SECONDS", 20)
    monkeypatch.setattr(client, "PATIENCE_SECONDS", 20)
    server.rate_limited = 0
    log(evaluated(tmp_path / "b").folder, mode="online")
    assert list(server.runs) == [layout.Link.read(tmp_path / "b").id]


def test_runs_share_a_group_only_if_they_differ_in_seeds_alone():
    def names(labels=None, **swept):
        swept = {key.replace("_dot_", "."): value for key, value in swept.items()}
        return layout.sweep_names("s", swept, labels or {})

    assert names(std="0.1", train_seed="2") == ("std=0.1 train_seed=2", "s std=0.1")
    assert names({"name": "tuned"}, seed="1") == ("tuned seed=1", "s")
    assert names(agent_dot_checkpoint="'a.zip'")[1] == "s agent.checkpoint=a.zip"
    assert names({"method": "ppo"}, agent_dot_checkpoint="'a.zip'")[1] == "s method=ppo"
    long = [names(path="x" * 99 + middle + "y" * 99)[0] for middle in "ab"]
    assert long[0] != long[1]
    assert len(long[0]) <= 128


def test_nothing_of_the_command_line_or_the_machine_is_sent(server, cli, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["run.py", "labels.api_key=FAKEKEY0123456789abc"])
    assert cli(f"{TOYS} episodes=2 logger.mode=online hydra.run.dir=run {sys.argv[1]}")[0] == 0
    assert not [path for path in server.files if "metadata" in path or "requirements" in path]
    assert "FAKEKEY" not in repr([server.runs, server.uploads])


def test_only_the_public_client_is_imported():
    sources = Path(layout.__file__).parent.rglob("*.py")
    assert not [path for path in sources if "wandb.sdk" in path.read_text()]


@pytest.mark.parametrize(
    ("operation", "status"),
    [("Viewer", 401), ("UpsertBucket", 403), ("UpsertBucket", 503), ("CreateArtifact", 403)],
)
def test_a_refusal_leaves_the_run_offline(server, tmp_path, monkeypatch, operation, status):
    monkeypatch.setattr(client, "PATIENCE_SECONDS", 2)
    server.refusals[operation] = status
    with pytest.raises(UserError, match="results are safe"):
        log(evaluated(tmp_path).folder, mode="online")
    assert len(layout.offline_logs(tmp_path)) == 1
    assert not layout.Link.read(tmp_path).online


def test_a_training_without_a_key_is_refused_before_it_starts(server, tmp_path, monkeypatch):
    monkeypatch.delenv("WANDB_API_KEY")
    opened = Wandb(mode="online").open(training(tmp_path / "run"))
    with pytest.raises(UserError, match=r"logger\.mode=offline"), opened:
        pytest.fail("the training started")


def test_a_failed_upload_does_not_fail_a_finished_training(server, tmp_path, capsys):
    with Wandb(mode="online").open(training(tmp_path / "run")) as logger:
        logger.log({"train/return": 1.5}, 100)
        server.refusals["CreateArtifact"] = 403
    server.refusals.clear()
    wandb_sync(*shlex.split(capsys.readouterr().err.partition("with: wandb sync")[2]))
    assert "manifest.json" in server.artifact_files("folder-")
    (run,) = server.runs.values()
    assert [row["train/return"] for row in run["history"]] == [1.5]
    assert run["summary"]["train/return"] == 1.5


def test_a_bad_project_name_is_refused_before_any_episode(cli, tmp_path):
    code, _, errors = cli(f"{TOYS} logger.project=lab/walk hydra.run.dir=run")
    assert code == 1
    assert "project" in errors
    assert not (tmp_path / "run/episodes.csv").exists()
