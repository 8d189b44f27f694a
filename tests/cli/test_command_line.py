import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from hrleval.settings import GROUPS, choice_name, choices, to_config
from tests.samples import any_choice

TOYS = f"--config-dir {Path(__file__).parents[1] / 'conf'} env=countdown logger=none episodes=5"


def configs(folder):
    return [
        json.loads(path.read_text())["config"] for path in sorted(folder.rglob("manifest.json"))
    ]


def test_the_headline_command_leaves_a_table_a_run_folder_and_a_wandb_run(cli, tmp_path):
    code, output, _ = cli("agent=hsd3 env=walker -m episodes=3 max_steps=20")
    assert code == 0
    assert all(word in output for word in ("return", "length", "fell_over", "option"))
    (episodes,) = tmp_path.glob("outputs/*/*/episodes.csv")
    assert len(pd.read_csv(episodes)) == 3
    assert len(list(episodes.parent.glob("wandb/offline-run-*"))) == 1
    assert [path.name for path in tmp_path.iterdir()] == ["outputs"]


def test_a_sweep_ends_with_one_table_of_its_jobs(cli, tmp_path):
    code, output, _ = cli(
        "agent=hsd3,random -m env=walker perturbation=action_noise perturbation.std=0,0.2 "
        "episodes=2 max_steps=10 logger=none hydra.sweep.dir=sweep"
    )
    jobs = [["hsd3", "0"], ["hsd3", "0.2"], ["random", "0"], ["random", "0.2"]]
    assert code == 0
    assert [line.split()[:2] for line in output.splitlines() if line.split()[:2] in jobs][
        :4
    ] == jobs
    assert len(configs(tmp_path / "sweep")) == 4


def test_the_protocol_is_courses_0_to_49(cli, tmp_path):
    cli("experiment=hsd3_protocol max_steps=1 logger=none hydra.run.dir=run")
    assert pd.read_csv(tmp_path / "run/episodes.csv")["seed"].tolist() == list(range(50))
    cli("experiment=hsd3_protocol max_steps=1 logger=none hydra.run.dir=few episodes=3")
    assert pd.read_csv(tmp_path / "few/episodes.csv")["seed"].tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("agent=hsd", "did you mean 'hsd3'"),
        ("agent=hsd3,randm -m", "did you mean 'random'"),
        ("episods=3", "did you mean 'episodes'"),
        ("agent.determinstic=false", "did you mean 'deterministic'"),
        ("agent.checkpoint=nothing.pt", "'nothing.pt' does not exist"),
        ("agent.checkpoint=nothing.pt -m", "'nothing.pt' does not exist"),
        ("episodes=0", "episodes=0: input should be greater than 0"),
        ("episodes=many", "valid integer"),
        ("num_envs=1000000", "less than or equal to 65536"),
        ("perturbation=obs_noise perturbation.std=nan", "finite"),
        ("perturbation=[obs_noise,action_noise]", "+perturbation@also.a"),
        ("env.task=hurdle", "'hurdles'"),
        ("perturbation=dynamics perturbation.scale.mass=3 perturbation.scale.mass.a=2", "each"),
        ("experiment=hsd3_protocol seed=3", "episode_seeds lists 50"),
        ("command=train env.id=CartPole-v1", "the goal space needs"),
        ("device=gpu", "not auto, cpu or cuda"),
        ("seed=1,2", "add -m"),
        ("seed=(", "cannot read 'seed=('"),
        ("seed=range(1000000) -m", "more than 100,000 jobs"),
        ("hsd3", "not of the form key=value"),
        ("episode_seeds=[4,4]", "repeats 4"),
        ("shard=0/4", "i from 1 to n"),
        ("metric=retrun", "did you mean 'return'"),
        ("resume=true", "hydra.run.dir=DIR"),
        ("command=train agent=random", "cannot be trained"),
        ("hydra/sweeper=optuna seed=1,2 -m", "takes no other sweeper"),
        ("hydra.sweeper._target_=their.Sweeper seed=1,2 -m", "takes no other sweeper"),
        ("command=list hydra/launcher=cores", "leave out hydra/launcher"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_nothing(cli, tmp_path, line, message):
    code, output, error = cli(line)
    assert (code, output) == (1, "")
    assert message in error
    assert error.count("\n") == 1
    assert not list(tmp_path.glob("outputs/*"))


@pytest.mark.parametrize("folder", ["2027_01", "mes résultats/a=b (1), [x]", "it's"])
def test_paths_are_taken_as_typed(cli, tmp_path, folder):
    assert cli(f"{TOYS} agent=constant -m", f"hydra.run.dir={folder}")[0] == 0
    assert len(configs(tmp_path / folder)) == 1


def test_error_rows_make_the_exit_code_non_zero(cli):
    code, _, error = cli(f"{TOYS} agent=constant episode_seeds=[1,2] env.failing_seeds=[2]")
    assert code == 1
    assert "ended in an error" in error


def test_the_command_line_replaces_an_experiments_sweep(cli, tmp_path):
    (tmp_path / "mine/experiment").mkdir(parents=True)
    (tmp_path / "mine/experiment/study.yaml").write_text(
        "# @package _global_\n"
        "hydra: {mode: MULTIRUN, sweeper: {params: {seed: '1,2', episodes: '3,4'}}}"
    )
    cli("-cd mine experiment=study agent=random logger=none episodes=2 hydra.run.dir=sweep")
    assert sorted((c["seed"], c["episodes"]) for c in configs(tmp_path / "sweep")) == [
        (1, 2),
        (2, 2),
    ]


@pytest.mark.parametrize(
    "choice", [f"{group}={name}" for group in GROUPS for name in choices(group)]
)
def test_every_choice_composes(cli, choice):
    code, output, _ = cli(f"{choice} --cfg job")
    assert code == 0
    assert "_target_: hrleval." in output


@pytest.mark.parametrize("group", ["agent", "env", "perturbation", "logger"])
def test_a_parts_settings_lead_back_to_its_choice(group):
    for name in choices(group):
        assert choice_name(group, to_config(any_choice(group, name))) == name


@pytest.mark.parametrize(
    ("line", "target"),
    [
        ("agent=random env.make=mine:make", "envs.external.Gym"),
        ("agent=random env.kwargs.g=3", "envs.external.Gym"),
        ("agent.policy._target_=mine.Policy", "agents.external.External"),
        ("agent.policy._target_=mine.Policy", "envs.external.Gym"),
    ],
)
def test_a_setting_that_only_one_part_has_chooses_it(cli, line, target):
    assert f"_target_: hrleval.{target}" in cli(f"{line} --cfg job")[1]


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [("platform", "win32", "use WSL 2"), ("version_info", (3, 9, 1), "this is Python 3.9")],
)
def test_an_unsupported_system_is_named(cli, monkeypatch, name, value, message):
    with monkeypatch.context() as patch:
        patch.setattr(sys, name, value)
        patch.delattr("os.register_at_fork")  # Windows has none.
        code, _, error = cli("episodes=1")
    assert (code, error.count("\n")) == (1, 1)
    assert message in error


def test_a_missing_mujoco_is_a_message(tmp_path):
    script = "import sys; sys.modules['mujoco'] = None; import hrleval.cli; hrleval.cli.main([])"
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.stderr.startswith("error: MuJoCo cannot be loaded")
    assert done.stderr.count("\n") == 1


def test_a_mistake_is_refused_before_anything_heavy_loads(tmp_path):
    script = "import sys, hrleval.cli; hrleval.cli.main(['episodes=0']); print(*sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert "greater than 0" in done.stderr
    assert not {"torch", "pandas", "mujoco", "scipy", "wandb", "matplotlib"} & set(
        done.stdout.split()
    )


def test_list_shows_every_choice_the_users_too_and_what_ships(cli, tmp_path):
    (tmp_path / "mine/agent").mkdir(parents=True)
    (tmp_path / "mine/agent/clever.yaml").write_text("_target_: clever.Clever\n")
    code, output, _ = cli("command=list --config-dir mine")
    assert code == 0
    for name in ("clever", "action_noise", "hsd3_protocol", "hsd3-WalkerHurdles"):
        assert f"\n  {name} " in output
    assert not (tmp_path / "outputs").exists()


def test_a_file_that_a_built_in_hides_is_reported_and_cannot_be_chosen(cli, tmp_path):
    (tmp_path / "mine/agent").mkdir(parents=True)
    (tmp_path / "mine/agent/random.yaml").write_text("_target_: clever.Clever\n")
    code, _, error = cli("agent=sb3,random --config-dir mine -m")
    assert (code, error.count("\n")) == (1, 1)
    assert "random.yaml' is hidden by the built-in" in error
    code, _, error = cli("command=list --config-dir mine")
    assert (code, error.split(":")[0]) == (0, "warning")


def test_a_users_policy_that_refers_to_itself_is_still_finalised_at_exit(tmp_path):
    (tmp_path / "diary.py").write_text(
        "class Diary:\n"
        "    def __init__(self):\n"
        "        self.itself, self.file = self, open('diary.txt', 'w')\n"
        "    def __call__(self, observation):\n"
        "        self.file.write('acted')\n"
        "        return [0] * len(observation)\n"
        "    def __del__(self):\n"
        "        self.file.close()\n"
    )
    job = "agent=external agent.policy._target_=diary.Diary env.id=CartPole-v1 logger=none"
    run = [sys.executable, Path(__file__).parents[2] / "run.py", *job.split(), "max_steps=1"]
    subprocess.run(run, cwd=tmp_path, check=True, capture_output=True)
    assert "acted" in (tmp_path / "diary.txt").read_text()
