import ale_py
import gymnasium
import pandas as pd
import pytest

from hrleval.analysis.study.reference_scores import BENCHMARKS, benchmark_references
from hrleval.errors import UserError


def test_the_57_games_are_spelt_as_their_ids_are():
    gymnasium.register_envs(ale_py)
    ids = [name for name in gymnasium.registry if name.startswith("ALE/")]
    assert len(benchmark_references("atari", ids, "return")) == 57
    assert all(low < high for low, high in BENCHMARKS["atari"].scores.values())


def test_every_id_of_a_game_finds_it_and_no_other_game_does():
    pongs = ["ALE/Pong-v5", "PongNoFrameskip-v4", "Pong-ramDeterministic-v4", "Pong-v5"]
    found = benchmark_references("atari", [*pongs, "ALE/Pitfall2-v5", "mine/Pong-v0"], "return")
    assert found == dict.fromkeys(pongs, (-20.7, 14.6))


def test_only_returns_of_the_benchmarks_own_tasks_are_normalised():
    with pytest.raises(UserError, match=r"covers Ant, .* but the runs are on AntMaze_UMaze-v5"):
        benchmark_references("d4rl", ["AntMaze_UMaze-v5", "HopperBulletEnv-v0"], "return")
    with pytest.raises(UserError, match="cannot normalise length"):
        benchmark_references("d4rl", ["Hopper-v5"], "length")


def test_a_report_normalises_by_d4rl_and_names_its_source(cli, tmp_path):
    job = "agent=random env.id=Hopper-v5 episodes=3 logger=none hydra.sweep.dir=runs -m"
    assert cli(f"{job} report.references=d4rl")[0] == 0
    ranking = pd.read_csv(tmp_path / "runs/report/tables/ranking.csv")
    mean = pd.read_csv(next(tmp_path.glob("runs/*/episodes.csv")))["return"].mean()
    assert ranking["normalised"][0] == pytest.approx((mean + 20.272305) / (3234.3 + 20.272305))
    assert "arXiv:2004.07219" in (tmp_path / "runs/report.html").read_text("utf-8")
