"""Where torch runs, and those of its global settings that a job changes for a while."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch

from hrleval.errors import UserError


def resolve_device(requested: str) -> str:
    """The torch device for `cpu`, `cuda[:N]` or `auto`, which is a GPU if there is one."""
    if requested == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    if requested != "cpu":
        found = torch.cuda.device_count()
        if int(requested.partition(":")[2] or 0) >= found:
            raise UserError(f"device={requested}, but torch finds {found} GPUs; use device=cpu")
    return requested


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """Run torch on this many threads, and put the caller's setting back."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def torch_seeded(seed: int) -> Iterator[None]:
    """Seed torch's global generators, those of the GPUs in use too, and put the caller's back."""
    generators = [torch.default_generator, *torch.cuda.default_generators]
    before = [generator.get_state() for generator in generators]
    for generator in generators:
        generator.manual_seed(seed)
    try:
        yield
    finally:
        for generator, state in zip(generators, before, strict=True):
            generator.set_state(state)


def exact_convolutions(device: str) -> AbstractContextManager[object]:
    """Make convolutions on a GPU repeatable and as precise as float32, inside a `with` block.

    By default cuDNN rounds their inputs to about three digits, and may sum in any order.
    """
    if device == "cpu":
        return nullcontext()
    return torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False)
