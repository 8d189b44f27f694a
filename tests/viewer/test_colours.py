import pytest

from hrleval import UserError
from hrleval.viewer.colours import class_colours

CLASSES = ("wall", "floor", "Green armour")


def read(tmp_path, text, encoding="utf-8"):
    (path := tmp_path / "colours.csv").write_text(text, encoding)
    return class_colours(CLASSES, path).tolist()


@pytest.mark.parametrize(
    "text",
    [
        "index,color\n0,128_64_0\n2,0_128_0\n",
        "index,name,color\n2,tree,0_128_0\n0,sky,128_64_0\n255,void,0_0_0\n",
        "Colours for the talk\n\nID;Colour\r\n0;#804000\r\n;\r\n2;Green\r\n",
        'index,color\n0.0,"(128, 64, 0)"\n1.0,\n2.0,"rgb(0,128,0)"\n',
        "class\tRGB\nWall\t128 64 0\ngreen_armour\t008000\nsky\t1 2 3\n",
        "class,R,G,B\n0,128,64,0\n2,0,128,0\n",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_table_is_read_however_it_was_saved(tmp_path, text, encoding):
    default = class_colours(CLASSES).tolist()
    assert read(tmp_path, text, encoding) == [[128, 64, 0], default[1], [0, 128, 0]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("index,color\n0,1_2_3\n1,300_0_0\n", "line 3: '300_0_0' is not a colour"),
        ("index,color\n0,0.5_0.5_1\n", "is not a colour"),
        ("index,color\n0,red\n0,blue\n", "line 3: a second, different colour"),
        ("index,color\n-1,red\n", "not a class index"),
        ("index,color\n0,1,2,3\n", "more cells than the header"),
        ("index,shade\n0,red\n", "should have the columns"),
        ("0,red\n1,blue\n", "no header row"),
        ("name,color\nsky,red\n", "none of the environment's classes: wall, floor"),
    ],
)
def test_mistakes_are_named(tmp_path, text, cause):
    with pytest.raises(UserError, match=cause):
        read(tmp_path, text)


def test_a_name_that_is_no_class_is_pointed_out(tmp_path, capsys):
    assert read(tmp_path, "name,color\nwall,red\nflor,blue\n")[0] == [255, 0, 0]
    assert "no class 'flor'" in capsys.readouterr().err


def test_default_colours_differ():
    assert len({tuple(colour) for colour in class_colours(list(map(str, range(150))))}) == 150
