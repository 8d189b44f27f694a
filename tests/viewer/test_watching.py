import os
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import imageio_ffmpeg
import numpy as np
import pytest
from PIL import Image, ImageGrab

import hrleval
from hrleval.viewer.drawing import AMBER
from tests.evaluation.hall import Hall, Walker

ROOT = Path(__file__).parents[2]
TOYS = f"--config-dir {ROOT / 'tests/conf'} command=watch"
HALL = f"{TOYS} agent=hall_walker env=hall"


def frames_of(path):
    reader = imageio_ffmpeg.read_frames(str(path))
    width, height = next(reader)["size"]
    return [np.frombuffer(frame, np.uint8).reshape(height, width, 3) for frame in reader]


def pictures_in(folder):
    return {path.name: np.asarray(Image.open(path)) for path in sorted(folder.iterdir())}


def test_film_pictures_and_videos_hold_the_same_frames(cli, tmp_path):
    code, out, _ = cli(f"{HALL} watch.mp4=new/a.mp4 watch.frames=frames watch.picture=last.png")
    assert code == 0
    assert out.count("return -0.25, length 4, success") == 1
    pictures = pictures_in(tmp_path / "frames")
    assert list(pictures) == [f"00000{i}.png" for i in range(4)]
    np.testing.assert_array_equal(Image.open(tmp_path / "last.png"), pictures["000003.png"])
    hrleval.evaluate(Walker(), Hall(), episodes=1, video=1, folder=tmp_path / "run")
    for film in ("new/a.mp4", "run/videos/episode-0.mp4"):
        for frame, picture in zip(frames_of(tmp_path / film), pictures.values(), strict=True):
            assert np.abs(frame.astype(int) - picture).mean() < 3
    assert not (tmp_path / "outputs").exists()


def test_a_video_plays_its_episodes_case_and_is_plain_without_diagnostics(tmp_path):
    env = Hall(goals=((4, 5), (7, 1)))
    hrleval.evaluate(Walker(offers=()), env, video=2, folder=tmp_path)
    assert np.shape(frames_of(tmp_path / "videos/episode-1.mp4")) == (2, 30, 40, 3)


def test_episodes_steps_and_colours_can_be_chosen(cli, tmp_path):
    (tmp_path / "c.csv").write_text("index,color\n1,1_2_3\n")
    choice = "episodes=4 watch.episode=2 watch.steps=3 watch.panels=[true_mask] watch.colours=c.csv"
    assert cli(f"{HALL} {choice} watch.frames=frames")[0] == 0
    pictures = pictures_in(tmp_path / "frames")
    assert len(pictures) == 6
    assert pictures["000000.png"][650, 640].tolist() == [1, 2, 3]


def test_what_cannot_be_drawn_is_watched_without_a_scene(cli, tmp_path):
    code, _, err = cli(f"{TOYS} agent=constant env=countdown watch.picture=a.png")
    assert (code, "no scene" in err, (tmp_path / "a.png").exists()) == (0, True, True)


def test_an_episode_that_fails_fails_the_command(cli):
    code, out, _ = cli(f"{TOYS} agent=constant agent.value=nan env=countdown watch.picture=a.png")
    assert (code, "error: non-finite action" in out) == (1, True)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "no display to open a window on\nwrite the same frames with watch.mp4=FILE.mp4"),
        ("watch.frames=used", "already holds frames"),
        ("watch.mp4=used/000000.png", "ends in .mp4"),
        ("watch.mp4=used/000000.png/a.mp4", "used/000000.png"),
        ("watch.mp4=a.mp4 watch.panels=[polcy]", "did you mean 'policy'"),
        ("watch.mp4=a.mp4 watch.panels=[goals]", "needs 'goal'"),
        ("watch.mp4=a.mp4 watch.episode=50", "has episodes 0 to 49"),
        ("watch.mp4=a.mp4 watch.colours=c.csv", "does not exist"),
        ("watch.window=false", "nothing would be seen"),
        ("video=1", "add watch.mp4"),
    ],
)
def test_mistakes_are_refused_and_leave_no_file(cli, tmp_path, monkeypatch, line, cause):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    (tmp_path / "used").mkdir()
    (tmp_path / "used/000000.png").write_text("mine")
    code, _, err = cli(f"{HALL} {line}")
    assert (code, cause in err) == (1, True), err
    assert [path.read_text() for path in tmp_path.rglob("*.*")] == ["mine"]


def test_an_encoder_that_fails_is_an_error(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("IMAGEIO_FFMPEG_EXE", shutil.which("false") or pytest.skip("needs false"))
    assert cli(f"{HALL} watch.mp4=a.mp4")[0] == 1
    assert not list(tmp_path.iterdir())


@contextmanager
def running(*command, **options):
    with subprocess.Popen(command, text=True, stdout=subprocess.PIPE, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


class Desktop:
    """Someone at the keyboard of an X display that has one window."""

    def __init__(self, number):
        self.env = os.environ | {"DISPLAY": f":{number}", "SDL_VIDEODRIVER": "x11"}

    def do(self, *command):
        done = subprocess.run(["xdotool", *command], env=self.env, capture_output=True, text=True)
        return done.stdout.strip()

    def to_window(self, *command):
        return self.do("search", "--onlyvisible", "--class", ".", *command)

    def caption(self):
        return self.to_window("getwindowname").partition(": ")[2]

    def press(self, key):
        self.to_window("windowfocus", "--sync")
        self.do("key", key)

    def wait_for(self, words):
        deadline = time.monotonic() + 60
        while words not in self.caption():
            assert time.monotonic() < deadline, f"'{self.caption()}' never said '{words}'"
            time.sleep(0.1)


@pytest.mark.skipif(not all(map(shutil.which, ["Xvfb", "xdotool"])), reason="needs Xvfb, xdotool")
def test_the_window_pauses_steps_skips_and_quits(tmp_path):
    """On an environment that draws with pygame itself."""
    line = "command=watch agent=random env.id=MountainCar-v0 watch.paused=true watch.fps=5"
    line += " watch.window=true watch.frames=frames"
    with running("Xvfb", "-displayfd", "1", "-screen", "0", "1280x756x24", "-noreset") as server:
        desktop = Desktop(server.stdout.readline().strip())
        command = [sys.executable, ROOT / "run.py", *line.split()]
        with running(*command, env=desktop.env, cwd=tmp_path) as program:
            desktop.wait_for("episode 0, step 1 (paused)")
            desktop.press("Right")
            desktop.wait_for("episode 0, step 2 (paused)")
            screen = np.asarray(ImageGrab.grab(xdisplay=desktop.env["DISPLAY"]))
            np.testing.assert_array_equal(screen[:720], Image.open(tmp_path / "frames/000001.png"))
            assert (screen[720:] == AMBER).all(axis=2).any()

            desktop.press("n")
            desktop.wait_for("episode 1, step 1 (paused)")
            desktop.press("space")
            desktop.wait_for("episode 1, step 4")
            desktop.press("space")
            desktop.wait_for("(paused)")
            held = desktop.caption()
            time.sleep(0.5)
            assert desktop.caption() == held
            desktop.press("q")
            assert program.wait(60) == 0
    assert len(list(tmp_path.glob("frames/*"))) == 2 + int(held.split()[3])
