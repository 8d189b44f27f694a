import dataclasses
import json
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import gymnasium
import pandas as pd
import pytest

import hrleval
from hrleval import PeriodicEvaluator, UserError, checkpoints
from hrleval.envs.external import Gym
from hrleval.evaluation import identity, runner
from hrleval.evaluation.folder import claim
from hrleval.evaluation.journal import Journal
from hrleval.evaluation.manifest import Manifest
from hrleval.evaluation.settings import Evaluation
from hrleval.io import modules
from hrleval.settings import chosen, locate, settings
from tests.toys import Constant, Countdown

TILL = """
import gymnasium, numpy as np

class Till(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, prices=None, log=None):
        self.prices, self.log = prices, log

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if self.log:
            with open(self.log, "a") as file:
                file.write("reset")
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), float(self.pay()), True, False, {}

    def pay(self):
        PAY
"""
PAYS = {
    "constant": "return 1",
    "late": "from . import price; return price.PRICE",
    "by_name": "import importlib; return importlib.import_module('sh' + 'op.price').PRICE",
}
RUN = "agent=random env.id=shop:Till-v0 episodes=4 logger=none hydra.run.dir=run"


def forget():
    """Leaves the process as a new one would find the package."""
    for name in [name for name in sys.modules if name.partition(".")[0] in ("shop", "rival")]:
        del sys.modules[name]
    gymnasium.registry.pop("Till-v0", None)


@pytest.fixture
def shop(tmp_path, monkeypatch):
    """Writes a package whose environment lies in another module than its registration."""

    def write(pay="late"):
        (package := tmp_path / "shop").mkdir()
        (package / "__init__.py").write_text(
            "import gymnasium\ngymnasium.register('Till-v0', 'shop.till:Till', max_episode_steps=1)"
        )
        (package / "till.py").write_text(TILL.replace("PAY", PAYS[pay]))
        (package / "price.py").write_text("PRICE = 1\n")
        (package / "unused.py").write_text("")
        return package

    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(modules, "_in_workers", {})
    # Earlier tests leave modules loaded that they have since edited, which a new process lacks.
    for name, file in modules.loaded().items():
        if file.path.is_relative_to(tmp_path.parent):
            monkeypatch.delitem(sys.modules, name)
    yield write
    forget()


def edit(path, text="PRICE = 1000\n"):
    path.write_text(path.read_text() + text)
    forget()


def edit_manifest(folder, **fields):
    path = Path(folder, "manifest.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


@pytest.mark.parametrize(
    ("pay", "module", "workers"),
    [
        ("constant", "till", 0),
        ("late", "price", 0),
        ("by_name", "price", 0),
        ("by_name", "price", 1),
    ],
)
def test_an_edited_module_is_refused_by_name(cli, shop, pay, module, workers):
    package, line = shop(pay), f"{RUN} env.workers={workers}"
    assert cli(line)[0] == 0
    before = Path("run/episodes.csv").read_text()
    edit(package / "unused.py")
    assert cli(f"{line} resume=true")[0] == 0
    edit(package / f"{module}.py")
    code, _, error = cli(f"{line} resume=true")
    assert code == 1
    assert f"the module shop.{module} has been edited" in error
    assert Path("run/episodes.csv").read_text() == before


def test_a_late_import_is_on_record_before_its_rows_are(shop, tmp_path):
    """A kill leaves no chance to write it afterwards."""
    shop()
    manifest = runner.prepare(Evaluation(agent=Constant(), env=Countdown())).manifest
    with claim(tmp_path / "run", manifest):
        journal = Journal(tmp_path / "run/episodes.csv")
        __import__("shop.price")
        journal.append([{"episode": 0}])
        assert "shop.price" in Manifest.read(tmp_path / "run").modules


def test_training_is_not_resumed_after_an_edit(cli, shop, monkeypatch):
    def stop(*_):
        raise KeyboardInterrupt

    package = shop("constant")
    Path("days.csv").write_text("day\n1\n")
    monkeypatch.setattr("hrleval.training.curves.Curves.log", stop)
    steps = "agent.training={reports:2,validation_episodes:0,ppo:{steps:64,num_envs:4,horizon:8}}"
    line = f"command=train agent=multipolar env.id=shop:Till-v0 env.workers=0 logger=none {steps}"
    line += " env.suite=days.csv hydra.run.dir=run"
    assert cli(line)[0] == 130
    edit(package / "till.py")
    Path("days.csv").write_text("day\n2\n")
    error = cli(f"{line} resume=true")[2]
    assert "the module shop.till has been edited" in error
    assert "days.csv' has other content" in error


def test_an_edit_to_one_jobs_policy_leaves_the_other_jobs_alone(shop, tmp_path):
    shop("constant")
    (tmp_path / "rival.py").write_text("def act(observation):\n    return observation[:, 0] > 9")
    rival = chosen("agent", "external", policy={"_target_": "rival.act"})
    hrleval.evaluate(rival, "shop:Till-v0", episodes=1)
    modules_used = hrleval.evaluate("random", "shop:Till-v0", episodes=1).manifest.modules
    assert modules_used["shop.till"].part == "env"
    assert "rival" not in modules_used


def test_a_module_that_only_the_report_names_is_no_part_of_a_run(shop, tmp_path):
    shop("by_name")
    (tmp_path / "rival.py").write_text("class Panel: ...")
    locate("rival.Panel")
    assert "rival" not in hrleval.evaluate("random", "shop:Till-v0", episodes=1).manifest.modules


@pytest.mark.parametrize("place", ["hydra.run.dir=run", "hydra.sweep.dir=run -m"])
def test_training_resumes_after_its_skill_has_moved(cli, monkeypatch, place):
    def stop(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("hrleval.agents.hsd3.Hsd3.train", stop)
    for folder in ("here", "there"):
        Path(folder).mkdir()
        skill = shutil.copy(checkpoints.PRETRAINED / "hsd3-WalkerHurdles.safetensors", folder)
        line = f"command=train agent.skill={skill} logger=none resume=true {place}"
        assert cli(line if folder == "there" else line.replace(" resume=true", ""))[0] == 130
    assert len(list(Path("run").rglob("manifest.json"))) == 1


def test_a_built_in_job_depends_on_none_of_the_callers_modules():
    assert hrleval.evaluate("random", "CartPole-v1", episodes=1).manifest.modules == {}


def test_a_file_that_the_environment_reads_counts_but_not_one_that_it_writes(cli, shop):
    shop("constant")
    Path("prices.txt").write_text("1")
    Path("log.txt").write_text("")
    line = f"{RUN} env.workers=0 env.kwargs.prices=prices.txt env.kwargs.log=log.txt"
    assert cli(line)[0] == cli(f"{line} resume=true")[0] == 0
    Path("prices.txt").write_text("2")
    assert "prices.txt' has other content" in cli(f"{line} resume=true")[2]


def test_a_script_counts_by_the_definitions_that_its_environment_uses(tmp_path, monkeypatch):
    def definitions(price, resume):
        script = f"""
            PRICE = {price}
            class Till:
                pay = lambda self: PRICE
            gymnasium.register("Till-v0", Till)
            hrleval.evaluate("random", "Till-v0", resume={resume})
        """
        (tmp_path / "main.py").write_text(textwrap.dedent(script))
        monkeypatch.setattr(
            sys.modules["__main__"], "__file__", str(tmp_path / "main.py"), raising=False
        )
        return modules.script_definitions([], "Till-v0").sha256

    assert definitions(1, False) == definitions(1, True) != definitions(2, True)


@pytest.mark.parametrize(
    ("env", "package", "counts"),
    [
        ("Hopper-v5", "mujoco-core", True),
        ("walker", "mujoco-core", True),
        ("hrleval/WalkerGaps-v0", "mujoco-core", True),
        ("Pendulum-v1", "gymnasium", True),
        ("Pendulum-v1", "mujoco-core", False),
        ("walker", "torch", False),
    ],
)
def test_a_new_simulator_is_refused_but_no_other_package(tmp_path, env, package, counts):
    def run():
        return hrleval.evaluate(
            "random", env, episodes=1, max_steps=2, folder=tmp_path, resume=True
        )

    edit_manifest(tmp_path, status="running", versions=run().manifest.versions | {package: "0.1"})
    if counts:
        with pytest.raises(UserError, match=f"{package} was 0.1, and is now"):
            run()
    else:
        assert run().manifest.earlier[0][package] == "0.1"


def test_an_installed_package_that_the_environment_imports_counts_by_its_version(shop, tmp_path):
    edit(shop("constant") / "till.py", "\nimport mujoco, safetensors, tqdm\n")
    hrleval.evaluate("random", "shop:Till-v0", episodes=1, folder=tmp_path / "run")
    manifest = Manifest.read(tmp_path / "run")
    assert manifest.simulators == ("mujoco-core", "safetensors")
    assert not any(name.startswith("safetensors") for name in manifest.modules)


def test_a_package_installed_from_a_folder_counts_by_its_code(tmp_path):
    site = tmp_path / "lib/python{}.{}/site-packages".format(*sys.version_info)
    for name, origin in {"copied": '{"dir_info": {}}', "indexed": None}.items():
        (record := site / f"{name}-1.0.dist-info").mkdir(parents=True)
        (site / f"{name}.py").write_text("")
        (record / "RECORD").write_text(f"{name}.py,,\n")
        if origin:
            (record / "direct_url.json").write_text(origin)
    code = (
        f"import site, sys; site.USER_SITE = {str(site)!r}; sys.path.append(site.USER_SITE); "
        "import copied, indexed; from hrleval.io import modules; print(*modules.loaded())"
    )
    root = Path(hrleval.__file__).parents[1]
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=root, text=True).split()
    assert "copied" in loaded
    assert "indexed" not in loaded


def test_a_report_keeps_runs_of_other_code_apart(cli, shop):
    package = shop()
    assert cli(RUN.replace("dir=run", "dir=runs/a"))[0] == 0
    edit(package / "price.py")
    assert cli(RUN.replace("dir=run", "dir=runs/b seed=1"))[0] == 0
    assert cli("command=report runs=runs")[0] == 0
    table = pd.read_csv("runs/report/tables/checkpoints.csv")
    assert sorted(table["return"]) == [1, 1000]


def test_a_ranking_starts_over_when_the_environments_code_changes(shop, tmp_path, capsys):
    def is_best():
        evaluator = PeriodicEvaluator("shop:Till-v0", episodes=1, folder=tmp_path / "evals")
        return evaluator.evaluate("random", 1, 1).is_best

    package = shop()
    assert [is_best(), is_best()] == [True, False]
    edit(package / "price.py", "PRICE = 0.5")
    assert is_best()
    assert "ranking starts over" in capsys.readouterr().err


def test_a_setting_that_is_added_later_counts_only_off_its_default(monkeypatch):
    def manifest_of(env):
        return runner.prepare(Evaluation(agent=chosen("agent", "random"), env=env)).manifest

    before = manifest_of(Gym(id="CartPole-v1"))

    @settings
    class Later(Gym):
        __module__, __qualname__ = Gym.__module__, "Gym"
        added: int = 3

    monkeypatch.setattr(sys.modules[Gym.__module__], "Gym", Later)
    same, other = (manifest_of(Later(id="CartPole-v1", added=value)) for value in (3, 4))
    assert identity.differences(before, same) == []
    assert identity.differences(before, other) == ["env.added was 3, and is now 4"]
    old_config, new_config = identity.comparable_configs([before, same])
    assert old_config == new_config


def test_live_policies_differ_in_content_but_not_in_settings():
    def live():
        return hrleval.evaluate(lambda seen: seen[:, 2] > 0, "CartPole-v1", episodes=1).manifest

    runs = [live(), live()]
    one, other = identity.comparable_configs(runs)
    assert one == other
    assert identity.agent_content(runs[0]) != identity.agent_content(runs[1])


def test_shards_that_met_other_simulators_are_not_one_evaluation():
    shard = hrleval.evaluate("random", "Hopper-v5", shard="1/50", max_steps=1).manifest
    upgraded = dataclasses.replace(shard, versions=shard.versions | {"mujoco-core": "9"})
    assert len(set(identity.evaluation_keys([shard, shard]))) == 1
    assert len(set(identity.evaluation_keys([shard, upgraded]))) == 2


def test_a_checkpoint_is_marked_on_the_routes_that_it_was_selected_on(cli):
    Path("home.csv").write_text("x_init,y_init\n1,1\n2,1\n")
    Path("renamed.csv").write_text("x_init,y_init\n2,1\n3,1\n")
    Path("away.csv").write_text("x_init,y_init\n3,1\n0.5,1\n")
    steps = "agent.training={reports:1,hidden:[4],sac:{steps:16,warmup:8,batch_size:4}}"
    task = "env.id=Pendulum-v1 logger=none"
    line = f"command=train agent=multipolar {task} env.suite=home.csv {steps} hydra.run.dir=trained"
    assert cli(line)[0] == 0
    for suite, marked in {"home": True, "renamed": True, "away": False}.items():
        line = f"agent.checkpoint=trained/multipolar.safetensors {task} env.suite={suite}.csv"
        code, _, error = cli(f"{line} max_steps=2 hydra.run.dir={suite}")
        assert code == 0
        assert Manifest.read(Path(suite)).selected_on_test == marked
        assert ("selected on routes of this test" in error) == marked
