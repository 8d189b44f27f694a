"""`command=transfer`: MULTIPOLAR's study of shared fast an agent learns under new dynamics."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import Field, InstanceOf

from hrleval.agents.multipolar import Multipolar
from hrleval.checkpoints import SUFFIX
from hrleval.commands import AnyLogger, Command, Launch
from hrleval.commands.train import Train
from hrleval.envs.external import Gym
from hrleval.errors import UserError
from hrleval.evaluation.settings import Device, Threads
from hrleval.io.console import note
from hrleval.settings import Index, Target, settings

Few = Annotated[int, Field(gt=0, le=1000)]

_FEWEST_VALUES = 50


class _PlannedRun(NamedTuple):
    train_seed: int
    sources: Sequence[int]
    """The numbers of the instances whose agents are its sources."""
    instance: int


@settings
class Transfer(Command):
    """Train a source on each of some instances, then agents on others, with and without sources."""

    agent: Annotated[InstanceOf[Multipolar], Target]
    """The MULTIPOLAR settings with which every run is trained."""
    env: Annotated[InstanceOf[Gym], Target]
    """The task."""
    logger: AnyLogger
    """Where each run's curves go besides its `curves.csv`."""
    ranges: Annotated[dict[str, tuple[float, float]], Field(min_length=1)]
    """An instance draws each physical parameter from its range, in this order."""
    instances: Few = 10
    """How many instances of the environment are learnt. As many more supply the sources."""
    k: Annotated[tuple[Index, ...], Field(min_length=1)] = (0, 1, 4)
    """The numbers of sources to compare; the first is the baseline, and 0 is from scratch."""
    source_sets: Few = 3
    """How many sets of sources are drawn for each `k`. All instances share them."""
    repeats: Few = 3
    """Training runs for each instance and set. A resumed study may ask for more."""
    source_budget: Few = 2
    """Sources train this many times as long as the rest."""
    disjoint: bool = True
    """Sources come from other instances. If not, as in the original, some know their target."""
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    """Seeds the draws of the instances and of the sets of sources."""
    threads: Threads = 1
    """Cores for each run; these networks are too small for more."""
    device: Device = "cpu"
    """Where networks are trained."""
    resume: bool = False
    """Go on with the study in the output folder."""

    def __post_init__(self) -> None:
        if len(set(self.k)) < len(self.k):
            raise UserError(f"k={list(self.k)} repeats a number, whose runs would count twice")
        if max(self.k) > self.instances:
            raise UserError(f"k={max(self.k)} needs as many instances, not {self.instances}")
        for name in ("sources", "checkpoint"):
            if getattr(self.agent, name):
                raise UserError(f"the study trains its own agents; leave out agent.{name}")
        for name, (low, high) in self.ranges.items():
            if not low < high:
                raise UserError(f"ranges.{name} should be [low,high]; env.dynamics fixes a value")

    def run(self, launch: Launch) -> Path:
        """Train the sources and then every planned run, and summarise their learning curves."""
        from hrleval.training import curves
        from hrleval.workflows.transfer import StudyRun, summarise

        if launch.swept:
            raise UserError(f"a study is a sweep of its own; give {min(launch.swept)} one value")
        fixed = self.env.dynamics or {}
        envs = [replace(self.env, dynamics=fixed | values) for values in self.drawn_instances()]
        targets, donors = envs[: self.instances], envs[-self.instances :]
        planned = list(self._planned_runs())
        needed = sorted(set().union(*(run.sources for run in planned)))
        numbers = itertools.count(1)

        def train(name: str, agent: Multipolar, env: Gym, seed: int) -> Path:
            note(f"run {next(numbers)} of {len(needed) + len(planned)}: {name}")
            return self._train(launch, name, agent, env, seed)

        sources = {i: train(f"source{i}", self._source(), donors[i], 0) for i in needed}
        runs = []
        for run in planned:
            k = len(run.sources)
            files: Any = [sources[i] / f"multipolar{SUFFIX}" for i in run.sources]
            agent = replace(self.agent, sources=files) if k else self._from_scratch()
            name = f"instance{run.instance}-k{k}-seed{run.train_seed}"
            folder = train(name, agent, targets[run.instance], run.train_seed)
            runs.append(StudyRun(folder / curves.NAME, self._label(k), run.instance))
        summarise(runs, f"Transfer on {self.instances} instances of {self.env.name}", launch.output)
        print(f"\nStudy folder: {launch.output}")
        return launch.output

    def drawn_instances(self) -> Iterator[dict[str, float]]:
        """Each instance's physical parameters. The first ten under seed 0 are the original's."""
        random = np.random.RandomState(self.seed)
        for _ in range(self.instances * (2 if self.disjoint else 1)):
            yield {name: _cut(random.uniform(*ends), *ends) for name, ends in self.ranges.items()}

    def _source_sets(self, k: int) -> list[list[int]]:
        random = np.random.default_rng([self.seed, k])
        count = self.source_sets if k else 1
        return [random.choice(self.instances, k, replace=False).tolist() for _ in range(count)]

    def _planned_runs(self) -> Iterator[_PlannedRun]:
        for repeat, k in itertools.product(range(1, self.repeats + 1), self.k):
            for number, sources in enumerate(self._source_sets(k)):
                for instance in range(self.instances):
                    yield _PlannedRun(1000 * repeat + number, sources, instance)

    def _label(self, k: int) -> str:
        ablations = ", fixed weights" * (self.agent.weights == "fixed")
        ablations += ", constant auxiliary" * (self.agent.auxiliary == "constant")
        return f"K = {k}{ablations}" if k else "from scratch"

    def _from_scratch(self) -> Multipolar:
        return Multipolar(training=self.agent.training)

    def _source(self) -> Multipolar:
        config, times = self.agent.training, self.source_budget
        ppo = replace(config.ppo, steps=times * config.ppo.steps)
        sac = replace(config.sac, steps=times * config.sac.steps)
        return Multipolar(training=replace(config, ppo=ppo, sac=sac))

    def _train(self, launch: Launch, name: str, agent: Multipolar, env: Gym, seed: int) -> Path:
        shared: dict[str, Any] = {"threads": self.threads, "device": self.device, "resume": True}
        job = Train(agent=agent, env=env, logger=self.logger, train_seed=seed, **shared)
        return job.run(replace(launch, output=launch.output / name, in_sweep=False))


def _cut(value: float, low: float, high: float) -> float:
    """Cut a value to the original's two decimals, or to more if the range is too narrow for two."""
    scale = 10 ** max(2, math.ceil(math.log10(_FEWEST_VALUES / (high - low))))
    return min(max(math.trunc(scale * value) / scale, low), high)
