"""Tells exported policies apart, without loading them."""

import zipfile
from pathlib import Path
from typing import Literal, TypeAlias

from hrleval.errors import UserError

Format: TypeAlias = Literal["ONNX", "torch.export", "TorchScript"]

_MARKERS: dict[str, Format] = {"archive_format": "torch.export", "constants.pkl": "TorchScript"}


def recognises(path: Path) -> bool:
    """Whether this is a file that `agent=external` runs by itself."""
    return path.is_file() and _format(path) is not None


def format_of(path: Path) -> Format:
    if found := _format(path):
        return found
    raise UserError(
        f"checkpoint '{path}' is not a whole .onnx, torch.export or TorchScript file; for weights "
        "from torch.save, also name the code that loads them: agent.policy._target_=my.module.load"
    )


def files_of(path: Path) -> dict[str, Path]:
    """By role. Torch's ONNX exporter puts the weights in a second file."""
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
