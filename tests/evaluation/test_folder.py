import dataclasses
import json
import math

import numpy as np
import pandas as pd
import pytest

import hrleval
from hrleval import UserError
from hrleval.agents.random import Random
from hrleval.evaluation.folder import Result
from hrleval.evaluation.journal import Journal, read_rows
from hrleval.evaluation.manifest import Manifest
from hrleval.io.files import locked
from tests.toys import Constant, Countdown, CountdownBatch


def run(folder, **settings):
    return hrleval.evaluate(Random(), Countdown(), folder=folder, **{"episodes": 20} | settings)


def test_the_folder_holds_the_rows_their_summary_and_the_settings(tmp_path):
    hrleval.evaluate(Constant(), Countdown(), episode_seeds=[0, 1, 2], folder=tmp_path)
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert (summary["episodes"], summary["steps"], summary["return_std"]) == (3, 6, 1)
    half = 4.302653 / math.sqrt(3)
    assert summary["return_ci"] == pytest.approx([2 - half, 2 + half])
    assert summary["steps_per_second"] == pytest.approx(6 / summary["seconds"])
    manifest = Manifest.read(tmp_path)
    assert (manifest.status, manifest.device, manifest.num_envs) == ("complete", "cpu", 3)
    assert {"torch", "numpy", "python"} <= set(manifest.versions)


def test_the_file_gives_back_exactly_the_rows_in_memory(tmp_path):
    assert run(tmp_path).episodes.equals(run(None).episodes)


def test_floats_round_trip(tmp_path):
    values = np.random.default_rng(0).normal(size=2000) * np.logspace(-200, 200, 2000)
    Journal(tmp_path / "a.csv").append(
        [{"episode": i, "return": v} for i, v in enumerate(values.tolist())]
    )
    assert read_rows(tmp_path / "a.csv")["return"].tolist() == values.tolist()


def test_a_column_that_appears_late_is_added_and_text_stays_text(tmp_path):
    journal = Journal(tmp_path / "a.csv")
    journal.append([{"episode": 0, "return": -1.0}])
    journal.append([{"episode": 1, "error": "=cmd(),\n two lines"}])
    found = pd.read_csv(tmp_path / "a.csv")
    assert found["return"][0] == -1
    assert found["error"][1] == "'=cmd(), two lines"


def test_rows_reach_the_disk_as_they_finish_and_an_interrupted_run_resumes(tmp_path, monkeypatch):
    def reset_until_interrupted(self, slots, episodes, reset=CountdownBatch.reset):
        if episodes[0].index == 8:
            raise KeyboardInterrupt
        return reset(self, slots, episodes)

    with monkeypatch.context() as patch:
        patch.setattr(CountdownBatch, "reset", reset_until_interrupted)
        with pytest.raises(KeyboardInterrupt):
            run(tmp_path / "cut", num_envs=1)
    cut = Result.load(tmp_path / "cut")
    assert (cut.manifest.status, cut.summary["episodes"]) == ("interrupted", 8)
    assert (cut.summary["planned"], cut.summary["complete"]) == (20, False)
    assert run(tmp_path / "cut", resume=True).episodes.equals(run(None).episodes)


def test_a_journal_cut_at_any_byte_resumes_to_the_same_file(tmp_path):
    run(tmp_path, episodes=3)
    whole = (tmp_path / "episodes.csv").read_bytes()
    for size in range(0, len(whole), 3):
        (tmp_path / "episodes.csv").write_bytes(whole[:size])
        run(tmp_path, episodes=3, resume=True)
        assert (tmp_path / "episodes.csv").read_bytes() == whole


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "add resume=true"),
        ({"resume": True, "seed": 1}, "other settings"),
        ({"resume": True, "shard": "1/2"}, "other settings"),
    ],
)
def test_a_used_folder_is_left_untouched(tmp_path, settings, message):
    run(tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.glob("*.*")}
    with pytest.raises(UserError, match=message):
        run(tmp_path, **settings)
    assert {path: path.read_bytes() for path in before} == before


def test_a_resumed_run_keeps_the_record_of_what_played_its_first_rows(tmp_path, capsys):
    first = dataclasses.replace(
        run(tmp_path).manifest, status="interrupted", versions={"torch": "1"}
    )
    first.write(tmp_path)
    assert run(tmp_path, resume=True).manifest.earlier[0]["torch"] == "1"
    assert "torch was 1" in capsys.readouterr().err


def test_two_jobs_cannot_write_to_one_folder(tmp_path):
    with locked(tmp_path), pytest.raises(UserError, match="another job"):
        run(tmp_path)


def test_shards_share_out_the_episodes_of_the_whole_run():
    shards = [run(None, shard=f"{i}/3") for i in (1, 2, 3)]
    assert [shard.summary["planned"] for shard in shards] == [7, 7, 6]
    joined = pd.concat(shard.episodes for shard in shards).sort_values("episode", ignore_index=True)
    assert joined.equals(run(None).episodes)
    assert len({shard.manifest.fingerprint for shard in shards}) == 1


def test_an_episode_that_never_mentions_success_counts_as_a_failure(tmp_path, monkeypatch):
    def step(self, slots, action, step=CountdownBatch.step):
        result = step(self, slots, action)
        return dataclasses.replace(result, info={"success": np.where(result.terminated, 1, np.nan)})

    monkeypatch.setattr(CountdownBatch, "step", step)
    assert run(tmp_path, episode_seeds=[6, 0, 5, 4], max_steps=2).summary["success_rate"] == 0.25
    assert pd.read_csv(tmp_path / "episodes.csv")["success"].mean() == 0.25


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "manifest.json").write_text('{"format": 3}')
    with pytest.raises(UserError, match="newer format 3"):
        Result.load(tmp_path)


def test_trajectories_hold_every_step_of_each_scored_episode(tmp_path):
    env = Countdown(longest=200, limit=150, failing_seeds=[5])
    result = hrleval.evaluate(
        Random(), env, episode_seeds=[2, 5, 180, 0], num_envs=2, trajectories=True, folder=tmp_path
    )
    saved = {path.name: np.load(path) for path in (tmp_path / "trajectories").iterdir()}
    assert sorted(saved) == ["episode-0.npz", "episode-2.npz", "episode-3.npz"]
    short, long = saved["episode-0.npz"], saved["episode-2.npz"]
    assert short["observations"][:, 0].tolist() == [3, 2, 1]
    assert short["next_observations"][:, 0].tolist() == [2, 1, 0]
    assert short["terminated"].tolist() == [False, False, True]
    assert long["actions"][:, 0].tolist() == long["rewards"].tolist()
    assert long["rewards"].sum() == pytest.approx(result.episodes["return"][2])
