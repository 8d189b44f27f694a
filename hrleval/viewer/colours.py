"""A colour for each class of a mask: the default, or the user's from a table."""

import colorsys
import re
import textwrap
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import ImageColor

from hrleval.errors import UserError
from hrleval.io.console import note
from hrleval.io.spreadsheets import Sheet, is_blank, read_sheet, simplified
from hrleval.trees import Array
from hrleval.viewer.drawing import AMBER, BLUE, GREEN, INK, RED, Colour

# The first classes are usually walls and floors, which should not outshine the objects.
_DEFAULTS = ((72, 88, 118), (164, 190, 218), AMBER, GREEN, RED, (204, 121, 167), BLUE, INK)
_UNNAMED_CLASSES = 256
_GOLDEN_TURN = 0.381966

_INDEX = ("index", "id", "class id", "class index", "label id")
_NAME = ("name", "class", "class name", "label")
_COLOUR = ("color", "colour", "rgb", "hex")
_CHANNELS = (("r", "red"), ("g", "green"), ("b", "blue"))
_EXPECTED = "the columns index (or name) and color"
_THREE_NUMBERS = re.compile(r"(?:rgb)?[(\[ ]*(\d+)[_,;\s]+(\d+)[_,;\s]+(\d+)[)\] ]*")


def class_colours(classes: Sequence[str], path: Path | None = None) -> Array:
    """Return RGB colours (classes, 3). A class that the table lacks keeps its default."""
    colours = np.array([_default(i) for i in range(len(classes) or _UNNAMED_CLASSES)], np.uint8)
    if path is None:
        return colours
    listed = {i: rgb for i, rgb in read_colours(path, classes).items() if i < len(colours)}
    if not listed:
        raise UserError(f"'{path}' has none of the environment's classes: {', '.join(classes)}")
    colours[list(listed)] = list(listed.values())
    return colours


def _default(index: int) -> Colour:
    if index < len(_DEFAULTS):
        return _DEFAULTS[index]
    red, green, blue = colorsys.hsv_to_rgb(index * _GOLDEN_TURN % 1, 0.55, 0.95 - index % 3 / 6)
    return round(255 * red), round(255 * green), round(255 * blue)


def read_colours(path: Path, classes: Sequence[str] = ()) -> dict[int, Colour]:
    """Read a table's colours, by class index.

    A table may serve many environments, so the names of other classes are skipped.
    """
    headings = {simplified(name) for name in (*_INDEX, *_NAME, *_COLOUR)}
    sheet = read_sheet(path, lambda cell: simplified(cell) in headings, _EXPECTED)
    texts = _colour_texts(sheet)
    colours: dict[int, Colour] = {}
    for line, index in _indices(sheet, list(texts), classes).items():
        if (colour := _parse(texts[line])) is None:
            cause = f"'{texts[line]}' is not a colour, such as 128_64_0, #804000 or brown"
            raise sheet.error(line, cause)
        if colours.setdefault(index, colour) != colour:
            raise sheet.error(line, f"a second, different colour for class {index}")
    return colours


def _colour_texts(sheet: Sheet) -> dict[int, str]:
    """Return each line's colour as text, from one column or from one for each channel."""
    if (column := sheet.column(_COLOUR)) is not None:
        return {line: row[column] for line, row in sheet.rows.items() if not is_blank(row[column])}
    channels = [i for names in _CHANNELS if (i := sheet.column(names)) is not None]
    if len(channels) < len(_CHANNELS):
        raise UserError(f"'{sheet.path}' should have {_EXPECTED}")
    cells = {line: [row[i] for i in channels] for line, row in sheet.rows.items()}
    levels = sheet.numbers((line, cell) for line, row in cells.items() for cell in row)
    return {line: "_".join(f"{levels[cell]:g}" for cell in row) for line, row in cells.items()}


def _indices(sheet: Sheet, lines: Sequence[int], classes: Sequence[str]) -> dict[int, int]:
    """Return each line's class, by its number if the table has numbers, or else by its name."""
    column = sheet.column([*_INDEX, *_NAME])
    if column is None:
        raise UserError(f"'{sheet.path}' should have {_EXPECTED}")
    cells = {line: sheet.rows[line][column] for line in lines}
    if column != sheet.column(_INDEX) and not all(map(str.isdecimal, cells.values())):
        known = {simplified(name): i for i, name in enumerate(classes)}
        names = {line: simplified(cell) for line, cell in cells.items()}
        if others := [repr(cells[line]) for line, name in names.items() if name not in known]:
            listed = textwrap.shorten(", ".join(others), 80)
            note(f"'{sheet.path}': the environment has no class {listed}")
        return {line: known[name] for line, name in names.items() if name in known}
    numbers = sheet.numbers(cells.items())
    for line, cell in cells.items():
        if numbers[cell] < 0 or not numbers[cell].is_integer():
            raise sheet.error(line, f"'{cell}' is not a class index, which counts from 0")
    return {line: int(numbers[cell]) for line, cell in cells.items()}


def _parse(text: str) -> Colour | None:
    text = text.lower().removeprefix("'")
    if match := _THREE_NUMBERS.fullmatch(text):
        text = f"rgb({','.join(match.groups())})"
    elif re.fullmatch(r"[0-9a-f]{6}", text):
        text = f"#{text}"
    try:
        red, green, blue, *_ = ImageColor.getrgb(text.replace(" ", ""))
    except ValueError:
        return None
    return (red, green, blue) if max(red, green, blue) <= 255 else None
