import tracemalloc
from typing import Any

import numpy as np
import pytest
from gymnasium import spaces
from scipy.stats import binomtest

import hrleval
from hrleval.evaluation.observers import finished_rows
from hrleval.evaluation.rollout import rollout
from hrleval.evaluation.trajectories import Trajectories
from hrleval.protocols import Episode, Observer, ObserverSettings, Step
from hrleval.settings import settings
from tests.toys import Constant, ConstantAgent, Countdown, CountdownBatch

SEEDS = list(range(14))
GIVEN = {}


@settings
class Effort(ObserverSettings):
    """The sum of the actions to this power."""

    power: int = 2

    def build(self, context):
        return EffortObserver(self.power, context.num_slots)


class EffortObserver(Observer):
    def __init__(self, power, num_slots):
        self._power, self._totals = power, np.zeros(num_slots)

    def watch(self, transition):
        self._totals[transition.slots] += transition.action[:, 0] ** self._power

    def finish(self, slots):
        totals, self._totals[slots] = self._totals[slots], 0
        return {f"effort{self._power}": totals}


@settings
class Giving(ObserverSettings):
    """Its `finish` returns what the function in `GIVEN` makes of the number of slots."""

    def build(self, context):
        observer = Observer()
        observer.finish = lambda slots: GIVEN["columns"](len(slots))
        return observer


def giving(columns):
    GIVEN["columns"] = columns
    return Giving()


def evaluate(env=None, **settings):
    usual = {"episode_seeds": SEEDS, "num_envs": 4}
    return hrleval.evaluate(Constant(value="2"), env or Countdown(), **usual | settings)


def test_several_observers_add_columns_that_summaries_can_rank_by():
    result = evaluate(observers=[Effort(), Effort(power=3)], metric="effort3")
    assert result.episodes["effort2"].tolist() == [4 * (1 + seed % 7) for seed in SEEDS]
    assert result.summary["effort3_mean"] == 8 * 4
    with pytest.raises(hrleval.UserError, match="unknown metric 'efort2'; did you mean 'effort2'"):
        evaluate(observer=Effort(), metric="efort2")


def test_columns_may_be_flags_text_or_empty_and_come_back_from_the_file(tmp_path):
    def columns(n):
        return {"ok": np.ones(n, bool), "note": ['a, "b"'] * n, "never": np.full(n, np.nan)}

    result = evaluate(observer=giving(columns), folder=tmp_path)
    assert result.summary["ok_rate"] == 1
    assert set(result.episodes["note"]) == {'a, "b"'}
    assert "never" not in result.episodes


def test_text_that_looks_like_a_formula_is_the_same_in_memory_and_in_the_file(tmp_path):
    observer = giving(lambda n: {"text": ["=1+1"] * n})
    saved = evaluate(observer=observer, folder=tmp_path).episodes
    assert set(saved["text"]) == set(evaluate(observer=observer).episodes["text"]) == {"'=1+1"}


@pytest.mark.parametrize(
    ("columns", "problem"),
    [
        (lambda n: None, "returned a NoneType from finish"),
        (lambda n: {"return": np.zeros(n)}, "gives 'return', a column that rows have already"),
        (lambda n: {"error": np.zeros(n)}, "gives 'error', a column that rows have already"),
        (lambda n: {"effort2": np.zeros(n)}, "gives 'effort2', a column that rows have already"),
        (
            lambda n: {"success": np.ones(n, bool)},
            "gives 'success', a column that rows have already",
        ),
        (lambda n: {"x": 1.0}, r"gives 'x' the shape \(\) for 1 slots"),
        (lambda n: {"x": np.zeros(4)}, r"gives 'x' the shape \(4,\) for 1 slots"),
        (lambda n: {"x": np.zeros((n, 2))}, r"gives 'x' the shape \(1, 2\)"),
        (lambda n: {"x": [{}] * n}, "gives a dict for 'x'"),
        (lambda n: {"x": np.full(n, np.inf)}, "gives inf for 'x'"),
        (lambda n: {3: np.zeros(n)}, "names a column 3"),
    ],
)
def test_a_bad_column_is_refused_with_its_observers_name(columns, problem):
    with pytest.raises(hrleval.UserError, match=f"the observer Giving {problem}"):
        evaluate(observers=[Effort(), giving(columns)])


def test_observers_come_from_the_users_folder_on_the_command_line(cli, tmp_path):
    (tmp_path / "mine/observer").mkdir(parents=True)
    (tmp_path / "mine/observer/effort.yaml").write_text(f"_target_: {__name__}.Effort")
    job = "--config-dir mine agent=random env=point_robot episodes=2 logger=none hydra.run.dir=run"
    both = "observer=effort +observer@observers.b=effort observers.b.power=4"
    code, _, error = cli(f"{job} {both}")
    assert code == 0, error
    assert "effort2,effort4" in (tmp_path / "run/episodes.csv").read_text()
    assert cli("command=reproduce runs=run trust=true")[0] == 0
    code, _, error = cli(f"{job} observer=effort resume=true")
    assert (code, "observers.b" in error) == (1, True)


@settings
class Reporting(Countdown):
    """Reports `value` under `key`, in the steps of the episodes whose seed is under `among`."""

    key: str
    value: Any
    among: int = 100

    def build(self, context):
        batch = CountdownBatch(self, context.num_slots)
        step = batch.step

        def reporting(slots, action):
            plain = step(slots, action)
            info = {self.key: np.where(batch._seeds[slots] < self.among, self.value, np.nan)}
            flags = [self.key] if isinstance(self.value, bool) else []
            return Step(plain.observation, plain.reward, plain.terminated, info=info, flags=flags)

        batch.step = reporting
        return batch


@pytest.mark.parametrize("reduction", ["max", "last"])
def test_a_flag_becomes_a_rate_with_wilsons_interval(reduction):
    summary = evaluate(Reporting(key="crashed", value=True), metrics={"crashed": reduction}).summary
    wilson = binomtest(14, 14).proportion_ci(method="wilson")
    assert summary["crashed_rate"] == 1
    assert summary["crashed_ci"] == pytest.approx([wilson.low, wilson.high])


def test_a_sum_counts_the_episodes_that_never_reported_it():
    env = Reporting(key="hits", value=1, among=3)
    assert evaluate(env, metrics={"hits": "sum"}).summary["hits_mean"] == (1 + 2 + 3) / 14
    with pytest.raises(hrleval.UserError, match="never reported 'hit'"):
        evaluate(env, metrics={"hit": "sum"})


@pytest.mark.parametrize("value", [0.02, -1, 2])
def test_a_success_that_is_no_flag_is_refused(value):
    with pytest.raises(hrleval.UserError, match=f"reported {value} for 'success'"):
        evaluate(Reporting(key="success", value=value))


def test_a_success_of_zero_or_one_is_a_flag():
    assert evaluate(Reporting(key="success", value=1.0, among=7)).summary["success_rate"] == 0.5


class Pictures(CountdownBatch):
    """Each pixel shows the steps that are left, of as many as the seed says."""

    observation_space = spaces.Box(0, 255, (64, 64, 3), np.uint8)

    def reset(self, slots, episodes):
        return self._pictures(super().reset(slots, episodes))

    def step(self, slots, action):
        step = super().step(slots, action)
        return Step(self._pictures(step.observation), step.reward, step.terminated)

    def _pictures(self, left):
        return np.tile((left % 256).astype(np.uint8)[..., None, None], (1, 64, 64, 3))


def test_trajectories_take_memory_for_the_steps_played_not_for_the_longest_episode(tmp_path):
    lengths = [1000, *range(1, 50)]
    episodes = [Episode(i, length - 1) for i, length in enumerate(lengths)]
    env = Pictures(Countdown(longest=5000), 50)
    tracemalloc.start()
    steps = rollout(env, ConstantAgent(1, (1,)), episodes, 5000)
    list(finished_rows(steps, [Trajectories(tmp_path, 50)]))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 3 * sum(lengths) * 64 * 64 * 3
    for index, length in enumerate(lengths):
        saved = np.load(tmp_path / f"episode-{index}.npz")
        left = np.arange(length, 0, -1)
        assert (saved["observations"][:, 5, 5, 0] == left % 256).all()
        assert (saved["next_observations"][:, 5, 5, 0] == (left - 1) % 256).all()
        assert saved["terminated"].tolist() == (left == 1).tolist()
