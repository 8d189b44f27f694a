import io
from pathlib import Path

import pytest

from hrleval import UserError
from hrleval.workflows.checkpoint_sets import find_checkpoints

PATTERN = "runs/{method}/seed{train_seed}/ckpt_{train_step}.zip"


@pytest.fixture
def make(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def touch(*names):
        for name in names:
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text("weights")

    return touch


def found(source):
    return [(file.path.as_posix(), file.labels) for file in find_checkpoints(source)]


def test_fields_become_labels_in_numeric_order(make, capsys):
    make(*(f"runs/ppo é=1,[2]/seed01/ckpt_{step}.zip" for step in (1000, 200, "final")))
    assert [labels for _, labels in found(f"./{PATTERN}")] == [
        {"method": "ppo é=1,[2]", "train_seed": 1, "train_step": 200},
        {"method": "ppo é=1,[2]", "train_seed": 1, "train_step": 1000},
    ]
    assert "ckpt_final.zip" in capsys.readouterr().err


def test_other_fields_wildcards_and_repeats(make):
    make("a/[x]/lr0.1/deep/er/ppo/ppo_1.zip", "a/[x]/lr1e-3/sac/ppo_2.zip")
    assert found("a/[x]/lr{lr}/**/{method}/{method}_*.zip") == [
        ("a/[x]/lr0.1/deep/er/ppo/ppo_1.zip", {"lr": 0.1, "method": "ppo"})
    ]


def test_a_folder_gives_every_checkpoint_in_it(make):
    make("runs/a.zip", "runs/b/c.onnx", "runs/notes.txt")
    assert found("runs") == [("runs/a.zip", {}), ("runs/b/c.onnx", {})]


def test_no_match_says_what_is_there(make):
    make("runs/ppo/seed_1/model_5.zip")
    with pytest.raises(
        UserError, match=r"matches no file; 'runs' holds runs/ppo/seed_1/model_5\.zip"
    ):
        find_checkpoints(PATTERN)


@pytest.mark.parametrize(
    "text",
    [
        "path,method,train_step,lr\nm/a  1.zip,ppo,10000,0.5\nm/b.zip,,,\n",
        "path,method,train_step,lr\nm/a  1.zip,ppo,10000,\uff10\uff0e\uff15\nm/b.zip,,,\n",
        "\ufeffMy runs\r\n\r\nMethod;Train Step;LR;Path\r\n"
        "ppo;10.000;0,5;m\\a  1.zip\r\n;;;m\\b.zip\r\n",
        'checkpoint\tmethod\ttrain_step\tlr\n"study/m/a  1.zip"\t ppo \t1e4\t.5\nm/b.zip\n',
    ],
)
def test_a_table_is_read_as_people_save_it(make, text):
    make("study/m/a  1.zip", "study/m/b.zip")
    Path("study/list.csv").write_bytes(text.encode())
    assert found("study/list.csv") == [
        ("study/m/a  1.zip", {"method": "ppo", "train_step": 10000, "lr": 0.5}),
        ("study/m/b.zip", {}),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path\nb.zip\n", r"line 2: there is no file 'b\.zip'"),
        ("path,train_seed\na.zip,1.5\n", "line 2: train_seed '1.5' is not a whole number"),
        ("path,LR,lr\na.zip,1,2\n", "two columns for the label 'lr'"),
        ("model,seed\na.zip,1\n", "a column 'path'"),
    ],
)
def test_a_bad_table_names_the_cause(make, text, message):
    make("a.zip")
    Path("list.csv").write_text(text)
    with pytest.raises(UserError, match=message):
        find_checkpoints("list.csv")


def test_a_label_that_the_terminal_cannot_show_is_escaped(cli, monkeypatch):
    terminal = io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True)
    monkeypatch.setattr("sys.stdout", terminal)
    line = "agent=random env.id=CartPole-v1 episodes=2 logger=none"
    assert cli(line, "method='réseau'")[0] == 0
    assert rb"r\xe9seau" in terminal.buffer.getvalue()
