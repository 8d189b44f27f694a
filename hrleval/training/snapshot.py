"""What a stage of training needs to go on after a kill."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from hrleval.checkpoints import read_torch_file
from hrleval.io.files import replacing


class Snapshot:
    """Saves named parts, and restores them in place.

    A part is a tensor, a generator, a dictionary of plain values and tensors, or anything with
    `state_dict` and `load_state_dict`, such as a network or an optimiser.
    """

    def __init__(self, path: Path, parts: Mapping[str, Any]) -> None:
        self._path, self._parts = path, parts

    def save(self) -> None:
        self._path.parent.mkdir(exist_ok=True)
        with replacing(self._path) as partial, partial.open("wb") as file:
            torch.save({name: _state(part) for name, part in self._parts.items()}, file)

    def restore(self) -> None:
        """Go back to the last save, if there was one."""
        if self._path.exists():
            saved = read_torch_file(self._path)
            for name, part in self._parts.items():
                _load(part, saved[name])


def _state(part: Any) -> Any:
    if isinstance(part, torch.Generator):
        return part.get_state()
    return part if isinstance(part, Tensor | dict) else part.state_dict()


def _load(part: Any, state: Any) -> None:
    if isinstance(part, torch.Generator):
        part.set_state(state)
    elif isinstance(part, Tensor):
        part.detach().copy_(state)
    elif isinstance(part, dict):
        part.update(state)
    else:
        part.load_state_dict(state)
