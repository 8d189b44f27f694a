import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from hrleval.envs.navigation import Maze
from hrleval.protocols import EnvContext, Episode

UP, DOWN, LEFT, RIGHT = range(4)
WAY = [DOWN] * 4 + [RIGHT] * 3 + [UP] + [RIGHT] * 2 + [UP] * 3 + [LEFT] * 2 + [UP] * 2 + [RIGHT] * 3
# As (x, y) from the top left, which is how the original lists them.
WALLS = {(2, y) for y in range(6)} | {
    *[(4, 1), (5, 1), (6, 1), (6, 2), (3, 3), (4, 3), (4, 4), (5, 6), (6, 6)]
}


@pytest.fixture
def env():
    with gymnasium.make("hrleval/Maze-v0", render_mode="rgb_array") as made:
        yield made


def cells(plane):
    """The (x, y) of the cells that are lit, each of which must be lit all over."""
    coarse = plane[::12, ::12]
    assert (plane == np.kron(coarse, np.ones((12, 12)))).all()
    return {(x, y) for y, x in zip(*np.nonzero(coarse), strict=True)}


def test_it_passes_gymnasiums_checks(env):
    check_env(env.unwrapped)


def test_the_image_shows_walls_and_agent_but_no_goal(env):
    image, _ = env.reset(seed=0)
    assert [cells(image[..., channel]) for channel in range(3)] == [WALLS, {(0, 2)}, set()]
    assert set(np.unique(image)) == {0, 255}


def test_the_way_to_the_goal_pays_one_at_its_end(env):
    env.reset(seed=0)
    _, rewards, ended, _, infos = zip(*map(env.step, WAY), strict=True)
    assert (rewards, ended) == ((0,) * 19 + (1,), (False,) * 19 + (True,))
    assert (infos[-1]["success"], infos[-1]["shortest_path"]) == (True, 20)
    assert (infos[-1]["start"].tolist(), infos[-1]["position"].tolist()) == ([0, 4], [6, 6])


def test_a_search_finds_34_cells_and_no_shorter_way():
    batch, routes, seen, shortest = Maze().build(EnvContext(1)), [[]], {(0, 4)}, None
    slot = np.zeros(1, int)
    for route in routes:
        for move in range(4):
            batch.reset(slot, [Episode(0, 0)])
            step = [batch.step(slot, np.array([action])) for action in [*route, move]][-1]
            if (place := tuple(step.info["position"][0])) not in seen:
                seen.add(place)
                routes.append([*route, move])
                shortest = len(route) + 1 if step.terminated[0] else shortest
    assert (len(seen), shortest) == (34, 20)


@pytest.mark.parametrize("moves", [[LEFT], [RIGHT, RIGHT]], ids=["border", "wall"])
def test_a_bump_costs_one_and_moves_nothing(env, moves):
    images = [env.reset(seed=0)[0]]
    for move in moves:
        image, reward, *_ = env.step(move)
        images.append(image)
    assert reward == -1
    assert (images[-1] == images[-2]).all()


def test_the_mask_is_of_the_frame_that_was_acted_on(env):
    env.reset(seed=0)
    mask = env.step(DOWN)[-1]["mask"]
    assert (cells(mask == 1), cells(mask == 2)) == (WALLS, {(0, 2)})


def test_an_episode_that_goes_nowhere_is_cut_off(env):
    env.reset(seed=0)
    assert [env.step(LEFT)[3] for _ in range(500)] == [False] * 499 + [True]


def test_random_starts_cover_every_free_cell_each_with_its_own_shortest_path():
    batch, slots = Maze(random_start=True).build(EnvContext(300)), np.arange(300)
    batch.reset(slots, [Episode(i, i) for i in range(300)])
    info = batch.step(slots, slots % 4).info
    shortest = dict(zip(map(tuple, info["start"].tolist()), info["shortest_path"], strict=True))
    assert len(shortest) == 33
    assert (shortest[0, 4], shortest[5, 6], shortest[0, 6]) == (20, 1, 22)


def test_a_vector_passes_arrays_in_its_info():
    vector = gymnasium.make_vec("hrleval/Maze-v0", 2)
    vector.reset(seed=0)
    info = vector.step(np.array([UP, RIGHT]))[-1]
    assert info["position"].tolist() == [[0, 5], [1, 4]]
    assert info["mask"].shape == (2, 84, 84)


def test_an_action_out_of_range_fails_only_its_own_episode():
    batch, slots = Maze().build(EnvContext(3)), np.arange(3)
    batch.reset(slots, [Episode(0, 0)] * 3)
    assert set(batch.step(slots, np.array([4, 1, -1])).errors) == {0, 2}
