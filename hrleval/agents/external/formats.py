"""Tells exported policies apart, without loading them."""

import zipfile
from pathlib import Path
from typing import Literal, TypeAlias

from hrleval.agents.external.weights import describe_weights
from hrleval.errors import UserError

Format: TypeAlias = Literal["ONNX", "torch.export", "TorchScript"]

_MARKERS: dict[str, Format] = {"archive_format": "torch.export", "constants.pkl": "TorchScript"}


def recognises(path: Path) -> bool:
    """Return whether this is a file that `agent=external` runs by itself."""
    return path.is_file() and _format(path) is not None


def format_of(path: Path) -> Format:
    """Return the format of an exported policy. Any other file is refused, saying what it is."""
    if found := _format(path):
        return found
    if weights := describe_weights(path):
        raise UserError(
            f"checkpoint '{path}' holds {weights.what}, not a network that runs by itself. "
            f"{weights.export}, or add agent.policy._target_=my.module.load, where "
            f"load(checkpoint) builds the network, reads the file with {weights.reader} and "
            "returns the policy"
        )
    raise UserError(
        f"checkpoint '{path}' is not a whole .onnx, torch.export or TorchScript file; for any "
        "other, also name the code that loads it: agent.policy._target_=my.module.load"
    )


def files_of(path: Path) -> dict[str, Path]:
    """Return the files of an exported policy, by role.

    An ONNX file may keep its weights in others. Torch's exporter names that one `FILE.data`.
    """
    files = {"checkpoint": path}
    if format_of(path) != "ONNX":
        return files
    usual = path.with_name(f"{path.name}.data")
    if usual.is_file():
        files["weights"] = usual
    others = sorted(file for file in _external_data(path) - {usual} if file.is_file())
    return files | {f"external_data_{number}": file for number, file in enumerate(others)}


def _external_data(path: Path) -> set[Path]:
    """Return the files that hold an ONNX file's tensors. None outside its folder is ever read."""
    if b"location" not in path.read_bytes():  # Importing `onnx` takes longer than many jobs.
        return set()
    try:
        import onnx

        graph = onnx.load(path, format="protobuf", load_external_data=False).graph
    except Exception:  # Loading the policy says what is missing or damaged.
        return set()
    constants = [attribute.t for node in graph.node for attribute in node.attribute]
    entries = (entry for each in (*graph.initializer, *constants) for entry in each.external_data)
    places = {Path(entry.value) for entry in entries if entry.key == "location"}
    return {path.parent / each for each in places if not each.anchor and ".." not in each.parts}


def _format(path: Path) -> Format | None:
    if path.suffix.lower() == ".onnx":
        return "ONNX"
    try:
        with zipfile.ZipFile(path) as archive:
            names = {name.partition("/")[2] for name in archive.namelist()}
    except zipfile.BadZipFile:
        return None
    return next((found for marker, found in _MARKERS.items() if marker in names), None)
