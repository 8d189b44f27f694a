"""Nothing from a stranger runs, connects or writes elsewhere, and no secret is saved."""

import json
import subprocess
import sys
from pathlib import Path

import gymnasium
import pytest

import hrleval
from hrleval import UserError, checkpoints
from hrleval.agents.multipolar import Multipolar
from hrleval.agents.multipolar.sources import Embedded, Sources, pack
from hrleval.analysis.report.exports import to_latex
from hrleval.analysis.tables import Table
from hrleval.envs.external import Gym
from hrleval.evaluation import manifest
from hrleval.io.files import write_whole
from hrleval.io.secrets import without_secrets
from hrleval.io.trust import refuse_foreign_code
from hrleval.protocols import AgentContext, Provenance
from tests.samples import with_header

SECRET = "not-a-real-key-1234"
GYM, CARLA = "hrleval.envs.external.Gym", "hrleval.envs.driving.carla.Carla"
OVER_SKILL = "hrleval.agents.hsd3.over_skill.OverSkill"
RUN = "agent=random env.id=CartPole-v1 episodes=2 logger=none hydra.run.dir=run"


@pytest.fixture
def run(cli, tmp_path):
    assert cli(RUN)[0] == 0
    return tmp_path / "run"


def edit(folder, change):
    fields = json.loads((folder / "manifest.json").read_text())
    change(fields)
    (folder / "manifest.json").write_text(json.dumps(fields))


@pytest.mark.parametrize(
    "config",
    [
        {"_target_": "hrleval.settings.Path"},
        {"_target_": "hrleval.api:Gym"},
        {"_target_": GYM, "kwargs": {"config": {"vehicle": "planted.Car"}}},
        {"_target_": GYM, "kwargs": {"xml_file": "/elsewhere/robot"}},
        {"_target_": CARLA, "servers": ["127.0.0.1:9"]},
        {"_target_": CARLA},
        {"_target_": OVER_SKILL, "function": ["planted:f"]},
        {"_target_": OVER_SKILL, "world": {"_target_": GYM, "id": "planted:Env-v0"}},
        {"sources": [{"goal_space": {"features": [{"function": "planted:f"}]}}]},
    ],
)
def test_a_stored_config_that_reaches_outside_needs_trust(config):
    with pytest.raises(UserError, match="add trust=true"):
        refuse_foreign_code({"env": config}, "the run")


def test_a_chain_of_attributes_is_not_followed():
    with pytest.raises(UserError, match="outside hrleval"):
        refuse_foreign_code({"_target_": "hrleval.trees.spaces.Box"}, "the run")


def test_labels_and_plain_keywords_need_no_trust():
    config = {"env": {"_target_": GYM, "kwargs": {"map_name": "8x8", "g": 9.5}}}
    assert refuse_foreign_code(config | {"labels": {"function": "a:b"}}, "the run") is None


def test_a_manifests_files_cannot_bring_in_a_target(cli, run, tmp_path):
    (tmp_path / "smuggled.py").write_text("open('marker', 'w')")
    file = {"path": "smuggled.Agent", "sha256": ""}
    edit(run, lambda fields: fields["files"].update(_target_=file))
    assert "add trust=true" in cli("command=reproduce runs=run")[1]
    assert not (tmp_path / "marker").exists()


def test_an_interpolation_in_a_manifest_stays_text(cli, run, monkeypatch):
    monkeypatch.setenv("CHOSEN", "length")
    edit(run, lambda fields: fields["config"].update(metric="${oc.env:CHOSEN}"))
    assert "unknown metric '${oc.env:CHOSEN}'" in cli("command=reproduce runs=run")[1]


@pytest.mark.parametrize(
    "change", [{"files": {"checkpoint": {}}}, {"config": {"agent": 3}}, {"planned": "many"}]
)
def test_a_damaged_manifest_cannot_tell(cli, run, change):
    edit(run, lambda fields: fields.update(change))
    code, output, _ = cli("command=reproduce runs=run")
    assert code == 1
    assert "Verdict: cannot tell" in output


def test_the_current_folder_is_searched_only_for_code_that_the_user_names(cli, run, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    cli("command=reproduce runs=run")
    assert str(Path.cwd()) not in sys.path
    Path("my_lever.py").write_text("def act(observation): return observation[:, 2] > 0")
    line = RUN.replace("agent=random", "agent=external agent.policy._target_=my_lever.act")
    assert cli(f"{line}2")[0] == 0


@pytest.mark.parametrize("key", ["core.fsmonitor", "filter.planted.clean"])
def test_a_downloaded_repository_starts_none_of_its_programs(tmp_path, monkeypatch, key):
    monkeypatch.chdir(tmp_path)
    Path(".gitattributes").write_text("* filter=planted")
    Path("file").write_text("one")
    for line in ("init -q", "add .", "-c user.name=a -c user.email=a commit -qm a"):
        subprocess.run(["git", *line.split()], check=True)
    subprocess.run(["git", "config", key, "touch marker; cat"], check=True)
    Path("file").write_text("two")
    assert manifest._is_dirty.__wrapped__() is not False
    assert not Path("marker").exists()


def test_a_source_reads_only_the_files_that_it_came_with():
    shipped, env = checkpoints.shipped("multipolar", "Acrobot-v1"), gymnasium.make("Acrobot-v1")
    [source], _ = pack([Multipolar(checkpoint=shipped)], "Acrobot-v1")
    outward = Embedded(name="", config=source.config | {"checkpoint": str(shipped)}, files={})
    with pytest.raises(UserError, match="not among the files"):
        Sources(((outward,), {}), AgentContext("", env.observation_space, env.action_space, 1))


def test_a_link_out_of_a_run_is_not_written_through(cli, run, tmp_path):
    (tmp_path / "home").mkdir()
    (run / "videos").symlink_to(tmp_path / "home")
    for line in (f"{RUN} resume=true video=1", "command=reproduce runs=run episode=0 video=true"):
        code, *said = cli(line)
        assert code == 1
        assert "videos' is a link that leads out" in "".join(said)
    assert not list((tmp_path / "home").iterdir())


def test_a_link_under_the_name_of_a_partial_file_is_not_followed(tmp_path, monkeypatch):
    monkeypatch.setattr("os.getpid", lambda: 7)
    (tmp_path / ".page.7").symlink_to(tmp_path / "precious")
    write_whole(tmp_path / "page", "text")
    assert not (tmp_path / "precious").exists()


class Licensed(gymnasium.Wrapper):
    def __init__(self, fail=False, **login):
        super().__init__(gymnasium.make("CartPole-v1"))
        if fail:
            raise ValueError(f"refused {' '.join(login.values())}")


@pytest.mark.parametrize(
    "override",
    [
        f"env.kwargs.api_key={SECRET}",
        f"env.kwargs={{login:{{password:{SECRET}}}}}",
        f"env.kwargs.url='https://me:{SECRET}@127.0.0.1/sim'",
        "env.kwargs.login=${oc.env:SIMULATOR_TOKEN}",
        f"env.kwargs.token={SECRET} env.kwargs.fail=true",
    ],
)
def test_a_secret_reaches_no_file_and_no_output(cli, tmp_path, monkeypatch, override):
    if "oc.env" in override:
        monkeypatch.setenv("SIMULATOR_TOKEN", SECRET)
    line = f"agent=random env=gym env.make={__name__}:Licensed env.workers=0 episodes=1"
    code, *said = cli(f"{line} logger=none {override}")
    saved = [path.read_text() for path in tmp_path.rglob("*") if path.is_file()]
    assert code == ("fail" in override)
    assert SECRET not in "".join([*said, *saved])
    assert "<hidden>" in "".join([*said, *saved])


def test_a_run_whose_secret_was_left_out_says_so(cli, run):
    edit(run, lambda fields: fields["config"]["env"].update(kwargs=without_secrets({"token": "a"})))
    assert "env.kwargs.token is a secret" in cli("command=reproduce runs=run trust=true")[1]


def test_only_secrets_are_hidden(tmp_path):
    plain = {"success_key": "done", "max_tokens": 9, "pad_token": 0, "at": "wandb://team/project"}
    assert without_secrets(plain) == plain
    assert without_secrets(["token=a", "token=<hidden>"]) == ["token=<hidden>"] * 2
    hrleval.evaluate("random", "CartPole-v1", episodes=1, labels={"token": SECRET}, folder=tmp_path)
    assert SECRET not in (tmp_path / "manifest.json").read_text()


def test_a_checkpoint_chooses_no_file_for_its_environment():
    trained = Provenance(env_id="Hopper-v5", env_kwargs={"xml_file": "./planted.xml"})
    with pytest.raises(UserError, match=r"say env\.id=Hopper-v5 env\.kwargs\.xml_file=\./planted"):
        Gym().for_agent(trained)


def test_a_report_and_a_resume_from_python_follow_no_link_out_of_a_run(cli, run, tmp_path):
    (tmp_path / "home").mkdir()
    (run / "report").symlink_to(tmp_path / "home")
    assert "report' is a link that leads out" in cli("command=report runs=run")[2]
    with pytest.raises(UserError, match="is a link"):
        hrleval.evaluate("random", "CartPole-v1", episodes=2, folder=run, resume=True)
    assert not list((tmp_path / "home").iterdir())


def test_a_name_cannot_end_the_comment_of_a_latex_table():
    table = Table(title="a\n\\input{x}", rows=[{"n": 1}])
    assert to_latex(table).startswith("% a \\input{x}.")


class Expiring(Licensed):
    def step(self, action):
        raise ValueError(f"{SECRET} has expired")


def test_an_error_row_repeats_no_secret():
    env = Gym(make=Expiring, kwargs={"token": SECRET}, workers=0)
    [cause] = hrleval.evaluate("random", env, episodes=1, retries=0).episodes["error"]
    assert "> has expired" in cause


def test_training_over_a_source_that_is_code_takes_the_usual_trust(cli):
    Path("my_source.py").write_text("def act(observation): return observation[:, 2] > 0")
    source = "{_target_:hrleval.agents.external.External,policy:{_target_:my_source.act}}"
    training = "{ppo:{steps:16,horizon:1,minibatches:1},reports:1,validation_episodes:1}"
    line = "command=train agent=multipolar env.id=CartPole-v1 logger=none threads=1"
    line += f" agent.sources=[{source}] agent.training={training}"
    assert "add trust=true" in cli(line)[2]
    assert cli(f"{line} trust=true")[0] == 0


def test_a_checkpoints_method_cannot_choose_a_config_file(cli, tmp_path):
    (tmp_path / "evil.yaml").write_text("_target_: hrleval.agents.random.Random\n")
    shipped = checkpoints.shipped("multipolar", "Acrobot-v1")
    with_header(shipped, tmp_path / "model.safetensors", method=f"{'../' * 40}{tmp_path}/evil")
    code, _, error = cli("agent.checkpoint=model.safetensors")
    assert code == 1
    assert "not agent=hsd3" in error


def test_a_checkpoints_label_cannot_read_the_environment(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("PRIVATE", "my-own-business")
    shipped, label = checkpoints.shipped("multipolar", "Acrobot-v1"), r"${oc.env:PRIVATE} \${a}"
    (tmp_path / "list.csv").write_text(f"checkpoint,note\n{shipped},{label}\n")
    code, _, error = cli(
        "checkpoints=list.csv episodes=1 max_steps=1 logger=none hydra.run.dir=out"
    )
    assert code == 0, error
    [saved] = tmp_path.glob("out/*/manifest.json")
    assert json.loads(saved.read_text())["config"]["labels"] == {"note": label}
