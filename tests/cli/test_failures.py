"""Users' code that exits or quotes a key, and what swept experiment files ask of Hydra."""

import json
import signal
import sys
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest

from hrleval.settings import settings
from tests.toys import Constant

CONF = Path(__file__).parents[1] / "conf"
TOYS = f"-cd {CONF} agent=constant env=countdown logger=none episodes=3"
KEY = "FAKEKEY0123456789abc"


@settings
class Quitter(Constant):
    """Fails as it is built, in the way that `how` names."""

    how: str = "never"
    api_key: str | None = None

    def build(self, context):
        if self.how == "exit":
            sys.exit(0)
        if self.how == "requeue":
            with suppress(SystemExit):  # As around a simulator's step.
                signal.raise_signal(signal.SIGUSR2)
        if self.how == "stop":
            raise GeneratorExit
        if self.how == "quote":
            raise RuntimeError(f"401 for {self.api_key}")
        return super().build(context)


QUITTER = f"{TOYS} agent._target_={__name__}.Quitter"


def configs(folder):
    return [json.loads(path.read_text())["config"] for path in Path(folder).glob("*/manifest.json")]


def test_a_job_that_exits_fails_and_the_sweep_goes_on(cli):
    line = f"{QUITTER} logger=wandb seed=1,2 agent.how=never,exit,stop"  # W&B wraps `sys.exit`.
    code, _, error = cli(f"{line.replace('logger=none', '')} hydra.sweep.dir=sweep -m")
    assert code == 1
    assert "seed=2 agent.how=exit: " in error
    assert "test_failures.py' called sys.exit(0)" in error
    assert "4 of 6 jobs failed" in error
    assert [config["agent"]["how"] for config in configs("sweep")] == ["never"] * 2


@pytest.mark.parametrize("more", ["", "seed=1,2 -m"])
def test_a_module_that_exits_as_it_is_imported_is_an_error(cli, more):
    Path("a_script.py").write_text("import sys\nsys.exit(0)\n")
    code, _, error = cli(f"{TOYS} agent._target_=a_script.Agent {more}")
    assert code == 1
    assert "a_script.py' called sys.exit(0) at line 2" in error


def test_submitit_may_still_end_a_job_that_it_requeues(cli, monkeypatch):
    from submitit.core.job_environment import SignalHandler

    monkeypatch.setattr("hrleval.cli.app.describe_failure", lambda error: f"exit {error.code}")
    handler = SignalHandler(SimpleNamespace(global_rank=0), None, SimpleNamespace(function=None))
    usual = signal.signal(signal.SIGUSR2, handler.checkpoint_and_exit)
    try:
        _, _, error = cli(f"{QUITTER} agent.how=requeue")
    finally:
        signal.signal(signal.SIGUSR2, usual)
    assert error.endswith("error: exit -1\n")  # It passed through the job, and out of its launcher.


@pytest.mark.parametrize(
    "more", ["agent.how=quote", "agent.how=quote,never -m", "--cfg job", "agent.how=( -m"]
)
@pytest.mark.parametrize("key", [KEY, "Zq47"])
def test_no_key_is_printed_or_saved(cli, tmp_path, key, more):
    _, output, error = cli(f"{QUITTER} agent.api_key={key} {more}")
    assert output + error
    assert key not in output + error
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert not [path for path in files if key.encode() in path.read_bytes()]


def experiments(**texts):
    Path("mine/experiment").mkdir(parents=True)
    for name, text in texts.items():
        Path(f"mine/experiment/{name}.yaml").write_text(f"# @package _global_\n{text}")
    line = "-cd mine agent=random env=gym env.id=CartPole-v1 logger=none"
    return f"{line} experiment={','.join(texts)}"


def test_each_swept_experiment_keeps_its_own_sweep_and_seeds(cli):
    line = experiments(a="hydra: {sweeper: {params: {seed: '1,2'}}}", b="episode_seeds: [7, 8, 9]")
    assert cli(f"{line} episodes=2 hydra.sweep.dir=sweep -m")[0] == 0
    played = sorted((config["seed"], config["episode_seeds"]) for config in configs("sweep"))
    assert played == [(0, [7, 8]), (1, None), (2, None)]


@pytest.mark.parametrize("names", ["a", "ab"])
def test_the_launcher_of_experiment_files_is_used(cli, monkeypatch, names):
    from hydra_plugins.hydra_joblib_launcher.joblib_launcher import JoblibLauncher

    launched = []
    monkeypatch.setattr(JoblibLauncher, "launch", lambda _, jobs, **__: launched.extend(jobs) or [])
    text = "defaults: [override /hydra/launcher: cores]\nseed: "
    line = experiments(**{name: f"{text}{seed}" for seed, name in enumerate(names)})
    cli(f"{line} hydra.launcher.n_jobs=1")
    assert len(launched) == len(names)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("defaults: [override /hydra/launcher: cores]", "differ in their launcher"),
        ("defaults: [override /command: stress]", "differ in their command"),
        ("hydra: {run: {dir: there}}", "differ in their folder"),
        ("hydra: {sweeper: {_target_: their.Sweeper}}", "takes no other sweeper"),
        ("hydra: {sweeper: {params: {hydra.job.name: 'a,b'}}}", "cannot set hydra.job.name"),
    ],
)
def test_what_one_sweep_cannot_do_for_its_experiments_is_refused(cli, text, message):
    code, _, error = cli(f"{experiments(a='seed: 1', b=text)} -m")
    assert (code, error.count("\n")) == (1, 1)
    assert message in error


def test_a_typed_folder_beats_an_experiments(cli):
    line = experiments(a="hydra: {sweep: {dir: theirs}}")
    assert cli(f"{line} episodes=2 hydra.run.dir=ours")[0] == 0
    assert Path("ours/episodes.csv").exists()
