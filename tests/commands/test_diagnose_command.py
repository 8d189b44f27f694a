"""`command=diagnose` from the command line, and its section of the report."""

import json

import imageio_ffmpeg
import pytest

import hrleval
from tests.workflows.cliffs import Driver, Road


@pytest.fixture
def run(tmp_path):
    hrleval.evaluate(Driver(), Road(), episodes=5, folder=tmp_path / "run", progress=False)
    return tmp_path / "run"


def test_it_writes_the_diagnosis_a_clip_and_a_section_of_the_report(cli, run):
    rows = (run / "episodes.csv").read_bytes()
    code, output, errors = cli("command=diagnose runs=run trust=true clips=1")
    assert code == 0, errors
    assert "5 of 5 are saved by other actions" in output
    found = json.loads((run / "diagnosis.json").read_text())
    assert [failed["ending"] for failed in found["failures"]] == ["fell"] * 5
    [clip] = (run / "diagnosis").iterdir()
    assert clip.name == f"episode-{found['clips'][0]}.mp4"
    assert imageio_ffmpeg.count_frames_and_secs(clip)[0] > 50
    page = (run / "report.html").read_text()
    assert all(part in page for part in ("figure-point_of_no_return", "figure-survival", "<video"))
    assert (run / "episodes.csv").read_bytes() == rows


def test_a_strangers_code_needs_trust(cli, run):
    code, _, errors = cli("command=diagnose runs=run")
    assert code == 1
    assert "trust=true" in errors
    assert not (run / "diagnosis.json").exists()


def test_nothing_is_written_through_a_link(cli, run, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/episode-1.mp4").write_text("precious")
    (run / "diagnosis").symlink_to(tmp_path / "mine")
    code, _, errors = cli("command=diagnose runs=run trust=true")
    assert (code, "is a link" in errors) == (1, True)
    assert (tmp_path / "mine/episode-1.mp4").read_text() == "precious"


def test_a_report_passes_over_a_damaged_diagnosis(cli, run):
    (run / "diagnosis.json").write_text('{"failures": 3}')
    code, output, _ = cli("command=report runs=run")
    assert (code, "diagnosis.json' is damaged" in output) == (0, True)


def test_a_run_without_endings_gets_them_from_a_replay(cli, tmp_path):
    cli("agent=random env=gym env.id=CartPole-v1 episodes=4 logger=none hydra.run.dir=old")
    table = tmp_path / "old/episodes.csv"
    table.write_text(table.read_text().replace(",ending", "").replace(",dropped_pole", ""))
    code, output, errors = cli("command=diagnose runs=old clips=0 effort=0.1")
    assert code == 0, errors
    assert "if it ends with dropped_pole. 4 of 4 did" in output
