"""Observers for hierarchy."""

from hrleval.evaluation.observers import Observer
from hrleval.protocols import Agent, EnvBatch


def observers(env: EnvBatch, agent: Agent) -> list[Observer]:
    """Those that this pairing has the signals for."""
    return []
