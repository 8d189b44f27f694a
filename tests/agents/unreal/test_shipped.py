import hrleval
from hrleval.agents.unreal import Unreal
from hrleval.envs.navigation import Maze


def test_the_maze_agent_takes_a_short_way_whatever_the_batch():
    def play(**how):
        return hrleval.evaluate(Unreal(), Maze(), threads=1, progress=False, **how).episodes

    rows = play(episodes=100)
    assert rows["success"].mean() >= 0.95
    assert rows["length"].mean() <= 30
    assert rows["actions"].nunique() > 1
    assert play(episodes=20, num_envs=3).equals(rows.head(20))
