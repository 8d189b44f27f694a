"""Reading others' pickles as data: nothing that they name is imported or called."""

import io
import pickle
import pickletools
import re
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pydantic

from hrleval.errors import UserError
from hrleval.io.files import check_size
from hrleval.settings import describe_invalid
from hrleval.trees import Array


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


class _InertUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        return dict if name == "OrderedDict" else type(name, (StandIn,), {"name": name})


def load_inert(pickled: bytes) -> Any:
    """The pickle's plain values, with a `StandIn` for each object."""
    # The unpickler allocates for any length or memo index that is claimed; this scan does not.
    for opcode, argument, _ in pickletools.genops(pickled):
        if opcode.name.endswith("PUT") and (argument or 0) > len(pickled):
            raise ValueError("its memo is larger than itself")
    return _InertUnpickler(io.BytesIO(pickled)).load()


def to_array(value: Any) -> Array:
    """The array that a stand-in for a NumPy array or scalar describes; only numbers are allowed."""
    match value:
        case int() | float():
            return np.asarray(value)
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
