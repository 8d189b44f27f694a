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

    Torch's ONNX exporter puts the weights in a second file.
    """
    weights = path.with_name(f"{path.name}.data")
    is_split = format_of(path) == "ONNX" and weights.is_file()
    return {"checkpoint": path} | ({"weights": weights} if is_split else {})


def _format(path: Path) -> Format | None:
    if path.suffix.lower() == ".onnx":
        return "ONNX"
    try:
        with zipfile.ZipFile(path) as archive:
            names = {name.partition("/")[2] for name in archive.namelist()}
    except zipfile.BadZipFile:
        return None
    return next((found for marker, found in _MARKERS.items() if marker in names), None)
