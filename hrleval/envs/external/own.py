"""Moved to `batch`."""

from hrleval.envs.external.batch import batch_of

__all__ = ["batch_of"]
