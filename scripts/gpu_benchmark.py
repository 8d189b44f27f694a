"""One part of gpu_check.py's benchmark, printed as lines of JSON: HSD-3 on Walker Hurdles.

Figures are scored steps per second, each from one run.
"""

import argparse
import dataclasses
import json
import os
import platform
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import torch
from benchmarks.physics import bare_physics
from benchmarks.timing import through_hrleval

from hrleval import checkpoints
from hrleval.agents.hsd3 import Hsd3
from hrleval.agents.hsd3.hierarchy import Hierarchy
from hrleval.envs.bipedal import Bipedal
from hrleval.evaluation.session import open_session
from hrleval.evaluation.settings import Evaluation
from hrleval.nn.networks import Network
from hrleval.protocols import available_cores

ORIGINAL_SKILL = (1024,) * 4
DRY: dict[str, Any] = {"episodes": 12, "num_envs": 12, "max_steps": 5, "device": "cpu"}


def machine(dry: bool) -> dict[str, Any]:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax

    if not (dry or (torch.cuda.is_available() and jax.default_backend() == "gpu")):
        sys.exit("torch or JAX finds no GPU; try --dry-run")
    return {
        "gpu": None if dry else torch.cuda.get_device_name(),
        "cores": available_cores(),
        "python": platform.python_version(),
        "torch": torch.__version__,
        "jax": jax.__version__,
    }


def cpu_physics(job: Evaluation) -> Iterator[dict[str, Any]]:
    through_hrleval(dataclasses.replace(job, max_steps=2))  # Starts CUDA.
    yield {"episodes": job.planned, "bare_physics": (bare := bare_physics(job)())}
    with tempfile.TemporaryDirectory() as scratch:
        wide = Hsd3(checkpoint=with_wide_skill(Path(scratch) / "wide.safetensors"))
        variants = {
            "cuda": job,
            "cuda_wide_skill": dataclasses.replace(job, agent=wide),
            "cpu": dataclasses.replace(job, device="cpu"),
        }
        for name, variant in variants.items():
            rate = through_hrleval(variant)
            yield {name: {"steps_per_second": rate, "of_bare_physics": rate / bare}}


def on_mjx(job: Evaluation, compile_only: bool) -> Iterator[dict[str, Any]]:
    with open_session(job):
        yield {"episodes": job.planned}
    if not compile_only:
        yield {"steps_per_second": through_hrleval(job)}


def with_wide_skill(path: Path) -> Path:
    """The shipped agent with a skill of the original's size that acts alike, and so falls alike."""
    shipped = checkpoints.shipped("hsd3", Bipedal().name)
    hierarchy = Hierarchy.load(shipped)
    small: Any = hierarchy.networks["skill"].requires_grad_(False)
    shape = small.architecture
    assert (shape.activation, shape.skip, shape.layer_norm) == ("relu", False, False)
    wide: Any = Network(dataclasses.replace(shape, hidden=ORIGINAL_SKILL, skip=True))
    for layer in [*wide.requires_grad_(False).layers, wide.head]:
        torch.nn.init.eye_(layer.weight)
        layer.bias.zero_()
    for old, new in [*zip(small.layers, wide.layers, strict=False), (small.head, wide.head)]:
        rows, columns = old.weight.shape
        new.weight.zero_()[:rows, :columns], new.bias[:rows] = old.weight, old.bias
    widened = dataclasses.replace(hierarchy, networks=hierarchy.networks | {"skill": wide})
    widened.save(path, env=Bipedal().name, train_seed=0, train_step=0, training={})
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", help="machine, cpu_physics, or mjx_N for N episodes at once")
    parser.add_argument("--dry-run", action="store_true")
    parser.add_argument("--compile-only", action="store_true")
    flags = parser.parse_args()

    def job(**how: Any) -> Evaluation:
        how = {"device": "cuda"} | how | (DRY if flags.dry_run else {})
        return Evaluation(agent=Hsd3(), env=Bipedal(), **how)

    figures: Iterable[dict[str, Any]]
    if flags.part == "machine":
        figures = [machine(flags.dry_run)]
    elif flags.part == "cpu_physics":
        figures = cpu_physics(job(episodes=2 * Bipedal().preferred_slots))
    else:
        count = int(flags.part.removeprefix("mjx_"))
        figures = on_mjx(job(physics="mjx", episodes=count, num_envs=count), flags.compile_only)
    for some in figures:
        print(json.dumps(some), flush=True)


if __name__ == "__main__":
    main()
