"""Folders that hrleval 0.1.0 stored for every kind of part, which must go on working.

`project.tar.gz` holds them, with the files that they read, and `commands.json` has the command that
made each. Do not make them again: users have such folders. Rows are compared to a tolerance, since
the last bits belong to the machine that played them. `replaced/` has the checkpoints that 0.1.0
shipped and later releases do not, for the upgrade steps in the changelog.
"""

import json
import pkgutil
import shutil
import sys
import tarfile
from importlib import metadata
from pathlib import Path

import gymnasium
import pandas as pd
import pytest

from hrleval import checkpoints
from hrleval.agents.random import Random
from hrleval.commands.stress import Stress
from hrleval.envs.external import Gym
from hrleval.evaluation import format_1, identity
from hrleval.evaluation.manifest import Manifest
from hrleval.evaluation.settings import Evaluation
from hrleval.settings import defaults_of, nested_settings
from hrleval.workflows import reproduce

FIXTURES = Path(__file__).parent / "fixtures/format_1_parts"
COMMANDS = json.loads((FIXTURES / "commands.json").read_text())
DEFAULTS = json.loads((FIXTURES / "defaults.json").read_text())
EVALUATIONS = [name for name, line in COMMANDS.items() if not line.startswith("command=")]
EXTRAS = {
    "onnx": "onnxruntime",
    "autopilot": "highway_env",
    "atari": "ale_py",
    "vizdoom": "vizdoom",
}
REPLACED = {path.name.partition("-")[0]: path for path in (FIXTURES / "replaced").iterdir()}
THEN_THE_DEFAULT = REPLACED | dict.fromkeys(
    ["hsd3", "levels", "option_force"], "hsd3-WalkerHurdles-long"
)

LEFT_OPEN = {
    ("hrleval.agents.sb3.Sb3", "deterministic"),  # Resolving fills it in, so manifests hold it.
    ("hrleval.envs.driving.carla.Carla", "traffic_manager_port"),  # It decides no row.
}
"""Settings whose default has become `None`, which is safe for the reason beside each."""


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """Unpacks one run or sweep, as if this machine's simulators had played it."""

    def unpack(name):
        if name in EXTRAS:
            pytest.importorskip(EXTRAS[name])
        with tarfile.open(FIXTURES / "project.tar.gz") as archive:
            members = [m for m in archive if m.name.split("/")[1:2] in ([], [name])]
            archive.extractall(tmp_path, members, filter="data")
        folder = tmp_path / "runs" / name
        for path in folder.rglob("manifest.json"):
            here = {package: metadata.version(package) for package in ("gymnasium", "mujoco-core")}
            edit(path, versions=json.loads(path.read_text())["versions"] | here)
        return folder

    monkeypatch.syspath_prepend(tmp_path)
    yield unpack
    sys.modules.pop("stored_code", None)
    gymnasium.registry.pop("StoredDrift-v0", None)


def edit(path, **fields):
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


def tables(folder):
    return {path.parent.name: pd.read_csv(path) for path in folder.rglob("episodes.csv")}


def interrupt(folder):
    """Leaves each run under `folder` as a kill halfway would have."""
    for path in folder.rglob("episodes.csv"):
        lines = path.read_text().splitlines(keepends=True)
        path.write_text("".join(lines[: 1 + len(lines) // 2]))
        path.with_name("summary.json").unlink()
        edit(path.with_name("manifest.json"), status="running")


def assert_close(recorded, again):
    pd.testing.assert_frame_equal(
        again[recorded.columns], recorded, rtol=1e-3, atol=1e-4, check_dtype=False
    )


# Its command is refused now, as it perturbs nothing.
@pytest.mark.parametrize("name", [name for name in EVALUATIONS if name != "empty_dynamics"])
def test_an_evaluation_resumes_in_its_folder_to_the_same_rows(cli, stored, name, monkeypatch):
    monkeypatch.setattr("hrleval.commands.evaluate.Evaluate.conclude", lambda *_: None)
    folder = stored(name)
    recorded = tables(folder)
    interrupt(folder)
    line = f"{COMMANDS[name]} resume=true"
    if name in THEN_THE_DEFAULT:
        assert "is not the file that was used" in cli(line)[2]
        line += f" agent.checkpoint={THEN_THE_DEFAULT[name]}"
    code, _, error = cli(line)
    assert code == 0, error
    resumed = tables(folder)
    assert resumed.keys() == recorded.keys()
    for job, rows in recorded.items():
        assert_close(rows, resumed[job])


# A manifest does not keep the secret that these need.
@pytest.mark.parametrize("name", [n for n in EVALUATIONS if n not in ("secret", "own_sweep")])
def test_an_evaluation_is_played_again_as_it_was_played(cli, stored, name, monkeypatch):
    def compare(recorded, again, *_):
        assert_close(recorded, again)
        return reproduce.RunVerdict("identical")

    monkeypatch.setattr(reproduce, "compare_rows", compare)
    folder = stored(name)
    if name in REPLACED:
        shutil.copy(REPLACED[name], folder)
    code, output, error = cli(f"command=reproduce runs={folder} trust=true")
    assert code == 0, output + error


@pytest.mark.parametrize("name", ["retired_ant", "onnx", "own_sweep"])
def test_a_run_keeps_its_old_defaults_through_a_second_interruption(cli, stored, name, monkeypatch):
    monkeypatch.setattr("hrleval.commands.evaluate.Evaluate.conclude", lambda *_: None)
    folder = stored(name)
    recorded = tables(folder)
    for _ in range(2):
        interrupt(folder)
        code, _, error = cli(f"{COMMANDS[name]} resume=true")
        assert code == 0, error
    assert "keeps the defaults that it began with" in error
    assert tables(folder).keys() == recorded.keys()
    for job, rows in tables(folder).items():
        assert_close(recorded[job], rows)


@pytest.mark.parametrize(
    ("name", "change", "named"),
    [
        ("retired_walker", "env.id=Hopper-v3", "env.id was"),
        ("secret", "env.kwargs.api_key=another-key-entirely", "other settings"),
        ("sb3", "seed=1", "seed was 0, and is now 1"),
    ],
)
def test_another_job_is_still_refused(cli, stored, name, change, named):
    interrupt(stored(name))
    key = change.partition("=")[0]
    line = " ".join(word for word in COMMANDS[name].split() if not word.startswith(f"{key}="))
    code, _, error = cli(f"{line} {change} resume=true")
    assert code == 1
    assert named in error


def test_an_id_that_was_given_inherited_no_training_keywords_in_format_1():
    asked = Evaluation(agent=Random(), env=Gym(id="Pendulum-v1"))
    job = Evaluation(agent=Random(), env=Gym(id="Pendulum-v1", kwargs={"g": 9}))
    assert format_1.as_resolved_then(asked, job) == asked


def test_an_old_run_is_not_resumed_under_a_new_mujoco(cli, stored):
    interrupt(folder := stored("dynamics"))
    edit(folder / "manifest.json", versions={"mujoco-core": "3.0"})
    assert "mujoco-core was 3.0" in cli(f"{COMMANDS['dynamics']} resume=true")[2]


@pytest.mark.parametrize("name", ["stress_interrupted", "stress_sweep"])
def test_a_stress_test_resumes_to_the_same_breaking_point(cli, stored, name):
    whole = stored(name.removesuffix("_interrupted"))
    expected = [json.loads(path.read_text()) for path in sorted(whole.rglob("summary.json"))]
    folder = stored(name)
    code, _, error = cli(f"{COMMANDS[name]} resume=true")
    assert code == 0, error
    found = [json.loads(path.read_text()) for path in sorted(folder.rglob("summary.json"))]
    key = "perturbation.std.up"
    assert [one[key] for one in found] == pytest.approx([one[key] for one in expected])


@pytest.mark.parametrize(
    ("name", "steps"), [("train_ppo_interrupted", 64), ("train_sac_interrupted", 16)]
)
def test_training_goes_on_from_its_snapshot(cli, stored, name, steps):
    folder = stored(name)
    before = pd.read_csv(folder / "curves.csv").query("env_steps < @steps")
    code, _, error = cli(f"{COMMANDS[name]} resume=true")
    assert code == 0, error
    assert "starts over" not in error
    assert checkpoints.read_header(folder / "latest.safetensors").train_step == steps
    assert pd.read_csv(folder / "curves.csv").head(len(before)).equals(before)


@pytest.mark.parametrize("name", ["train", "train_sweep"])
def test_finished_training_is_not_done_again(cli, stored, checks_only, name):
    folder = stored(name)
    before = sorted(folder.rglob("manifest.json"))
    code, _, error = cli(f"{COMMANDS[name]} resume=true")
    assert code == 0, error
    assert sorted(folder.rglob("manifest.json")) == before


@pytest.mark.parametrize("name", [name for name in COMMANDS if name.startswith("unstarted")])
def test_each_methods_usual_training_is_still_the_same_job(cli, stored, checks_only, name):
    stored(name)
    code, _, error = cli(f"{COMMANDS[name]} resume=true")
    assert code == 130, error


def test_old_and_new_runs_are_one_contender_in_a_report(cli, stored):
    stored("own_code")
    assert cli(COMMANDS["own_code"].replace("runs/own_code", "runs/new seed=1"))[0] == 0
    code, output, _ = cli("command=report runs=runs")
    assert code == 0
    assert "Skipped" not in output
    assert len(pd.read_csv("runs/report/tables/checkpoints.csv")) == 1


@pytest.mark.parametrize("name", ["hsd3", "sd"])
def test_a_replaced_shipped_agent_and_its_successor_are_two_contenders(cli, stored, name):
    stored(name)
    assert cli(COMMANDS[name].replace(f"runs/{name}", "runs/new"))[0] == 0
    assert cli("command=report runs=runs")[0] == 0
    assert pd.read_csv("runs/report/tables/ranking.csv")["contender"].nunique() == 2


def test_old_and_new_shards_are_joined(cli, stored):
    folder = stored("shards")
    interrupt(next(folder.glob("*shard2of2")))
    assert cli(f"{COMMANDS['shards']} resume=true")[0] == 0
    manifests = [Manifest.read(path) for path in sorted(folder.glob("*shard*"))]
    assert [manifest.format for manifest in manifests] == [1, 2]
    assert len(set(identity.evaluation_keys(manifests))) == 1


def settings_class(name):
    if name == "stress":
        return nested_settings(Stress)["stress"]
    return Evaluation if name == "evaluate" else pkgutil.resolve_name(name)


def as_pinned(now, pinned):
    """Drops the fields that were added to nested settings."""
    if isinstance(now, dict) and isinstance(pinned, dict) and pinned:
        return {key: as_pinned(now.get(key), value) for key, value in pinned.items()}
    return now


@pytest.mark.parametrize("name", DEFAULTS)
def test_no_default_has_changed(name):
    """A command that leaves a setting out must go on meaning what it meant.

    To change what new jobs do, add a field whose default is the old behaviour, and fill in the new
    value when the job is resolved.
    """
    for path, pinned in DEFAULTS[name].items():
        *outer, field = path.split(".")
        kind = settings_class(name)
        for step in outer:
            kind = nested_settings(kind)[step]
        allowed = [pinned, None] if (name, path) in LEFT_OPEN else [pinned]
        assert as_pinned(defaults_of(kind)[field], pinned) in allowed, path
