"""Records what a run depends on besides its settings: the user's code and files, and the simulator.

`identity` compares these records.
"""

import dataclasses
import re
import sys
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cache, partial
from importlib import metadata
from pathlib import Path
from typing import Any

import gymnasium

from hrleval.evaluation import manifest as manifests
from hrleval.evaluation.manifest import Manifest, Source, installed_versions
from hrleval.io import modules
from hrleval.io.files import MEGABYTE, sha256
from hrleval.io.modules import ModuleFile
from hrleval.settings import located_targets
from hrleval.trees import leaves

_PARTS = ("env", "agent", "perturbation", "also", "observer", "observers")
"""A module that several of these use is counted with the first."""
_NAMING_CODE = ("_target_", "make", "function")

WARP = ("mujoco-warp", "warp-lang")
"""The packages that `physics=warp` adds."""
_SIMULATORS = {
    "hrleval.envs.bipedal": ("mujoco-core",),
    "hrleval.envs.robot": ("mujoco-core",),
    "hrleval.envs.meta.PointRobot": (),
    "hrleval.envs.meta": ("mujoco-core",),
    "hrleval.envs.driving.carla": ("carla",),
    "hrleval.envs.driving.town": ("highway-env",),
    "hrleval.envs.navigation.Vizdoom": ("vizdoom",),
    "gymnasium.envs.mujoco": ("gymnasium", "mujoco-core"),
    "gymnasium.envs.box2d": ("gymnasium", "box2d"),
    "gymnasium.envs": ("gymnasium",),
    "mujoco": ("mujoco-core",),
}
"""The packages that simulate the environments under each dotted name. The first match holds."""
_GENERAL_LIBRARIES = frozenset(
    {"hrleval", "gymnasium", "numpy", "scipy", "pandas", "torch", "matplotlib", "PIL", "pygame"}
    | {"tqdm", "rich", "yaml", "wandb", "hydra", "omegaconf", "pydantic", "pytest", "imageio"}
    | {"typing_extensions", "cloudpickle", "psutil", "filelock"}
)
"""An environment that imports one of these is not another environment after an upgrade."""

_SCRIPT = "__main__"
_SECONDS_BETWEEN_LOOKS = 5.0

_used_by_jobs: set[ModuleFile] = set()
"""The modules that belong to any job of this process, so that a sweep's jobs are kept apart."""


def with_sources(manifest: Manifest) -> Manifest:
    """Return the manifest of a job that has not started, with the record of its sources."""
    manifest = with_modules(manifest)
    return dataclasses.replace(
        manifest,
        modules=manifest.modules | _script(manifest.config),
        inputs=manifest.inputs | dict(_inputs(manifest)),
    )


def with_modules(manifest: Manifest) -> Manifest:
    """Return a manifest with the modules that are loaded by now, and the simulators they import."""
    named = {part: list(_named_code(manifest.config.get(part))) for part in _PARTS}
    is_ours = not any(_is_foreign(name) for names in named.values() for name in names)
    loaded = {} if is_ours else modules.loaded()
    owners = _owners(named, loaded)
    unrelated = _unrelated(owners, loaded)
    _used_by_jobs.update(loaded[name] for name in owners)
    found = {
        name: Source(path=str(file.path), sha256=file.sha256, part=owners.get(name))
        for name, file in loaded.items()
        if name not in unrelated
    }

    used_by_env = list(named["env"])
    for name in (name for name, part in owners.items() if part == "env"):
        used_by_env += modules.named_in(name, loaded[name]).imported
    installed = [name for name in used_by_env if name.partition(".")[0] not in loaded]
    packages = {package for name in installed for package in _packages_behind(name)}
    simulators = tuple(sorted({*packages, *_physics(manifest.config), *manifest.simulators}))

    # A recorded hash stays, as it is that of the code which played the earlier rows.
    for name, recorded in manifest.modules.items():
        found[name] = dataclasses.replace(recorded, part=recorded.part or owners.get(name))
    return dataclasses.replace(
        manifest,
        modules=dict(sorted(found.items())),
        simulators=simulators,
        versions=installed_versions(*simulators) | manifest.versions,
    )


def update_record(folder: Path, claimed: Manifest | None = None) -> None:
    """Add to the manifest in `folder` the modules that have been loaded since it was written.

    An input that has changed under the job is one that the job writes, such as a log, and is
    dropped from the record.
    """
    if not (folder / manifests.NAME).exists():
        return
    saved = Manifest.read(folder)
    known = (claimed.modules if claimed else {}) | saved.modules
    inputs = {key: file for key, file in saved.inputs.items() if _is_unchanged(file)}
    updated = with_modules(dataclasses.replace(saved, modules=known, inputs=inputs))
    if updated != saved:
        updated.write(folder)


class ImportWatch:
    """Keeps the manifest of a running job up to date, so that a kill loses no late import."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._generation: int | None = None
        self._looked = time.monotonic()

    def check(self) -> None:
        """Update the record if it may be stale. Call this before results are saved."""
        is_due = time.monotonic() - self._looked > _SECONDS_BETWEEN_LOOKS
        if is_due or modules.generation() != self._generation:
            update_record(self._folder)
            self._generation, self._looked = modules.generation(), time.monotonic()


def edited_modules(stored: Manifest, now: Manifest) -> Iterator[str]:
    """Yield the names of a stored run's modules whose file or loaded code is now another."""
    loaded = modules.loaded() if stored.modules else {}
    for name, source in stored.modules.items():
        if name == _SCRIPT:
            if now.modules.get(name, source).sha256 != source.sha256:
                yield name
            continue
        here = loaded.get(name) if name in sys.modules else None
        path = here.path if here else modules.find_file(name) or Path(source.path)
        on_disk = _content_of(path)
        if (here and here.sha256 != source.sha256) or on_disk not in (None, source.sha256):
            yield name


def simulators_of(manifest: Manifest) -> tuple[str, ...]:
    """Return the packages that simulated a run. Format 1 did not list them, so its config tells."""
    if manifest.format > 1:
        return manifest.simulators
    names = _named_code(manifest.config.get("env"))
    listed = (package for name in names for package in _listed_simulators(name) or ())
    return tuple(dict.fromkeys([*listed, *_physics(manifest.config)]))


def _named_code(config: Any) -> Iterator[str]:
    """Yield the dotted names of the classes, functions and modules that a part's config names."""
    for key, value in leaves(config):
        field = key.rpartition(".")[2]
        if field in _NAMING_CODE:
            names = value if isinstance(value, list) else [value]
            yield from (name.replace(":", ".") for name in names if isinstance(name, str))
        elif field == "id" and isinstance(value, str):
            module, _, env_id = value.rpartition(":")
            yield from [module] if module else []
            if spec := gymnasium.registry.get(env_id):
                yield from _named_code({"make": spec.kwargs.get("_target_")})
                wrappers = [wrapper.entry_point for wrapper in spec.additional_wrappers]
                for entry in filter(None, [spec.entry_point, *wrappers]):
                    yield _dotted_name(entry)


def _dotted_name(entry_point: Any) -> str:
    if isinstance(entry_point, str):
        return entry_point.replace(":", ".")
    function = entry_point.func if isinstance(entry_point, partial) else entry_point
    named = function if hasattr(function, "__qualname__") else type(function)
    return f"{named.__module__}.{named.__qualname__}"


def _script(config: Mapping[str, Any]) -> dict[str, Source]:
    """Return the record of what the running script defines for this job, if anything."""
    named = {part: list(_named_code(config.get(part))) for part in _PARTS}
    foreign = [part for part in _PARTS if any(map(_is_foreign, named[part]))]
    names = (name for part in foreign for name in named[part] if name.startswith(f"{_SCRIPT}."))
    defined = [name.rpartition(".")[2] for name in names]
    if foreign and (file := modules.script_definitions(defined, config["env"].get("id"))):
        return {_SCRIPT: Source(path=str(file.path), sha256=file.sha256, part=foreign[0])}
    return {}


def _is_foreign(name: str) -> bool:
    return name.partition(".")[0] not in ("hrleval", "gymnasium")


def _owners(named: Mapping[str, list[str]], loaded: Mapping[str, ModuleFile]) -> dict[str, str]:
    """Return the part that uses each loaded module, given the code that each part names."""
    owners: dict[str, str] = {}
    for part in reversed(_PARTS):
        reached = _reachable(named[part], loaded)
        owners |= dict.fromkeys(reached, part)
        if _imports_by_name(reached, loaded):  # It may have loaded any module of its packages.
            packages = {name.partition(".")[0] for name in reached}
            inside = [name for name in loaded if name.partition(".")[0] in packages]
            owners = dict.fromkeys(inside, part) | owners
    return owners


def _unrelated(owners: Mapping[str, str], loaded: Mapping[str, ModuleFile]) -> set[str]:
    """Return the loaded modules that serve another job, or a report panel, and not this job.

    Who imported any other module cannot be told, so it counts.
    """
    unrelated = {target.rpartition(".")[0] for target in located_targets}
    if not _imports_by_name(owners, loaded):
        unrelated |= _reachable(located_targets, loaded)
        unrelated |= {name for name, file in loaded.items() if file in _used_by_jobs}
    return unrelated - owners.keys()


def _reachable(names: Iterable[str], loaded: Mapping[str, ModuleFile]) -> set[str]:
    """Return the loaded modules that these dotted names lie in, and all that those import."""
    reached, waiting = set(), list(names)
    while waiting:
        name = waiting.pop()
        if "." in name:  # Importing a module runs the packages above it.
            waiting.append(name.rpartition(".")[0])
        if name in loaded and name not in reached:
            reached.add(name)
            found = modules.named_in(name, loaded[name])
            waiting += [*found.imported, *(found.quoted & loaded.keys())]
    return reached


def _imports_by_name(names: Collection[str], loaded: Mapping[str, ModuleFile]) -> bool:
    """Whether any of these modules can load one whose name does not stand in its text."""
    for name in names:
        imported = modules.named_in(name, loaded[name]).imported
        if any(each.partition(".")[0] in ("importlib", "pkgutil", "pickle") for each in imported):
            return True
    return False


def _listed_simulators(name: str) -> tuple[str, ...] | None:
    matches = (found for key, found in _SIMULATORS.items() if f"{name}.".startswith(f"{key}."))
    return next(matches, None)


def _packages_behind(name: str) -> tuple[str, ...]:
    """Return the installed packages whose version matters to an environment that uses `name`."""
    listed, top = _listed_simulators(name), name.partition(".")[0]
    if listed is not None:
        return listed
    if top in _GENERAL_LIBRARIES or top in sys.stdlib_module_names or top == _SCRIPT:
        return ()
    return _distributions(top)


@cache
def _distributions(top: str) -> tuple[str, ...]:
    """Most packages are called as they are imported, which saves reading every package's files."""
    if not top.isidentifier() or not modules.is_installed(top):
        return ()
    same_name = [found.name for found in metadata.distributions(name=top)]
    names = same_name or metadata.packages_distributions().get(top, [])
    return tuple(re.sub(r"[-_.]+", "-", name).lower() for name in names)


def _physics(config: Mapping[str, Any]) -> tuple[str, ...]:
    return WARP if config.get("physics") == "warp" else ()


def _inputs(manifest: Manifest) -> Iterator[tuple[str, Source]]:
    """Yield the files that settings name, such as `env.kwargs.xml_file`, by dotted key.

    In an evaluation hrleval's own parts account for their files themselves, so only those that
    are handed to other code are taken. Training takes all, such as its suite and its sources.
    """
    for part in _PARTS:
        texts = dict(_texts(manifest.config.get(part), part))
        is_users = any(_is_foreign(texts[key]) for key in texts if key.endswith("._target_"))
        for key, text in texts.items():
            if key.removeprefix("agent.") in manifest.files:
                continue
            if is_users or manifest.command == "train" or ".kwargs." in key:
                path = Path(text).expanduser() if text.startswith("~/") else Path(text)
                if content := _content_of(path):
                    yield key, Source(path=str(path.absolute()), sha256=content, part=part)


def _texts(config: Any, key: str) -> Iterator[tuple[str, str]]:
    """Yield every string in a config, lists included, under its dotted key."""
    if isinstance(config, str):
        yield key, config
    elif isinstance(config, Mapping | list):
        for name, value in config.items() if isinstance(config, Mapping) else enumerate(config):
            yield from _texts(value, f"{key}.{name}")


def _is_unchanged(source: Source) -> bool:
    return _content_of(Path(source.path)) == source.sha256


def _content_of(path: Path) -> str | None:
    """Return the hash of a file, or `None` if there is none to read."""
    try:
        if not path.is_file():
            return None
        status = path.stat()
        if status.st_size < MEGABYTE:
            return sha256(path)
        return _hash_of_large(path.absolute(), status.st_size, status.st_ctime_ns)
    except (OSError, ValueError):
        return None


@cache
def _hash_of_large(path: Path, size: int, changed: int) -> str:
    """A large file is read again only when its size or its time of change is another."""
    return sha256(path)
