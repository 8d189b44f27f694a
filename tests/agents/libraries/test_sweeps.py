import pandas as pd
import pytest
from stable_baselines3 import PPO

from hrleval.workflows.checkpoint_sets import find_checkpoints


def test_one_sweep_plays_the_files_of_five_libraries(cli, copied, tmp_path):
    cases = [
        *map(copied, ["rsl_rl_6_gru", "skrl_2_sac", "brax_sac", "cleanrl_ppo_continuous_action"])
    ]
    PPO("MlpPolicy", "Hopper-v5", seed=0, device="cpu").save(tmp_path / "ppo.zip")
    paths = [*(case.checkpoint for case in cases), tmp_path / "ppo.zip"]
    cli(
        f"agent.checkpoint={','.join(map(str, paths))}",
        "env.id=Hopper-v5",
        "episode_seeds=[3,4,5]",
        "max_steps=30",
        "logger=none",
        f"hydra.sweep.dir={tmp_path / 'sweep'}",
        "-m",
    )
    tables = map(pd.read_csv, (tmp_path / "sweep").glob("*/episodes.csv"))
    returns = [table.sort_values("episode")["return"].tolist() for table in tables]
    assert len(returns) == len(paths)
    for case in cases:
        assert pytest.approx(case.returns, rel=1e-4) in returns


def test_an_orbax_folder_is_one_checkpoint_of_a_set(copied):
    case = copied("brax_sac")
    pattern = str(case.checkpoint.with_name("{train_step}"))
    assert find_checkpoints(pattern) == [(case.checkpoint, {"train_step": 96})]
    assert find_checkpoints(str(case.folder)) == [(case.checkpoint, {})]
