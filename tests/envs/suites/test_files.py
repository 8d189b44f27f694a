import pytest

from hrleval.envs.suites.files import read_episode_list, read_poses
from hrleval.errors import UserError


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding="utf-8"):
        (tmp_path / "mine.csv").write_bytes(text.encode(encoding))
        return tmp_path / "mine.csv"

    return save


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        "36 40 \n39 35\n\n",
        "# Town 1\r\n36\t40  # the bridge\r\n39\t35",
        "Routes of 2027\nstart,end\n36,40\n39.0,35.0\nSource: our own\n",
        'End;Start\n"40";"36"\n35;39\n',
    ],
)
def test_pose_files_are_read_as_they_are_saved(saved, text, encoding):
    assert read_poses(saved(text, encoding)) == [{"start": 36, "end": 40}, {"start": 39, "end": 35}]


@pytest.mark.parametrize("line", ["3", "3 4 5", "3 -4", "3 4.5", "3 4O", "three 4"])
def test_a_bad_route_is_named_by_its_line(saved, line):
    with pytest.raises(UserError, match="line 2: expected two whole numbers"):
        read_poses(saved(f"1 2\n{line}\n5 6\n"))


@pytest.mark.parametrize(
    "text",
    [
        "wind,weather\n0.5,rain\n-2,none\n",
        "Episodes\n\nwind;Weather\r\n0,5;rain\r\n;\r\n\u22122;none\r\nSource: our own\r\n",
        ",wind,weather\n0,0.5,rain\n1,-2.0,none",
        "| wind | weather |\n|---|---|\n| 0.5 | rain |\n| -2 | none |\n",
    ],
)
def test_episode_lists_are_read_as_they_are_saved(saved, text):
    [suite] = read_episode_list(saved(text))
    assert suite.name == "mine"
    assert suite.routes == [{"wind": 0.5, "weather": "rain"}, {"wind": -2, "weather": "none"}]


def test_cells_keep_their_kind_and_a_blank_one_sets_nothing(saved):
    text = 'suite,map,lit,goal\n01,007,TRUE,"[1, 2.5]"\n1,12,,\n1,old town,false,\n'
    assert [(suite.name, suite.routes) for suite in read_episode_list(saved(text))] == [
        ("01", [{"map": "007", "lit": True, "goal": [1, 2.5]}]),
        ("1", [{"map": "12"}, {"map": "old town", "lit": False}]),
    ]


def test_a_list_may_have_one_column(saved):
    assert read_episode_list(saved("wind\n0.5\n2\n"))[0].routes == [{"wind": 0.5}, {"wind": 2}]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,2\n3,4\n", "no header row"),
        ("start,end\n", "no episodes"),
        ("start,Start\n1,2\n", "two columns named 'start'"),
        ("start,end\n1,2,3\n", "line 2: more cells"),
        ("the map,the sky\nold,rain\n", "line 1: .*each one word"),
        ("wind\n1\n2\nabout 3\n", "line 4: 'about 3' is not a number"),
        ("a;b\n1,250;2\n", r"may be 1250 or 1\.25"),
    ],
)
def test_an_unclear_list_is_refused_with_its_cause(saved, text, message):
    with pytest.raises(UserError, match=message):
        read_episode_list(saved(text))


def test_a_spreadsheets_row_of_sums_is_no_episode(tmp_path):
    (path := tmp_path / "mine.csv").write_text("suite,start\ncalm,1\ncalm,2\nTotal,3\n")
    assert [suite.routes for suite in read_episode_list(path)] == [[{"start": 1}, {"start": 2}]]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("space", [" ", "\u00a0", "\u202f", "\u2009"])
def test_any_space_may_group_a_numbers_digits(saved, space, encoding):
    text = "load;share\n12_500;5_%\n-1_000_000,5;12,5_%\n".replace("_", space)
    assert read_episode_list(saved(text, encoding))[0].routes == [
        {"load": 12500, "share": 0.05},
        {"load": -1000000.5, "share": 0.125},
    ]


def test_a_non_breaking_space_in_a_pose_file_groups_digits_or_separates_poses(saved):
    assert read_poses(saved("2\u00a0300;17\n4\u00a0120\n", "cp1252")) == [
        {"start": 2300, "end": 17},
        {"start": 4, "end": 120},
    ]
