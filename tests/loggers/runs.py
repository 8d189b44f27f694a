"""Real run folders for the tests of loggers, and of what reads their runs back."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import hrleval
from hrleval.evaluation.manifest import Manifest
from hrleval.loggers.wandb import Wandb
from hrleval.protocols import Provenance
from hrleval.settings import settings
from tests.toys import Constant, Countdown

TOYS = f"--config-dir {Path(__file__).parents[1] / 'conf'} agent=constant env=countdown"
WEIGHTS = b"weights " * 1000


@settings
class Saved(Constant):
    """An agent with a checkpoint and, in another folder, a side file."""

    root: Path

    def provenance(self, env_name):
        files = {"checkpoint": "models/modèle 1.zip", "normalizer": "stats/norm.json"}
        return Provenance(files={role: self.root / name for role, name in files.items()})


def saved_agent(root, weights=WEIGHTS):
    agent = Saved(root=root)
    for path, content in zip(agent.provenance("").files.values(), (weights, b"{}"), strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return agent


def evaluated(folder, agent=None, env=None, **settings):
    """Episodes of 1, 2, 3 and 4 steps, so that the mean return is 2.5 times the agent's value."""
    settings = {"episode_seeds": [0, 1, 2, 3], "device": "cpu"} | settings
    return hrleval.evaluate(
        agent or Constant(), env or Countdown(), folder=folder, progress=False, **settings
    )


def log(folder, **settings):
    with Wandb(**settings).open(folder) as logger:
        logger.log_run(folder)


def training(folder):
    """The folder of a training that has just started."""
    folder.mkdir()
    Manifest(command="train", config={"train_seed": 3}, fingerprint="f").write(folder)
    return folder


def add_video(folder):
    (folder / "videos").mkdir()
    (folder / "videos/episode_2.mp4").write_bytes(b"moving pictures")


def wandb_sync(*paths):
    command = [sys.executable, "-m", "wandb", "sync", *paths]
    with tempfile.TemporaryDirectory() as scratch:  # It leaves logs in the current folder.
        subprocess.run(command, cwd=scratch, check=True, capture_output=True, timeout=60)


def episode_table(server, run):
    table = json.loads(server.files[f"{run['name']}/{run['summary']['episode_table']['path']}"])
    return dict(zip(table["columns"], map(list, zip(*table["data"], strict=True)), strict=True))
