import json
from pathlib import Path

import pandas as pd
import pytest
import stable_baselines3

from hrleval.workflows.checkpoint_sets import env_id_of, find_checkpoints

PATTERN = "checkpoints=runs/{env}/{method}/seed{train_seed}/model_{train_step}.zip"
SMALL = "episodes=3 max_steps=20 logger=none hydra.sweep.dir=study"


def save(folder, env_id, methods=("PPO",)):
    for method in methods:
        Path(f"runs/{folder}/{method}/seed1").mkdir(parents=True)
        model = getattr(stable_baselines3, method)("MlpPolicy", env_id, seed=1)
        model.save(f"runs/{folder}/{method}/seed1/model_100.zip")


def configs():
    return [json.loads(p.read_text())["config"] for p in Path("study").glob("*/manifest.json")]


def test_each_file_is_evaluated_on_the_environment_in_its_path(cli):
    for env_id in ("CartPole-v1", "Pendulum-v1"):
        save(env_id, env_id, ("PPO", "A2C"))
    code, _, error = cli(f"{PATTERN} {SMALL}")
    assert code == 0, error
    assert len(configs()) == 4
    for config in configs():
        assert f"/{config['env']['id']}/{config['method']}/" in config["agent"]["checkpoint"]
        assert config["labels"] == {}
    ranking = pd.read_csv("study/report/tables/ranking.csv")
    assert len(ranking) == 4


def test_env_stays_a_label_when_the_command_line_chooses_the_environment(cli):
    save("CartPole-v0", "CartPole-v1")
    code, _, error = cli(f"{PATTERN} {SMALL} env.id=CartPole-v1")
    [config] = configs()
    assert (code, config["env"]["id"], config["labels"]) == (
        0,
        "CartPole-v1",
        {"env": "CartPole-v0"},
    )
    assert "'CartPole-v0' in checkpoints= is a label" in error


def test_a_folders_name_imports_no_module(cli):
    Path("planted.py").write_text("open('imported', 'w').close()")
    save("planted:CartPole-v1", "CartPole-v1")
    _, _, error = cli(f"{PATTERN} {SMALL}")
    assert "chooses no environment" in error
    assert not Path("imported").exists()


@pytest.mark.parametrize("folder", ["ALE/Pong-v5", "ALE-Pong-v5", "ALE_Pong-v5"])
def test_an_id_with_a_namespace_may_be_one_folder_or_two(tmp_path, folder):
    for path in (f"{folder}/dqn/model.pt", "old/Pong-v4/dqn/model.pt"):
        (tmp_path / path).parent.mkdir(parents=True)
        (tmp_path / path).touch()
    [found] = find_checkpoints(f"{tmp_path}/{{env}}/{{method}}/model.pt")
    assert (env_id_of(found.labels["env"]), found.labels["method"]) == ("ALE/Pong-v5", "dqn")
