"""The interfaces of environments, agents, perturbations, observers and loggers.

A batch has `num_slots` slots, and each slot plays one episode at a time. A method is given `slots`,
an ascending array (n,) with the indices of the slots concerned, and arrays that have one row for
each of them. An observation is such an array, or a dictionary of them. Nobody may write into an
array after it has been handed over, in either direction.

Each part is a pair of classes. Its settings class is what a YAML file names, and imports nothing
heavy until its `build` method makes the running object.
"""

from hrleval.protocols.agents import Agent, AgentContext, AgentSettings, NeedsOneSlot, Provenance
from hrleval.protocols.envs import EnvBatch, EnvContext, EnvSettings, Step, available_cores
from hrleval.protocols.episodes import Case, Columns, Episode, Reduction
from hrleval.protocols.loggers import Logger, LoggerSettings
from hrleval.protocols.observers import Observer, ObserverContext, ObserverSettings, Transition
from hrleval.protocols.perturbations import Perturbation, PerturbationContext, PerturbationSettings

__all__ = [
    "Agent",
    "AgentContext",
    "AgentSettings",
    "Case",
    "Columns",
    "EnvBatch",
    "EnvContext",
    "EnvSettings",
    "Episode",
    "Logger",
    "LoggerSettings",
    "NeedsOneSlot",
    "Observer",
    "ObserverContext",
    "ObserverSettings",
    "Perturbation",
    "PerturbationContext",
    "PerturbationSettings",
    "Provenance",
    "Reduction",
    "Step",
    "Transition",
    "available_cores",
]
