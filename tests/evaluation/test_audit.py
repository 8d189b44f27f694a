import json

import numpy as np
import pytest

import hrleval
from hrleval.envs.meta import PointRobot
from hrleval.evaluation import audit, traces
from hrleval.evaluation.traces import Mismatch, Trace, mismatch
from hrleval.perturbations import ActionNoise
from hrleval.protocols import Agent, Episode
from tests.evaluation.leaky import PROCESS, Harmless, Homing, Line, Logistic, Tiring, plain_return


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """A new process's state, and a clock that counts steps, so that no test depends on timing."""

    class Clock:
        seconds_per_step = 0.0

        def perf_counter(self):
            return self.seconds_per_step * PROCESS["steps"]

    PROCESS.clear()
    clock = Clock()
    for module in (audit, traces):
        monkeypatch.setattr(module, "time", clock)
    return clock


def evaluate(agent=None, env=None, **settings):
    usual = {"episodes": 40, "num_envs": 4, "progress": False}
    return hrleval.evaluate(agent or Homing(), env or Line(), **usual | settings)


def assert_plain(result, steps=10):
    expected = [plain_return(seed, steps) for seed in result.episodes["seed"]]
    np.testing.assert_allclose(result.episodes["return"], expected, rtol=1e-5)


def test_independent_episodes_pass_and_are_played_once(capsys):
    result = evaluate()
    assert_plain(result)
    finding = result.manifest.audit
    assert (finding["outcome"], finding["steps"]) == ("passed", 60)
    assert sorted(finding["episodes"]) == [0, 1, 2, 37, 38, 39]
    assert PROCESS["steps"] == 400 + 60
    assert "repeatable" not in result.summary
    assert not capsys.readouterr().err


def test_built_in_parts_and_jobs_that_opt_out_are_not_audited():
    assert evaluate("random", "point_robot", episodes=2).manifest.audit is None
    assert evaluate(audit=False).manifest.audit is None
    assert PROCESS["steps"] == 400


@pytest.mark.parametrize(
    ("agent", "env", "cause"),
    [
        (Homing(), Line(leak="slots"), "the environment answered step 1 "),
        (Homing(), Line(leak="late_step", steps=160), "the environment answered step 150 "),
        (Homing(), Line(leak="late_episode"), "the environment answered step 1 "),
        (Homing(), Line(leak="success"), "the environment answered step 10 "),
        (Homing(quirk="stale"), Line(), "the agent acted differently in step 1"),
        (Homing(quirk="rounding"), Line(leak="slots"), "the environment answered step 1 "),
    ],
)
def test_a_leak_is_found_and_the_job_is_played_again_in_isolation(agent, env, cause, capsys):
    result = evaluate(agent, env, episodes=8 if env.steps > 10 else 40)
    assert_plain(result, env.steps)
    assert result.summary["success_rate"] == 1
    assert result.manifest.audit["outcome"] == "isolated"
    assert cause in result.manifest.audit["mismatch"]
    assert (result.manifest.config["isolated"], result.manifest.num_envs) == (True, 1)
    assert "repeatable" not in result.summary
    assert "Playing all again, in isolation" in capsys.readouterr().err


def test_a_users_perturbation_is_audited_between_built_in_parts():
    job = {"agent": "random", "env": "point_robot", "episodes": 6, "perturbation": Tiring()}
    result = evaluate(**job)
    assert result.manifest.audit["outcome"] == "isolated"
    alone = evaluate(**job, shard="6/6")
    assert alone.episodes["return"][0] == result.episodes["return"][5]


@pytest.mark.parametrize(
    ("agent", "env"), [(Homing(quirk="unseeded"), Line()), (Homing(), Line(leak="process"))]
)
def test_episodes_that_do_not_repeat_in_isolation_are_marked(agent, env, tmp_path, capsys):
    evaluate(agent, env, folder=tmp_path)
    assert json.loads((tmp_path / "summary.json").read_text())["repeatable"] is False
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    assert manifest["audit"]["outcome"] == "unrepeatable"
    assert "warning: the episodes are not repeatable" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("agent", "env"), [(Homing(quirk="rounding"), Logistic()), (Homing(), Logistic(rounding=True))]
)
def test_a_last_bit_that_chaos_turns_into_another_return_is_no_leak(agent, env):
    together, alone = (evaluate(agent, env, episodes=8, num_envs=slots) for slots in (8, 1))
    assert (together.episodes["return"] - alone.episodes["return"]).abs().max() > 1
    assert together.manifest.audit["outcome"] == "passed"
    assert together.manifest.audit["steps"] == 6 * 200


def test_sampled_actions_and_noise_are_no_leak():
    result = evaluate(Homing(quirk="samples"), perturbation=ActionNoise(std=0.3))
    assert result.manifest.audit["outcome"] == "passed"
    assert result.summary["sampled"]


def test_few_shot_rounds_are_replayed_with_their_memories():
    env = PointRobot(test_tasks=3, rounds=3)
    result = hrleval.evaluate("meta_dt", env, perturbation=Harmless())
    assert result.manifest.audit["outcome"] == "passed"
    assert result.episodes.equals(hrleval.evaluate("meta_dt", env).episodes)


def test_a_rare_tie_between_discrete_actions_is_rounding_but_not_at_the_start():
    def trace(*flipped):
        actions = [np.int64(step in flipped) for step in range(400)]
        return Trace(Episode(7, 0), [np.zeros(1)] * 401, actions, [0.0] * 400, [False] * 400)

    assert mismatch(trace(), trace(20, 300)) is None
    assert mismatch(trace(), trace(0)) == Mismatch(7, "agent", 1)
    assert mismatch(trace(), trace(*range(350, 360))) == Mismatch(7, "agent", 351)


def test_one_other_pixel_in_one_image_is_a_mismatch():
    def trace(marked=None):
        images = np.zeros((6, 84, 84), np.uint8)
        images[:, 0, 0] = np.arange(6) == marked
        return Trace(Episode(7, 0), list(images), [np.int64(0)] * 5, [0.0] * 5, [False] * 5)

    assert mismatch(trace(), trace()) is None
    assert mismatch(trace(), trace(5)) == Mismatch(7, "environment", 5)


@pytest.mark.parametrize(("episodes", "steps"), [(4, 250), (50, 20), (400, 25)])
def test_the_audit_takes_under_a_twentieth_of_a_long_job(episodes, steps, clock):
    clock.seconds_per_step = 0.01
    result = evaluate(env=Line(steps=steps), episodes=episodes)
    assert result.manifest.audit["outcome"] == "passed"
    assert 0 < PROCESS["steps"] - episodes * steps < 0.05 * episodes * steps


def test_parts_that_are_slow_to_build_are_used_again_and_still_show_a_late_leak(clock, monkeypatch):
    build = Line.build

    def slowly(self, context):
        if not context.isolated:
            PROCESS.update(steps=1000, slow_builds=1)
        return build(self, context)

    clock.seconds_per_step = 0.01
    monkeypatch.setattr(Line, "build", slowly)
    assert_plain(evaluate(env=Line(leak="late_episode")))
    assert PROCESS["slow_builds"] == 2  # The second only once the leak is known.


def test_a_check_that_fails_keeps_the_rows_and_says_so(capsys):
    result = evaluate(Homing(quirk="never_alone"))
    assert_plain(result)
    assert result.manifest.audit["outcome"] == "unchecked"
    assert "expected more than 1 value" in capsys.readouterr().err


def test_each_agent_is_closed_before_the_next_is_built(monkeypatch):
    events, build = [], Homing.build
    monkeypatch.setattr(Homing, "build", lambda *args: events.append("built") or build(*args))
    monkeypatch.setattr(Agent, "close", lambda _: events.append("closed"))
    evaluate()
    assert events == ["built", "closed"] * 2


def test_an_agent_that_needs_one_slot_gets_one(capsys):
    result = evaluate(Homing(quirk="one_slot"))
    assert_plain(result)
    assert result.manifest.num_envs == 1
    assert capsys.readouterr().err == "note: playing one episode at a time: it cannot be copied\n"


@pytest.mark.parametrize(
    ("leak", "interrupted_at"),
    [("none", 365), ("slots", 365), ("late_episode", 365), ("slots", 401), ("slots", 600)],
)
def test_an_interrupted_run_resumes_to_the_right_rows(leak, interrupted_at, tmp_path, capsys):
    """It is stopped near the end of the first pass, in the audit, or in the second pass."""
    job = {
        "env": Line(leak=leak),
        "episodes": 37 if interrupted_at < 400 else 40,
        "folder": tmp_path,
    }
    PROCESS["interrupt_at"] = interrupted_at
    with pytest.raises(KeyboardInterrupt):
        evaluate(**job)
    PROCESS.clear()
    result = evaluate(**job, resume=True)
    assert_plain(result)
    assert result.manifest.audit["outcome"] == ("passed" if leak == "none" else "isolated")
    assert capsys.readouterr().err.count("Playing all again") == (leak != "none")


def test_resuming_on_chaotic_physics_keeps_the_stored_rows(tmp_path):
    job = {"agent": Homing(quirk="rounding"), "env": Logistic(), "episodes": 9, "folder": tmp_path}
    PROCESS["interrupt_at"] = 1700
    with pytest.raises(KeyboardInterrupt):
        evaluate(**job)
    PROCESS.clear()
    assert evaluate(**job, resume=True, num_envs=1).manifest.audit["outcome"] == "passed"


def test_precision_and_shards_are_decided_on_isolated_rows():
    precise = {"episodes": 500, "precision": 30}
    leaky = evaluate(env=Line(leak="slots"), **precise)
    assert leaky.episodes.equals(evaluate(**precise).episodes)
    assert 64 < len(leaky.episodes) < 500
    assert_plain(evaluate(env=Line(leak="slots"), shard="2/3"))


def test_an_isolated_run_saves_its_own_trajectories_and_reproduces(cli, tmp_path):
    result = evaluate(env=Line(leak="slots"), folder=tmp_path / "run", trajectories=True)
    saved = np.load(tmp_path / "run/trajectories/episode-1.npz")
    assert saved["rewards"].sum() == pytest.approx(plain_return(result.episodes["seed"][1]))
    code, output, _ = cli("command=reproduce runs=run trust=true")
    assert code == 0
    assert "identical" in output
