import itertools
import json
import shlex
from pathlib import Path

import numpy as np
import pytest

from hrleval.evaluation.intervals import mean_interval
from hrleval.evaluation.journal import read_rows
from hrleval.workflows.stress import StrengthGrid, StressSettings
from hrleval.workflows.stress.joint import JointSpace, search_jointly
from hrleval.workflows.stress.search import play_baselines
from tests.envs.suites import roads
from tests.workflows.test_stress import CONF, WEAK, stress  # noqa: F401

SIZES = {"scan": 7, "search": 12, "confirm": 50}
GRIDS = [StrengthGrid.of(key, "own", 0.0, end, 0.1) for key in "abc" for end in (-1.0, 1.0)]
JOINT = "stress.joint=true stress.floor=-30 perturbation=dynamics"
MASS_AND_FRICTION = f"{JOINT} stress.limits.mass=[0.5,1.6] stress.limits.friction=0.4 episodes=8"

LANDSCAPES = {
    "corner": lambda x: 1 / (1 + np.exp(3 * (x @ [1, -1, 0.5] - 1))),
    "face": lambda x: 1 - 0.8 * max(x[0], 0) * np.exp(-3 * np.sum((x[1:] - [0.3, -0.5]) ** 2)),
    "pit": lambda x: 1 - 0.9 * np.exp(-4 * np.sum((x - [0.5, -0.4, 0.3]) ** 2)),
}


class World:
    """Each episode scores `mean(position)`, plus its seed's own luck and fresh noise."""

    def __init__(self, mean, seed=0, noise=0.1):
        self.mean, self.noise, self.episodes = mean, noise, 0
        self._generator = np.random.default_rng(seed)
        self._luck = {stage: self._generator.normal(0, noise, n) for stage, n in SIZES.items()}

    def scores(self, position, stage="confirm"):
        self.episodes += SIZES[stage]
        noise = self._luck[stage] + self._generator.normal(0, self.noise, SIZES[stage])
        return self.mean(np.array(position)) + noise

    def __call__(self, trials):
        return [self.scores([v for _, v in t.together] or [0, 0, 0], t.stage) for t in trials]


def searched(world, seed=0):
    baselines = play_baselines(world, 0.5, 0.0, dict.fromkeys(SIZES))
    settings = StressSettings(joint=True)
    return search_jointly(JointSpace(GRIDS), world, baselines, settings, seed, lambda *_: (0, ""))


@pytest.mark.parametrize("name", LANDSCAPES)
def test_the_worst_is_as_low_as_a_grids_for_a_tenth_of_its_episodes(name):
    for seed in range(3):
        whole, world = World(LANDSCAPES[name], seed), World(LANDSCAPES[name], seed)
        points = itertools.product(np.linspace(-1, 1, 10), repeat=3)
        lowest = mean_interval(min(map(whole.scores, points), key=np.mean))
        assert searched(world, seed).worst.score.low <= lowest.high
        assert world.episodes < whole.episodes / 20


def test_the_smallest_break_is_near_the_closest_point_of_a_known_boundary():
    normal = np.array([0.6, -0.8, 0])  # Half of the score is gone 0.4 away, along this.
    for seed in range(3):
        found = searched(World(lambda x: 1 / (1 + np.exp(20 * (x @ normal - 0.4))), seed), seed)
        broken, holding = (np.array([*c.strengths.values()]) for c in (found.smallest, found.holds))
        assert holding @ normal < 0.4 < broken @ normal
        assert found.smallest.size == pytest.approx(np.linalg.norm(broken))
        assert found.smallest.size < 0.48  # Either parameter alone needs 0.5 or more.


def test_a_break_far_inside_wide_limits_is_still_found():
    found = searched(World(lambda x: float(x[0] + x[1] < 0.01), noise=0.01))
    assert 0.01 / 2**0.5 <= found.smallest.size < 0.009


def test_unlucky_episodes_do_not_lead_the_search_for_the_smallest_break_astray():
    class Unlucky(World):
        def scores(self, position, stage="confirm"):
            falls = np.any(position) and stage == "scan" and self._generator.random() < 0.1
            return super().scores(position, stage) * (not falls)

    sizes = [searched(Unlucky(lambda x: 1 - x[0], seed), seed).smallest.size for seed in range(5)]
    assert 0.5 < min(sizes) <= np.median(sizes) < 0.7  # The boundary is at 0.5.


def test_noise_alone_breaks_nothing_although_the_scan_sees_breaks():
    found = searched(World(lambda x: 1.0, noise=0.9))
    assert min(change.kept for change in found.scanned) < 0.5
    assert found.worst.verdict != "broken"
    assert found.smallest is None


def test_changes_with_errors_are_never_the_worst():
    found = searched(World(lambda x: np.nan if x[0] > 0.5 else 1 - 0.5 * x[0], noise=0.01))
    assert 0.4 < found.worst.strengths["a"] <= 0.5
    assert any(change.kept is None for change in found.scanned)


def test_parameters_that_hold_alone_break_together(stress, cli):  # noqa: F811
    result, printed = stress(MASS_AND_FRICTION)
    worst, smallest, holds = (result["joint"][name] for name in ("worst", "smallest", "holds"))
    assert list(worst["strengths"].values()) == [1.6, 0.4]
    assert worst["kept"]["value"] == pytest.approx(0.4**0.5 / 1.6, abs=0.03)
    grips = [
        friction**0.5 / mass
        for mass, friction in (c["strengths"].values() for c in (smallest, holds))
    ]
    assert grips[0] < 0.5 < grips[1]
    assert "The worst change found breaks the agent" in printed
    assert Path("out/stress.png").exists()
    assert (
        json.loads(Path("out/summary.json").read_text())["worst.score"] == worst["score"]["value"]
    )

    rows = read_rows(Path("out/episodes.csv"))
    seeds = rows.groupby("stage")["seed"].agg(set)
    assert not seeds["confirm"] & (seeds["scan"] | seeds["search"])
    assert cli("hydra.run.dir=again", *shlex.split(worst["command"])[1:], "video=0")[0] == 0
    at_worst = rows[(rows[list(worst["strengths"])] == [1.6, 0.4]).all(axis=1)]
    [replayed] = read_rows(Path("again/episodes.csv"))["return"]
    assert replayed == at_worst.set_index("seed").loc[[worst["seed"]], "return"].iloc[0]


def test_a_report_shows_stress_tests_alone_and_beside_evaluations(stress, cli):  # noqa: F811
    stress(f"{MASS_AND_FRICTION} stress.generations=1")
    assert "The worst change found breaks the agent" in cli("command=report runs=out")[1]
    cli("agent=random env.id=CartPole-v1 episodes=2 logger=none hydra.run.dir=run")
    assert cli("command=report runs=run,out output=both")[0] == 0
    assert "The worst change found breaks the agent" in Path("both/report.html").read_text()
    Path("out/stress.json").write_text("{}")
    code, _, errors = cli("command=report runs=out")
    assert (code, "stress.json' is damaged" in errors) == (1, True)


def test_a_joint_search_resumes_at_another_batch_size_to_the_same_end(stress):  # noqa: F811
    line = f"{JOINT} stress.limits.mass=3 +perturbation@also.a=action_delay stress.limits.steps=6"
    line += " episodes=4 stress.generations=2"
    state = np.random.get_state()[1].copy()  # noqa: NPY002
    whole, _ = stress(line)
    assert (np.random.get_state()[1] == state).all()  # noqa: NPY002
    assert whole["joint"]["worst"]["strengths"]["also.a.steps"] == 6
    path, manifest = Path("out/episodes.csv"), Path("out/manifest.json")
    rows = path.read_bytes()
    path.write_bytes(rows[: len(rows) // 2])
    manifest.write_text(manifest.read_text().replace('"complete"', '"interrupted"'))
    again, _ = stress(f"{line} resume=true num_envs=3")
    assert json.dumps(again).replace(" num_envs=3", "") == json.dumps(whole)
    assert path.read_bytes() == rows


def test_on_a_suite_the_route_is_the_unit_and_the_search_meets_several(cli):
    line = f"command=stress {roads.LINE} env.suite=all {WEAK} +perturbation@also.a=action_noise"
    more = "stress.joint=true stress.generations=1 stress.floor=0 logger=none hydra.run.dir=out"
    assert cli(f"{line} {more} --config-dir {CONF}")[0] == 0
    result, rows = (
        json.loads(Path("out/stress.json").read_text()),
        read_rows(Path("out/episodes.csv")),
    )
    routes = rows.drop_duplicates(["stage", "start", "end"])["stage"].value_counts()
    assert (result["unit"], result["units"]) == ("route", routes["confirm"])
    assert routes["scan"] > 1


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{WEAK} stress.joint=true", "from 2 to 100 parameters together"),
        (f"{WEAK} stress.generations=3", "set stress.joint=true"),
    ],
)
def test_mistakes_are_refused(stress, line, message):  # noqa: F811
    assert message in stress(line, code=1)[1]
