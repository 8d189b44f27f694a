"""What the loop asks of environments, agents, perturbations and loggers.

A batch has `num_slots` slots, each playing one episode at a time. Every method takes `slots`,
the ascending indices of those concerned, and arrays with one row for each of them. Nobody writes
into an array that was handed over, in either direction.

Each part comes as a pair: light settings, which a YAML file names and which import nothing heavy
until `build` is called, and the running object.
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
