"""A small checkpoint for every agent, and ways to damage one."""

import json
import resource
import shutil
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
import psutil
import safetensors.torch
from stable_baselines3 import PPO

from hrleval import checkpoints
from hrleval.agents.sac.agent import SacPolicy
from hrleval.nn.networks import Architecture, Network
from hrleval.settings import chosen
from tests.agents.meta_dt import models
from tests.agents.unreal import small

PENDULUM = "env=gym env.id=Pendulum-v1"
PLAYS_ON = {
    "hsd3": "env=walker",
    "sd": "env=walker",
    "hsd_bandit": "env=walker",
    "sac": PENDULUM,
    "meta_dt": "env=point_robot",
    "multipolar": "env=gym env.id=Acrobot-v1",
    "unreal": "env=maze",
    "sb3": PENDULUM,
    "external": PENDULUM,
}
OURS = [agent for agent in PLAYS_ON if agent not in ("sb3", "external")]

_LABELS = {"env": "any", "train_seed": 0, "train_step": 0, "training": {}}


def every_checkpoint(folder):
    """By agent. The two baselines of HSD-3 have its weights under their own name."""
    from hrleval.agents.unreal.loading import save

    paths = {agent: folder / f"{agent}.safetensors" for agent in OURS}
    for agent in ("hsd3", "sd", "hsd_bandit"):
        with_header(checkpoints.shipped("hsd3", "WalkerHurdles"), paths[agent], method=agent)
    network = Network(Architecture(inputs=3, hidden=(4,), outputs=2))
    SacPolicy(network, {"observation": 3}).save(paths["sac"], **_LABELS)
    models.random_model().save(paths["meta_dt"], **_LABELS)
    shutil.copy(checkpoints.shipped("multipolar", "Acrobot-v1"), paths["multipolar"])
    save(small.network(), paths["unreal"], **_LABELS)
    others = {"sb3": sb3_zip(folder / "sb3.zip"), "external": _onnx(folder / "external.onnx")}
    return paths | others


def sb3_zip(path, env_id="Pendulum-v1", seed=0):
    PPO("MlpPolicy", env_id, seed=seed, device="cpu", policy_kwargs={"net_arch": [4]}).save(path)
    return path


def _onnx(path):
    def rows(name, size):
        return onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["n", size])

    product = onnx.helper.make_node("MatMul", ["x", "w"], ["y"])
    weights = onnx.numpy_helper.from_array(np.ones((3, 1), np.float32), "w")
    graph = onnx.helper.make_graph([product], "", [rows("x", 3)], [rows("y", 1)], [weights])
    opsets = [onnx.helper.make_opsetid("", 17)]
    onnx.save(onnx.helper.make_model(graph, ir_version=8, opset_imports=opsets), path)
    return path


def header_of(path):
    with safetensors.safe_open(path, "numpy") as file:
        return json.loads(file.metadata()["hrleval"])


def with_header(source, target, **changes):
    header = json.dumps(header_of(source) | changes)
    target.write_bytes(
        safetensors.torch.save(safetensors.torch.load_file(source), {"hrleval": header})
    )
    return target


def places(data, path=()):
    """The path of each value in JSON data; of a list, of its first entry only."""
    yield path
    entries = data.items() if isinstance(data, dict) else ()
    for key, value in enumerate(data[:1]) if isinstance(data, list) else entries:
        yield from places(value, (*path, key))


def replaced(data, path, value):
    if not path:
        return value
    copy = data.copy()
    copy[path[0]] = replaced(data[path[0]], path[1:], value)
    return copy


@contextmanager
def capped(kind, limit):
    before = resource.getrlimit(kind)
    resource.setrlimit(kind, (limit, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(kind, before)


def little_memory():
    """Lets this process take 2 GB more than it has."""
    return capped(resource.RLIMIT_AS, psutil.Process().memory_info().vms + 2**31)


def any_choice(group, name):
    """The settings of a built-in choice, with made-up values for those that it needs."""
    needed = {
        "carla": {"poses": "x"},
        "ogbench": {"id": "pointmaze-medium-v0"},
        "robot": {"file": Path(__file__).parents[1] / "examples/robot/pup.yaml"},
    }
    for agent in ("sb3", "external", "brax", "cleanrl", "rsl_rl", "skrl"):
        needed[agent] = {"checkpoint": "x"}
    return chosen(group, name, **needed.get(name, {}))
