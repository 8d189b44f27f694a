"""The manual's commands run as they are written, only shorter."""

import re
import runpy
import shlex
import sys
from pathlib import Path

import pytest
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from tests.samples import sb3_zip

ROOT = Path(__file__).parents[1]
PLAYING = ["episodes=2", "max_steps=12", "logger=none", "threads=1"]
SHORTER = {
    "evaluate": PLAYING,
    "stress": [*PLAYING, "episodes=4", "stress.resolution=1"],
    "watch": ["watch.steps=2", "watch.window=false", "watch.picture=watched.png"],
}
INTERRUPTED = 130


def commands(page):
    """The words of each line in a `sh` block."""
    blocks = "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL)).replace("\\\n", "")
    return [words for line in blocks.splitlines() if (words := shlex.split(line, comments=True))]


def save_listings(page):
    """A block that follows a file's name is that file."""
    for name, text in re.findall(r"`([\w/]+\.\w+)`:\n\n```\w+\n(.*?)```", page, re.DOTALL):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def supply_checkpoints(given):
    """Untrained agents for the reader's own, unless the page has made some."""
    pattern = given.get("checkpoints") or given.get("agent.checkpoint", "")
    if pattern.endswith(".zip") and not any(Path().glob(re.sub(r"{\w+}", "*", pattern))):
        for seed in (1, 2):
            path = re.sub(r"{\w+}|\*", str(seed), pattern.replace("{method}", "ppo"))
            sb3_zip(path, given["env.id"], seed)


def newest_folder():
    return str(max(Path("outputs").iterdir(), key=lambda folder: folder.stat().st_mtime_ns))


@pytest.fixture
def no_training(monkeypatch, checks_only):
    """SB3 only counts its steps, and our trainers stop once all their checks have passed."""

    def count(model, steps, **_):
        model.num_timesteps += steps

    for algorithm in OnPolicyAlgorithm.__subclasses__():
        monkeypatch.setattr(algorithm, "learn", count)


@pytest.mark.filterwarnings("ignore:Path .* does not exist")
@pytest.mark.usefixtures("no_training")
@pytest.mark.parametrize("name", ["README.md", "docs/tutorial.md", "docs/extending.md"])
def test_every_command_of_a_page_runs(cli, monkeypatch, name):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    page, ran = (ROOT / name).read_text("utf-8"), 0
    save_listings(page)
    for words in commands(page):
        if words[:2] == ["python", "run.py"] or words[0] == "hrleval":
            run(cli, words[2 if words[0] == "python" else 1 :])
            ran += 1
        elif words[0] == "python" and Path(words[1]).exists():
            runpy.run_path(words[1])
    assert ran >= 4


def run(cli, words):
    words = [re.sub("outputs/FOLDER", lambda _: newest_folder(), word) for word in words]
    given = dict(word.partition("=")[::2] for word in words)
    supply_checkpoints(given)
    if "--help" in words:
        with pytest.raises(SystemExit, match="0"):
            cli("--help")
        return
    command = given.get("command", "evaluate")
    if "experiment" in given:  # It may choose another command.
        [command] = re.findall(r"_target_: hrleval\.commands\.(\w+)", cli("--cfg job", *words)[1])
    code, output, error = cli("", *words, *SHORTER.get(command, []))
    if "videos need OpenGL" in error:
        pytest.skip("this machine has no OpenGL")
    expected = INTERRUPTED if command in ("train", "transfer") else 0
    assert code == expected, f"{shlex.join(words)}\n{output}{error}"
