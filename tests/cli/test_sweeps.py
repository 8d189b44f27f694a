import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import stable_baselines3

from hrleval import checkpoints
from hrleval.commands import Launch
from hrleval.evaluation.settings import Evaluation
from hrleval.io.files import locked
from tests.toys import Constant, Countdown

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
TOYS = f"-cd {ROOT / 'tests/conf'} agent=random env=countdown logger=none episodes=6 -m"
STUDY = "checkpoints=runs/{method}/seed{train_seed}/ckpt_{train_step}.zip"
CARTPOLE = "env.id=CartPole-v1 episodes=4 logger=none hydra.sweep.dir=study"


def rows(folder):
    return {path.parent.name: path.read_text() for path in Path(folder).glob("*/episodes.csv")}


def written(folder):
    return {path: path.stat().st_mtime_ns for path in Path(folder).glob("*/episodes.csv")}


def configs(folder):
    return [json.loads(path.read_text())["config"] for path in Path(folder).glob("*/manifest.json")]


def save_model(path, seed):
    stable_baselines3.PPO("MlpPolicy", "CartPole-v1", seed=seed).save(path)


@pytest.mark.usefixtures("no_panels")
def test_failed_jobs_are_named_the_others_finish_and_the_report_is_made(cli):
    code, _, error = cli(f"{TOYS} metric=speed,return seed=1,2 hydra.sweep.dir=sweep")
    assert code == 1
    assert "metric=speed seed=1" in error
    assert "metric=speed seed=2" in error
    assert "2 of 4 jobs failed" in error
    assert len(rows("sweep")) == 2
    assert "metric=speed seed=2" in Path("sweep/report.html").read_text()


@pytest.mark.usefixtures("no_panels")
def test_resuming_matches_jobs_by_what_they_evaluate(cli):
    cli(f"{TOYS} seed=1,2 hydra.sweep.dir=sweep")
    before = written("sweep")
    assert "add resume=true" in cli(f"{TOYS} seed=3,2,1 hydra.sweep.dir=sweep")[2]
    assert cli(f"{TOYS} seed=3,2,1 num_envs=2 hydra.sweep.dir=sweep resume=true")[0] == 0
    assert len(written("sweep")) == 3
    assert written("sweep").items() >= before.items()


@pytest.mark.usefixtures("no_panels")
def test_a_requeued_command_resumes_by_itself(cli, monkeypatch):
    cli(f"{TOYS} hydra.sweep.dir=sweep")
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    assert cli(f"{TOYS} hydra.sweep.dir=sweep")[0] == 0


@pytest.mark.usefixtures("no_panels")
def test_a_sweep_is_not_resumed_as_a_single_run(cli):
    cli(f"{TOYS} hydra.run.dir=sweep")
    assert "add -m" in cli(f"{TOYS.removesuffix('-m')} hydra.run.dir=sweep resume=true")[2]


def test_two_sweeps_cannot_share_a_folder(cli):
    with locked(Path("sweep")):
        assert "another job" in cli(f"{TOYS} hydra.sweep.dir=sweep")[2]


@pytest.mark.usefixtures("no_panels")
def test_jobs_that_differ_only_in_batch_size_each_run(cli):
    assert cli(f"{TOYS} num_envs=1,4 hydra.sweep.dir=sweep")[0] == 0
    one, other = rows("sweep").values()
    assert one == other


def test_the_report_joins_shards(cli):
    def table(output):
        return output.partition("Report:")[0]

    whole = cli(f"{TOYS} hydra.sweep.dir=whole")[1]
    assert table(cli(f"{TOYS} shard=1/3,2/3,3/3 hydra.sweep.dir=shards")[1]) == table(whole)
    assert len(rows("shards")) == 3


def test_a_study_takes_in_new_files_and_never_mixes_in_a_changed_one(cli):
    first, second = "runs/a é,b=c/seed1/ckpt_10.zip", "runs/ppo/seed2/ckpt_20.zip"
    save_model(first, seed=1)
    assert cli(f"{STUDY} {CARTPOLE}")[0] == 0
    before = written("study")
    save_model(second, seed=2)
    assert cli(f"{STUDY} {CARTPOLE} resume=true")[0] == 0
    labels = {(c["method"], c["train_seed"], c["train_step"]) for c in configs("study")}
    assert labels == {("a é,b=c", 1, 10), ("ppo", 2, 20)}

    save_model(second, seed=3)
    code, output, _ = cli(f"{STUDY} {CARTPOLE} resume=true")
    assert (code, len(rows("study"))) == (0, 3)
    assert written("study").items() >= before.items()
    assert "2 runs" in Path("study/report.html").read_text(), output
    assert "its checkpoint was replaced" in cli("command=report runs=study")[1]
    assert "2 runs" in Path("study/report.html").read_text()


@pytest.mark.usefixtures("no_panels")
def test_the_random_baseline_is_spared_the_agents_settings(cli):
    save_model("model.zip", seed=0)
    assert cli(f"agent=sb3,random agent.checkpoint=model.zip {CARTPOLE} -m")[0] == 0
    assert sorted(name.split("-")[0] for name in rows("study")) == ["random", "sb3"]


@pytest.mark.usefixtures("no_panels")
def test_each_file_goes_to_the_agent_that_reads_it(cli):
    save_model("runs/theirs.zip", seed=0)
    shutil.copy(checkpoints.PRETRAINED / "hsd3-WalkerHurdles.safetensors", "runs/ours.pt")
    Path("runs/broken.zip").write_text("cut short")
    _, _, error = cli("checkpoints=runs episodes=1 max_steps=2 logger=none hydra.sweep.dir=study")
    assert [name.split("-")[0] for name in rows("study")] == ["hsd3"]
    assert "broken.zip" in error
    assert "theirs.zip: env.id must be set" in error.replace("'", "")


def test_jobs_on_one_machine_share_its_cores(monkeypatch):
    monkeypatch.setattr("hrleval.commands.available_cores", lambda: 16)
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    launch = Launch(Path(), True, [], {}, {}, number=5, neighbours=4)
    job = launch.with_its_share(Evaluation(agent=Constant(), env=Countdown()))
    assert (job.threads, job.device) == (4, "cuda:1")


@pytest.mark.parametrize("launcher", ["cores", "submitit_local"])
@pytest.mark.usefixtures("no_panels")
def test_rows_are_the_same_under_every_launcher(cli, launcher):
    line = "agent=random env.id=CartPole-v1 seed=1,2 episodes=5 logger=none -m"
    assert cli(f"{line} hydra.sweep.dir=basic")[0] == 0
    assert cli(f"{line} hydra.sweep.dir=other hydra/launcher={launcher}")[0] == 0
    assert rows("other") == rows("basic")
    assert len(rows("other")) == 2


@pytest.mark.usefixtures("no_panels")
def test_a_killed_sweep_resumes_to_the_rows_of_an_unbroken_one(cli):
    line = "agent=random env.id=CartPole-v1 seed=1,2 episodes=1500 num_envs=8 logger=none -m"
    command = [
        sys.executable,
        ROOT / "run.py",
        *line.split(),
        "hydra.sweep.dir=killed",
        "hydra/launcher=cores",
    ]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        while not any(text.count("\n") > 20 for text in rows("killed").values()):
            assert process.poll() is None
            time.sleep(0.01)
        workers = psutil.Process(process.pid).children(recursive=True)
        os.kill(process.pid, signal.SIGKILL)
    survivors = psutil.wait_procs(workers, timeout=20)[1]
    assert all(worker.status() == psutil.STATUS_ZOMBIE for worker in survivors)
    assert cli(f"{line} hydra.sweep.dir=killed resume=true")[0] == 0
    cli(f"{line} hydra.sweep.dir=whole")
    assert rows("killed") == rows("whole")


def test_a_shipped_checkpoint_can_be_given_by_its_name_alone(cli, tmp_path):
    line = "agent.checkpoint=sd-WalkerHurdles episodes=1 max_steps=2 logger=none hydra.run.dir=run"
    assert cli(line)[0] == 0
    played = json.loads((tmp_path / "run/manifest.json").read_text())["files"]["checkpoint"]
    assert played["path"] == str(checkpoints.shipped("sd", "WalkerHurdles"))
