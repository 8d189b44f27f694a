"""Reading others' pickles as data: nothing that they name is imported or called."""

import io
import math
import pickle
import pickletools
import re
import zipfile
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pydantic

from hrleval.errors import UserError
from hrleval.io.files import check_size
from hrleval.settings import describe_invalid
from hrleval.trees import Array

MAX_TORCH_MEGABYTES = 4096

_TORCH_TYPES = {
    "BFloat16Storage": "<u2",
    "BoolStorage": "?",
    "DoubleStorage": "<f8",
    "FloatStorage": "<f4",
    "HalfStorage": "<f2",
    "IntStorage": "<i4",
    "LongStorage": "<i8",
}


@contextmanager
def reading(path: Path, what: str) -> Iterator[None]:
    """Blame the file for whatever goes wrong while it is parsed."""
    try:
        yield
    except UserError:
        raise
    except pydantic.ValidationError as error:
        raise UserError(f"{what} '{path}' is damaged: {describe_invalid(error)}") from error
    except Exception as error:
        cause = f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
        raise UserError(f"{what} '{path}' is damaged or of another kind ({cause})") from error


def check_archive(what: str, members: Sequence[zipfile.ZipInfo], megabytes: int) -> None:
    """Refuse members that would unpack past the limit. Only deflate stops at the stated size."""
    if any(m.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for m in members):
        raise UserError(f"{what} is packed in an unusual way; zip it again with the defaults")
    check_size(what, sum(member.file_size for member in members), megabytes)


class StandIn:
    """Takes the place of a pickled object, and only records how it would have been made."""

    name: str
    args: tuple[Any, ...]
    state: Any

    def __new__(cls, *args: Any, **_: Any) -> "StandIn":
        self = super().__new__(cls)
        self.args = args
        return self

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        """Drop an entry of a pickled mapping of an unknown class."""

    def extend(self, values: Any) -> None:
        """Drop the entries of a pickled list of an unknown class."""


class _InertUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        return OrderedDict if name == "OrderedDict" else type(name, (StandIn,), {"name": name})


def load_inert(pickled: bytes, load_reference: Callable[[Any], Any] | None = None) -> Any:
    """The pickle's plain values, with a `StandIn` for each object.

    `load_reference` resolves what the pickle stores outside itself, as torch does its tensors.
    """
    # The unpickler allocates for any length or memo index that is claimed; this scan does not.
    for opcode, argument, _ in pickletools.genops(pickled):
        if opcode.name.endswith("PUT") and (argument or 0) > len(pickled):
            raise ValueError("its memo is larger than itself")
    unpickler = _InertUnpickler(io.BytesIO(pickled))
    if load_reference:
        unpickler.persistent_load = load_reference  # type: ignore[method-assign]
    return unpickler.load()


def load_torch(path: Path) -> Any:
    """What `torch.save` wrote, as `load_inert` gives it. `to_array` reads a tensor's numbers.

    Unlike `torch.load`, this needs no torch, and passes over any object saved beside the tensors.
    """
    with zipfile.ZipFile(path) as archive:
        check_archive(f"'{path}'", archive.infolist(), MAX_TORCH_MEGABYTES)
        folder = archive.namelist()[0].partition("/")[0]
        pickled = archive.read(f"{folder}/data.pkl")

    @cache
    def read_storage(kind: str, key: str) -> Array:
        numbers = np.frombuffer(opened().read(f"{folder}/data/{key}"), _TORCH_TYPES[kind])
        if kind == "BFloat16Storage":  # It is the upper half of a float32.
            return (numbers.astype(np.uint32) << 16).view(np.float32)
        return numbers

    opened = cache(lambda: zipfile.ZipFile(path))
    return load_inert(pickled, lambda saved: lambda: read_storage(saved[1].name, saved[2]))


def to_array(value: Any) -> Array:
    """The array that a stand-in for a NumPy, JAX or torch one describes. It must be numbers."""
    match value:
        case int() | float() | np.ndarray():
            return np.asarray(value)
        case StandIn(name="_rebuild_parameter", args=(tensor, *_)):
            return to_array(tensor)
        case StandIn(name="_rebuild_tensor_v2", args=(read_storage, offset, shape, strides, *_)):
            return _strided(read_storage(), offset, shape, strides)
        case StandIn(
            name="_reconstruct_array", args=(_, _, (_, shape, dtype, fortran, content), _)
        ):
            order = "F" if fortran else "C"
        case StandIn(name="scalar", args=(dtype, content)):
            shape, order = (), "C"
        case StandIn(name="_frombuffer", args=(content, dtype, shape, order)):
            pass
        case StandIn(name="_reconstruct", state=(_, shape, dtype, fortran, content)):
            order = "F" if fortran else "C"
        case _:
            raise TypeError(f"found {type(value).__name__} in place of an array")
    code = dtype.state[1] + dtype.args[0]
    if not re.fullmatch(r"[<>|=][biuf]\d+", code):
        raise TypeError(f"found an array of {code} in place of numbers")
    return np.frombuffer(content, code).reshape(shape, order=order)  # type: ignore[call-overload]


def _strided(storage: Array, offset: int, shape: Sequence[int], strides: Sequence[int]) -> Array:
    """A tensor's view of its storage. NumPy refuses one that reaches outside it."""
    if math.prod(shape) > storage.size:
        raise ValueError("a tensor is larger than its storage")
    size = storage.itemsize
    return np.ndarray(shape, storage.dtype, storage, offset * size, [n * size for n in strides])
