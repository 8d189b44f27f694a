import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

from hrleval.evaluation import runner
from tests.samples import sb3_zip

TOYS = f"--config-dir {Path(__file__).parents[1] / 'conf'} env=lottery agent=constant logger=none"
GATE = f"{TOYS} report.baseline=0 report.fail_if=worse episodes=500 -m"
FAILED = 3

pytestmark = pytest.mark.usefixtures("no_panels")


def rows_in(folder):
    return [pd.read_csv(path) for path in sorted(Path(folder).glob("*/episodes.csv"))]


def test_checkpoints_are_named_by_their_files(cli):
    for seed, name in enumerate(["old.zip", "new.zip"]):
        sb3_zip(name, "Hopper-v5", seed)
    line = "agent.checkpoint=old.zip,new.zip env.id=Hopper-v5 logger=none hydra.sweep.dir=s -m"
    assert cli(f"{line} report.baseline=new report.fail_if=worse")[0] == FAILED
    assert "| **failed** | `old.zip` |" in Path("s/gate.md").read_text()
    assert cli("command=report runs=s report.baseline=old.zip report.fail_if=worse")[0] == 0


def test_an_unchanged_checkpoint_passes_the_strictest_gate_and_resumes_in_its_folders(cli):
    sb3_zip("old.zip", "CartPole-v1")
    shutil.copy("old.zip", "new.zip")
    line = "agent.checkpoint=old.zip,new.zip env.id=CartPole-v1 logger=none hydra.sweep.dir=s -m"
    assert cli(f"{line} report.baseline=old report.fail_if=not_as_good")[0] == 0
    assert [len(rows) for rows in rows_in("s")] == [20, 20]
    assert cli(f"{line} resume=true")[0] == 0
    assert [len(rows) for rows in rows_in("s")] == [50, 50]


@pytest.mark.parametrize(("value", "code", "word"), [(-2, FAILED, "failed"), (2, 0, "passed")])
def test_a_clear_difference_stops_early_and_a_later_report_agrees(cli, value, code, word):
    assert cli(f"{GATE} agent.value=0,{value} hydra.sweep.dir=s")[::2] == (code, "")
    [n] = {len(rows) for rows in rows_in("s")}
    assert n < 100
    summary = Path("s/gate.md").read_text()
    assert summary.startswith(f"### The gate {word}")
    assert f"after {n} of at most 500 episodes" in summary

    again = cli("command=report runs=s report.baseline=0 report.fail_if=worse")
    assert again[::2] == (code, "")
    assert Path("s/gate.md").read_text() == summary
    assert f"a gate stopped the run after {n} of 500" in cli("command=report runs=s")[1]
    assert cli("command=reproduce runs=s trust=true")[0] == 0


def test_a_stopped_sweep_does_not_answer_another_gate_and_can_be_played_on(cli):
    line = f"{TOYS} agent.value=0,-10 episodes=100 hydra.sweep.dir=s -m"
    assert cli(f"{line} report.baseline=0 report.fail_if=worse")[0] == FAILED
    first = rows_in("s")
    other = "report.baseline=0 report.fail_if=worse report.margin=10"
    code, _, error = cli(f"command=report runs=s {other}")
    assert (code, "resume=true" in error) == (1, True)
    assert cli(f"{line} resume=true")[0] == 0
    for part, whole in zip(first, rows_in("s"), strict=True):
        assert len(part) < len(whole) == 100
        assert part.equals(whole.head(len(part)))
    assert not any("ceiling" in path.read_text() for path in Path("s").glob("*/summary.json"))


def test_the_stopping_point_is_the_same_after_an_interruption_and_at_any_batch_size(
    cli, monkeypatch
):
    line = f"{GATE} agent.value=0,-0.7"
    assert cli(f"{line} hydra.sweep.dir=whole")[0] == FAILED
    play, calls = runner.play, iter(range(100))

    def interrupted(job, progress):
        if next(calls) == 3:
            raise KeyboardInterrupt
        return play(job, progress)

    monkeypatch.setattr(runner, "play", interrupted)
    assert cli(f"{line} hydra.sweep.dir=parts num_envs=3")[0] == 130
    assert cli(f"{line} hydra.sweep.dir=parts resume=true")[0] == FAILED
    for whole, parts in zip(rows_in("whole"), rows_in("parts"), strict=True):
        assert whole.equals(parts)


def test_a_stored_run_is_the_baseline_only_for_the_same_test(cli):
    assert cli(f"{TOYS} agent.value=0 episodes=60 hydra.run.dir=main")[0] == 0
    before = {path: path.read_bytes() for path in Path("main").iterdir()}
    line = f"{TOYS} agent.value=-20 report.baseline=main report.fail_if=worse"
    assert cli(f"{line} hydra.run.dir=new")[0] == FAILED
    assert json.loads(Path("new/summary.json").read_text())["episodes"] < 50
    assert cli("command=report runs=new report.baseline=main report.fail_if=worse")[0] == FAILED
    for change, cause in [("seed=1", "same episodes"), ("max_steps=9", "max_steps=9")]:
        code, _, error = cli(f"{line} {change}")
        assert (code, cause in error) == (1, True)
    assert "stopped early" in cli(f"{line} report.baseline=new")[2]
    assert before == {path: path.read_bytes() for path in Path("main").iterdir()}


def test_floors_alone_are_a_gate_and_each_job_is_logged_once(cli, monkeypatch):
    logged = []
    monkeypatch.setattr("hrleval.commands.evaluate.log_saved_run", lambda _, f: logged.append(f))
    line = f"{TOYS} report.require.success=0.9 episodes=500"
    assert cli(f"{line} agent.value=0 hydra.run.dir=good")[0] == 0
    assert 20 < len(pd.read_csv("good/episodes.csv")) < 100
    assert cli(f"{line} agent.value=-5 report.stop_early=false hydra.run.dir=bad")[0] == FAILED
    assert len(pd.read_csv("bad/episodes.csv")) == 500
    assert [folder.name for folder in logged] == ["good", "bad"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("agent.value=0,5 env.failing_action=5", "ended in an error"),
        ("agent.value=0,5,word", "agent.value=word failed"),
        ("agent.value=0", "unknown report.baseline"),
    ],
)
def test_errors_exit_with_1_and_say_so_in_the_summary(cli, change, cause):
    assert cli(f"{GATE} {change} hydra.sweep.dir=s")[0] == 1
    assert cause in Path("s/gate.md").read_text()


def test_a_damaged_run_keeps_a_report_from_passing(cli):
    cli(f"{TOYS} agent.value=0,5,6 episodes=10 hydra.sweep.dir=s -m")
    line = "command=report runs=s report.require.return=90"
    assert cli(line)[0] == 0
    next(Path("s").glob("*/manifest.json")).write_text("{")
    assert cli(line)[0] == 1


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("report.fail_if=worse", "add report.baseline"),
        ("report.margin=1", "add report.fail_if"),
        ("report.require=0.9", "report.require.success=0.9"),
        ("report.require.return=1 precision=1", "leave out precision"),
        ("report.require.return=1,1000 -m", "a sweep has one gate"),
        ("report.baseline=0 report.fail_if=null,worse -m", "a sweep has one gate"),
    ],
)
def test_a_gate_that_cannot_work_is_refused_before_it_plays(cli, line, cause):
    code, _, error = cli(f"{TOYS} {line}")
    assert (code, cause in error) == (1, True)
    assert not any(Path().rglob("episodes.csv"))
