import dataclasses
import json
import subprocess
import sys

import pandas as pd
import pytest

from hrleval.errors import UserError
from hrleval.evaluation.folder import Result
from hrleval.evaluation.manifest import Manifest
from hrleval.loggers.layout import Link
from hrleval.loggers.wandb import Wandb
from hrleval.loggers.wandb.downloads import download, download_files, is_wandb
from tests.loggers.runs import WEIGHTS, add_video, evaluated, log, saved_agent, training
from tests.toys import Constant
from tests.wandb_server import server as server


@pytest.fixture
def address(server, tmp_path):
    """Of one run, whose agent has files."""
    evaluated(tmp_path / "run", saved_agent(tmp_path / "agent"))
    log(tmp_path / "run", mode="online")
    return f"wandb://ada/hrleval/{Link.read(tmp_path / 'run').id}"


def test_a_project_comes_back_as_its_evaluations_folders(server, tmp_path):
    results = [evaluated(tmp_path / value, Constant(value=value)) for value in "12"]
    add_video(tmp_path / "1")
    for result in results:
        log(result.folder, mode="online")
    with Wandb(mode="online").open(training(tmp_path / "training")):
        pass
    server.runs["foreign"] |= {"name": "foreign", "project": "hrleval", "jobType": "evaluate"}

    folders = download("wandb://ada/hrleval", tmp_path / "back")
    for result, folder in zip(results, folders, strict=True):
        back = Result.load(folder)
        pd.testing.assert_frame_equal(back.episodes, result.episodes)
        assert (back.summary, back.manifest) == (result.summary, result.manifest)
        assert Link.read(folder).is_uploaded(folder)
    assert (folders[0] / "videos/episode_2.mp4").read_bytes() == b"moving pictures"


def test_one_run_is_found_by_its_id_or_its_page(server, address, tmp_path):
    id = address.rpartition("/")[2]
    page = f"{server.url}/ada/hrleval/runs/{id}"
    for url in [address, f" {address}/\n", page, f"{page}/overview?nw=nwuserada"]:
        assert is_wandb(url)
        assert download(url, tmp_path / "back") == [tmp_path / "back" / id]


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("wandb://ada", "is not wandb://entity/project"),
        ("wandb://ada/hrleval/..", "is not wandb://entity/project"),
        ("wandb://ada/nothing", "nothing"),
        ("wandb://ada/hrleval/nothing", "has no run"),
        ("SERVER/ada/hrleval/reports/Title--1", "is not wandb://entity/project"),
        ("ALIAS/ada/hrleval/runs/1", "set WANDB_BASE_URL"),
    ],
)
def test_a_wrong_address_is_explained(server, tmp_path, url, message):
    alias = server.url.replace("127.0.0.1", "localhost")
    with pytest.raises(UserError, match=message):
        download(url.replace("SERVER", server.url).replace("ALIAS", alias), tmp_path / "back")


def test_an_artifact_cannot_write_outside_the_folder(server, address, tmp_path):
    id = next(a["id"] for a in server.artifacts if a["type"] == "run")
    listing = json.loads(server.files[f"manifests/{id}"])
    listing["contents"]["../../escaped"] = listing["contents"]["summary.json"]
    server.files[f"manifests/{id}"] = json.dumps(listing).encode()
    server.files[f"artifacts/{id}/../../escaped"] = server.files[f"artifacts/{id}/summary.json"]
    with pytest.raises(UserError):
        download(address, tmp_path / "back")
    assert not list(tmp_path.rglob("escaped"))


def test_the_agents_files_come_back_as_they_lay(address, tmp_path):
    (folder,) = download(address, tmp_path / "back")
    files = download_files(folder, tmp_path / "files")
    assert files == {
        "checkpoint": tmp_path / "files/models/modèle 1.zip",
        "normalizer": tmp_path / "files/stats/norm.json",
    }
    assert [path.read_bytes() for path in files.values()] == [WEIGHTS, b"{}"]


def test_a_manifest_cannot_place_files_outside_the_folder(address, tmp_path):
    manifest = Manifest.read(tmp_path / "run")
    moved = manifest.files["checkpoint"] | {"path": "/a/../../../escaped.zip"}
    dataclasses.replace(manifest, files=manifest.files | {"checkpoint": moved}).write(
        tmp_path / "run"
    )
    files = download_files(tmp_path / "run", tmp_path / "files")
    assert files["checkpoint"] == tmp_path / "files/escaped.zip"


def test_a_damaged_checkpoint_is_refused(server, address, tmp_path):
    server.files[server.artifact_files("checkpoint-")["checkpoint.zip"]] = WEIGHTS[::-1]
    with pytest.raises(UserError):
        download_files(tmp_path / "run", tmp_path / "files")
    assert not list((tmp_path / "files").iterdir())


def test_a_checkpoint_that_was_kept_back_must_be_given(server, tmp_path):
    evaluated(tmp_path / "run", saved_agent(tmp_path))
    log(tmp_path / "run", mode="online", checkpoints=False)
    with pytest.raises(UserError, match=r"agent\.checkpoint=PATH"):
        download_files(tmp_path / "run", tmp_path / "files")


def test_telling_a_folder_from_an_address_loads_nothing_heavy():
    check = (
        "import sys; from hrleval.loggers.wandb.downloads import is_wandb;"
        "print(is_wandb('wandb/runs'), {'wandb', 'pandas', 'torch'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", check], text=True) == "False set()\n"
