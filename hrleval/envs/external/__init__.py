"""Any Gymnasium environment: `env=gym env.id=ID`."""

import dataclasses
import json
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import pydantic
from pydantic import AfterValidator, Field, PlainValidator

from hrleval.envs import classic, locomotion
from hrleval.envs.external import retired
from hrleval.envs.external.atari import Atari
from hrleval.envs.external.ids import Function, find_spec, source_hash
from hrleval.envs.external.recipe import Recipe, say
from hrleval.envs.physics.instance import instance_of
from hrleval.envs.suites import SuiteSettings
from hrleval.errors import UserError, unknown
from hrleval.io.trust import reaching_outside
from hrleval.protocols import EnvBatch, EnvContext, EnvSettings, Provenance, Reduction
from hrleval.protocols.tuning import (
    MIN_MUJOCO_ENVS_PER_THREAD,
    BatchTuning,
    slots_for_mujoco,
    tuning_of,
)
from hrleval.settings import describe_invalid, from_config, settings

if TYPE_CHECKING:
    from hrleval.envs.external.probe import Profile

MAX_WORKERS = 1024

_NATIVE_PATHS = (classic, locomotion)
_CLASSIC_SLOTS = 1024
_OWN_PREFIX = "hrleval/"
_SUCCESS_KEYS = ("is_success", "success")


def _plain(kwargs: dict[str, Any]) -> dict[str, Any]:
    """The keywords as the manifest will hold them, so that a rerun gets the same."""
    if "_target_" in kwargs:
        raise UserError("_target_ is not a keyword of any environment")
    try:
        return json.loads(json.dumps(kwargs, allow_nan=False))
    except (TypeError, ValueError) as error:
        raise UserError(f"{error}; use finite numbers, text and lists, or else env.make") from None


@settings
class Gym(BatchTuning, SuiteSettings):
    """A Gymnasium environment, by its id or from a function."""

    id: str | None = None
    """`Hopper-v5`, or `module:Id` to import a module first; by default the checkpoint's own."""
    make: Annotated[str | Callable[..., Any], PlainValidator(Function.of)] | None = None
    """In place of `id`, a function that makes a new environment, or its name: `module:function`."""
    kwargs: Annotated[dict[str, Any], AfterValidator(_plain)] = Field(default_factory=dict)
    """Keywords for `gymnasium.make`, or for the function."""
    dynamics: dict[str, float] | None = None
    """Physical parameters, as `perturbation.set` takes them; by default the checkpoint's own."""
    success_key: str | None = None
    """The entry of `info` that tells success; by default `is_success`, or else `success`."""
    success_when: Literal["last", "any"] = "last"
    """Whether an episode's last report counts, or success in any step."""
    atari: Atari | None = None
    """Stable-Baselines3's preprocessing; by default as the checkpoint was trained."""
    workers: Annotated[int, Field(ge=0, le=MAX_WORKERS)] | Literal["auto"] = "auto"
    """Worker processes; 0 stays in this one, and `auto` goes by what a step costs."""
    fresh: bool | Literal["auto"] = "auto"
    """A new instance for each episode; `auto` if used ones remember, or new ones are cheap."""
    native: bool = True
    """Whether to use hrleval's batched form of the environment, if it has one."""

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
        if own := self._own_settings():
            return tuning_of(own).preferred_slots
        if path := self._native_path():
            return _CLASSIC_SLOTS if path is classic else slots_for_mujoco()
        return self._profile.preferred_slots

    @property
    def min_envs_per_thread(self) -> int | None:
        if own := self._own_settings():
            return tuning_of(own).min_envs_per_thread
        if path := self._native_path():
            return _CLASSIC_SLOTS // 2 if path is classic else MIN_MUJOCO_ENVS_PER_THREAD
        return None

    @property
    def runs_on_mjx(self) -> bool:
        if own := self._own_settings():
            return own.runs_on_mjx
        return self._may_be_native and locomotion.runs_on_mjx(self.id or "", self.kwargs)

    @property
    def expected_columns(self) -> tuple[str, ...]:
        return ("success",) if self.success_key or self.success_when == "any" else ()

    @property
    def runs_foreign_code(self) -> bool:
        return not (self._own_settings() or self._native_path())

    def identity(self) -> dict[str, Any]:
        """A user's own environment also counts by its code, so that an edit is never mixed in."""
        identity = {key: value for key, value in super().identity().items() if key != "workers"}
        if isinstance(self.make, Function) and self.make.token:
            return identity | {"code": self.make.token}
        module = str(self.make or self.id or "").rpartition(":")[0]
        return identity | ({"code": source_hash(module)} if module else {})

    def for_agent(self, provenance: Provenance) -> Self:
        env_id, kwargs = self.id, self.kwargs
        if not (env_id or self.make):
            env_id, kwargs = _trained_on(provenance), _unwatched(provenance) | kwargs
        if dropped := {k: v for k, v in _unwatched(provenance).items() if k not in kwargs}:
            say(f"note: the agent was trained with {dropped}; to play with those, set env.kwargs")
        env_id, kwargs = retired.resolve(env_id, kwargs, provenance)
        for wrapper in provenance.env_wrappers.keys() - {"atari", "dynamics", "contact_forces"}:
            raise unknown("training wrapper", wrapper, ["atari"])
        atari: Any = self.atari or provenance.env_wrappers.get("atari")
        dynamics = _trained_under(provenance, env_id) if self.dynamics is None else self.dynamics
        if (env_id, kwargs, atari, dynamics) == (self.id, self.kwargs, self.atari, self.dynamics):
            return self
        try:
            return dataclasses.replace(
                self, id=env_id, kwargs=kwargs, atari=atari, dynamics=dynamics
            )
        except pydantic.ValidationError as error:
            raise UserError(f"the checkpoint's environment: {describe_invalid(error)}") from None

    def build(self, context: EnvContext) -> EnvBatch:
        batch = self._nominal(context)
        return instance_of(batch, self.dynamics) if self.dynamics else batch

    def _nominal(self, context: EnvContext) -> EnvBatch:
        if own := self._own_settings():
            return own.build(context)
        path = self._native_path()
        return (path and path.native(self.id, self.kwargs, context)) or self._general(context)

    def _general(self, context: EnvContext) -> EnvBatch:
        from hrleval.envs.external.batch import GymBatch
        from hrleval.envs.external.workers import CannotStart

        profile = self._profile
        info: dict[str, tuple[str, ...]] = {key: (key,) for key in context.info_keys}
        info["success"] = (self.success_key,) if self.success_key else _SUCCESS_KEYS
        metrics: dict[str, Reduction] = {"success": "max" if self.success_when == "any" else "last"}
        fresh = profile.wants_fresh if self.fresh == "auto" else self.fresh
        recipe = dataclasses.replace(
            self._recipe(),
            render=context.render,
            fresh=fresh,
            info=info,
            timeout=context.step_timeout,
        )
        slots = context.num_slots
        if self.workers != "auto":
            return GymBatch(recipe, profile, slots, min(self.workers, slots), metrics)
        try:
            return GymBatch(recipe, profile, slots, profile.workers_for(context), metrics)
        except CannotStart as error:
            say(f"note: staying in one process, as {error}")
            return GymBatch(recipe, profile, slots, 0, metrics)

    @cached_property
    def _profile(self) -> "Profile":
        from hrleval.envs.external.probe import take_profile

        # Whoever asks for workers may have a simulator that must be kept out of this process.
        profile = take_profile(self._recipe(), in_worker=self.workers not in (0, "auto"))
        if profile.seed_fault:
            say(f"warning: {profile.name} {profile.seed_fault}")
        return profile

    def _recipe(self) -> Recipe:
        if isinstance(self.make, Function):
            return Recipe(self.make.function, self.kwargs, atari=self.atari)
        if not self.id:
            raise UserError("env.id must be set, such as env.id=Hopper-v5")
        return Recipe(find_spec(self.id), self.kwargs, self.id.rpartition(":")[0], self.atari)

    @property
    def _may_be_native(self) -> bool:
        return self.native and not (self.expected_columns or self.atari)

    def _native_path(self) -> Any:
        """The module with a batched form of this environment, if there is one."""
        paths = _NATIVE_PATHS if self.id and self._may_be_native else ()
        return next((path for path in paths if path.covers(self.id, self.kwargs)), None)

    def _own_settings(self) -> EnvSettings | None:
        """The settings behind an id of our own, such as `hrleval/WalkerHurdles-v0`."""
        if not (self.id and self.id.startswith(_OWN_PREFIX) and self._may_be_native):
            return None
        registered = find_spec(self.id).kwargs
        return (
            from_config(registered | self.kwargs) if self.kwargs.keys() <= {*registered} else None
        )


def _trained_on(provenance: Provenance) -> str:
    if not provenance.env_id:
        raise UserError("env.id must be set, as the agent's files name no environment")
    if ":" in provenance.env_id:  # No file gets to choose code that is run.
        raise UserError(
            f"the checkpoint's environment imports a module; if you trust it, say "
            f"env.id={provenance.env_id}"
        )
    for setting in reaching_outside({"kwargs": provenance.env_kwargs}):
        raise UserError(
            f"the checkpoint's environment names code, a file or a server; if you trust it, say "
            f"env.id={provenance.env_id} env.{setting}"
        )
    return provenance.env_id


def _trained_under(provenance: Provenance, env_id: str | None) -> dict[str, float] | None:
    dynamics = provenance.env_wrappers.get("dynamics")
    if not dynamics or env_id != provenance.env_id:
        return None
    say("note: using the dynamics that the agent was trained with; env.dynamics={} is nominal")
    return dict(dynamics)


def _unwatched(provenance: Provenance) -> dict[str, Any]:
    """The training keywords, but for one that would open a window."""
    return {k: v for k, v in provenance.env_kwargs.items() if (k, v) != ("render_mode", "human")}
