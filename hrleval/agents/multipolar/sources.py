"""Frozen source agents: packed into a checkpoint, rebuilt from it, and asked for their actions."""

import os
import tempfile
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from hrleval.agents.multipolar.config import Embedded
from hrleval.agents.multipolar.networks import ActionVectors
from hrleval.errors import UserError
from hrleval.io.secrets import without_secrets
from hrleval.io.trust import refuse_foreign_code
from hrleval.protocols import Agent, AgentContext, AgentSettings, Episode
from hrleval.settings import from_config, to_config
from hrleval.trees import Array, Tree


class PackedSources(NamedTuple):
    """Sources in the form that a checkpoint stores."""

    sources: tuple[Embedded, ...]
    """Their settings, for the header."""
    tensors: dict[str, Tensor]
    """Their files, as tensors of bytes."""


def pack(sources: Sequence[AgentSettings], env_name: str) -> PackedSources:
    """Gather each source's settings and whole files, such as its normaliser, for a checkpoint.

    A packed source is always deterministic.
    """
    embedded, tensors = [], {}
    for number, source in enumerate(sources):
        provenance = source.provenance(env_name)
        files = {role: path.expanduser().absolute() for role, path in provenance.files.items()}
        places = _places(files)
        config = to_config(source)
        config |= {role: place for role, place in places.items() if role in config}
        config |= {"deterministic": True} if "deterministic" in config else {}
        config.pop("training", None)
        name = _name(provenance.method or type(source).__name__, files.get("checkpoint"))
        embedded.append(Embedded(name=name, config=without_secrets(config), files=places))
        for role, path in files.items():
            tensors[_key(number, role)] = torch.tensor(np.fromfile(path, np.uint8))
    return PackedSources(tuple(embedded), tensors)


def _places(files: Mapping[str, Path]) -> dict[str, str]:
    """Each file's relative path. Files that belong together keep their layout and folder's name."""
    if len(files) < 2:
        return {role: path.name for role, path in files.items()}
    root = Path(os.path.commonpath(list(files.values()))).parent
    return {role: path.relative_to(root).as_posix() for role, path in files.items()}


def _name(method: str, checkpoint: Path | None) -> str:
    return f"{method}, {checkpoint.parent.name}/{checkpoint.name}" if checkpoint else method


def _key(number: int, role: str) -> str:
    return f"sources.{number}.{role}"


class Sources:
    """The source agents, rebuilt. Each sees the raw observation, and keeps its own memory."""

    def __init__(self, packed: PackedSources, context: AgentContext) -> None:
        embedded, tensors = packed
        self._actions = ActionVectors(context.action_space)
        self._agents = [_build(i, each, tensors, context) for i, each in enumerate(embedded)]

    def reset(self, slots: Array, episodes: Sequence[Episode]) -> None:
        """Start new episodes for every source."""
        for agent in self._agents:
            agent.reset(slots, episodes)

    def advice(self, slots: Array, observation: Tree) -> Array:
        """The sources' actions as vectors side by side, (slots, sources * actions)."""
        advice = np.empty((len(slots), len(self._agents), self._actions.size), np.float32)
        for i, agent in enumerate(self._agents):
            advice[:, i] = self._actions.encode(agent.act(slots, observation))
        return advice.reshape(len(slots), -1)

    def observe(self, slots: Array, action: Array, reward: Array) -> None:
        """Tell every source the action that was executed, and its reward."""
        for agent in self._agents:
            agent.observe(slots, action, reward)


def _build(
    number: int, source: Embedded, tensors: Mapping[str, Tensor], context: AgentContext
) -> Agent:
    """Unpack a source's files into a temporary folder, and build the agent from them."""
    holder = f"source {number + 1} ({source.name})"
    with tempfile.TemporaryDirectory() as scratch:
        try:
            paths = _unpack(number, source, tensors, Path(scratch).resolve())
            named = {role: path for role, path in paths.items() if role in source.config}
            return _settings(source.config | named, paths.values(), context).build(context)
        except (UserError, OSError) as error:
            raise UserError(f"{holder}: {str(error).replace(scratch + os.sep, '')}") from error


def _settings(
    config: Mapping[str, Any], own: Collection[Path], context: AgentContext
) -> AgentSettings:
    if not context.trust:
        refuse_foreign_code(config, "it")
    agent = from_config(config)
    if not isinstance(agent, AgentSettings):
        raise UserError("it is not an agent")
    read = {} if context.trust else agent.provenance(context.env_name).files
    # One that named the very checkpoint that holds it would be loaded without end.
    for role, path in read.items():
        if path not in own:
            raise UserError(f"its {role} is not among the files that it came with")
    return agent


def _unpack(
    number: int, source: Embedded, tensors: Mapping[str, Tensor], folder: Path
) -> dict[str, Path]:
    """Write a source's files under `folder`, and refuse any whose path would lead out of it."""
    paths = {}
    for role, place in source.files.items():
        paths[role] = path = Path(os.path.normpath(folder / place.replace("\0", "")))
        content = tensors.get(_key(number, role))
        if content is None or content.dtype != torch.uint8 or folder not in path.parents:
            raise UserError(f"its {role} is damaged")
        path.parent.mkdir(parents=True, exist_ok=True)
        content.numpy().tofile(path)
    return paths
