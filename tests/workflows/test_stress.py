import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces

from hrleval.errors import unknown
from hrleval.evaluation.journal import read_rows
from hrleval.evaluation.manifest import Manifest
from hrleval.protocols import EnvBatch, EnvSettings, Step
from hrleval.settings import settings
from tests.envs.suites import roads

CONF = Path(__file__).parents[1] / "conf"
SLED = f"agent=constant env=countdown env._target_={__name__}.Sled logger=none"
WEAK = "perturbation=action_weak"
NOMINAL = {"mass": 1.0, "friction": 1.0, "drag": 1.0, "wind": 0.0}


@settings
class Sled(EnvSettings):
    """Each of ten steps pays `action * grip - 3`, so that -30 is the floor.

    The grip varies with the seed. It halves at mass x2, friction x0.25, drag x2.05 or wind 5, and
    is gone while the drag is between x0.3 and x0.7.
    """

    bursts_at: float = 1000
    """The mass from which the simulator fails."""

    @property
    def name(self):
        return "Sled"

    def build(self, context):
        return SledBatch(self.bursts_at, context.num_slots)


class SledBatch(EnvBatch):
    observation_space = spaces.Box(-1.0, 1.0, (1,), np.float32)
    action_space = spaces.Box(-1.0, 1.0, (1,), np.float32)
    fps, max_steps = 10.0, 10

    def __init__(self, bursts_at, num_slots):
        self.num_slots, self._bursts_at, self.metrics = num_slots, bursts_at, {"success": "last"}
        self._luck = np.zeros(num_slots)
        self._world = {name: np.full(num_slots, value) for name, value in NOMINAL.items()}

    def set_dynamics(self, slots, scale, values):
        for name in {*scale, *values} - NOMINAL.keys():
            raise unknown("physical parameter", name, NOMINAL)
        for name, value in {**NOMINAL, **scale, **values}.items():
            self._world[name][slots] = value

    def reset(self, slots, episodes):
        self._luck[slots] = [0.8 + episode.seed % 41 / 100 for episode in episodes]
        return np.zeros((len(slots), 1), np.float32)

    def step(self, slots, action):
        mass, friction, drag, wind = (values[slots] for values in self._world.values())
        losses = np.minimum(1, [1 / mass, friction**0.5, 1.025 / drag, 1 - wind / 10])
        grip = self._luck[slots] * losses.prod(axis=0) * ~((drag > 0.3) & (drag < 0.7))
        return Step(
            np.zeros((len(slots), 1), np.float32),
            reward=action[:, 0] * grip - 3,
            terminated=np.zeros(len(slots), bool),
            info={"success": action[:, 0] * grip > 0.7},
            errors=dict.fromkeys(slots[mass >= self._bursts_at].tolist(), "it burst"),
        )

    def render(self, slot):
        return np.zeros((16, 16, 3), np.uint8)


@pytest.fixture
def stress(cli):
    """Gives the result and what was printed."""

    def run(line, *verbatim, folder="out", code=0, conf=CONF):
        line = f"command=stress {SLED} {line} hydra.run.dir={folder}"
        exit_code, out, err = cli(line, *verbatim, f"--config-dir={conf}")
        assert exit_code == code, err
        path = Path(folder, "stress.json")
        return json.loads(path.read_text()) if path.exists() else None, out + err

    return run


def by_name(result):
    return {
        f"{point['parameter'].rpartition('.')[2]} {point['direction']}": point
        for point in result["breaking_points"]
    }


def test_negative_returns_are_measured_from_the_random_agent(stress):
    result, printed = stress(WEAK)
    (point,) = result["breaking_points"]
    assert result["floor"]["low"] < -30 < result["floor"]["high"]
    assert point["low"] < 0.5 < point["high"] < 1.25 * point["low"]
    assert "from the random agent's -30" in printed
    manifest = json.loads(Path("out/manifest.json").read_text())
    assert (manifest["command"], manifest["status"]) == ("stress", "complete")
    assert Path("out/stress.png").read_bytes().startswith(b"\x89PNG")


def test_factors_are_searched_both_ways_and_ranked_by_ratio(stress):
    named = "perturbation.scale.friction=1 perturbation.scale.mass=3"
    result, printed = stress(f"perturbation=dynamics {named} stress.floor=-30")
    points = by_name(result)
    assert list(points)[:2] == ["mass up", "friction down"]
    assert [point["rank"] for point in points.values()] == [[1, 1], [2, 2], None, None]
    assert points["mass up"]["strength"] == pytest.approx(2, rel=0.01)
    assert points["friction down"]["strength"] == pytest.approx(0.25, rel=0.01)
    assert (points["mass down"]["status"], points["mass down"]["low"]) == ("holds", 0.1)
    assert "holds to the limit, x10" in printed
    assert "the given floor of -30" in printed


def test_overlapping_intervals_share_their_ranks(stress):
    limits = "stress.limits.mass=4 stress.limits.drag=5"
    result, printed = stress(f"perturbation=dynamics {limits} stress.floor=-30")
    assert [point["rank"] for point in result["breaking_points"]] == [[1, 2], [1, 2]]
    assert "1-2" in printed


def test_different_units_are_ranked_together_only_by_the_users_limits(stress):
    line = f"{WEAK} +perturbation@also.a=action_delay stress.floor=-30"
    result, printed = stress(line)
    assert [(p["scale"], p["rank"]) for p in result["breaking_points"]] == [
        ("share", [1, 1]),
        ("steps", [1, 1]),
    ]
    assert "Different units do not compare" in printed

    result, printed = stress(f"{line} stress.limits.loss=1 stress.limits.steps=30", folder="b")
    assert [(n, p["rank"]) for n, p in by_name(result).items()] == [
        ("steps up", [1, 1]),
        ("loss up", [2, 2]),
    ]
    assert "50% of its limit" in printed


def test_a_whole_number_breaks_at_the_first_one_that_is_below(stress):
    result, _ = stress("perturbation=action_delay stress.floor=-30 stress.share=0.65")
    (point,) = result["breaking_points"]
    assert (point["low"], point["strength"], point["high"]) == (3, 4, 4)
    assert "perturbation.steps=4 " in point["failure"]["command"]


def test_strengths_that_are_not_named_stay_on(stress):
    line = f"{WEAK} +perturbation@also.a=dynamics stress.limits.set.wind=[0,8]"
    result, _ = stress(f"{line} stress.parameters=set.wind stress.floor=-30")
    assert result["nominal"]["value"] == pytest.approx(-25, abs=0.3)
    assert by_name(result)["wind up"]["strength"] == pytest.approx(5)


def test_a_recovery_is_pointed_out(stress):
    result, printed = stress("perturbation=dynamics perturbation.scale.drag=[0.1,1]")
    (point,) = result["breaking_points"]
    assert point["high"] < 0.7 <= point["low"]
    assert point["recovers_at"] <= 0.3
    assert "the agent holds again at x0." in printed


def test_another_metric_breaks_elsewhere(stress):
    result, _ = stress(f"{WEAK} metric=success stress.floor=0")
    (point,) = result["breaking_points"]
    assert point["low"] <= 0.3 <= point["high"] < 0.4


def test_an_agent_at_the_floor_has_nothing_to_break(stress):
    result, printed = stress(f"{WEAK} agent.value=-1")
    assert result["breaking_points"] == []
    assert "nothing to break" in printed
    assert "in 1 batch." in printed


def test_error_rows_are_no_scores_not_even_their_length(stress):
    line = "perturbation=dynamics stress.limits.mass=10 env.bursts_at=1.5"
    result, printed = stress(f"{line} metric=length stress.floor=0", code=1)
    (point,) = result["breaking_points"]
    assert (point["status"], point["strength"], point["failure"]) == ("errors", None, None)
    assert point["low"] < 1.5 <= point["errors_from"]
    assert "ended in an error" in printed


def test_errors_far_past_the_breaking_point_do_no_harm(stress):
    result, _ = stress("perturbation=dynamics stress.limits.mass=10 env.bursts_at=8")
    assert by_name(result)["mass up"]["status"] == "breaks"
    assert "error" in set(read_rows(Path("out/episodes.csv"))["outcome"])


def test_the_confirming_episodes_are_an_evaluations_and_the_search_has_others(stress, cli):
    stress(f"{WEAK} episodes=20 seed=3")
    cli(f"{SLED} episodes=20 seed=3 hydra.run.dir=plain", f"--config-dir={CONF}")
    rows, plain = read_rows(Path("out/episodes.csv")), read_rows(Path("plain/episodes.csv"))
    nominal = rows.query("stage == 'confirm' and player == 'agent' and batch == 1")
    assert nominal["return"].tolist() == plain["return"].tolist()
    seeds = rows.groupby("stage")["seed"].agg(set)
    assert seeds["confirm"] == set(plain["seed"])
    assert not seeds["confirm"] & seeds["search"]


def test_the_result_does_not_depend_on_num_envs(stress):
    line = "perturbation=action_random episodes=12"
    results = [stress(f"{line} num_envs={n}", folder=f"n{n}")[0] for n in (3, 64)]
    first, second = (json.dumps(result) for result in results)
    assert first.replace("num_envs=3", "num_envs=64") == second
    assert Path("n3/episodes.csv").read_bytes() == Path("n64/episodes.csv").read_bytes()


def test_a_search_that_was_cut_short_resumes_to_the_same_end(stress):
    whole, _ = stress(WEAK)
    path, manifest = Path("out/episodes.csv"), Path("out/manifest.json")
    rows = path.read_bytes()
    path.write_bytes(rows[: len(rows) // 2])
    manifest.write_text(manifest.read_text().replace('"complete"', '"interrupted"'))
    assert stress(f"{WEAK} resume=true")[0] == whole
    assert path.read_bytes() == rows
    assert "other settings" in stress(f"{WEAK} resume=true stress.share=0.6", code=1)[1]


def test_stored_rows_of_other_trials_are_never_taken_for_those_at_hand(stress):
    whole, _ = stress(WEAK)
    rows = pd.read_csv("out/episodes.csv")
    later = rows["batch"] > 2
    rows.loc[later, "strength"] *= 0.5  # As if another version had chosen other strengths.
    rows.loc[later, "return"] = -20.0
    rows.to_csv("out/episodes.csv", index=False)
    for _ in range(2):
        assert stress(f"{WEAK} resume=true")[0] == whole
        assert len(pd.read_csv("out/episodes.csv")) == len(rows) + later.sum()


@settings
class SharedSled(Sled):
    """All slots of a batch have the luck of the episode that was reset last."""

    def build(self, context):
        return SharedSledBatch(self.bursts_at, context.num_slots)


class SharedSledBatch(SledBatch):
    def reset(self, slots, episodes):
        observation = super().reset(slots, episodes)
        self._luck[:] = self._luck[slots[-1]]
        return observation


def test_episodes_that_share_state_are_searched_again_in_isolation(stress):
    line = f"{WEAK} episodes=8 stress.floor=-30"
    apart, _ = stress(line, folder="apart")
    shared, printed = stress(f"{line} env._target_={__name__}.SharedSled")
    assert "in isolation" in printed
    assert shared["nominal"] == apart["nominal"]
    assert Path("out/episodes.csv").read_bytes() == Path("apart/episodes.csv").read_bytes()
    assert Manifest.read(Path("out")).audit["outcome"] == "isolated"


class Gate(gymnasium.Env):
    """Pays the action, and quotes its key in an error when that is nearly nothing."""

    observation_space = action_space = spaces.Box(-1.0, 1.0, (1,), np.float32)

    def __init__(self, api_key):
        self._key = api_key

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        if action[0] == 0:
            raise ConnectionError(f"401 for {self._key}")
        return np.zeros(1, np.float32), float(action[0]), True, False, {}


def test_a_key_that_an_error_quotes_is_neither_saved_nor_printed(cli, tmp_path):
    key = "FAKEKEY0123456789abc"
    line = f"command=stress agent=constant env.make={__name__}:Gate env.kwargs.api_key={key} {WEAK}"
    more = "episodes=4 max_steps=1 env.workers=0 stress.floor=0 hydra.run.dir=out"
    _, printed, errors = cli(f"{line} {more} --config-dir={CONF}")
    assert "401 for <hidden>" in Path("out/episodes.csv").read_text()
    assert list(Path("out").glob("wandb/*/files/media/table/*"))
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert not [path for path in files if key.encode() in path.read_bytes()]
    assert key not in printed + errors


@pytest.mark.parametrize("experiment", [False, True])
def test_the_printed_command_replays_the_failing_row_with_a_video(stress, cli, experiment):
    line = "perturbation=action_random +perturbation@also.a=dynamics also.a.scale.mass=[1,4] seed=5"
    conf = shutil.copytree(CONF, "conf")
    if experiment:
        Path("conf/experiment").mkdir(exist_ok=True)
        text = "# @package _global_\ndefaults: [override /command: stress]\nstress: {share: 0.6}"
        Path("conf/experiment/mine.yaml").write_text(text)
        line += " experiment=mine"
    result, printed = stress(line, "name=it's a $test", conf=conf)
    point = result["breaking_points"][0]
    failure = point["failure"]
    assert failure["command"] in printed

    words = shlex.split(failure["command"])[1:]
    code, _, err = cli("hydra.run.dir=again", *words, f"--config-dir={conf}")
    assert code == 0, err
    again, rows = read_rows(Path("again/episodes.csv")), read_rows(Path("out/episodes.csv"))
    wanted = {
        "parameter": point["parameter"],
        "strength": failure["strength"],
        "seed": failure["seed"],
    }
    row = rows[(rows[list(wanted)] == pd.Series(wanted)).all(axis=1)]
    columns = ["seed", "return", "length", "outcome", "success"]
    assert again[columns].to_numpy().tolist() == row[columns].to_numpy().tolist()
    assert again["return"].item() < result["threshold"]
    assert len(list(Path("again/videos").glob("*.mp4"))) == 1
    assert json.loads(Path("again/manifest.json").read_text())["config"]["name"] == "it's a $test"


def test_a_sweep_gives_each_job_its_own_result(stress):
    _, printed = stress(f"{WEAK} stress.floor=-30 stress.share=0.2,0.9 hydra.sweep.dir=out -m")
    results = [json.loads(path.read_text()) for path in Path("out").glob("*/stress.json")]
    found = {result["share"]: result["breaking_points"][0]["strength"] for result in results}
    assert found == pytest.approx({0.2: 0.8, 0.9: 0.1})
    assert "stress.share=0.9" in printed


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "nothing to search"),
        ("perturbation=dynamics", "stress.parameters=[mass,friction]"),
        ("perturbation=dynamics stress.parameters=[mas]", "did you mean 'mass'?"),
        (f"{WEAK} stress.parameters=[los]", "did you mean 'loss'?"),
        (f"{WEAK} +perturbation@also.a=action_weak stress.parameters=loss", "write it in full"),
        (f"{WEAK} stress.limits.loss=2", "from 0 to 1"),
        (f"{WEAK} stress.limits.loss=0", "changes nothing"),
        ("perturbation=dynamics stress.limits.mass=[0,2]", "a limit above 0"),
        ("perturbation=dynamics stress.parameters=set.wind", "[NOMINAL,LIMIT]"),
        (f"{WEAK} stress.share=50", "stress.share=50"),
        (f"{WEAK} stress.limits=3", "name the parameter"),
        (f"{WEAK} episodes=1", "from 2 to"),
        (f"{WEAK} video=1", "takes no video"),
    ],
)
def test_mistakes_are_refused_before_anything_is_played(stress, line, message):
    _, printed = stress(line, code=1)
    assert message in printed
    assert not Path("out/episodes.csv").exists()


def test_the_settings_import_nothing_heavy():
    code = "import sys, hrleval.commands.stress; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert not {"torch", "pandas", "scipy", "matplotlib"} & set(loaded.stdout.split())


def test_a_failing_logger_does_not_cost_the_result(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard.summary.writer.event_file_writer", None)
    line = f"command=stress {SLED} {WEAK} episodes=8".replace("logger=none", "logger=tensorboard")
    code, printed, errors = cli(f"{line} --config-dir {CONF} hydra.run.dir=out")
    assert code == 1
    assert "'tensorboard' extra" in errors
    assert "Saved in" in printed


def test_the_replay_of_a_suites_episode_plays_its_own_route(cli):
    line = f"command=stress {roads.LINE} env.suite=all {WEAK} stress.floor=0 logger=none seed=3"
    assert cli(f"{line} --config-dir {CONF} hydra.run.dir=out")[0] == 0
    failure = json.loads(Path("out/stress.json").read_text())["breaking_points"][0]["failure"]
    assert cli("hydra.run.dir=again", *shlex.split(failure["command"])[1:], "video=0")[0] == 0
    case = ["seed", "suite", "route", "weather"]
    [again] = read_rows(Path("again/episodes.csv"))[case].to_numpy().tolist()
    assert again[0] == failure["seed"]
    assert again in read_rows(Path("out/episodes.csv"))[case].to_numpy().tolist()
