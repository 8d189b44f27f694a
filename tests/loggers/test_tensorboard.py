import json
import sys

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata
from tensorboard.util.tensor_util import make_ndarray

from hrleval.loggers.tensorboard import TensorBoard
from tests.envs.suites import roads
from tests.loggers.runs import TOYS, training


def events(folder):
    return EventAccumulator(str(folder / "tensorboard")).Reload()


def test_an_evaluation_has_its_summary_and_config_once_even_if_resumed(cli, tmp_path):
    line = f"{TOYS} logger=tensorboard episode_seeds=[0,1,2,3] train_step=70 hydra.run.dir=run"
    assert cli(line)[0] == 0
    assert cli(f"{line} resume=true")[0] == 0
    read = events(tmp_path / "run")
    assert [(point.step, point.value) for point in read.Scalars("eval/return_mean")] == [(70, 2.5)]
    # 2.5 + t(3, 0.975) * sd / sqrt(4)
    assert read.Scalars("eval/return_ci_high")[0].value == pytest.approx(4.5543, abs=1e-4)
    config = json.loads(read.Tensors("config")[0].tensor_proto.string_val[0])
    assert (config["agent"], config["env_longest"]) == ("constant", 7)
    (content,) = read.PluginTagToContent("hparams").values()
    columns = metadata.parse_session_start_info_plugin_data(content).hparams
    assert columns["env"].string_value == "Countdown"


def test_each_suite_has_its_own_scalars_and_a_row_of_a_table(cli, tmp_path):
    assert cli(f"{TOYS} {roads.LINE} env.suite=all logger=tensorboard hydra.run.dir=run")[0] == 0
    read = events(tmp_path / "run")
    assert read.Scalars("eval/suite/Busy-v2/episodes")[0].value == 6
    table = make_ndarray(read.Tensors("by_suite")[0].tensor_proto)
    assert [b" ".join(row[:2]).split() for row in table[:2]] == [
        [b"suite", b"episodes"],
        [b"Busy-v2", b"6"],
    ]


def test_curves_are_against_env_steps_and_survive_an_error(tmp_path):
    folder = training(tmp_path / "run")

    def train():
        with TensorBoard().open(folder) as logger:
            logger.log({"train/return": 1.5}, 100)
            logger.log({"train/return": 4.0}, 200)
            raise RuntimeError("diverged")

    with pytest.raises(RuntimeError):
        train()
    curve = events(folder).Scalars("train/return")
    assert [(point.step, point.value) for point in curve] == [(100, 1.5), (200, 4.0)]


def test_a_missing_extra_is_named(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard.summary.writer.event_file_writer", None)
    code, _, errors = cli(f"{TOYS} logger=tensorboard episodes=2")
    assert code == 1
    assert "'tensorboard' extra" in errors


def test_a_resumed_training_keeps_its_earlier_curves(tmp_path):
    folder = training(tmp_path / "run")
    for step in (100, 200):
        with TensorBoard().open(folder) as logger:
            logger.log({"train/return": 1.0}, step)
    assert sorted(point.step for point in events(folder).Scalars("train/return")) == [100, 200]
