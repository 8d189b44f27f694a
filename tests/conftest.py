import importlib.util
import logging
import os
import sys
from pathlib import Path

import pytest

from hrleval.cli import main
from hrleval.envs.physics.cpu import silence_mujoco_log

SHARED = Path(os.environ.get("HRLEVAL_SHARED", Path(__file__).parents[2] / "shared"))


@pytest.fixture(scope="session", autouse=True)
def private_home(tmp_path_factory):
    """W&B writes logs under the home folder, and must never reach for a network."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
        patch.setenv("WANDB_ERROR_REPORTING", "false")
        patch.setenv("WANDB_BASE_URL", "http://127.0.0.1:9")
        patch.delenv("WANDB_API_KEY", raising=False)
        silence_mujoco_log()
        yield


@pytest.fixture(scope="session", autouse=True)
def absl_on_the_real_stderr():
    """Absl closes its stream when logging is configured anew, so that must not be pytest's."""
    if importlib.util.find_spec("absl"):
        importlib.import_module(
            "absl.logging"
        ).get_absl_handler().python_handler.stream = sys.__stderr__


@pytest.fixture(autouse=True)
def notices_on_stderr(monkeypatch):
    """Pytest adds handlers to the root logger, which would otherwise take the notices."""
    monkeypatch.setattr(logging.getLogger("hrleval"), "propagate", False)


@pytest.fixture(scope="session")
def reference():
    """Finds a recording of the original HSD-3 and Bipedal Skills code, such as `hsd3/Walker`."""
    return Path(__file__).with_name("fixtures").joinpath("reference").joinpath


@pytest.fixture(scope="session")
def outside():
    """Finds other people's files, such as `zoo` or `robots/g1`, or skips the test."""

    def find(name):
        if not (SHARED / name).exists():
            pytest.skip(f"{name} is outside data, absent here; set HRLEVAL_SHARED to its folder")
        return SHARED / name

    return find


@pytest.fixture
def checks_only(monkeypatch):
    """`command=train` is interrupted once all of its checks have passed."""

    def stop(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("hrleval.commands.train.Train._train", stop)


@pytest.fixture
def no_panels(monkeypatch):
    """Reports have their verdicts but no tables or figures, whose drawing takes most of a test."""
    monkeypatch.setattr("hrleval.analysis.report.building.BUILT_IN", ())


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs a command line in a scratch folder; gives its exit code, output and error output."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "200")

    def run(line, *verbatim):
        capsys.readouterr()
        code = main([*line.split(), *verbatim])
        return code, *capsys.readouterr()

    return run
