"""`sweep`, `load`, `compare`, `report`, `stress`, `diagnose` and `reproduce`."""

import gc
import pickle
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import stable_baselines3
from bs4 import BeautifulSoup
from matplotlib.figure import Figure
from scipy import stats

import hrleval
from hrleval import UserError
from hrleval.loggers.wandb import Wandb
from tests.gated import Lottery
from tests.samples import sb3_zip
from tests.toys import Constant

ROOT = Path(__file__).parents[2]
NOISE = {"obs_noise": {"std": [0, 0.3]}}


def lean(observation):
    return (observation[:, 2] + observation[:, 3] > 0).astype(int)


def acting(value):
    return lambda observation: np.full((len(observation), 1), value, np.float32)


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def runs():
    agents = {"<b>lean</b>": lean, "chance": "random"}
    return hrleval.sweep(agents, "CartPole-v1", perturbation=NOISE, episodes=8, max_steps=80)


@pytest.mark.usefixtures("no_panels")
def test_a_sweep_has_the_rows_and_folders_of_the_command(cli):
    sb3_zip("a.zip", "CartPole-v1")
    cli(
        "agent=sb3,random agent.checkpoint=a.zip env.id=CartPole-v1 perturbation=obs_noise "
        "perturbation.std=0,0.3 episodes=3 logger=none hydra.sweep.dir=typed -m"
    )
    called = hrleval.sweep(
        ["a.zip", "random"], "CartPole-v1", perturbation=NOISE, episodes=3, folder="called"
    )
    assert len(called) == 4
    for result in called:
        typed = Path("typed", result.folder.name, "episodes.csv")
        assert typed.read_bytes() == (result.folder / "episodes.csv").read_bytes()
    assert Path("called/report.html").exists()
    assert hrleval.compare(called).verdicts.equals(hrleval.compare("typed").verdicts)
    with pytest.raises(UserError, match="resume=True"):
        hrleval.sweep("random", "CartPole-v1", folder="called")


@pytest.mark.usefixtures("no_panels")
def test_a_logger_gets_each_run_once_named_by_what_varies_and_without_secrets(monkeypatch):
    logged = []

    @contextmanager
    def recording(settings, folder):
        yield SimpleNamespace(log_run=lambda _: logged.append((settings.project, settings.group)))

    monkeypatch.setattr(Wandb, "open", recording)
    hrleval.sweep(
        {"a": {1: acting(1), 2: acting(2)}, "b": acting(3)},
        Lottery(),
        episodes=30,
        report={"require": {"return": 1}},
        logger={"wandb": {"project": "p"}},
        folder="s",
        **{"labels.api_key": ["FAKEKEY0123456789abc", "FAKEKEY9876543210abc"]},
    )
    assert [group.partition(" env")[0] for _, group in logged[::2]] == [
        f"s method={method}" for method in "aab"
    ]
    assert logged[0] == logged[2]
    assert logged[0][0] == "p"
    assert "FAKEKEY" not in str(logged)
    hrleval.evaluate(acting(1), Lottery(), episodes=2, logger="tensorboard", folder="one")
    assert list(Path("one/tensorboard").iterdir())


def test_runs_are_tables_of_their_settings_and_scores(runs):
    assert list(runs.summary.columns[:4]) == ["method", "env", "agent", "perturbation.std"]
    means = runs.episodes.groupby(["method", "perturbation.std"], sort=False)["return"].mean()
    assert means.tolist() == runs.summary["return_mean"].tolist()
    assert not list(Path().iterdir())


def test_a_report_in_memory_has_dataframes_and_figures(runs):
    report = hrleval.report(runs, baseline="chance")
    assert report.verdicts["verdict"][0] == "better"
    assert report.verdicts.equals(report.tables["comparisons"])
    assert isinstance(report.figures["robustness"], Figure)
    assert report.figures["robustness"]._repr_png_().startswith(b"\x89PNG")
    assert not list(Path().iterdir())
    assert "&lt;b&gt;lean" in report.save("out").read_text()


def test_results_have_a_short_repr_and_show_as_tables_in_which_text_stays_text(runs):
    compared = hrleval.compare(runs, baseline="chance", fail_if="worse")
    for shown in (runs[0], runs, compared, compared.gate):
        assert len(repr(shown)) < 300
        cells = BeautifulSoup(shown._repr_html_(), "html.parser").select("td")
        assert "<b>lean</b>" in [cell.text for cell in cells]


def test_a_result_of_a_live_policy_can_be_pickled():
    result = hrleval.evaluate(acting(1), Lottery(), episodes=2)
    assert pickle.loads(pickle.dumps(result)).episodes.equals(result.episodes)


def test_named_perturbations_apply_together_in_their_order_and_dotted_keys_reach_the_parts():
    both = {"obs_noise": {"std": 0.2}, "action_delay": {}}
    config = hrleval.evaluate(
        "random", "Pendulum-v1", perturbation=both, episodes=1, **{"env.kwargs.g": 3}
    ).manifest.config
    assert config["perturbation"]["std"] == 0.2
    assert config["also"]["a"]["_target_"].endswith("ActionDelay")
    assert config["env"]["kwargs"] == {"g": 3}


def test_a_pattern_of_checkpoints_gives_their_labels_and_a_damaged_one_fails_alone():
    Path("ppo").mkdir()
    for seed in (1, 2):
        sb3_zip(f"ppo/{seed}.zip", "CartPole-v1", seed)
    Path("ppo/3.zip").write_text("cut short")
    swept = hrleval.sweep(
        checkpoints="{method}/{train_seed}.zip",
        envs="CartPole-v1",
        episodes=2,
        report={"require": {"return": 1}},
    )
    assert swept.summary[["method", "train_seed"]].to_numpy().tolist() == [["ppo", 1], ["ppo", 2]]
    assert "3.zip" in swept.failures[0]
    assert swept.gate.status == "error"
    assert not swept.gate


@pytest.mark.parametrize(("value", "passes"), [(-3, False), (3, True)])
def test_a_gate_on_live_policies_stops_early_and_leaves_no_files(value, passes):
    gate = {"baseline": "old", "fail_if": "worse"}
    agents = {"old": acting(0), "new": acting(value)}
    swept = hrleval.sweep(agents, Lottery(), episodes=2000, report=gate)
    assert bool(swept.gate) is passes
    assert swept.summary["episodes"].max() < 300
    assert swept.gate.checks["contender"].tolist() == ["new"]
    assert swept.gate.checks["measured"][0] == pytest.approx(value, abs=0.6)
    assert not list(Path().iterdir())
    assert swept[0].folder is None


def test_results_in_memory_and_folders_can_be_labelled_and_compared_together():
    hrleval.evaluate(Constant(value="0"), Lottery(), folder="stored")
    new = hrleval.evaluate(acting(-5), Lottery())
    [finding] = hrleval.compare({"then": "stored", "now": new}, baseline="then").findings
    assert finding.startswith("now is worse than then")
    assert hrleval.compare(new, baseline=Path("stored"), fail_if="worse").gate.status == "failed"


def test_a_dataframe_of_training_runs_gets_welchs_interval():
    ours, theirs = [10, 12, 11, 15], [3, 7, 4]
    frame = pd.DataFrame(
        {"Algorithm": [*"aaaabbb"], "seed": [0, 1, 2, 3, 0, 1, 2], "reward": ours + theirs}
    )
    [row] = hrleval.compare(frame, baseline="b").verdicts.to_dict("records")
    expected = stats.ttest_ind(ours, theirs, equal_var=False).confidence_interval()
    assert [row["reward difference low"], row["reward difference high"]] == pytest.approx(expected)
    assert hrleval.compare(frame, baseline="a", fail_if="worse").gate.status == "failed"


def test_a_dataframe_of_episodes_is_paired_and_can_be_reported_on(runs):
    frame = runs.episodes[runs.episodes["perturbation.std"] == 0]
    report = hrleval.report(frame.sample(frac=1, random_state=0), baseline="chance", folder="out")
    ours, theirs = (rows["return"] for _, rows in frame.groupby("method"))
    expected = stats.ttest_rel(ours, theirs).confidence_interval()
    ends = report.verdicts[["return difference low", "return difference high"]]
    assert ends.iloc[0].tolist() == pytest.approx(expected)


def test_a_dataframe_of_episodes_keeps_its_training_runs_even_where_they_tie():
    levels = [[*"ab"], [*"xy"], [7, 10, 42], range(4)]
    index = pd.MultiIndex.from_product(levels, names=["method", "env", "seed", "episode"])
    means = [500, 500, 200, 9, 7, 8, 100, 150, 120, 1, 2, 4]
    episodes = pd.DataFrame({"score": np.repeat(means, 4)}, index)
    compared = hrleval.compare(episodes)
    assert compared.ranking["score"][0] == 400
    of_runs = hrleval.compare(episodes.groupby(["method", "env", "seed"]).mean())
    across = [one.findings[0].partition("(")[0] for one in (compared, of_runs)]
    assert across[0] == across[1]
    assert hrleval.compare(episodes, filter={"train_seed": 42}).ranking["score"][0] == 200


def test_a_dataframe_of_several_environments_gets_figures_across_them():
    index = pd.MultiIndex.from_product(
        [[*"ab"], [*"xyz"], range(5)], names=["method", "env", "run"]
    )
    scores = np.random.default_rng(0).normal(np.repeat([2.0, 1.0], 15), 0.1)
    report = hrleval.report(pd.DataFrame({"score": scores}, index), folder="out")
    assert report.findings[0].startswith("a is better than b")
    assert "across_tasks" in report.figures


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"a": [1], "b": [2]}, "melt"),
        ({"method": [*"aa"], "score": [1, 2]}, "nothing tells apart"),
        (
            {"method": "a", "episode": [0, 1, 0, 1], "seed": range(4), "score": range(4)},
            "nothing tells apart",
        ),
        ({"method": [*"ab"], "score": [1, np.nan]}, "no number"),
        ({"method": [*"ab"], "score": [1, "high"]}, "'high'"),
        ({"method": ["a", None], "score": [1, 2]}, "without a method"),
    ],
)
def test_a_dataframe_that_leaves_doubt_is_refused(columns, message):
    with pytest.raises(UserError, match=message):
        hrleval.compare(pd.DataFrame(columns))


def test_stress_finds_what_the_command_finds(cli):
    line = "agent=hsd3 perturbation=action_noise episodes=3 max_steps=10 logger=none"
    cli(f"command=stress {line} stress.resolution=1 stress.floor=-5 hydra.run.dir=typed")
    found = hrleval.stress(
        "hsd3", perturbation="action_noise", episodes=3, max_steps=10, resolution=1, floor=-5
    )
    assert found.episodes["return"].tolist() == pytest.approx(
        pd.read_csv("typed/episodes.csv")["return"].tolist()
    )
    assert found.breaking_points["parameter"].tolist() == ["perturbation.std"]
    assert isinstance(found.figure, Figure)
    assert repr(found).startswith("<StressTest: std ")


def test_results_in_memory_are_reproduced_with_their_live_policies():
    strength = [1.0]
    result = hrleval.evaluate(lambda seen: acting(strength[0])(seen), Lottery(), episodes=10)
    assert hrleval.reproduce(result).verdict == "identical"
    strength[0] = 50
    assert not hrleval.reproduce(result)

    live = hrleval.evaluate(stable_baselines3.PPO("MlpPolicy", "CartPole-v1"), episodes=2)
    gc.collect()
    assert hrleval.reproduce(live)


def test_a_stored_run_of_the_users_code_is_played_only_with_trust():
    hrleval.evaluate(Constant(), Lottery(), episodes=2, folder="run")
    assert "trust" in hrleval.reproduce("run").table["reasons"][0]
    with pytest.raises(UserError, match="trust"):
        hrleval.diagnose("run")
    assert hrleval.reproduce(hrleval.load("ru*"), trust=True)


def test_a_result_in_memory_is_diagnosed():
    faults = {"action_random": {"p": 0.8}}
    result = hrleval.evaluate(lean, "CartPole-v1", perturbation=faults, episodes=8, max_steps=100)
    found = hrleval.diagnose(result, effort=0.1)
    [diagnosis] = found.runs.values()
    assert diagnosis.failed == (result.episodes["outcome"] == "terminated").sum() > 0
    assert "Point of no return" in found.findings["question"].tolist()
    assert isinstance(found.figures["point_of_no_return"], Figure)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: hrleval.evaluate("hsd3", perturbation="obs_nois"), "did you mean 'obs_noise'"),
        (lambda: hrleval.evaluate("hsd3", perturbation={"obs_noise": {"sd": 1}}), "'std'"),
        (lambda: hrleval.evaluate("hsd3", perturbation={"obs_noise": 0.1}), "with their settings"),
        (lambda: hrleval.sweep([]), "from 1 to"),
        (lambda: hrleval.sweep("hsd3", seed=range(10**5), episodes=[1, 2]), "from 1 to"),
        (lambda: hrleval.sweep({"a": "hsd3"}, method="b"), "comes with the agents"),
        (lambda: hrleval.sweep("hsd3", report={"fail_if": "wors"}), "did you mean 'worse'"),
        (lambda: hrleval.sweep("hsd3", logger="wandb"), "needs a folder"),
        (lambda: hrleval.sweep("hsd3", logger={"mode": "online"}), "takes one name"),
        (lambda: hrleval.load("nowhere"), "not a folder"),
        (lambda: hrleval.compare(3), "not a int"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(UserError, match=message):
        call()


def test_importing_is_light_and_the_functions_never_need_hydra():
    program = """
import sys, hrleval
assert not {"torch", "pandas", "matplotlib", "scipy", "mujoco", "wandb"} & sys.modules.keys()
[getattr(hrleval, name) for name in hrleval.__all__]
assert not {"hydra", "omegaconf"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", program], check=True, cwd=ROOT)
