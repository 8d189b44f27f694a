"""Scored steps per second of one network, saved in each library's layout, beside `agent=sb3`."""

import pickle
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import torch

from benchmarks import peers
from benchmarks.timing import heading, in_turns, rate, ratio, row, through_hrleval
from hrleval.agents.libraries import LibraryCheckpoint
from hrleval.agents.sb3 import Sb3
from hrleval.envs.external import Gym
from hrleval.evaluation.settings import Evaluation
from hrleval.protocols import AgentSettings

ENV, EPISODES = "HalfCheetah-v5", 256


def table(repeats: int) -> Iterator[str]:
    yield heading(f"{ENV}, two layers of 256", "steps/s", "x sb3")
    with tempfile.TemporaryDirectory() as scratch:
        jobs = {
            name: Evaluation(agent=agent, env=Gym(id=ENV), episodes=EPISODES, device="cpu")
            for name, agent in saved_agents(Path(scratch)).items()
        }
        timers = {name: partial(through_hrleval, job) for name, job in jobs.items()}
        found = in_turns(timers, repeats, "checkpoints")
    for name, rates in found.items():
        yield row(f"agent={name}", rate(median(rates)), f"{ratio(rates, found['sb3']):.2f}")


def saved_agents(folder: Path) -> dict[str, AgentSettings]:
    """Save one untrained network as each library would. Only Brax's differs, by its final tanh."""
    model = peers.fresh_model(ENV)
    model.save(folder / "sb3.zip")
    layers = torch.nn.Sequential(*model.policy.mlp_extractor.policy_net, model.policy.action_net)
    log_std = model.policy.log_std.detach()

    def under(prefix: str) -> dict[str, Any]:
        return {f"{prefix}.{name}": weight for name, weight in layers.state_dict().items()}

    actor = under("mlp") | {"distribution.log_std_param": log_std}
    torch.save({"actor_state_dict": actor, "iter": 0}, folder / "rsl_rl")
    torch.save({"policy": under("net") | {"log_std_parameter": log_std}}, folder / "skrl")
    torch.save(under("actor_mean") | {"actor_logstd": log_std[None]}, folder / "cleanrl")
    dense = {}
    for index, layer in enumerate(list(layers)[::2]):
        copies = 2 if layer is layers[-1] else 1  # Brax's head also gives the deviations.
        weight, bias = (torch.cat([part.detach()] * copies) for part in layer.parameters())
        dense[f"hidden_{index}"] = {"kernel": weight.numpy().T, "bias": bias.numpy()}
    (folder / "brax").write_bytes(pickle.dumps((None, {"params": dense})))

    agents: dict[str, AgentSettings] = {"sb3": Sb3(checkpoint=folder / "sb3.zip")}
    for library in ("rsl_rl", "skrl", "brax", "cleanrl"):
        agents[library] = LibraryCheckpoint(
            library=library,
            checkpoint=folder / library,
            activation="relu",
            output="linear" if library == "skrl" else None,
            normalizer="none",
            clip=True,
        )
    return agents
