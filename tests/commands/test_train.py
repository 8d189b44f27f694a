import pandas as pd

from hrleval import checkpoints

SKILL = checkpoints.PRETRAINED / "hsd3-WalkerHurdles.safetensors"
_HIGH = "agent.training.high_level"
TINY = (
    f"command=train logger=none threads=1 agent.skill={SKILL} agent.training.reports=4 "
    f"{_HIGH}.ppo.steps=32 {_HIGH}.ppo.num_envs=4 {_HIGH}.ppo.horizon=2 {_HIGH}.hidden=[8] "
    f"{_HIGH}.validation_episodes=1 hydra.sweep.dir=sweep -m"
)
BRIEFLY = "evaluation.episodes=2 evaluation.max_steps=5"


def test_a_sweep_compares_what_it_varied_with_learning_curves(cli, tmp_path):
    code, output, _ = cli(f"{TINY} {BRIEFLY} {_HIGH}.fall_penalty=0,1 evaluation.points=2")
    assert code == 0
    assert "report.html" in output
    curves = pd.read_csv(tmp_path / "sweep/report/figures/learning_curves.csv")
    assert curves["contender"].value_counts().to_dict() == {
        "high_level_fall_penalty=0": 2,
        "high_level_fall_penalty=1": 2,
    }
    latest = checkpoints.read_header(next(tmp_path.glob("sweep/*/latest.safetensors")))
    assert latest.train_step in curves["train_step"].tolist()


def test_a_finished_sweep_can_be_evaluated_later(cli, tmp_path):
    assert cli(f"{TINY} evaluation=null")[0] == 0
    assert not (tmp_path / "sweep/report.html").exists()
    assert cli(f"{TINY} {BRIEFLY} resume=true")[0] == 0
    [evaluated] = tmp_path.glob("sweep/evaluations/*/*")
    assert evaluated.name.startswith("hsd3-")


def test_each_method_of_a_study_has_its_own_settings_beneath_the_command_lines(cli, tmp_path):
    brief = "steps:128,warmup:0,replay_size:512,bfloat16:false"
    line = "experiment=hsd3_comparison agent=sac train_seed=1 logger=none evaluation=null"
    training = f"agent.training={{validation_episodes:1,hidden:[8],sac:{{{brief}}}}}"
    assert cli(f"{line} {training} hydra.sweep.dir=sweep")[0] == 0
    sac = checkpoints.read_header(next(tmp_path.glob("sweep/*/sac.safetensors"))).training["sac"]
    assert (sac["steps"], sac["num_envs"]) == (128, 128)
