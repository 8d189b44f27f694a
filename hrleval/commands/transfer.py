"""`command=transfer`: MULTIPOLAR's study of how fast an agent learns under new dynamics."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field, InstanceOf

from hrleval.agents.multipolar import Multipolar
from hrleval.checkpoints import SUFFIX
from hrleval.commands import AnyLogger, Command, Launch
from hrleval.commands.train import Train
from hrleval.envs.external import Gym
from hrleval.errors import UserError
from hrleval.evaluation.settings import Device, Threads
from hrleval.settings import Index, Target, settings

Few = Annotated[int, Field(gt=0, le=1000)]

_FEWEST_VALUES = 50


@settings
class Transfer(Command):
    """Train a source on each of some instances, then agents on others, with and without sources."""

    agent: Annotated[InstanceOf[Multipolar], Target]
    """How every run is trained."""
    env: Annotated[InstanceOf[Gym], Target]
    """The task."""
    logger: AnyLogger
    """Where each run's curves go besides its `curves.csv`."""
    ranges: Annotated[dict[str, tuple[float, float]], Field(min_length=1)]
    """An instance draws each physical parameter from its range, in this order."""
    instances: Few = 10
    """How many are learnt. As many more supply the sources."""
    k: Annotated[tuple[Index, ...], Field(min_length=1)] = (0, 1, 4)
    """The numbers of sources to compare; the first is the baseline, and 0 is from scratch."""
    source_sets: Few = 3
    """Sets of sources drawn for each number, and shared by all instances."""
    repeats: Few = 3
    """Training runs for each instance and set. A resumed study may ask for more."""
    source_budget: Few = 2
    """Sources train this many times as long as the rest."""
    disjoint: bool = True
    """Sources come from other instances. If not, as in the original, some know their target."""
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    """Draws the instances and the sets."""
    threads: Threads = 1
    """Cores for each run; these networks are too small for more."""
    device: Device = "cpu"
    """Where networks are trained."""
    resume: bool = False
    """Go on with the study in the output folder."""

    def __post_init__(self) -> None:
        if max(self.k) > self.instances:
            raise UserError(f"k={max(self.k)} needs as many instances, not {self.instances}")
        for name in ("sources", "checkpoint"):
            if getattr(self.agent, name):
                raise UserError(f"the study trains its own agents; leave out agent.{name}")
        for name, (low, high) in self.ranges.items():
            if not low < high:
                raise UserError(f"ranges.{name} should be [low,high]; env.dynamics fixes a value")

    def run(self, launch: Launch) -> Path:
        from hrleval.training import curves
        from hrleval.workflows.transfer import summarise

        if launch.swept:
            raise UserError(f"a study is a sweep of its own; give {min(launch.swept)} one value")
        fixed = self.env.dynamics or {}
        envs = [replace(self.env, dynamics=fixed | values) for values in self.drawn_instances()]
        targets, donors = envs[: self.instances], envs[-self.instances :]
        needed = sorted({i for k in self.k for chosen in self._sets(k) for i in chosen})
        planned, numbers = list(self._runs()), itertools.count(1)

        def train(name: str, agent: Multipolar, env: Gym, seed: int) -> Path:
            print(f"Run {next(numbers)} of {len(needed) + len(planned)}: {name}")
            return self._train(launch, name, agent, env, seed)

        sources = {i: train(f"source{i}", self._source(), donors[i], 0) for i in needed}
        runs = {}
        for seed, k, chosen, i in planned:
            files: Any = [sources[j] / f"multipolar{SUFFIX}" for j in chosen]
            agent = replace(self.agent, sources=files) if k else self._from_scratch()
            folder = train(f"instance{i}-k{k}-seed{seed}", agent, targets[i], seed)
            runs[folder / curves.NAME] = self._label(k), i
        summarise(runs, f"Transfer on {self.instances} instances of {self.env.name}", launch.output)
        print(f"\nStudy folder: {launch.output}")
        return launch.output

    def drawn_instances(self) -> Iterator[dict[str, float]]:
        """Drawn as the original's were, so that the first ten are its ten."""
        random = np.random.RandomState(self.seed)
        for _ in range(self.instances * (2 if self.disjoint else 1)):
            yield {name: _cut(random.uniform(*ends), *ends) for name, ends in self.ranges.items()}

    def _sets(self, k: int) -> list[list[int]]:
        random = np.random.default_rng([self.seed, k])
        count = self.source_sets if k else 1
        return [random.choice(self.instances, k, replace=False).tolist() for _ in range(count)]

    def _runs(self) -> Iterator[tuple[int, int, Sequence[int], int]]:
        """The training seed, k, the sources and the instance of each run."""
        for repeat, k in itertools.product(range(1, self.repeats + 1), self.k):
            for number, chosen in enumerate(self._sets(k)):
                yield from ((1000 * repeat + number, k, chosen, i) for i in range(self.instances))

    def _label(self, k: int) -> str:
        ablations = ", fixed weights" * (self.agent.weights == "fixed")
        ablations += ", constant auxiliary" * (self.agent.auxiliary == "constant")
        return f"K = {k}{ablations}" if k else "from scratch"

    def _from_scratch(self) -> Multipolar:
        return Multipolar(training=self.agent.training)

    def _source(self) -> Multipolar:
        recipe, times = self.agent.training, self.source_budget
        ppo = replace(recipe.ppo, steps=times * recipe.ppo.steps)
        sac = replace(recipe.sac, steps=times * recipe.sac.steps)
        return Multipolar(training=replace(recipe, ppo=ppo, sac=sac))

    def _train(self, launch: Launch, name: str, agent: Multipolar, env: Gym, seed: int) -> Path:
        how: dict[str, Any] = {"threads": self.threads, "device": self.device, "resume": True}
        job = Train(agent=agent, env=env, logger=self.logger, train_seed=seed, **how)
        return job.run(replace(launch, output=launch.output / name, in_sweep=False))


def _cut(value: float, low: float, high: float) -> float:
    """To the original's two decimals, or to more where those would leave a range few values."""
    scale = 10 ** max(2, math.ceil(math.log10(_FEWEST_VALUES / (high - low))))
    return min(max(math.trunc(scale * value) / scale, low), high)
