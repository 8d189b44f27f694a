"""MkDocs hooks: they write the reference of settings, and add the changelog to the site.

The reference is made from the settings classes themselves, so it cannot fall behind the code.
"""

import ast
import dataclasses
import inspect
import itertools
import json
import re
import textwrap
import types
import typing
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

import yaml
from mkdocs.structure.files import File, Files
from pydantic.fields import FieldInfo

from hrleval.settings import GROUPS, Part, Settings, choices, locate, to_config

ROOT = Path(__file__).parents[1]
MARKER = "<!-- The hook in scripts/docs_hooks.py writes the reference here. -->"
ROOT_PAGES = {"CHANGELOG.md": "changelog.md", "CONTRIBUTING.md": "contributing.md"}

_TYPE_NAMES = {
    bool: "flag",
    int: "integer",
    float: "number",
    str: "text",
    Path: "path",
    type(None): "`null`",
    tuple: "list",
    list: "list",
    dict: "mapping",
}
_BOUNDS = {"gt": ">", "ge": "≥", "lt": "<", "le": "≤"}
_MANY_SHARED = 10


def on_files(files: Files, config: Any) -> Files:
    """Add the pages that live at the repository's root, with their links adjusted."""
    for name, page in ROOT_PAGES.items():
        text = (ROOT / name).read_text("utf-8").replace("](docs/", "](")
        for other, its_page in ROOT_PAGES.items():
            text = text.replace(f"]({other}", f"]({its_page}")
        files.append(File.generated(config, page, content=text))
    return files


def on_page_markdown(markdown: str, **_: Any) -> str:
    """Fill in the reference, and point links to the root's pages at their copies in the site."""
    for name, page in ROOT_PAGES.items():
        markdown = markdown.replace(f"](../{name}", f"]({page}")
    return markdown.replace(MARKER, "\n".join(reference())) if MARKER in markdown else markdown


def reference() -> Iterator[str]:
    """Yield the lines of a section for each config group, with a table for each choice."""
    for group in GROUPS:
        yield f"\n## {group}\n"
        if group == "experiment":
            yield from _experiments()
            continue
        earlier: dict[str, dict[str, str]] = {}
        for name, path in choices(group).items():
            listed = yaml.safe_load(path.read_bytes())
            kind = locate(listed["_target_"])
            yield f"\n### {group}={name}\n\n{inspect.getdoc(kind)}\n"
            rows = dict(_rows(kind, "" if group == "command" else f"{group}.", listed))
            yield from _table(rows, earlier)
            earlier[f"{group}={name}"] = rows


def _table(rows: Mapping[str, str], earlier: Mapping[str, Mapping[str, str]]) -> Iterator[str]:
    """Yield a choice's table. Where it shares many rows with an earlier choice, point to those."""
    for choice, its_rows in earlier.items():
        shared = [key for key, row in rows.items() if its_rows.get(key) == row]
        if len(shared) >= _MANY_SHARED:
            anchor, keys = choice.replace("=", ""), ", ".join(f"`{key}`" for key in shared)
            yield f"These keys are as for [`{choice}`](#{anchor}): {keys}.\n"
            rows = {key: row for key, row in rows.items() if key not in shared}
    if rows:
        yield "| Key | Values | Default | Meaning |\n|---|---|---|---|"
        yield from (f"| `{key}` | {row} |" for key, row in rows.items())


def _experiments() -> Iterator[str]:
    yield "| `experiment=` | What it runs |\n|---|---|"
    for name, path in choices("experiment").items():
        lines = path.read_text("utf-8").removeprefix("# @package _global_\n").splitlines()
        comment = itertools.takewhile(lambda line: line.startswith("# "), lines)
        yield f"| `{name}` | {_cell(' '.join(line[2:] for line in comment))} |"


def _rows(kind: type, prefix: str, chosen: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield each field's key and the rest of its row. `chosen` replaces the fields' defaults."""
    hints = typing.get_type_hints(kind, include_extras=True)
    for field in dataclasses.fields(kind):
        key, hint, meaning = prefix + field.name, hints[field.name], _meaning(kind, field.name)
        default = chosen[field.name] if field.name in chosen else _default(field)
        if nested := _nested_settings(hint):
            yield key, f"the keys below | {'`null`' * (default is None)} | {meaning}"
            values = default if isinstance(default, Mapping) else {}
            yield from _rows(nested, f"{key}.", values)
        else:
            yield key, f"{_values(hint)} | {_shown(default)} | {meaning}"


def _default(field: dataclasses.Field[Any]) -> Any:
    default = field.default
    if isinstance(default, FieldInfo):
        if default.is_required():
            return dataclasses.MISSING
        default = default.get_default(call_default_factory=True)
    elif field.default_factory is not dataclasses.MISSING:
        default = field.default_factory()
    return to_config(default)


def _shown(default: Any) -> str:
    if default is dataclasses.MISSING or default == "???":
        return ""
    return f"`{default if default and isinstance(default, str) else json.dumps(default)}`"


def _nested_settings(hint: Any) -> type | None:
    """Return the class of a group of keys, such as `agent.training`, or `None` for a value."""
    if get_origin(hint) in (Annotated, typing.Union, types.UnionType):
        return next(filter(None, map(_nested_settings, get_args(hint))), None)
    is_group = isinstance(hint, type) and issubclass(hint, Settings) and not issubclass(hint, Part)
    return hint if is_group else None


def _values(hint: Any) -> str:
    """Say in words which values a type allows."""
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Annotated:
        return " ".join([_values(arguments[0]), *_bounds(arguments[1:])])
    if origin is Literal:
        return ", ".join(map(_shown, arguments))
    if origin in (typing.Union, types.UnionType):
        return " or ".join(dict.fromkeys(map(_values, arguments)))
    if isinstance(hint, type) and issubclass(hint, Part):
        return "a choice"
    return _TYPE_NAMES.get(origin or hint, "object")


def _bounds(marks: tuple[Any, ...]) -> Iterator[str]:
    for mark in marks:
        for limit in getattr(mark, "metadata", ()):
            for name, sign in _BOUNDS.items():
                bound = getattr(limit, name, None)
                if bound is not None and bound < 2**63:  # That one only keeps integers to 64 bits.
                    yield f"{sign}&nbsp;{bound:,}"


def _meaning(kind: type, field: str) -> str:
    """Return the docstring under a field, from the nearest class that has one."""
    for base in filter(dataclasses.is_dataclass, kind.__mro__):
        if text := _field_docstrings(base).get(field):
            return _cell(text)
    raise ValueError(f"{kind.__module__}.{kind.__name__}.{field} needs a docstring under it")


@cache
def _field_docstrings(kind: type) -> dict[str, str]:
    """Python drops the docstrings of fields, so they are read from the source."""
    definition = ast.parse(textwrap.dedent(inspect.getsource(kind))).body[0]
    assert isinstance(definition, ast.ClassDef)
    found = {}
    for statement, following in itertools.pairwise(definition.body):
        match statement, following:
            case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                found[name] = text
    return found


def _cell(text: str) -> str:
    return re.sub(r"\s+", " ", text).replace("|", "&#124;")
