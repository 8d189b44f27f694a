import dataclasses
import json

import numpy as np
import pandas as pd
import pytest
import torch

import hrleval
from hrleval import checkpoints
from hrleval.agents.meta_dt import MetaDt
from hrleval.agents.meta_dt.transformer import Stretch
from hrleval.agents.meta_dt.world_model import Experience, prompt_scores
from hrleval.envs.meta import CheetahVel, HopperParams, PointRobot
from hrleval.errors import UserError
from hrleval.evaluation.session import open_session
from hrleval.evaluation.settings import Evaluation
from hrleval.perturbations.delays import RewardDelay
from hrleval.perturbations.noise import ActionNoise
from scripts.benchmarks.plain_meta_dt import play_plainly
from tests.agents.meta_dt.models import random_model, saved

FEW = PointRobot(test_tasks=3)


def rows(agent, env, **settings):
    return hrleval.evaluate(agent, env, progress=False, threads=1, **settings).episodes


def trajectories(folder, agent, env, **settings):
    count = len(rows(agent, env, folder=folder, trajectories=True, **settings))
    return [dict(np.load(folder / "trajectories" / f"episode-{i}.npz")) for i in range(count)]


@pytest.mark.parametrize(
    "sizes",
    [
        {"window": 20},
        {"window": 6},
        {"window": 1},
        {"blocks": 1, "prompt_steps": 1},
        {"predicts": "state"},
    ],
    ids=str,
)
def test_it_acts_as_the_plain_version_does_with_prompts_and_past_the_window(tmp_path, sizes):
    agent = MetaDt(checkpoint=saved(tmp_path, **sizes), candidates=1)
    env = PointRobot(test_tasks=2, rounds=3)
    ours = trajectories(tmp_path / "run", agent, env)
    plain, _ = play_plainly(agent, env)
    for one, other in zip(ours, plain, strict=True):
        np.testing.assert_allclose(one["actions"], other["actions"], atol=2e-6)
    assert np.abs(ours[0]["actions"] - ours[1]["actions"]).max() > 1e-3, "the prompt matters"


def test_training_sees_what_acting_sees(tmp_path):
    model = random_model()
    (played,) = trajectories(tmp_path, MetaDt(checkpoint=saved(tmp_path, model)), FEW, episodes=1)
    keys = "observations", "actions", "rewards", "next_observations"
    episode = Experience.of(*(played[key] for key in keys))
    to_go = episode.returns_to_go - episode.returns + model.targets.training
    parts = (
        to_go[:, None],
        episode.states,
        episode.actions / 0.1,
        model.world.review(episode, "cpu")[0],
    )
    *steps, context = (torch.tensor(part.copy()).float()[None] for part in parts)
    steps.append(torch.arange(20)[None, :, None])

    def actions(span):
        output = model.transformer(Stretch(*(part[:, span] for part in steps)), context[:, span])
        return 0.1 * output[0].tanh().detach()

    np.testing.assert_allclose(actions(slice(6)), episode.actions[:6], atol=1e-6)
    np.testing.assert_allclose(actions(slice(9, 15))[-1], episode.actions[14], atol=1e-6)


@pytest.mark.parametrize("sizes", [{"width": 24}, {"width": 128, "blocks": 2}], ids=str)
def test_rows_do_not_depend_on_the_batch(tmp_path, sizes):
    agent = MetaDt(checkpoint=saved(tmp_path, **sizes), prompt="sampled")
    env = PointRobot(test_tasks=19, rounds=2)
    whole = rows(agent, env)
    pd.testing.assert_frame_equal(rows(agent, env, num_envs=7), whole, check_exact=True)
    alone = rows(agent, env, num_envs=1, episodes=4)
    pd.testing.assert_frame_equal(alone, whole.head(4), check_exact=True)


def test_slots_at_different_steps_act_as_they_would_alone(tmp_path):
    agent = MetaDt(checkpoint=saved(tmp_path))
    job = Evaluation(agent=agent, env=FEW)
    episodes, seen = list(job.episode_list()), np.random.default_rng(0).normal(size=(9, 3, 2))

    def actions(schedule):
        found, time = [[], [], []], np.zeros(3, int)
        with open_session(job) as session:
            session.agent.reset(np.arange(3), episodes)
            for slots in map(np.array, schedule):
                action = session.agent.act(slots, seen[time[slots], slots])
                session.agent.observe(slots, action, -slots.astype(float))
                time[slots] += 1
                for slot, row in zip(slots, action, strict=True):
                    found[slot].append(row)
        return found

    uneven = [[1]] * 4 + [[0, 1, 2]] * 5 + [[0, 2]] * 4
    np.testing.assert_array_equal(actions(uneven), actions([[0, 1, 2]] * 9))


def test_a_prompt_is_scored_over_its_own_steps_and_starts_after_a_whole_window():
    scores = prompt_scores(np.array([9, 9, 1, 2, 0, 4]), horizon=2, length=2)
    np.testing.assert_allclose(scores, [0, 0, 3, 2, 4])


def test_it_learns_nothing_of_the_goal_from_delayed_rewards(tmp_path):
    agent, late = MetaDt(checkpoint=saved(tmp_path)), RewardDelay(steps=20)
    first, second, _ = trajectories(tmp_path / "late", agent, FEW, perturbation=late)
    np.testing.assert_array_equal(first["actions"], second["actions"])


def test_the_goal_reaches_it_through_the_context_and_the_countdown_alone(tmp_path):
    def ways(**settings):
        agent = MetaDt(checkpoint=saved(tmp_path), **settings)
        played = trajectories(tmp_path / str(len(list(tmp_path.glob("*/")))), agent, FEW)
        return len({each["actions"].tobytes() for each in played})

    assert ways(context=False, count_down=False) == 1
    assert ways(context=False) == ways(count_down=False) == 3


def test_it_remembers_the_action_that_was_executed(tmp_path):
    agent = MetaDt(checkpoint=saved(tmp_path))
    job = Evaluation(agent=agent, env=FEW, episodes=1, perturbation=ActionNoise(std=0.05))
    (played,) = trajectories(tmp_path, agent, FEW, episodes=1, perturbation=job.perturbation)
    with open_session(job) as session:
        list(session.rows(job.episode_list()))
        remembered = session.agent.memory(0, played["next_observations"][-1])
    np.testing.assert_array_equal(remembered.actions, played["actions"])


def test_a_privileged_target_is_labelled_so(tmp_path):
    agent, known = MetaDt(checkpoint=saved(tmp_path)), PointRobot(test_tasks=[[0.5, 0.5]])
    found = {}
    for target in ("training", "privileged", -1.5):
        result = hrleval.evaluate(dataclasses.replace(agent, target=target), known, progress=False)
        row = result.episodes.iloc[0]
        found[row["target_from"]] = result.manifest.config["method"], row["target"], row["return"]
    assert found["training"][:2] == ("meta_dt", -3)
    assert found["privileged"][:2] == ("meta_dt_privileged", -1.5)
    assert found["given"][2] == found["privileged"][2] != found["training"][2]


@pytest.mark.parametrize(
    ("sizes", "agent", "env", "settings", "message"),
    [
        ({}, {"target": "privileged"}, FEW, {}, "needs data from the task itself"),
        ({}, {}, HopperParams(), {}, "observes 2 numbers and acts with 2, but HopperParams"),
        ({}, {}, FEW, {"max_steps": 21}, "set max_steps=20"),
        ({"prompt_steps": 0}, {}, PointRobot(rounds=2), {}, "trained without prompts"),
    ],
)
def test_what_a_checkpoint_cannot_do_is_refused(tmp_path, sizes, agent, env, settings, message):
    with pytest.raises(UserError, match=message):
        rows(MetaDt(checkpoint=saved(tmp_path, **sizes), **agent), env, **settings)


@pytest.mark.parametrize(
    "damage",
    [{"width": 10**9}, {"blocks": 10**9}, {"window": 10**9}, {"states": 3}, {"steps": None}],
    ids=str,
)
def test_a_damaged_header_is_refused_before_anything_is_allocated(tmp_path, damage):
    path = saved(tmp_path)
    header, tensors = checkpoints.read_header(path), checkpoints.read_tensors(path)
    header.architecture["transformer"].update(damage)
    checkpoints.save(path, header, {name: tensor.clone() for name, tensor in tensors.items()})
    with pytest.raises(UserError):
        rows(MetaDt(checkpoint=path), FEW)


def test_the_shipped_point_robot_finds_unseen_goals_by_its_context(cli, tmp_path):
    code, _, _ = cli("agent=meta_dt env=point_robot logger=none hydra.run.dir=run")
    summary = json.loads((tmp_path / "run" / "summary.json").read_text())
    assert (code, summary["episodes"]) == (0, 100)
    assert summary["return_mean"] > -6.5
    assert rows(MetaDt(context=False), PointRobot())["return"].mean() < -10


def test_the_shipped_cheetah_tracks_unseen_speeds_better_than_without_context():
    env = CheetahVel(test_tasks=8, repeats=1)
    baseline = MetaDt(checkpoint=checkpoints.shipped("meta_dt", "CheetahVel-no-context"))
    ours, theirs = (hrleval.evaluate(a, env, progress=False) for a in (MetaDt(), baseline))
    assert theirs.manifest.config["method"] == "meta_dt_no_context"
    assert ours.summary["return_mean"] > theirs.summary["return_mean"] + 30
