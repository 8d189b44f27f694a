from functools import partial
from pathlib import Path

import pytest
import torch

from hrleval import checkpoints
from hrleval.protocols.training import TrainingJob
from hrleval.settings import settings
from hrleval.training.validation import BestCheckpoint
from tests.envs.suites.roads import Roads
from tests.toys import Constant, Countdown


@settings
class Stored(Constant):
    """Acts with the value in its checkpoint, which a one-step episode pays."""

    checkpoint: Path | None = None

    def build(self, context):
        value = checkpoints.read_tensors(self.checkpoint)["value"].item()
        return Constant(value=str(value)).build(context)


def save(value, step, path):
    labels = {"method": "stored", "env": "any", "train_seed": 0, "train_step": step}
    header = checkpoints.Header(**labels, architecture={}, training={})
    checkpoints.save(path, header, {"value": torch.tensor(float(value))})


def chooser(folder, env=None, episodes=2):
    job = TrainingJob(env or Countdown(longest=1), 0, folder, print, "cpu", 1)
    return BestCheckpoint(Stored(), job, folder / "best", episodes=episodes)


@pytest.mark.parametrize(
    ("values", "episodes", "kept"),
    [
        ([1, 3, 3, 2], 2, 1),
        ([1, 3, 3, 2], 0, 3),
        ([-5, "nan"], 2, 0),
        (["nan", "nan", "nan"], 2, 2),
        (["nan", -5, "nan"], 2, 1),
    ],
)
def test_the_first_best_score_is_kept_or_else_the_newest(tmp_path, values, episodes, kept):
    best = chooser(tmp_path, episodes=episodes)
    for step, value in enumerate(values):
        figures = best.offer(partial(save, value, step), step)
        assert figures == ({"validation_return": value} if episodes and value != "nan" else {})
    header = checkpoints.read_header(tmp_path / "best")
    assert (header.train_step, header.selected_on) == (kept, ())


def test_a_snapshot_of_format_1_keeps_its_best(tmp_path):
    save(3, 0, tmp_path / "best")
    best = chooser(tmp_path)
    stored = {"last_iteration": 0, "best_score": 3.0, "best_iteration": 0, "stop": False}
    best.load_state_dict(stored | {"test": "a hash"})
    best.offer(partial(save, 2, 1), 1)
    assert checkpoints.read_header(tmp_path / "best").train_step == 0


def test_suites_get_a_curve_each_and_mark_the_checkpoint_that_was_chosen_on_them(tmp_path):
    env = Roads(suite=["Twice", "Busy-v2"], longest=1)
    figures = chooser(tmp_path, env, episodes=50).offer(partial(save, 2, 10), 10)
    names = [f"validation_return{suite}" for suite in ("", "/Busy-v2", "/Twice")]
    assert figures == dict.fromkeys(names, 2)
    assert len(checkpoints.read_header(tmp_path / "best").selected_on) == len(env.cases())
    assert not checkpoints.read_header(tmp_path / "latest.safetensors").selected_on
