"""Reads the arrays of an Orbax checkpoint folder, which is how JAX libraries save parameters.

The folder is a key-value store of Zarr arrays. TensorStore reads both, so JAX is not needed.
"""

from pathlib import Path
from typing import Any

from hrleval.errors import UserError, missing_extra
from hrleval.io.files import check_size, read_json
from hrleval.trees import Array

MAX_MEGABYTES = 4096
MANIFEST = "manifest.ocdbt"
"""The root of the store. It differs between any two checkpoints, so it can stand for its folder."""

_TREE = "_METADATA"


def folder_of(path: Path) -> Path | None:
    """Return the checkpoint folder that `path` is, or whose manifest it is."""
    folder = path.parent if path.name == MANIFEST else path
    return folder if (folder / _TREE).is_file() and (folder / MANIFEST).is_file() else None


def files_of(folder: Path) -> dict[str, Path]:
    """Return the files that hold the arrays, by role. The manifest's role is `checkpoint`."""
    data = sorted([*folder.glob("d/*"), *folder.glob("ocdbt.process_*/d/*")])
    numbered = {f"data_{index}": path for index, path in enumerate(data)}
    return {"checkpoint": folder / MANIFEST, "tree": folder / _TREE, **numbered}


def read_arrays(folder: Path) -> dict[str, Array]:
    """Return each array under its path in the saved tree, such as `1.params.hidden_0.kernel`."""
    try:
        import tensorstore
    except ImportError:
        raise missing_extra("an Orbax checkpoint", "orbax") from None

    metadata = read_json(folder / _TREE, "checkpoint")
    store = {"driver": "ocdbt", "base": {"driver": "file", "path": f"{folder.resolve()}/"}}
    driver = "zarr3" if metadata.get("use_zarr3") else "zarr"
    opening: dict[str, Any] = {}
    for leaf in metadata["tree_metadata"].values():
        if not leaf["value_metadata"].get("skip_deserialize"):  # As `None` and empty nodes are.
            name = ".".join(str(part["key"]) for part in leaf["key_metadata"])
            # By default, a missing chunk would silently be read as zeros.
            spec = {"driver": driver, "kvstore": store | {"path": name}}
            opening[name] = tensorstore.open(spec | {"fill_missing_data_reads": False}, read=True)
    try:
        arrays = {name: future.result() for name, future in opening.items()}
        check_size(f"'{folder}'", sum(8 * array.size for array in arrays.values()), MAX_MEGABYTES)
        return {name: array.read().result() for name, array in arrays.items()}
    except ValueError as error:
        if isinstance(error, UserError):
            raise
        cause = str(error).partition(":")[0]
        raise UserError(
            f"checkpoint '{folder}' is damaged or incomplete ({cause}); copy the whole folder again"
        ) from error
