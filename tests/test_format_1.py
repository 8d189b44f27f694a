"""A run folder and a checkpoint of format 1, which every later version must open.

Do not make them again: users have such files. A new setting must leave their fingerprint as it is.
"""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

from hrleval import checkpoints
from hrleval.evaluation.folder import Result

FIXTURES = Path(__file__).parent / "fixtures/format_1"
LINE = (
    "agent.checkpoint=sac.safetensors env.id=Pendulum-v1 perturbation=obs_noise episodes=12 "
    "max_steps=20 device=cpu logger=none hydra.run.dir=run"
)


@pytest.fixture(autouse=True)
def copied(tmp_path):
    shutil.copytree(FIXTURES, tmp_path, dirs_exist_ok=True)


def assert_same_rows(path):
    """To the last bits only on the machine that made them."""
    recorded = pd.read_csv(FIXTURES / "run/episodes.csv")
    pd.testing.assert_frame_equal(pd.read_csv(path)[recorded.columns], recorded, rtol=1e-4)


def test_they_open():
    header, result = (
        checkpoints.read_header(FIXTURES / "sac.safetensors"),
        Result.load(FIXTURES / "run"),
    )
    assert (header.format, header.method, header.train_step) == (1, "sac", 64)
    assert (result.manifest.format, result.manifest.status) == (1, "complete")
    assert result.summary["return_mean"] == pytest.approx(result.episodes["return"].mean())


def test_the_run_is_reported(cli):
    code, output, _ = cli("command=report runs=run")
    assert code == 0
    assert "Skipped" not in output
    assert "sac on Pendulum-v1" in Path("run/report.html").read_text()


def test_the_run_is_resumed(cli):
    rows, manifest = Path("run/episodes.csv"), Path("run/manifest.json")
    rows.write_bytes(rows.read_bytes()[:300])
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"status": "running"}))
    Path("run/summary.json").unlink()
    code, _, error = cli(f"{LINE} resume=true")
    assert code == 0, error
    assert_same_rows(rows)


def test_the_run_is_reproduced(cli):
    code, output, _ = cli("command=reproduce runs=run")
    assert code == 0, output
