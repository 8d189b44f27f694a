"""Rules on the source as a whole, which ruff and the import layers cannot check."""

import ast
import graphlib
from collections import defaultdict
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def modules():
    """Each module's syntax tree, by its dotted name."""
    trees = {}
    for path in sorted(ROOT.glob("hrleval/**/*.py")):
        name = ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
        trees[name] = ast.parse(path.read_text("utf-8"))
    return trees


def imports(node, modules):
    """The modules that are imported anywhere below a node, except for annotations alone."""
    match node:
        case ast.If(test=ast.Name(id="TYPE_CHECKING")):
            return
        case ast.Import():
            yield from (alias.name for alias in node.names)
        case ast.ImportFrom():
            for alias in node.names:
                submodule = f"{node.module}.{alias.name}"
                yield submodule if submodule in modules else node.module
    for child in ast.iter_child_nodes(node):
        yield from imports(child, modules)


def public(parent, kind):
    return [node for node in parent.body if isinstance(node, kind) and node.name[0] != "_"]


def test_imports_form_no_cycle_even_from_inside_functions(modules):
    graph = {name: set(imports(tree, modules)) for name, tree in modules.items()}
    assert set(graphlib.TopologicalSorter(graph).static_order()) >= modules.keys()


def test_a_public_class_name_means_one_thing(modules):
    homes = defaultdict(list)
    for name, tree in modules.items():
        for node in public(tree, ast.ClassDef):
            homes[node.name].append(name)
    del homes["Report"]  # `command=report`, and what `hrleval.report` returns. Both are documented.
    assert {name: found for name, found in homes.items() if len(found) > 1} == {}
