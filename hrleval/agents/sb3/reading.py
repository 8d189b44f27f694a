"""Reading SB3's pickles as data: nothing that they name is imported or called."""

import io
import pickle
import pickletools
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pydantic
from gymnasium import Space, spaces

from hrleval.errors import UserError
from hrleval.files import require_file
from hrleval.settings import describe_invalid
from hrleval.trees import Array

MEGABYTE = 2**20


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


def check_size(what: str, size: int, megabytes: int) -> None:
    if size > megabytes * MEGABYTE:
        raise UserError(f"{what} holds {size / MEGABYTE:,.0f} MB; the limit is {megabytes:,} MB")


def read_limited(path: Path, what: str, megabytes: int) -> bytes:
    path = require_file(path, what)
    check_size(f"{what} '{path}'", path.stat().st_size, megabytes)
    return path.read_bytes()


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


def class_name(pickled: bytes) -> str:
    """The name of a class, whether it was pickled by reference or whole."""
    texts = (argument for _, argument, _ in pickletools.genops(pickled) if type(argument) is str)
    words = (word for text in texts for word in text.split())
    return next((w for w in words if w[0].isupper() and w != "ABCMeta"), "unnamed")


def to_array(value: Any) -> Array:
    """The numbers in a stand-in for a NumPy array or scalar."""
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


def to_space(saved: StandIn) -> Space[Any]:
    """The Gymnasium space for a stand-in for one of gym's or Gymnasium's."""
    state = saved.state
    match saved.name:
        case "Box":
            low = to_array(state["low"])
            return spaces.Box(low, to_array(state["high"]), dtype=low.dtype.type)
        case "Discrete":
            return spaces.Discrete(int(to_array(state["n"])))
        case "MultiDiscrete":
            return spaces.MultiDiscrete(to_array(state["nvec"]))
        case "MultiBinary":
            sizes = state["n"] if isinstance(state["n"], list | tuple) else [state["n"]]
            return spaces.MultiBinary([int(n) for size in sizes for n in to_array(size).flat])
        case "Dict":
            # As pairs, which keep their order: the policy concatenates its inputs in it.
            return spaces.Dict([(key, to_space(part)) for key, part in state["spaces"].items()])
    raise TypeError(f"its space {saved.name} is not one of Gymnasium's that SB3 supports")
