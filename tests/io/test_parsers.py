"""Properties of our own grammars, and fuzzing of our own parsers.

Each parser gives a result or a `UserError`. HRLEVAL_EXAMPLES=5000 searches for longer.
"""

import itertools
import os
import pickle
from contextlib import contextmanager, suppress

import numpy as np
import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from hrleval.agents.hsd3 import goal_space, subsets
from hrleval.agents.hsd3.goal_space import Feature, GoalSpace
from hrleval.cli.arguments import rewrite
from hrleval.envs.suites.files import read_episode_list, read_poses
from hrleval.errors import UserError, explain
from hrleval.evaluation.journal import Journal, read_rows
from hrleval.io.pickles import load_inert, reading, to_array
from hrleval.viewer.colours import class_colours
from hrleval.workflows.checkpoint_sets import find_checkpoints

WALKER = goal_space.walker()
PARSER = OverridesParser.create()
ODD = ["\0", "\ufeff", "\r", "\n", "\t", " ", '"', "'", "\\", "é", "²", "٣", "1e999", "9" * 5000]
SIGNS = list("0123456789#+-,;.:=*?/{}[]()$~|&!%_")

seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("HRLEVAL_EXAMPLES", 40)),
    suppress_health_check=list(HealthCheck),
)


@contextmanager
def refusable():
    """The command line also has messages for what the system refuses, such as a long name."""
    try:
        yield
    except (UserError, OSError, RuntimeError) as error:
        if explain(error) is None:
            raise


def texts(*words):
    return st.lists(st.sampled_from([*words, *SIGNS, *ODD]), max_size=8).map("".join)


@st.composite
def damaged(draw, content):
    """A good file, with a few stretches of it replaced."""
    for _ in range(draw(st.integers(1, 3))):
        start, length = draw(st.integers(0, len(content))), draw(st.integers(0, 6))
        patch = draw(texts().map(str.encode) | st.binary(max_size=3))
        content = content[:start] + patch + content[start + length :]
    return content


@seeded
@given(st.permutations(range(7)), st.sets(st.integers(1, 6)), st.integers(1, 7), st.integers(0, 6))
def test_a_spec_gives_each_combination_of_its_groups_once(order, cuts, low, more):
    groups = [sorted(order[a:b]) for a, b in itertools.pairwise([0, *sorted(cuts), 7])]
    names, low = ["+".join(map(str, group)) for group in groups], min(low, len(groups))
    found = subsets.parse("#".join(names), WALKER, low, low + more)
    masks = itertools.product([False, True], repeat=len(names))
    wanted = {",".join(itertools.compress(names, m)) for m in masks if low <= sum(m) <= low + more}
    assert sorted(found) == sorted(wanted)
    assert found == sorted(found, key=lambda subset: subset.count(","))
    assert subsets.task_map(found) == {i: i for i in range(7)}
    assert subsets.within_ranks(found, low, low + more) == found


@seeded
@given(st.floats(-100, 100), st.floats(0.01, 100), st.floats(-2, 3))
def test_psi_and_offset_take_a_range_to_plus_and_minus_one_and_back(low, width, share):
    space = GoalSpace(features=[Feature(name="f", low=low, high=low + width)])
    value = np.array([low + share * width])
    assert space.normalise(value) == pytest.approx(2 * share - 1, abs=1e-4)
    assert space.denormalise(space.normalise(value)) == pytest.approx(value, abs=1e-9)


@seeded
@given(texts("all", "torso", "root", "{99999999999}", "(" * 2000, "0#" * 3000), st.integers(-1, 9))
@pytest.mark.filterwarnings("ignore")
def test_any_subset_spec_gives_known_features_or_a_message(spec, rank):
    with suppress(UserError):
        assert set(subsets.task_map(subsets.parse(spec, WALKER, rank, 10**6))) <= set(range(7))


@seeded
@given(st.sampled_from(["name", "runs", "hydra.run.dir", "agent.checkpoint"]), texts("a", "true"))
def test_a_path_reaches_the_config_as_it_was_typed(key, text):
    if not text.startswith(("'", '"')) and not (key == "agent.checkpoint" and "," in text):
        assert PARSER.parse_override(rewrite(f"{key}={text}")).value() == text


@seeded
@given(texts("agent", "agent.sources=", "seed=", "command=", "hydra", "@"))
def test_any_argument_becomes_an_override_or_a_message(argument):
    with suppress(UserError):
        assert "=" in rewrite(argument) or argument.startswith("~")


@seeded
@given(texts("runs/", "{method}", "{train_seed}", "{x}", "**/", "seed", ".zip", "a"))
def test_any_pattern_gives_files_or_a_message(tmp_path, monkeypatch, pattern):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs/a").mkdir(parents=True, exist_ok=True)
    (tmp_path / "runs/a/seed1.zip").touch()
    if ".." not in pattern:
        with refusable():
            assert all(file.path.is_file() for file in find_checkpoints(f"./{pattern}"))


def read_pickled_array(path):
    with reading(path, "file"):
        return to_array(load_inert(path.read_bytes()))


def resume_journal(path):
    journal = Journal(path)
    journal.played()
    journal.append([{"episode": 9, "seed": 1, "return": 0.0, "length": 1, "outcome": "truncated"}])
    journal.sort()
    return journal.rows()


EPISODES = b"episode,seed,return,length,outcome,success\n0,5,1.5,3,terminated,True\n1,6,,2,error,\n"
FILES = {
    "rows": (read_rows, EPISODES),
    "journal": (resume_journal, EPISODES),
    "checkpoints": (
        lambda path: find_checkpoints(str(path)),
        b"path,method,train_seed,lr\nfile.csv,ppo,1,0.5\nfile.csv,sac,2,3e-4\n",
    ),
    "poses": (read_poses, b"# routes\n1 2\n30 4\n"),
    "suite": (read_episode_list, b'suite,start,wind,at\na,1,0.5,"[1, 2]"\nb,2,1.5,[3]\n'),
    "colours": (lambda path: class_colours(["a"], path), b"index,color\n0,1_2_3\n1,#804000\n"),
    "channels": (lambda path: class_colours(["a", "b"], path), b"name;r;g;b\na;1;2;3\nb;4;5;6\n"),
    "goal space": (
        goal_space.from_file,
        b"hidden: [0]\nfeatures:\n- {name: x, low: -1, high: 1, index: 0}\n",
    ),
    "pickle": (read_pickled_array, pickle.dumps(np.arange(3.0), protocol=4)),
}


@pytest.mark.parametrize("kind", FILES)
@seeded
@given(data=st.data())
def test_a_damaged_file_is_read_or_gets_a_message(tmp_path, kind, data):
    (read, content), path = FILES[kind], tmp_path / "file.csv"
    path.write_bytes(data.draw(damaged(content)))
    with refusable():
        assert read(path) is not None


@pytest.mark.parametrize("kind", FILES)
def test_the_undamaged_file_is_read(tmp_path, kind):
    read, content = FILES[kind]
    (tmp_path / "file.csv").write_bytes(content)
    assert read(tmp_path / "file.csv") is not None
