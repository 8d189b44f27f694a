"""Our checkpoint: one safetensors file whose metadata says how to rebuild and label the agent."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import safetensors

from hrleval.errors import UserError
from hrleval.files import require_file, write_whole
from hrleval.settings import Index, Settings, settings

if TYPE_CHECKING:
    from torch import Tensor

FORMAT_VERSION = 1
SUFFIX = ".safetensors"
PRETRAINED = Path(__file__).parent / "pretrained"


@settings
class Header(Settings):
    """The JSON under the metadata key `hrleval`."""

    format: int = FORMAT_VERSION
    method: str
    """Which agent reads this file."""
    env: str
    """The environment that it was trained on."""
    train_seed: Index
    """The seed of the training run."""
    train_step: Index
    """Environment steps of training, all stages together."""
    architecture: dict[str, Any]
    """Networks and preprocessing, in the method's own terms."""
    training: dict[str, Any]
    """The settings that it was trained with."""


def shipped(method: str, env_name: str) -> Path:
    """The checkpoint that comes with the package for this method and environment."""
    path = PRETRAINED / f"{method}-{env_name}{SUFFIX}"
    if not path.is_file():
        raise UserError(
            f"no {method} checkpoint ships for {env_name or 'this environment'}; "
            "give agent.checkpoint=PATH, or make one with command=train"
        )
    return path


def save(path: Path, header: Header, tensors: Mapping[str, "Tensor"]) -> None:
    """Write a checkpoint, replacing any earlier one only once the new one is whole."""
    from safetensors.torch import save as serialise

    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    write_whole(path, serialise(plain, {"hrleval": json.dumps(vars(header))}))


def read_header(path: Path) -> Header:
    """A checkpoint's header, without loading its weights or torch."""
    try:
        with safetensors.safe_open(require_file(path), "numpy") as file:
            text = (file.metadata() or {}).get("hrleval")
    except safetensors.SafetensorError as error:
        raise UserError(f"checkpoint '{path}' is cut short or not safetensors: {error}") from error
    if text is None:
        raise UserError(f"checkpoint '{path}' was not written by hrleval: it has no header")
    try:
        fields = json.loads(text)
        if fields["format"] <= FORMAT_VERSION:
            return Header(**fields)
    except (ValueError, TypeError, KeyError) as error:
        raise UserError(f"checkpoint '{path}' has a damaged header") from error
    raise UserError(f"checkpoint '{path}' has the newer format {fields['format']}; upgrade hrleval")


def read_tensors(path: Path) -> dict[str, "Tensor"]:
    from safetensors.torch import load_file

    return load_file(require_file(path))


def under(tensors: Mapping[str, "Tensor"], prefix: str) -> dict[str, "Tensor"]:
    """The tensors of one part of a state dictionary, without its dotted prefix."""
    start = f"{prefix}."
    return {name.removeprefix(start): t for name, t in tensors.items() if name.startswith(start)}
