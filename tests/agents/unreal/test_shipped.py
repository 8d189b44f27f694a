import pytest

import hrleval
from hrleval.agents.random import Random
from hrleval.agents.unreal import Unreal
from hrleval.envs.navigation import Maze, Vizdoom
from hrleval.evaluation.segmentation import pooled


def test_the_maze_agent_takes_a_short_way_whatever_the_batch():
    def play(**how):
        return hrleval.evaluate(Unreal(), Maze(), threads=1, progress=False, **how).episodes

    rows = play(episodes=100)
    assert rows["success"].mean() >= 0.95
    assert rows["length"].mean() <= 30
    assert rows["actions"].nunique() > 1
    assert play(episodes=20, num_envs=3).equals(rows.head(20))


def test_the_vizdoom_agent_gains_more_ground_than_chance_and_tells_walls_from_floors():
    pytest.importorskip("vizdoom")
    short = {"episodes": 8, "max_steps": 40, "num_envs": 1, "threads": 1, "progress": False}
    ours, chance = (hrleval.evaluate(a, Vizdoom(), **short).episodes for a in (Unreal(), Random()))
    assert ours["return"].mean() > chance["return"].mean() + 0.03
    matrix = pooled(ours)
    commonest = matrix.commonest().scores()
    assert all(score > commonest[name] for name, score in matrix.scores().items())
