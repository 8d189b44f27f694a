"""Says what a file of plain weights is, from its first bytes and the names in it.

Nothing is unpickled, so the file runs no code. The answer only words a message.
"""

import zipfile
import zlib
from pathlib import Path
from typing import NamedTuple

_READ_BYTES = 4 * 2**20


class FileWording(NamedTuple):
    """The words with which a message describes a file, and the ways to use it."""

    what: str
    reader: str
    """The function that reads it."""
    export: str = "Export the policy as ONNX, with its observation normaliser"


def _read_by(agent: str, reader: str = "torch.load") -> FileWording:
    return FileWording(f"a training checkpoint of {agent}", reader, f"Set agent={agent}")


_TORCH = FileWording("weights saved by torch.save", "torch.load")
_TORCH_LIBRARIES: dict[tuple[bytes, ...], FileWording] = {
    (b"actor_state_dict", b"iter", b"infos"): _read_by("rsl_rl"),
    (b"model_state_dict", b"iter", b"infos"): _read_by("rsl_rl"),
    (b"a2c_network",): _TORCH._replace(what="an rl_games training checkpoint"),
    (b"state_preprocessor",): _read_by("skrl"),
    (b"mlp_extractor.",): FileWording(
        "the weights of a Stable-Baselines3 policy", "torch.load", "Give the zip of model.save"
    ),
    (b"actor_mean.", b"actor_logstd"): _read_by("cleanrl"),
}
_BY_SUFFIX = {
    ".npy": FileWording("a NumPy array", "numpy.load"),
    ".npz": FileWording("NumPy arrays", "numpy.load"),
    ".h5": FileWording("Keras or other HDF5 weights", "load_weights"),
    ".keras": FileWording("a Keras model", "keras.models.load_model"),
    ".msgpack": FileWording("Flax parameters", "flax.serialization.from_bytes"),
    ".eqx": FileWording("Equinox parameters", "equinox.tree_deserialise_leaves"),
    ".d3": FileWording("a d3rlpy algorithm", "d3rlpy.load_learnable"),
}
_OLD_TORCH_MAGIC = bytes.fromhex("8a0a6cfc9c46f9206aa85019")


def describe_weights(path: Path) -> FileWording | None:
    """Return what this file is, if it holds some library's weights."""
    if names := torch_names(path):
        for markers, weights in _TORCH_LIBRARIES.items():
            if all(marker in names for marker in markers):
                return weights
        return _TORCH
    start = _start_of(path)
    if path.suffix.lower() in _BY_SUFFIX:
        return _BY_SUFFIX[path.suffix.lower()]
    if start[8:10] == b'{"':
        return FileWording("weights in the safetensors format", "safetensors")
    if start[:1] == b"\x80" and start[1:2] in b"\x02\x03\x04\x05":
        if b"brax" in start:
            return _read_by("brax", "brax.io.model.load_params")
        return FileWording("pickled Python objects", "pickle.load")
    if b"\xa6kernel" in start[:4096]:  # The first key of a dense layer, in MessagePack.
        return _BY_SUFFIX[".msgpack"]
    return None


def torch_names(path: Path) -> bytes:
    """Return the start of the pickle in a `torch.save` file, which spells out its keys.

    It is empty for any other file.
    """
    try:
        with zipfile.ZipFile(path) as archive:
            for member in archive.infolist():
                is_usual = member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
                if member.filename.endswith("/data.pkl") and is_usual:
                    with archive.open(member) as file:
                        return file.read(_READ_BYTES)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError):
        start = _start_of(path)
        return start if _OLD_TORCH_MAGIC in start[:32] else b""
    return b""


def _start_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_READ_BYTES)
