import importlib
import json
import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

FIXTURES = Path(__file__).parents[2] / "fixtures" / "libraries"
TRAINED = Path(os.environ.get("HRLEVAL_TRAINED", FIXTURES))
"""`make test-libraries` trains every case anew with the real libraries, and names their folder."""
STORED = [path.parent.name for path in TRAINED.glob("*/expected.json")]
TOO_LARGE_TO_STORE = [f"cleanrl_{name}_continuous_action" for name in ("ddpg", "sac", "td3")]


def read_case(folder):
    case = SimpleNamespace(**{"std": None} | json.loads((folder / "expected.json").read_text()))
    case.name, case.checkpoint = folder.name, folder / case.checkpoint
    case.folder = folder
    return case


@pytest.fixture(scope="session")
def cleanrl():
    """The module that trains networks in CleanRL's layout."""
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(Path(__file__).with_name("trainers"))
        return importlib.import_module("train_cleanrl")


@pytest.fixture(scope="session", params=sorted({*STORED, *TOO_LARGE_TO_STORE}))
def case(request, tmp_path_factory, cleanrl):
    """A checkpoint, with what its own library's policy did in a plain loop."""
    if request.param in STORED:
        return read_case(TRAINED / request.param)
    parent, script = tmp_path_factory.mktemp("trained"), request.param.removeprefix("cleanrl_")
    cleanrl.train_and_record(parent, script, cleanrl.SCRIPTS[script])
    return read_case(parent / request.param)


@pytest.fixture
def copied(tmp_path):
    """Copies a stored case, for a test that changes its files."""
    return lambda name: read_case(shutil.copytree(FIXTURES / name, tmp_path / name))
