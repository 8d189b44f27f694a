import imageio_ffmpeg
import numpy as np
import pytest

import hrleval
from hrleval import UserError
from hrleval.perturbations.noise import ActionNoise
from tests.evaluation.faults import fail_at
from tests.toys import Constant, Countdown, CountdownBatch

SEEDS = [2, 5, 0, 3]


@pytest.fixture
def drawable(monkeypatch):
    """The picture's brightness tells the steps left."""

    def render(self, slot):
        return np.full((32, 48, 3), 40 * self._left[slot], np.uint8)

    monkeypatch.setattr(CountdownBatch, "render", render)


def steps_left(path):
    reader = imageio_ffmpeg.read_frames(str(path))
    assert next(reader)["size"] == (48, 32)
    return [round(np.frombuffer(frame, np.uint8).mean() / 40) for frame in reader]


def record(folder, agent=None, **settings):
    hrleval.evaluate(
        agent or Constant(), Countdown(), episode_seeds=SEEDS, folder=folder, **settings
    )
    return {path.name: steps_left(path) for path in sorted(folder.glob("videos/*"))}


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (
            {"video": 2, "video_seconds": 4},
            {"episode-0.mp4": [2, 1, 0], "episode-1.mp4": [5, 4, 3, 2]},
        ),
        ({"video": "worst"}, {"episode-2.mp4": [0]}),
        ({"video": "best"}, {"episode-1.mp4": [5, 4, 3, 2, 1, 0]}),
        ({"video": 1, "perturbation": ActionNoise(std=1)}, {"episode-0.mp4": [2, 1, 0]}),
    ],
)
def test_the_chosen_episodes_are_recorded(drawable, tmp_path, settings, expected):
    assert record(tmp_path, **settings) == expected


def test_a_replay_that_differs_from_its_row_is_not_passed_off_as_it(drawable, tmp_path, capsys):
    def unseedable(seen):
        return np.random.default_rng().random((len(seen), 1))

    assert record(tmp_path, unseedable, video=1, audit=False) == {}
    assert "no video of episode 0" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("calls", "expected"), [([17], {"episode-0.mp4": [2, 1, 0]}), ([15, 16, 17], {})]
)
def test_a_film_holds_no_attempt_that_failed(
    drawable, tmp_path, monkeypatch, capsys, calls, expected
):
    fail_at(monkeypatch, CountdownBatch, *calls)  # The run itself takes 14 steps.
    assert record(tmp_path, video=1, num_envs=1, audit=False) == expected
    assert ("it ended in an error" in capsys.readouterr().err) == (not expected)


def test_what_cannot_be_drawn_is_refused_before_the_run(tmp_path):
    with pytest.raises(UserError, match="cannot be drawn"):
        record(tmp_path, video=1)
    assert not list(tmp_path.iterdir())
