"""Opens another library's checkpoint or normaliser as data, and says which library saved it."""

import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np

from hrleval.agents.libraries import brax, cleanrl, rsl_rl, skrl
from hrleval.agents.libraries.actor import MAX_MEGABYTES, Actor, arrays_of
from hrleval.agents.normalization import Statistics, named_moments
from hrleval.agents.sb3.training_inputs import Normalizer
from hrleval.errors import UserError
from hrleval.io import orbax
from hrleval.io.files import read_limited, require_file
from hrleval.io.pickles import StandIn, check_archive, load_inert, load_torch, reading

Library: TypeAlias = Literal["rsl_rl", "skrl", "brax", "cleanrl"]

_READERS = {"rsl_rl": rsl_rl, "skrl": skrl, "brax": brax, "cleanrl": cleanrl}
_SAVED_BY_TORCH: tuple[Library, ...] = ("rsl_rl", "skrl", "cleanrl")
_BRAX_PICKLE = b"running_statistics"
"""The module of the normaliser's class, which is the first thing in Brax's parameters."""


def library_of(path: Path) -> Library | None:
    """Return the library that saved this checkpoint, if it is one that is read here."""
    if orbax.folder_of(path) or _orbax_steps(path):
        return "brax"
    if not path.is_file():
        return None
    if not zipfile.is_zipfile(path):
        with path.open("rb") as file:
            start = file.read(1024)
        if start.startswith(b"\x80") and _BRAX_PICKLE in start:
            return "brax"
    else:
        with suppress(UserError), reading(path, "checkpoint"):
            saved = load_torch(path)
            for library in _SAVED_BY_TORCH:
                if _READERS[library].recognises(saved):
                    return library
    return "cleanrl" if path.suffix == cleanrl.SUFFIX else None


def require_checkpoint(path: Path) -> Path:
    """Return the file or the Orbax folder that `path` names, or refuse it."""
    path = path.expanduser()
    if folder := orbax.folder_of(path):
        return folder
    if steps := _orbax_steps(path):
        raise UserError(
            f"'{path}' holds a folder for each saved step; name one, such as '{steps[-1]}'"
        )
    return require_file(path)


def _orbax_steps(path: Path) -> list[Path]:
    return sorted(filter(orbax.folder_of, path.iterdir())) if path.is_dir() else []


def config_beside(library: Library, checkpoint: Path) -> Path | None:
    """Return the config that the library's trainers save with this checkpoint, if it is there."""
    folder = checkpoint if checkpoint.is_dir() else checkpoint.parent
    places = [folder / name for name in _READERS[library].CONFIGS]
    if library == "skrl" and folder.resolve().name == "checkpoints":
        places += [folder.resolve().parent / name for name in skrl.CONFIGS]
    return next(filter(Path.is_file, places), None)


def read_actor(library: Library, checkpoint: Path, config: Path | None) -> Actor:
    """Return what the checkpoint and its config say about the policy."""
    with reading(checkpoint, "checkpoint"):
        if checkpoint.is_dir():
            saved = orbax.read_arrays(checkpoint)
        elif library == "brax":
            saved = load_inert(read_limited(checkpoint, "checkpoint", MAX_MEGABYTES))
        elif zipfile.is_zipfile(checkpoint):
            saved = load_torch(checkpoint)
        else:
            raise UserError(
                f"checkpoint '{checkpoint}' is not a whole file from torch.save. Copy it again, "
                "or export a policy that JAX saved for agent=external"
            )
        actor: Actor = _READERS[library].read(checkpoint, saved, config)
        actor.check(checkpoint)
        return actor


def read_statistics(path: Path, **options: float) -> Statistics:
    """Return the observation statistics in a normaliser's own file, or in a checkpoint.

    `options` are the `epsilon` and the `clip` for a file that does not give them.
    """
    path = path.expanduser()
    if library := library_of(path):
        checkpoint = require_checkpoint(path)
        actor = read_actor(library, checkpoint, config_beside(library, checkpoint))
        if not actor.statistics:
            raise UserError(f"normalizer '{path}' is a checkpoint that uses no statistics")
        return actor.statistics
    with reading(require_file(path, "normalizer"), "normalizer"):
        saved = _load_normalizer(path)
        if isinstance(saved, StandIn) and saved.name == "VecNormalize":
            return Normalizer.read(path).moments
        # Gymnasium's `RunningMeanStd`, pickled, has the same names as attributes.
        entries = saved.state if isinstance(saved, StandIn) else saved
        return {None: named_moments(options | arrays_of(entries))}


def statistics_files(path: Path) -> dict[str, Path]:
    """Return the files that `read_statistics` reads, by role."""
    path = path.expanduser()
    folder = orbax.folder_of(path)
    files = {"normalizer": folder / orbax.MANIFEST if folder else require_file(path, "normalizer")}
    library = library_of(path)
    config = library and config_beside(library, folder or path)
    return files | ({"normalizer_config": config} if config else {})


def _load_normalizer(path: Path) -> Any:
    if not zipfile.is_zipfile(path):
        return load_inert(read_limited(path, "normalizer", MAX_MEGABYTES))
    with zipfile.ZipFile(path) as archive:
        check_archive(f"normalizer '{path}'", archive.infolist(), MAX_MEGABYTES)
        is_numpy = all(name.endswith(".npy") for name in archive.namelist())
    if not is_numpy:
        return load_torch(path)
    with np.load(path, allow_pickle=False) as arrays:
        return dict(arrays)
