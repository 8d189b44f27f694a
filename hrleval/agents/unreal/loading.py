"""UNREAL's place in our checkpoint, and the check that a network fits its environment."""

from functools import partial
from pathlib import Path
from typing import Any

import torch

from hrleval import checkpoints
from hrleval.agents.unreal import METHOD, Unreal
from hrleval.agents.unreal.network import Architecture, UnrealNetwork
from hrleval.agents.unreal.senses import sizes_of
from hrleval.errors import UserError
from hrleval.nn.networks import with_weights
from hrleval.protocols import AgentContext
from hrleval.settings import to_config


def save(network: UnrealNetwork, path: Path, **labels: Any) -> None:
    """Weights are kept as float16, to halve the file; `labels` are the rest of its header."""
    architecture = to_config(network.architecture)
    header = checkpoints.Header(method=METHOD, architecture=architecture, **labels)
    halves = {name: weight.half() for name, weight in network.named_parameters()}
    checkpoints.save(path, header, network.state_dict() | halves)


def load(path: Path) -> UnrealNetwork:
    stored = checkpoints.read_header(path, METHOD).architecture
    weights = checkpoints.read_tensors(path)
    try:
        architecture = Architecture(**stored)
    except (ValueError, TypeError) as error:
        raise UserError(f"checkpoint '{path}' has a damaged architecture") from error
    try:
        network = with_weights(partial(UnrealNetwork, architecture), weights)
    except UserError as error:
        raise UserError(f"checkpoint '{path}' does not match its header: {error}") from error
    if not all(weight.isfinite().all() for weight in network.state_dict().values()):
        raise UserError(f"checkpoint '{path}' has weights that are not finite; training diverged")
    return network


def network_for(settings: Unreal, context: AgentContext) -> UnrealNetwork:
    """The network to evaluate."""
    needed: dict[str, Any] = sizes_of(context.observation_space, context.action_space)
    if settings.untrained:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            return UnrealNetwork(Architecture(**needed))
    path = settings.checkpoint_for(context.env_name)
    network = load(path)
    found = {name: getattr(network.architecture, name) for name in needed}
    if found != needed:
        raise UserError(
            f"checkpoint '{path}' has {found}, but {context.env_name} needs {needed}; "
            f"it was trained on {checkpoints.read_header(path).env}"
        )
    return network
