"""Finds an environment by its id or function, and makes instances of it in any process."""

import difflib
import importlib
import importlib.util
import re
import sys
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

import gymnasium
from gymnasium import Space, spaces
from gymnasium.envs.registration import EnvSpec, load_env_creator

from hrleval.envs.external.atari import Atari, AtariPreprocessing, own_step_limit
from hrleval.envs.external.mujoco_envs import mend_packages, remove_temporary_model
from hrleval.envs.external.observations import WithGoal, with_selection
from hrleval.envs.external.retired import RETIRED
from hrleval.envs.external.sharing import Isolation
from hrleval.envs.external.vectors import is_batch
from hrleval.envs.external.wrappers import Env, TrainingWrappers, lift_time_limits
from hrleval.envs.locomotion import mujoco_py
from hrleval.errors import UserError, missing_extra
from hrleval.io.files import sha256
from hrleval.settings import allow_local_imports, locate


class _Package(NamedTuple):
    """A well-known package of environments."""

    ids: str
    """A pattern for the start of its ids."""
    module: str
    """The module whose import registers them."""
    requirement: str


OGBENCH_DATASET = r"-(navigate|stitch|explore|play|noisy)(?=-)"
"""The part of an OGBench dataset's name that its environment's id lacks."""

_PACKAGES = (
    _Package(
        "Fetch|Hand(Reach|Manipulate)|AdroitHand|(Point|Ant)Maze_|FrankaKitchen",
        "gymnasium_robotics",
        "gymnasium-robotics",
    ),
    _Package("MiniGrid-|BabyAI-", "minigrid", "minigrid"),
    _Package("MiniWorld-", "miniworld", "miniworld"),
    _Package("Panda", "panda_gym", "panda-gym"),
    _Package(r"\w+BulletEnv", "pybullet_envs_gymnasium", "pybullet-envs-gymnasium"),
    _Package("dm_control/", "shimmy", "'shimmy[dm-control]'"),
    _Package(
        "(highway|merge|roundabout|parking|intersection|racetrack|two-way|u-turn|exit|lane-keeping)-",
        "highway_env",
        "highway-env",
    ),
    _Package(
        "(visual-)?((point|ant|humanoid)maze|antsoccer|cube|scene|puzzle|powderworld)-",
        "ogbench",
        "ogbench",
    ),
    _Package("Meta-World/", "metaworld", "metaworld"),
    _Package("gym_pusht/", "gym_pusht", "gym-pusht"),
    _Package("gym_aloha/", "gym_aloha", "gym-aloha"),
)
_ARRAY_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
_NEAR_ENOUGH = 0.8
"""How like a known name another must be to count as a misspelling of it, from 0 to 1."""


@dataclass(frozen=True)
class EnvFactory:
    """Everything that a worker needs to know about the environment."""

    source: EnvSpec | Callable[..., Env]
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    module: str = ""
    """A module to import first."""
    atari: Atari | None = None
    goal_key: str | None = None
    """The entry of the `info` of `reset` that is added to every observation."""
    observe: Sequence[str] | None = None
    """The entries of a `Dict` observation that the agent gets."""
    render: bool = False
    info: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """For each entry of `Step.info`, the keys of `info` that may hold it, by preference."""
    blanks: Mapping[str, Any] = field(default_factory=dict)
    """For entries that are not plain numbers, the flag or array that stands for no report."""
    numbered: bool = False
    """Whether the function is told which slot it makes an instance for, as `slot`."""
    timeout: float = 600.0
    """Seconds after which an instance that is being made, reset or stepped counts as hung."""
    wrappers: TrainingWrappers = field(default_factory=TrainingWrappers)
    """The wrappers to correct in each instance."""
    fresh: bool = False
    """Whether each episode gets a new instance."""
    isolation: Isolation = Isolation.NONE
    reseeds: bool = False
    """Whether the generators that an instance holds are seeded before each reset."""
    borrowed: bool = False
    """Whether the function returns an object that the user keeps, which must not be closed."""

    def load(self) -> None:
        """Import the environment's code, without making an instance."""
        if self.module:
            import_from_here(self.module)
        if isinstance(self.source, EnvSpec) and isinstance(self.source.entry_point, str):
            load_env_creator(self.source.entry_point)

    def make(self, undo: ExitStack, slot: int = 0) -> tuple[Env, int | None]:
        """Return a new instance, and the step limit that the caller must apply to it.

        Closing `undo` takes back the changes that were made to its wrappers.
        """
        self.load()
        mend_packages()
        if isinstance(self.source, EnvSpec):
            drawn = {"render_mode": "rgb_array"} if self.render else {}
            keywords: dict[str, Any] = {"disable_env_checker": True, **self.kwargs, **drawn}
            env = gymnasium.make(self.source, **keywords)
        else:
            env = self.source(**self.kwargs, **({"slot": slot} if self.numbered else {}))
        _check_is_one_env(env)
        remove_temporary_model(env.unwrapped)
        if self.render and not isinstance(self.source, EnvSpec):
            env.unwrapped.render_mode = "rgb_array"
        if self.atari:
            env = AtariPreprocessing(env, self.atari)
        if self.goal_key:
            env = WithGoal(env, self.goal_key)
        if self.observe:
            env = with_selection(env, self.observe)
        self.wrappers.correct(env, undo)
        return env, lift_time_limits(env, undo) or own_step_limit(env)


class FoundBatch(UserError):
    """What was made is a batch. The trial takes it from here; to anything else it is a mistake."""

    def __init__(self, env: Any) -> None:
        super().__init__("the environment is a batch, so it runs in no workers; drop env.workers")
        self.env = env

    def __reduce__(self) -> tuple[Any, ...]:
        return UserError, self.args


def _check_is_one_env(env: Any) -> None:
    """Refuse what a user's function may return in place of one environment, with the way out."""
    if is_batch(env):
        raise FoundBatch(env)
    if isinstance(env, gymnasium.Env):
        return
    libraries = {kind.__module__.partition(".")[0] for kind in type(env).__mro__}
    if "dm_env" in libraries:
        advice = "return shimmy.DmControlCompatibilityV0(env), after pip install shimmy"
    elif "gym" in libraries:
        advice = (
            "that is of the old gym package. After pip install shimmy, return "
            "shimmy.GymV26CompatibilityV0(env=env), or GymV21CompatibilityV0 for gym before 0.26"
        )
    elif callable(env):
        advice = "return the environment itself, not a function or class that makes it"
    else:
        advice = "return an instance of a subclass of gymnasium.Env"
    raise UserError(f"the function gave a {type(env).__name__}, not one gymnasium.Env; {advice}")


def check_spaces(env: Any) -> None:
    """Refuse spaces that cannot be batched, and name a wrapper that does work on them."""
    if not isinstance(env.action_space, _ARRAY_SPACES):
        raise UserError(
            f"the action space {env.action_space!s:.200} is not supported. Set env.make to a "
            "function that wraps it into one Box, Discrete, MultiDiscrete or MultiBinary, as "
            "gymnasium.wrappers.TransformAction can"
        )
    space = env.observation_space
    if _is_supported(space):
        return
    if type(getattr(env, "unwrapped", env)).__module__.startswith("minigrid."):
        wrapper = "minigrid.wrappers.ImgObsWrapper(env), or FlatObsWrapper to keep the mission"
    elif _can_flatten(space):
        wrapper = "gymnasium.wrappers.FlattenObservation(env)"
    elif isinstance(space, spaces.Dict) and any(map(_is_supported, space.values())):
        keys = [key for key, part in space.items() if _is_supported(part)]
        wrapper = f"gymnasium.wrappers.FilterObservation(env, {keys})"
    else:
        wrapper = "a gymnasium.wrappers.TransformObservation into a Box"
    raise UserError(
        f"the observation space {space!s:.100} is not supported. Set env.make to a function that "
        f"returns {wrapper}"
    )


def _is_supported(space: Space[Any]) -> bool:
    if isinstance(space, spaces.Dict):
        return all(map(_is_supported, space.values()))
    return isinstance(space, _ARRAY_SPACES)


def _can_flatten(space: Space[Any]) -> bool:
    try:
        return isinstance(spaces.flatten_space(space), spaces.Box)
    except NotImplementedError:
        return False


class Function(str):
    """A function that a config shows as `module:function`, even if it cannot be imported."""

    function: Callable[..., Any]
    token: str | None
    """Unique to a function handed over as an object: two of one name may differ."""

    @classmethod
    def of(cls, given: Any) -> Self:
        """Accept a function, or its name as `module:function`."""
        if isinstance(given, cls):
            return given
        if isinstance(given, str):
            import_from_here(given.partition(":")[0])
            name, function = given, locate(given)
        else:
            home = given if hasattr(given, "__qualname__") else type(given)
            name, function = f"{home.__module__}:{home.__qualname__}", given
        if not callable(function):
            raise UserError(f"{given} is not a function that makes an environment")
        named = cls(name)
        named.function = function
        named.token = None if isinstance(given, str) else uuid.uuid4().hex
        return named


def find_spec(env_id: str) -> EnvSpec:
    """Return the registration of `Id` or `module:Id`, importing a well-known package if need be."""
    module, _, name = env_id.rpartition(":")
    if module:
        import_from_here(module)
    elif name in mujoco_py.SUCCESSORS:
        return mujoco_py.spec(name)
    elif name in RETIRED:
        raise UserError(f"{name} is retired; use {RETIRED[name]}")
    elif name not in gymnasium.registry:
        _import_package_of(name)
    if name not in gymnasium.registry:
        raise _unknown_id(name, module)
    spec = gymnasium.registry[name]
    if ".box2d." in str(spec.entry_point) and not importlib.util.find_spec("Box2D"):
        raise missing_extra(name, "box2d")
    return spec


def import_from_here(module: str) -> None:
    """Import a module that is installed, or lies in the current folder."""
    allow_local_imports()
    try:
        importlib.import_module(module)
    except (ImportError, TypeError, ValueError) as error:
        raise UserError(f"cannot import '{module}' from '{Path.cwd()}': {error}") from error
    except SystemExit as error:
        raise UserError(
            f"'{module}' exits as it is imported ({error!r}); put its script under "
            "if __name__ == '__main__'"
        ) from error


def source_hash(module: str) -> str | None:
    """Return the SHA-256 of the file that a user's module was imported from."""
    import_from_here(module)
    file = getattr(sys.modules[module], "__file__", None)
    return sha256(Path(file)) if file else None


def _import_package_of(name: str) -> None:
    package = next((package for package in _PACKAGES if re.match(package.ids, name)), None)
    if package is None:
        # Atari's older ids, such as Pong-v4, follow no pattern.
        if importlib.util.find_spec("ale_py"):
            importlib.import_module("ale_py")
        elif name.startswith("ALE/") or "NoFrameskip" in name:
            raise missing_extra(name, "atari")
        return
    needed = [package.module, "dm_control"] if package.module == "shimmy" else [package.module]
    if not all(map(importlib.util.find_spec, needed)):
        raise UserError(
            f"{name} needs a package that is not installed: pip install {package.requirement}. "
            f"If the id is your own, say env.id=MODULE:{name}"
        )
    try:
        importlib.import_module(package.module)
    except ImportError as error:
        raise UserError(f"{name} needs {package.module}, which fails to load: {error}") from error


def _unknown_id(name: str, module: str) -> UserError:
    """Offer another version of the id, or else a near spelling; all ids are too many to list."""
    if re.sub(f"{OGBENCH_DATASET}|-oraclerep", "", name) in gymnasium.registry:
        return UserError(f"{name} is one of OGBench's datasets; add env=ogbench")
    stem = re.sub(r"-v\d+$", "", name).casefold()
    known = {env_id.casefold(): spec for env_id, spec in gymnasium.registry.items()}
    versions = [spec for key, spec in known.items() if re.sub(r"-v\d+$", "", key) == stem]
    near = difflib.get_close_matches(name.casefold(), known, n=1, cutoff=_NEAR_ENOUGH)
    if versions or near:
        spec = max(versions, key=lambda spec: spec.version or 0) if versions else known[near[0]]
        hint = f"did you mean '{spec.id}'?"
    elif module:
        hint = f"importing '{module}' does not register it"
    else:
        hint = f"name the module that registers it, as in env.id=MODULE:{name}"
    return UserError(f"unknown environment '{name}'; {hint}")
