"""Whole runs of the example robot: commands, rows, identity, trust and the report."""

import json
import shlex
from pathlib import Path

import pandas as pd
import pytest

from hrleval.io.files import sha256
from tests.envs.robot.pup import COMMAND_LINE, copy_to

SHORT = f"{COMMAND_LINE} env.seconds=0.6 threads=1"


def rows(cli, line, folder="run"):
    code, output, error = cli(f"{line} hydra.run.dir={folder}")
    assert code == 0, output + error
    return pd.read_csv(f"{folder}/episodes.csv").sort_values("episode", ignore_index=True)


def test_the_example_follows_its_command(cli):
    [row] = rows(cli, f"{SHORT} env.seconds=4 env.command=[0.4,0,0.3] episodes=1").itertuples()
    assert (row.length, row.ending, row.fell_over, row.success) == (200, "time_limit", False, True)
    assert (row.velocity_x, row.velocity_yaw) == pytest.approx((0.4, 0.3), abs=0.15)


def test_rows_do_not_depend_on_the_batch(cli):
    line = f"{SHORT} episodes=6 env.command=[[0,1.5],0,[-1,1]] perturbation=latency"
    line += " +perturbation@also.a=dynamics also.a.set.payload=[0,1] +perturbation@also.b=com_shift"
    together, alone = rows(cli, line), rows(cli, f"{line} num_envs=1", "alone")
    pd.testing.assert_frame_equal(together, alone, check_exact=True)
    assert together["command_x"].between(0, 1.5).all()
    assert together["command_x"].nunique() == 6
    assert set(together["ending"]) == {"fell", "time_limit"}


def test_a_grid_makes_cases_and_leaves_the_rest_of_the_command(cli):
    table = rows(cli, f"{SHORT} env.grid.x=[0,0.5] env.grid.yaw=[-1,1] env.command=[9,0.1,9]")
    commands = table[["command_x", "command_y", "command_yaw"]].to_numpy().tolist()
    assert commands == [[0, 0.1, -1], [0, 0.1, 1], [0.5, 0.1, -1], [0.5, 0.1, 1]]
    assert table["command"][2] == "x=0.5 yaw=-1"


def test_a_wrong_size_is_named_term_by_term(cli):
    code, _, error = cli(f"{SHORT} env.set.observation=[gravity,joint_positions]")
    assert code == 1
    assert "14" in error
    assert "gravity 3 + joint_positions 12" in error


def test_the_manifest_hashes_every_file_and_a_changed_one_is_another_run(cli, tmp_path):
    line = f"{SHORT} episodes=2 env.file={copy_to(tmp_path / 'pup')}"
    rows(cli, line)
    inputs = json.loads(Path("run/manifest.json").read_text())["inputs"]
    hashes = {sha256(path) for path in (tmp_path / "pup").iterdir()}
    assert {source["sha256"] for source in inputs.values()} == hashes
    assert cli("command=reproduce runs=run")[0] == 0

    moved = copy_to(tmp_path / "elsewhere")
    rows(cli, f"{line} env.file={moved} resume=true")
    copy_to(moved.parent, pup=('mass="2.8"', 'mass="3"'))
    code, _, error = cli(f"{line} env.file={moved} resume=true hydra.run.dir=run")
    assert code == 1
    assert "pup.xml' has other content" in error


def upright(state):
    return -state.rotation[:, 2]


def test_a_stored_run_with_a_function_is_replayed_only_under_trust(cli, tmp_path):
    file = copy_to(tmp_path / "pup")
    file.write_text(file.read_text().replace("- gravity", f"- function: {__name__}.upright"))
    line = f"{SHORT} episodes=2 perturbation=obs_noise perturbation.units=reference"
    with_function = rows(cli, f"{line} env.file={file} trust=true")
    pd.testing.assert_frame_equal(with_function, rows(cli, line, "built_in"))
    code, output, error = cli("command=reproduce runs=run")
    assert code == 1
    assert "trust=true" in output + error
    assert cli("command=reproduce runs=run trust=true")[0] == 0


def test_the_report_has_the_grid_and_four_breaking_points(cli):
    line = f"experiment=robot_report {SHORT} env.grid.x=[0,0.5] repeats=2 episodes=4 video=0"
    line += " perturbation.start=5 stress.resolution=1 stress.floor=0 hydra.run.dir=run"
    code, output, error = cli(line)
    assert code == 0, output + error
    assert cli("command=report runs=run output=again")[0] == 0
    for folder in ("run", "again"):
        page = Path(folder, "report.html").read_text()
        for text in ("Tracking error over", "push (N)", "friction", "payload (kg)", "latency (ms)"):
            assert text in page
    assert len(pd.read_csv("run/tracking/episodes.csv")) == 4
    points = json.loads(Path("run/breaking_points/stress.json").read_text())["breaking_points"]
    replay = next(point["failure"]["command"] for point in points if point["failure"])
    assert cli("", *shlex.split(replay[replay.index("experiment=") :]), "video=0")[0] == 0
