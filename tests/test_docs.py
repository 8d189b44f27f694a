"""The manual's commands run as they are written, only shorter."""

import ast
import json
import re
import runpy
import shlex
import sys
from contextlib import chdir
from pathlib import Path

import pytest
import yaml
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

import hrleval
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
def test_every_command_of_a_page_runs(cli, monkeypatch, request, name):
    if name == "docs/tutorial.md":  # Its twin in Python draws the same reports.
        request.getfixturevalue("no_panels")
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


@pytest.mark.filterwarnings("ignore:Path .* does not exist")
@pytest.mark.usefixtures("no_training", "cli")
def test_the_tutorial_in_python_runs(monkeypatch, capsys):
    save_listings((ROOT / "docs/tutorial.md").read_text("utf-8"))
    runpy.run_path("train.py")
    for name in ("evaluate", "sweep", "stress"):
        function = getattr(hrleval, name)

        def shorter(*given, function=function, **settings):
            return function(*given, **settings | {"episodes": 6, "max_steps": 40})

        monkeypatch.setattr(hrleval, name, shorter, raising=False)
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    exec("\n".join(blocks), {})
    assert "### The gate" in capsys.readouterr().out
    assert Path("outputs/study/report.html").exists()


@pytest.mark.usefixtures("cli")
def test_each_cell_of_the_example_notebook_shows_a_table_or_a_picture():
    cells = json.loads((ROOT / "docs/example.ipynb").read_text("utf-8"))["cells"]
    names = {}
    for cell in (cell for cell in cells if cell["cell_type"] == "code"):
        *statements, last = ast.parse("".join(cell["source"])).body
        exec(compile(ast.Module(statements, []), cell["id"], "exec"), names)
        shown = eval(compile(ast.Expression(last.value), cell["id"], "eval"), names)
        assert shown._repr_png_() if hasattr(shown, "savefig") else "<table" in shown._repr_html_()
    assert shown.status == "failed"
    assert not list(Path().iterdir())


@pytest.mark.usefixtures("no_panels")
def test_the_ci_recipe_passes_a_better_checkpoint_and_fails_a_worse_one(cli):
    page = (ROOT / "docs/gate.md").read_text("utf-8")
    [workflow] = re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)
    steps = yaml.safe_load(workflow)["jobs"]["gate"]["steps"]
    [step] = [shlex.split(s["run"]) for s in steps if s.get("run", "").startswith("hrleval")]
    *sweeps, baseline, again = commands(page)
    shorter = ["episodes=24", "logger=none"]

    def exit_code(words, *more):
        return cli("", *words[1:], *more)[0]

    for worse, better, expected in [("old.zip", "new.zip", 0), ("new.zip", "old.zip", 3)]:
        Path(worse + "_first").mkdir()
        with chdir(worse + "_first"):
            sb3_zip(worse, "Hopper-v5", 0)
            sb3_zip(better, "Hopper-v5", 1)
            assert exit_code(baseline, *shorter) == 0
            assert exit_code(step, *shorter) == exit_code(again) == expected
            assert Path("gate/gate.md").exists()
            assert Path("gate/report.html").exists()
    with chdir("old.zip_first"):
        for words in sweeps:
            assert exit_code(words, "episodes=8", "max_steps=5", "logger=none") in (0, 3)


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
