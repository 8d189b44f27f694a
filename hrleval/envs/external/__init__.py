"""Any Gymnasium environment: `env=gym env.id=ID`."""

import dataclasses
import json
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple, Self, cast

import pydantic
from pydantic import AfterValidator, Field, PlainValidator

from hrleval.envs import classic, locomotion
from hrleval.envs.external import retired
from hrleval.envs.external.as_trained import trained_on, trained_under, with_training_keywords
from hrleval.envs.external.atari import Atari
from hrleval.envs.external.factory import EnvFactory, Function, find_spec, source_hash
from hrleval.envs.external.sharing import Isolation
from hrleval.envs.external.vectors import refuse_training_wrappers
from hrleval.envs.external.wrappers import TrainingWrappers
from hrleval.envs.physics.instance import instance_of
from hrleval.envs.suites import SuiteSettings
from hrleval.envs.suites.settings import Names
from hrleval.errors import UserError, unknown
from hrleval.io.console import note, warn
from hrleval.protocols import (
    Case,
    EnvBatch,
    EnvContext,
    EnvSettings,
    Provenance,
    Reduction,
    available_cores,
)
from hrleval.protocols.tuning import (
    MIN_MUJOCO_ENVS_PER_THREAD,
    BatchTuning,
    slots_for_mujoco,
    tuning_of,
)
from hrleval.settings import Slots, describe_invalid, from_config, settings

if TYPE_CHECKING:
    from hrleval.envs.external.trial import Profile
    from hrleval.envs.external.workers import PickledValue

MAX_WORKERS = 1024

_CLASSIC_SLOTS = 1024
_FEWEST_BATCH_EPISODES = 50
_OWN_PREFIX = "hrleval/"
_SUCCESS_KEYS = ("is_success", "success")


def _plain(kwargs: dict[str, Any]) -> dict[str, Any]:
    """Return the keywords as the manifest will hold them, so that a rerun gets the same."""
    if "_target_" in kwargs:
        raise UserError("_target_ is not a keyword of any environment")
    try:
        return json.loads(json.dumps(kwargs, allow_nan=False))
    except (TypeError, ValueError) as error:
        raise UserError(f"{error}; use finite numbers, text and lists, or else env.make") from None


class _Native(NamedTuple):
    """One of hrleval's own batches that plays an id, and the batch sizes that suit it."""

    build: Callable[[EnvContext], EnvBatch | None]
    preferred_slots: int
    min_envs_per_thread: int | None
    runs_on_warp: bool


@settings
class Gym(BatchTuning, SuiteSettings):
    """A Gymnasium environment, by its id or from a function."""

    id: str | None = None
    """A Gymnasium id: `Hopper-v5`, or `module:Id` to import a module first.

    By default it is the one that the checkpoint was trained on.
    """
    make: Annotated[str | Callable[..., Any], PlainValidator(Function.of)] | None = None
    """In place of `id`, a function that makes a new environment, or its name: `module:function`.

    It may also return a batch: a Gymnasium `VectorEnv`, an EnvPool, or one of Isaac Lab or rsl_rl.
    """
    kwargs: Annotated[dict[str, Any], AfterValidator(_plain)] = Field(default_factory=dict)
    """Keywords for `gymnasium.make`, or for the function."""
    dynamics: dict[str, float] | None = None
    """Physical parameters, as `perturbation.set` takes them; by default the checkpoint's own."""
    success_key: str | None = None
    """The entry of `info` that tells success; by default `is_success`, or else `success`."""
    success_when: Literal["last", "any"] = "last"
    """Whether an episode succeeds by its `last` report of success, or by one in `any` step."""
    atari: Atari | None = None
    """Stable-Baselines3's Atari preprocessing; by default as the checkpoint was trained."""
    workers: Annotated[int, Field(ge=0, le=MAX_WORKERS)] | Literal["auto"] = "auto"
    """The number of worker processes; 0 stays in this one, and `auto` goes by a short trial."""
    fresh: bool | Literal["auto"] = "auto"
    """Whether each episode gets a new instance; `auto` if used ones remember, or it is cheap."""
    native: bool = True
    """Whether to use hrleval's batched form of the environment, if it has one."""
    reward: Literal["task", "wrapped"] | None = None
    """Which reward is scored under wrappers that scale or clip it: the `task`'s, or the `wrapped`.

    It is set to `task` when the environment has such wrappers, or ones that learn statistics.
    """
    goal_key: str | None = None
    """An entry of the `info` of `reset` that the agent is shown as `goal`, beside `observation`."""
    observe: Names | None = None
    """The entries of a `Dict` observation that the agent gets; several are joined in this order."""
    sub_envs: Slots | None = None
    """The size of an environment that is already a batch. It is filled in when the job starts."""

    def __post_init__(self) -> None:
        if self.id and self.make:
            raise UserError("give either env.id or env.make, not both")

    @property
    def name(self) -> str:
        if self.make:
            return self._profile.name
        if self.id and self.id.startswith(_OWN_PREFIX):
            return from_config(find_spec(self.id).kwargs).name
        return (self.id or "").rpartition(":")[2]

    @property
    def preferred_slots(self) -> int:
        if self._native:
            return self._native.preferred_slots
        if self.sub_envs:
            return self.sub_envs
        if self._profile.isolation:
            return available_cores() if self.workers == "auto" else max(self.workers, 1)
        return self._profile.preferred_slots

    @property
    def min_envs_per_thread(self) -> int | None:
        return self._native.min_envs_per_thread if self._native else None

    @property
    def runs_on_warp(self) -> bool:
        return self._native is not None and self._native.runs_on_warp

    @property
    def expected_columns(self) -> tuple[str, ...]:
        return ("success",) if self.success_key or self.success_when == "any" else ()

    @property
    def runs_foreign_code(self) -> bool:
        return self._native is None

    @property
    def seeds_episodes(self) -> bool:
        return not self.sub_envs or self._profile.repeats

    def cases(self) -> Sequence[Case]:
        """List the cases. In a batch, every sub-environment gets the same number of them."""
        if not self.sub_envs:
            return super().cases()
        wave = [Case({}, {"sub_env": index}) for index in range(self.sub_envs)]
        return wave * math.ceil(_FEWEST_BATCH_EPISODES / self.sub_envs)

    def identity(self) -> dict[str, Any]:
        """Count a user's own environment by its code too, so that an edit is never mixed in."""
        identity = {key: value for key, value in super().identity().items() if key != "workers"}
        if isinstance(self.make, Function) and self.make.token:
            return identity | {"code": self.make.token}
        module = str(self.make or self.id or "").rpartition(":")[0]
        return identity | ({"code": source_hash(module)} if module else {})

    def for_agent(self, provenance: Provenance) -> Self:
        env = self._as_trained(provenance)
        if env._native or env._is_plain:
            return env
        if env._profile.vector:
            return env._as_batch(env._profile.vector.size, provenance)
        return env._with_wrappers_settled(provenance)

    def check_max_steps(self, max_steps: int) -> None:
        limit = None if self._native or self._is_plain else self._profile.fixed_limit
        if limit and max_steps > limit:
            raise UserError(
                f"max_steps={max_steps} cannot lengthen the episodes of {self.name}: a TimeLimit "
                f"of {limit} steps lies under a wrapper that may depend on it. Leave out "
                "max_steps, or raise that limit, as with gymnasium.make(ID, max_episode_steps=N)"
            )

    def build(self, context: EnvContext) -> EnvBatch:
        batch = (self._native and self._native.build(context)) or self._general_batch(context)
        return instance_of(batch, self.dynamics) if self.dynamics else batch

    def _as_trained(self, provenance: Provenance) -> Self:
        """Fill in the id, keywords, preprocessing and dynamics that the agent's files name."""
        env_id = self.id or (None if self.make else trained_on(provenance))
        kwargs = with_training_keywords(self.kwargs, env_id, provenance)
        env_id, kwargs = retired.resolve(env_id, kwargs, provenance)
        for wrapper in provenance.env_wrappers.keys() - {"atari", "dynamics", "contact_forces"}:
            raise unknown("training wrapper", wrapper, ["atari"])
        atari: Any = self.atari or provenance.env_wrappers.get("atari")
        dynamics = trained_under(provenance, env_id) if self.dynamics is None else self.dynamics
        if (env_id, kwargs, atari, dynamics) == (self.id, self.kwargs, self.atari, self.dynamics):
            return self
        try:
            return dataclasses.replace(
                self, id=env_id, kwargs=kwargs, atari=atari, dynamics=dynamics
            )
        except pydantic.ValidationError as error:
            raise UserError(f"the checkpoint's environment: {describe_invalid(error)}") from None

    def _with_wrappers_settled(self, provenance: Provenance) -> Self:
        """Decide what becomes of training wrappers here, so that the manifest records it."""
        found = self._profile.wrappers
        if found.refusals and provenance.reads_observations:
            raise UserError(found.refusals[0])
        if self.reward or not found:
            return self
        if names := ", ".join((found.rescaling | found.normalising).values()):
            way_back = "; env.reward=wrapped keeps fixed rules" if found.rescaling else ""
            note(f"scoring the task's own reward, as it is before {names}{way_back}")
        if found.learning and provenance.reads_observations:
            note(f"freezing the statistics of {', '.join(found.learning.values())}")
        return self._settled(reward="task")

    def _as_batch(self, size: int, provenance: Provenance) -> Self:
        """Refuse what a batch cannot do, and record its size."""
        for name in ("suite", "goal_key", "atari"):
            if getattr(self, name):
                raise UserError(
                    f"env.{name} needs a single environment, and {self.name} is a batch"
                )
        scores_wrapped = self.reward == "wrapped"
        refuse_training_wrappers(
            self._profile.wrappers, scores_wrapped, provenance.reads_observations
        )
        return self._settled(sub_envs=size)

    def _settled(self, **changes: Any) -> Self:
        """Return a changed copy that needs no trial of its own."""
        settled = dataclasses.replace(self, **changes)
        vars(settled).update(_profile=self._profile, _untouched_source=self._untouched_source)
        return settled

    def _general_batch(self, context: EnvContext) -> EnvBatch:
        """Build a batch of Gymnasium's own instances, in this process or in workers."""
        from hrleval.envs.external.batch import GymBatch
        from hrleval.envs.external.vector_batch import VectorBatch
        from hrleval.envs.external.workers import CannotStart

        profile, factory = self._profile, self._factory_for(context)
        metrics: dict[str, Reduction] = {"success": "max" if self.success_when == "any" else "last"}
        slots = context.num_slots
        if self.sub_envs not in (None, profile.vector and profile.vector.size):
            raise UserError(f"{self.name} is no batch of {self.sub_envs}; leave out env.sub_envs")
        if profile.vector:
            return VectorBatch(profile.vector, profile, factory, slots, metrics)
        workers = profile.workers_for(context) if self.workers == "auto" else self.workers
        if factory.isolation == Isolation.SLOT and self.workers == 0:
            return GymBatch(factory, profile, 1, 0, metrics)
        sent = factory
        if factory.isolation:
            # An evaluation gives the same rows on fewer slots. Training, which plans no episodes,
            # needs all that it asks for.
            most = context.threads if self.workers in (0, "auto") else workers
            slots = workers = min(slots, most) if context.episodes else slots
        if factory.isolation == Isolation.EPISODE and self._untouched_source:
            sent = dataclasses.replace(factory, source=cast(Any, self._untouched_source))
        try:
            return GymBatch(sent, profile, slots, min(workers, slots), metrics)
        except CannotStart as error:
            if self.workers not in (0, "auto"):
                raise
            alone = ", one episode at a time" if factory.isolation else ""
            note(f"staying in one process{alone}, as {error}")
            if factory.isolation:
                factory, slots = dataclasses.replace(factory, isolation=Isolation.SLOT), 1
            return GymBatch(factory, profile, slots, 0, metrics)

    def _factory_for(self, context: EnvContext) -> EnvFactory:
        """Add to the factory what the job asks for, and the precautions that are needed."""
        profile = self._profile
        info: dict[str, tuple[str, ...]] = {key: (key,) for key in context.info_keys}
        info["success"] = (self.success_key,) if self.success_key else _SUCCESS_KEYS
        most = Isolation.SLOT if self.fresh is False else Isolation.EPISODE
        isolation = Isolation.EPISODE if context.isolated else min(profile.isolation, most)
        wrappers = profile.wrappers if self.reward else TrainingWrappers()
        if self.reward == "wrapped":
            wrappers = dataclasses.replace(wrappers, rescaling={})
        # The trial ran with all wrappers corrected, so it did not see what the others remember.
        wants_fresh = profile.wants_fresh or wrappers != profile.wrappers or bool(wrappers.refusals)
        fresh = wants_fresh if self.fresh == "auto" else self.fresh
        return dataclasses.replace(
            self._factory(),
            render=context.render,
            info=info,
            timeout=context.step_timeout,
            wrappers=wrappers,
            fresh=fresh or isolation == Isolation.EPISODE,
            isolation=isolation,
            reseeds=profile.reseeds or isolation == Isolation.EPISODE,
            borrowed=profile.borrowed,
        )

    def _factory(self) -> EnvFactory:
        wrapping = self.atari, self.goal_key, self.observe
        if isinstance(self.make, Function):
            return EnvFactory(self.make.function, self.kwargs, "", *wrapping)
        if not self.id:
            raise UserError("env.id must be set, such as env.id=Hopper-v5")
        return EnvFactory(find_spec(self.id), self.kwargs, self.id.rpartition(":")[0], *wrapping)

    @cached_property
    def _untouched_source(self) -> "PickledValue | None":
        """The id's registration or the function, from before any episode could leave a trace."""
        from hrleval.envs.external.workers import CannotStart, PickledValue

        with suppress(CannotStart):
            return PickledValue(self._factory().source)
        return None

    @cached_property
    def _profile(self) -> "Profile":
        from hrleval.envs.external.trial import take_profile

        _ = self._untouched_source
        # Whoever asks for workers may have a simulator that must be kept out of this process.
        profile = take_profile(self._factory(), in_worker=self.workers not in (0, "auto"))
        _tell_of_trial(profile)
        return profile

    @property
    def _is_plain(self) -> bool:
        """Whether it is known without a trial to be one environment with no wrappers to correct."""
        source = self._factory().source
        if callable(source) or source.additional_wrappers:
            return False
        return str(source.entry_point).startswith(("gymnasium.", "ale_py.", "hrleval."))

    @property
    def _native(self) -> _Native | None:
        """The batch of hrleval's own that plays this id with these settings, if there is one."""
        is_wrapped = self.atari or self.goal_key or self.observe
        if not (self.id and self.native) or self.expected_columns or is_wrapped or self.sub_envs:
            return None
        env_id, kwargs = self.id, self.kwargs
        if env_id.startswith(_OWN_PREFIX):
            registered = find_spec(env_id).kwargs
            if not kwargs.keys() <= registered.keys():
                return None
            own: EnvSettings = from_config(registered | kwargs)
            hints = tuning_of(own)
            return _Native(
                own.build, hints.preferred_slots, hints.min_envs_per_thread, own.runs_on_warp
            )
        if classic.covers(env_id, kwargs):
            build = partial(classic.native, env_id, kwargs)
            return _Native(build, _CLASSIC_SLOTS, _CLASSIC_SLOTS // 2, runs_on_warp=False)
        if locomotion.covers(env_id, kwargs):
            build = partial(locomotion.native, env_id, kwargs)
            return _Native(build, slots_for_mujoco(), MIN_MUJOCO_ENVS_PER_THREAD, runs_on_warp=True)
        return None


def _tell_of_trial(profile: "Profile") -> None:
    if profile.vector:
        return
    if profile.isolation:
        each = "episode" if profile.isolation == Isolation.EPISODE else "instance"
        note(f"{profile.name} {profile.shares}, so each {each} gets a process to itself")
    elif profile.reseeds:
        note(f"{profile.name} does not seed all of its generators in reset, so hrleval seeds them")
    if not profile.repeats:
        warn(
            f"{profile.name} may ignore its seed, and then results cannot be repeated or paired. "
            "Call super().reset(seed=seed), and draw from self.np_random"
        )
    elif not profile.varies:
        warn(
            f"{profile.name} began alike for 8 different seeds. If it has no randomness, a "
            "deterministic agent plays one episode over and over, and intervals mean nothing"
        )
