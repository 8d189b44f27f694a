import gymnasium
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces

import hrleval
from hrleval import UserError
from hrleval.envs.external import Gym
from hrleval.envs.external.ogbench import OGBench
from hrleval.protocols import Episode
from tests.envs.external.toy_envs import context, rows, start


class Target(gymnasium.Env):
    """Pays minus the action's distance from a goal that only the info of `reset` tells."""

    observation_space = spaces.Box(0, 9, (2,))
    action_space = spaces.Box(0, 9, (1,))

    def reset(self, *, seed=None, options=None):
        self._goal = np.array([seed % 9], np.float32)
        return np.full(2, 9, np.float32), {"aim": self._goal}

    def step(self, action):
        return np.full(2, 9, np.float32), -abs(action - self._goal).item(), True, False, {}


@pytest.mark.parametrize(
    ("observe", "policy"),
    [
        (None, lambda seen: seen["goal"]),
        ("goal", lambda seen: seen),
        (["observation", "goal"], lambda seen: seen[..., 2:]),
        (["goal", "observation"], lambda seen: seen[..., :1]),
    ],
)
def test_the_policy_is_shown_its_own_episodes_goal(observe, policy):
    env = Gym(make=Target, goal_key="aim", observe=observe)
    result = hrleval.evaluate(policy, env, episode_seeds=range(7), num_envs=3, progress=False)
    assert result.episodes["return"].tolist() == [0] * 7


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"goal_key": "goal"}, "reset gives no 'goal' for env.goal_key; its info has aim"),
        ({"goal_key": "aim", "observe": "gaol"}, "did you mean 'goal'"),
        ({"observe": "goal"}, "picks entries of a Dict"),
    ],
)
def test_mistakes_are_named(settings, message):
    with pytest.raises(UserError, match=message):
        rows(Gym(make=Target, **settings))


@pytest.fixture
def ogbench():
    return pytest.importorskip("ogbench", reason="it is installed by make test")


def towards_goal(seen):
    return 3 * (seen["goal"] - seen["observation"])  # Beyond the bounds, for the protocol to clip.


def test_ogbench_gives_the_rows_of_its_own_loop_and_success_by_task(ogbench):
    env = OGBench(id="pointmaze-teleport-navigate-v0", episodes_per_task=2, workers=0)
    result = hrleval.evaluate(towards_goal, env, max_steps=40, progress=False)
    assert result.episodes["task_id"].tolist() == [1, 2, 3, 4, 5] * 2
    assert list(result.summary["groups"]["task_id"]) == ["1", "2", "3", "4", "5"]
    assert (result.manifest.audit["outcome"], result.manifest.num_envs) == ("passed", 10)

    theirs = ogbench.make_env_and_datasets("pointmaze-teleport-navigate-v0", env_only=True)
    batch, slot = env.build(context(1)), np.zeros(1, int)
    for seed, task in result.episodes[["seed", "task_id"]].to_numpy().tolist()[:5]:
        np.random.seed(seed)  # noqa: NPY002
        theirs.action_space.seed(seed)
        position, info = theirs.reset(seed=seed, options={"task_id": task})
        seen = batch.reset(slot, [Episode(0, seed, {"task_id": task})])
        for _ in range(40):
            position, *_ = theirs.step(np.clip(3 * (info["goal"] - position), -1, 1).astype("f4"))
            seen = batch.step(slot, towards_goal(seen)).observation
        np.testing.assert_array_equal(seen["observation"][0], position)
        np.testing.assert_array_equal(seen["goal"][0], info["goal"])


def test_a_policy_that_knows_the_maze_succeeds_from_the_command_line(ogbench, cli, tmp_path):
    (tmp_path / "maze_solver.py").write_text(
        "import gymnasium, ogbench\n"
        "maze = gymnasium.make('pointmaze-medium-v0').unwrapped\n"
        "def act(seen):\n"
        "    here, goal = seen['observation'], seen['goal']\n"
        "    if maze.xy_to_ij(here) != maze.xy_to_ij(goal):\n"
        "        goal = maze.get_oracle_subgoal(here, goal)[0]\n"
        "    return goal - here\n"
    )
    code, _, error = cli(
        "agent.policy._target_=maze_solver.act agent.batched=false episodes=5 "
        "env=ogbench env.id=pointmaze-medium-navigate-v0 env.workers=0 "
        "logger=none hydra.run.dir=run"
    )
    assert code == 0, error
    found = pd.read_csv(tmp_path / "run/episodes.csv")
    assert found[["success", "ending"]].to_numpy().tolist() == [[True, "goal"]] * 5


def test_the_goal_of_an_arm_follows_from_the_seed(ogbench):
    batch = OGBench(id="cube-single-play-v0", workers=0).build(context(1))
    first, other, again = (start(batch, seed)[1]["goal"] for seed in (1, 2, 1))
    np.testing.assert_array_equal(first, again)
    assert (first != other).any()


@pytest.mark.parametrize(
    ("name", "cases", "goal"),
    [
        ("antmaze-medium-stitch-oraclerep-v0", 250, (2,)),
        ("antmaze-medium-navigate-singletask-task2-v0", 0, None),
    ],
)
def test_the_names_of_ogbenchs_variants_are_understood(ogbench, name, cases, goal):
    env = OGBench(id=name, workers=0)
    space = env.build(context(1)).observation_space
    assert (env.name, len(env.cases())) == (name, cases)
    assert (space["goal"].shape if goal else space.shape) == (goal or (29,))


def test_a_dataset_and_an_environment_are_sent_to_the_right_choice(ogbench):
    with pytest.raises(UserError, match="add env=ogbench"):
        rows(Gym(id="antmaze-large-navigate-v0"))
    with pytest.raises(UserError, match="not one of OGBench's"):
        rows(OGBench(id="CartPole-v1"))
