"""Finds the Python modules that are the user's own, in this process and in its workers.

A module is the user's unless it is part of Python, of hrleval, or of a package that was installed
from an index. So files in the current folder and editable or local installs all count.
"""

import ast
import hashlib
import importlib.util
import site
import sys
import sysconfig
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from hrleval.io.files import sha256


@dataclass(frozen=True)
class ModuleFile:
    """The file of a module, and the hash that it had when the module was first seen loaded."""

    path: Path
    sha256: str


class NamedModules(NamedTuple):
    """The modules that the text of a module names, whether or not it came to load them."""

    imported: set[str]
    quoted: set[str]
    """Names in strings, as in `entry_point="pkg.pay:Pay"`, which a library may import."""


_seen: dict[str, tuple[object, ModuleFile | None]] = {}
"""By module name: its spec, which a reload replaces, and its file if it is the user's."""
_not_users: dict[str, object] = {}
"""The thousands of modules that are known not to be the user's, which `loaded` passes over."""
_in_workers: dict[str, ModuleFile] = {}
_reports = 0
_count_when_reported = 0


def loaded() -> dict[str, ModuleFile]:
    """Return the user's modules that this process or its workers have loaded, by name.

    The running script is left out; `script_definitions` covers what a job takes from it.
    """
    found = dict(_in_workers)
    for name, module in sys.modules.copy().items():
        if _not_users.get(name) is module:
            continue
        if not issubclass(type(module), ModuleType) or name in ("__main__", "__mp_main__"):
            continue
        attributes = object.__getattribute__(module, "__dict__")  # A lazy module stays unloaded.
        spec = attributes.get("__spec__")
        if name not in _seen or _seen[name][0] is not spec:
            _seen[name] = spec, _users_file(name, attributes.get("__file__"))
        if file := _seen[name][1]:
            found[name] = file
        else:
            _not_users[name] = module
    return found


def generation() -> int:
    """Return a number that changes when `loaded` may have. It is cheap enough for every step."""
    return len(sys.modules) + _reports


def newly_loaded() -> dict[str, ModuleFile] | None:
    """In a worker, return `loaded` if anything has been imported since the last call."""
    global _count_when_reported
    if len(sys.modules) == _count_when_reported:
        return None
    _count_when_reported = len(sys.modules)
    return loaded()


def add_from_worker(modules: Mapping[str, ModuleFile]) -> None:
    """Count a worker's `newly_loaded` modules among those of this process."""
    global _reports
    if modules.items() - _in_workers.items():
        _in_workers.update(modules)
        _reports += 1


def find_file(name: str) -> Path | None:
    """Return the file that importing a module would run, without importing anything."""
    top, *inner = name.split(".")
    with suppress(ImportError, ValueError, KeyError):
        spec = importlib.util.find_spec(top)
        for part in inner:
            if not (spec and spec.submodule_search_locations):
                return None
            spec = PathFinder.find_spec(part, list(spec.submodule_search_locations))
        if spec and spec.has_location and spec.origin:
            return Path(spec.origin)
    return None


def is_installed(name: str) -> bool:
    """Whether a module lies among the installed packages."""
    return str(find_file(name)).startswith(_library_folders())


@cache
def named_in(name: str, file: ModuleFile) -> NamedModules:
    """Return the modules that a module names anywhere in its text, inside functions too."""
    try:
        tree = ast.parse(file.path.read_bytes())
    except (OSError, SyntaxError, ValueError):  # A compiled extension has no text.
        return NamedModules(set(), set())
    package = name if file.path.stem == "__init__" else name.rpartition(".")[0]
    imported, quoted = set(), set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            imported |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                imported |= {f"{base}.{alias.name}" for alias in node.names}
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            quoted.add(node.value.partition(":")[0])
    return NamedModules(imported, quoted)


def script_definitions(names: Iterable[str], env_id: str | None) -> ModuleFile | None:
    """Return the running script with a hash of only the definitions that a job takes from it.

    Those are the classes and functions with these names, the call that registers `env_id`, and
    whatever they refer to. The rest of a script may change, as one edits it in order to resume.
    """
    try:
        path = Path(str(sys.modules["__main__"].__file__)).absolute()
        tree = ast.parse(path.read_bytes())
    except (AttributeError, OSError, SyntaxError, ValueError):  # A notebook has no file.
        return None
    bindings: dict[str, list[ast.AST]] = defaultdict(list)
    waiting: list[ast.AST] = []
    for node in ast.walk(tree):
        if isinstance(node, ast.ClassDef | ast.FunctionDef):
            bindings[node.name].append(node)
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith("register"):
            waiting += [node] if env_id and repr(env_id) in ast.unparse(node) else []
    for statement in tree.body:
        if isinstance(statement, ast.Assign | ast.AnnAssign):
            for name in _names_in(statement, ast.Store):
                bindings[name].append(statement)
    waiting += [node for name in names for node in bindings.pop(name, ())]
    texts = set()
    while waiting:
        node = waiting.pop()
        texts.add(ast.unparse(node))
        waiting += [found for name in _names_in(node, ast.Load) for found in bindings.pop(name, ())]
    digest = hashlib.sha256("\n".join(sorted(texts)).encode()).hexdigest()
    return ModuleFile(path, digest) if texts else None


def _names_in(node: ast.AST, use: type[ast.expr_context]) -> list[str]:
    names = (inner for inner in ast.walk(node) if isinstance(inner, ast.Name))
    return [name.id for name in names if isinstance(name.ctx, use)]


def _users_file(name: str, file: object) -> ModuleFile | None:
    top = name.partition(".")[0]
    if not isinstance(file, str) or top == "hrleval":
        return None
    if file.startswith(_library_folders()) and top not in _installed_from_folders():
        return None
    try:
        return ModuleFile(Path(file).absolute(), sha256(Path(file)))
    except OSError:
        return None


@cache
def _library_folders() -> tuple[str, ...]:
    folders = {sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")}
    folders |= {*site.getsitepackages(), site.getusersitepackages()}
    return tuple(f"{folder}/" for folder in folders)


@cache
def _installed_from_folders() -> set[str]:
    """Return the top-level names of packages that `pip install .` copied, or built from a checkout.

    Their code changes while their version stays. Installers mark them with `direct_url.json`.
    """
    names = set()
    for folder in _library_folders():
        for marker in Path(folder).glob("*.dist-info/direct_url.json"):
            with suppress(OSError):
                if b'"archive_info"' not in marker.read_bytes():
                    lines = marker.with_name("RECORD").read_text("utf-8").splitlines()
                    names |= {line.partition("/")[0].partition(".")[0] for line in lines}
    return names
