import pytest

from hrleval.analysis.study.published import Published, read_references, read_scores
from hrleval.errors import UserError

ENVS = ["Hopper-v5", "Ant-v5"]
SCORES = {Published("SAC", "Hopper-v5", 3120.5, 20.5), Published("SAC", "Ant-v5", -12.75, 3)}


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "paper.csv").write_bytes(text.encode(encoding))
    return read_scores(tmp_path / "paper.csv", ENVS, "return")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("method,env,score,std\nSAC,Hopper-v5,3120.5,20.5\nsac,ant v5,-12.75,3\n", "utf-8-sig"),
        ("Task;SAC\r\nHopper-v5;3.120,5 ± 20,5\r\nAnt-v5;-12,75 ± 3\r\n", "cp1252"),
        ("Algorithm\tHopper-v5\tAnt-v5\nSAC\t3120.5 (20.5)\t-12.75 (3)\n", "utf-16"),
        (
            'Table 2,,\n,,\n,SAC,Notes\nHopper-v5,"3,120.5* ± 20.5",ours\n'
            "Ant-v5,\u221212.75 +/- 3,\nMean,1553.9,\n* best,,\n",
            "utf-8",
        ),
        (
            "|env|SAC|PPO|\n|---|--:|--|\n|Hopper-v5|**3120.5**±20.5|-|\n|Ant-v5|-12.75±3|n/a|",
            "utf-8",
        ),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, text, encoding):
    assert set(read(tmp_path, text, encoding)) == SCORES


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("env;SAC\nAnt-v5;3.120\n", r"line 2: '3.120' may be 3.12 or 3120"),
        ('env,SAC\nAnt-v5,"3,120"\n', r"line 2: '3,120' may be"),
        ("env,SAC\nAnt-v5,3,120.5\n", "line 2: more cells"),
        ("env,SAC\nAnt-v5,1\nHopper-v5,about 3\n", "line 3: 'about 3' is not a number"),
        ("method,env,score\nSAC,Ant-v5,1\nSAC,Ant-v5,2\n", "line 3: a second score.*train_seed"),
        ("a,b\n1,2\n", "no header row"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_line(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, text)


def test_references_need_a_range(tmp_path):
    path = tmp_path / "references.csv"
    path.write_text("Game,Random,Human\nAnt-v5,\u2212325.6,3879.7\nPong,-20.7,14.6\n", "utf-8")
    assert read_references(path, ENVS) == {"Ant-v5": (-325.6, 3879.7)}
    path.write_text("env,low,high\nAnt-v5,1,1\n")
    with pytest.raises(UserError, match="line 2: low and high are the same"):
        read_references(path, ENVS)
