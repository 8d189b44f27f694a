"""The settings of an evaluation: what is evaluated, and how it is run."""

import dataclasses
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, InstanceOf

from hrleval.errors import UserError
from hrleval.evaluation import few_shot
from hrleval.evaluation.episodes import Purpose, seeded_episodes, with_cases
from hrleval.evaluation.observers import COLUMNS
from hrleval.protocols import (
    AgentSettings,
    EnvSettings,
    Episode,
    ObserverSettings,
    PerturbationSettings,
    Reduction,
    available_cores,
)
from hrleval.protocols.envs import Physics
from hrleval.protocols.families import ROUND
from hrleval.protocols.tuning import tuning_of
from hrleval.settings import Count, Index, Part, Positive, Settings, Slots, Target, settings

LABELS = ("method", "train_seed", "train_step")
NOT_EVALUATED = (
    "name",
    "num_envs",
    "threads",
    "device",
    "repeatable",
    "trust",
    "retries",
    "step_timeout",
    "audit",
    "isolated",
    "shard",
    "video",
    "video_seconds",
)
"""Settings that change how an evaluation is run or shown, but not what it is."""

USUAL_EPISODES = 50
WARP_SLOTS = 16_384
_SLOTS_WITH_TRAJECTORIES = 256
"""Each slot holds its whole episode in memory."""
MAX_EPISODES = 100_000_000
MAX_THREADS = 1024
MAX_VIDEOS = 1000


def _check_device(device: str) -> str:
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", device):
        raise UserError(f"'{device}' is not auto, cpu or cuda[:N]")
    return device


def _refuse_mjx(physics: Any) -> Any:
    if physics == "mjx":
        raise UserError(
            "physics=mjx has been replaced by physics=warp, which needs the 'warp' extra. Runs "
            "that were made on MJX can still be reported, but not resumed or reproduced"
        )
    return physics


def _check_shard(shard: str) -> str:
    match = re.fullmatch(r"([0-9]+)/([0-9]+)", shard)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise UserError(f"'{shard}' is not i/n with i from 1 to n, such as 1/4")
    return f"{int(match[1])}/{int(match[2])}"


Device = Annotated[str, AfterValidator(_check_device)]
AnyPhysics = Annotated[Physics, BeforeValidator(_refuse_mjx)]
Threads = Annotated[int, Field(gt=0, le=MAX_THREADS)] | Literal["auto"]
AnyAgent = Annotated[InstanceOf[AgentSettings], Target]
AnyEnv = Annotated[InstanceOf[EnvSettings], Target]
AnyPerturbation = Annotated[InstanceOf[PerturbationSettings], Target]
AnyObserver = Annotated[InstanceOf[ObserverSettings], Target]


def _by_position(observers: Any) -> Any:
    if isinstance(observers, list | tuple):
        return {str(position): observer for position, observer in enumerate(observers)}
    return observers


def _parts_within(value: Any) -> Iterator[Part]:
    """Yield the parts in `value`, and those inside them, such as the sources of an agent."""
    if isinstance(value, Part):
        yield value
    if isinstance(value, Settings):
        value = [getattr(value, field.name) for field in dataclasses.fields(value)]  # type: ignore[arg-type]
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from _parts_within(item)


def is_users_class(part: Part) -> bool:
    """Whether a part's settings class is the user's own, so that hrleval cannot see inside it."""
    return not type(part).__module__.startswith("hrleval.")


def cores_for(threads: Threads) -> int:
    """Return the number of cores that the setting `threads` comes to."""
    return available_cores() if threads == "auto" else threads


@settings
class Evaluation(Settings):
    """One agent on one environment, over a fixed list of episodes."""

    agent: AnyAgent
    """The agent that is evaluated."""
    env: AnyEnv
    """The environment that it plays."""
    perturbation: AnyPerturbation | None = None
    """A disturbance of the agent or the environment, such as noise on the actions."""
    also: dict[str, AnyPerturbation] = Field(default_factory=dict)
    """More perturbations by name. They apply after `perturbation`, in alphabetical order."""
    observer: AnyObserver | None = None
    """An observer that adds columns of your own to the rows."""
    observers: Annotated[dict[str, AnyObserver], BeforeValidator(_by_position)] = Field(
        default_factory=dict
    )
    """More observers, under names of your choice. From Python, a list will do."""

    episodes: Annotated[int, Field(gt=0, le=MAX_EPISODES)] | None = None
    """How many episodes to play: by default 50, or one for each of the environment's own cases."""
    seed: Index = 0
    """Chooses the episodes. The seed of episode i follows from this and i, for every agent."""
    episode_seeds: (
        Annotated[tuple[Annotated[int, Field(ge=0, lt=2**63)], ...], Field(min_length=1)] | None
    ) = None
    """The seeds for the environment's `reset`, literally, in place of `episodes` and `seed`."""
    purpose: Purpose = "evaluation"
    """The range that seeds come from. Checkpoints are chosen on `validation` episodes."""
    max_steps: Count | None = None
    """The step limit of an episode. By default it is the environment's own."""

    precision: Positive | None = None
    """Stop before `episodes` once the 95% interval of `metric` is within plus or minus this."""
    shard: Annotated[str, AfterValidator(_check_shard)] | None = None
    """`i/n`, from 1: play only every n-th episode, from the i-th. Reports join the shards."""

    metrics: dict[str, Reduction] = Field(default_factory=dict)
    """Entries of the environment's `info` to keep as columns, each by `last`, `sum` or `max`."""
    metric: str = "return"
    """The column that summaries rank by; higher is better unless the report is told not."""
    video: Annotated[int, Field(ge=0, le=MAX_VIDEOS)] | Literal["worst", "best"] = 0
    """Record a video of the first so many episodes, or of the `worst` or the `best` one."""
    video_seconds: Positive = 30
    """The length of the longest video, in seconds. The rest of an episode is not filmed."""
    trajectories: bool = False
    """Save every episode's observations, actions, rewards and next observations."""

    method: str | None = None
    """A label for the method that trained the agent. By default its checkpoint tells."""
    train_seed: Index | None = None
    """A label for the seed of the agent's training run. By default its checkpoint tells."""
    train_step: Index | None = None
    """A label for the steps that the agent had trained. By default its checkpoint tells."""
    labels: dict[str, int | float | str] = Field(default_factory=dict)
    """Labels of your own, such as a learning rate; reports treat them as settings."""
    name: str | None = None
    """A name for this run."""

    num_envs: Slots | Literal["auto"] = "auto"
    """The number of episodes that are played at once. It changes the speed, not the episodes."""
    threads: Threads = "auto"
    """The number of cores for the simulators. `auto` is all that this process may use."""
    device: Device = "auto"
    """Where networks run: `cpu`, `cuda[:N]`, or `auto` for a GPU on images and long jobs."""
    physics: AnyPhysics = "cpu"
    """`cpu`, or `warp` to step thousands of episodes on a GPU. Trajectories differ between them."""
    repeatable: bool = True
    """Whether `physics=warp` gives the same rows every time, to the last bit. `false` is faster."""
    retries: Annotated[int, Field(ge=0, le=100)] = 2
    """How often an episode is played again after a fault, before it becomes an `error` row."""
    step_timeout: Positive = 120.0
    """Seconds after which a simulator in another process counts as hung."""
    audit: bool = True
    """Whether a job that runs your own code plays a few episodes again, to find shared state."""
    isolated: bool = False
    """Keep episodes apart at any cost in speed. The audit turns this on where it is needed."""
    trust: bool = False
    """Allow files that can run code when they are loaded."""

    def __post_init__(self) -> None:
        repeated = [seed for seed, count in Counter(self.episode_seeds or ()).items() if count > 1]
        if repeated:
            raise UserError(f"episode_seeds repeats {repeated[0]}, which would count it twice")
        if taken := sorted(set(self.metrics) & {*COLUMNS, "error"}):
            raise UserError(f"metrics cannot add '{taken[0]}': every row has that column already")
        if self.shard and self.precision:
            raise UserError("precision needs all the rows in one job, so it cannot be sharded")
        if not self.planned:
            raise UserError(f"shard {self.shard} has no episodes; use fewer shards")

    @property
    def total(self) -> int:
        """The length of the list of episodes, all shards together."""
        asked = len(self.episode_seeds or ()) or self.episodes
        return asked or len(self.env.cases()) or USUAL_EPISODES

    @property
    def planned(self) -> int:
        """The number of episodes, or with `precision` the most."""
        return len(self._indices())

    @property
    def cores(self) -> int:
        """What `threads` comes to."""
        return cores_for(self.threads)

    @property
    def runs_foreign_code(self) -> bool:
        """Whether code from outside hrleval takes part in the episodes, which are then audited."""
        return any(part.runs_foreign_code for part in self._playing_parts())

    @property
    def rebuilds_parts(self) -> bool:
        """Whether every episode gets newly built parts, which isolates the user's own classes."""
        return self.isolated and any(map(is_users_class, self._playing_parts()))

    @property
    def takes_tensors(self) -> bool:
        """Whether the agent, the perturbations and the observers can all stay on Warp's device."""
        if self.runs_foreign_code or self.chosen_observers():
            return False
        perturbations = self.perturbations().values()
        return self.agent.takes_tensors and all(each.takes_tensors for each in perturbations)

    def _playing_parts(self) -> Iterator[Part]:
        return _parts_within([self.agent, self.env, self.perturbations()])

    def slots(self, batches: int = 1) -> int:
        """Return what `num_envs` comes to, over this many batches together."""
        if self.rebuilds_parts:
            return 1
        if self.num_envs != "auto":
            return min(self.num_envs, self.planned)
        most = min(_SLOTS_WITH_TRAJECTORIES, self.planned) if self.trajectories else self.planned
        if self.physics == "warp":
            return min(WARP_SLOTS, most)
        return min(batches * tuning_of(self.env).preferred_slots, most)

    def episode_list(self) -> Iterator[Episode]:
        """Yield the episodes that this job plays, in order."""
        seeds, indices = self.episode_seeds, self._indices()
        listed = itertools.starmap(Episode, enumerate(seeds or ()))
        whole = listed if seeds else seeded_episodes(self.seed, self.purpose)
        whole = with_cases(whole, self.env.cases())
        if ROUND in self.env.groups:
            whole = few_shot.linked(whole)
        return itertools.islice(whole, indices.start, indices.stop, indices.step)

    def _indices(self) -> range:
        first, step = map(int, (self.shard or "1/1").split("/"))
        return range(first - 1, self.total, step)

    def perturbations(self) -> dict[str, PerturbationSettings]:
        """Return the perturbations by config key, in the order in which they apply."""
        first = {"perturbation": self.perturbation} if self.perturbation else {}
        return first | {f"also.{key}": self.also[key] for key in sorted(self.also)}

    def chosen_observers(self) -> list[ObserverSettings]:
        """Return `observer` and `observers` together, in the order of their columns."""
        first = [self.observer] if self.observer else []
        return first + [self.observers[key] for key in sorted(self.observers)]
