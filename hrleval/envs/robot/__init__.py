"""`env=robot`: any legged robot's MuJoCo model, wired to its policy by a short file."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field

from hrleval.envs.physics import on_physics
from hrleval.envs.robot.description import AXES, Description
from hrleval.envs.robot.reading import folder_of, read_description
from hrleval.envs.robot.scene import Scene
from hrleval.errors import UserError
from hrleval.protocols import Case, EnvBatch, EnvContext, EnvSettings, Provenance
from hrleval.protocols.tuning import MIN_MUJOCO_ENVS_PER_THREAD, BatchTuning, slots_for_mujoco
from hrleval.settings import NonNegative, Positive, Share, settings

USUAL_COMMAND = (0.5, 0.0, 0.0)
MAX_CASES = 100_000

_PLAIN_NAMES = ("deploy", "robot", "config", "policy", "io_descriptors")
"""A file with one of these names is better known by its folder's."""

Speed = Annotated[float, Field(ge=-1000, le=1000)]
SpeedOrRange = Speed | tuple[Speed, Speed]


@settings
class Robot(BatchTuning, EnvSettings):
    """A legged robot of your own, which follows a velocity command without falling."""

    file: Path
    """The robot file; or Unitree's `deploy_mujoco` config, an ONNX file that mjlab exported, or
    Isaac Lab's IO descriptors."""
    model: Path | None = None
    """The MJCF scene, with the robot and its ground; by default the one that `file` names."""
    assets: tuple[Path, ...] = ()
    """Folders in which to look for meshes and other files that are not where the scene says."""
    set: dict[str, Any] = Field(default_factory=dict)
    """Keys that add to those of `file`, or replace them, as in `env.set.control_rate=50`."""
    command: tuple[SpeedOrRange, SpeedOrRange, SpeedOrRange] | None = None
    """The forward and leftward speeds (m/s) and the turning rate (rad/s). Each episode draws from
    an entry that is a range: `[[0,1],0,0]`. By default it is the file's, or else `[0.5,0,0]`."""
    grid: dict[Literal["x", "y", "yaw"], Annotated[tuple[Speed, ...], Field(min_length=1)]] = Field(
        default_factory=dict
    )
    """Values for entries of the command, as in `env.grid.x=[0,0.5,1]`. The episodes take all their
    combinations in turn."""
    seconds: Annotated[float, Field(gt=0, le=86_400)] = 20.0
    """The length of an episode in simulated time."""
    reset_noise: Annotated[NonNegative, Field(le=10)] = 0.05
    """The most that the seed adds to each joint's first angle, and to each first velocity."""
    tolerance: tuple[Positive, Positive] = (0.3, 0.5)
    """The largest `tracking_error` (m/s) and `angular_tracking_error` (rad/s) of a success."""
    fall_tilt: Annotated[float, Field(gt=0, le=180)] = 60.0
    """The robot has fallen when its root leans this many degrees from upright."""
    fall_height: Share = 0.5
    """It has also fallen when its root is below this share of its standing height."""
    function: tuple[str, ...] = ()
    """The functions of yours that `file` names as terms. It is filled in for the manifest."""

    def __post_init__(self) -> None:
        for entry in self.command or ():
            if isinstance(entry, tuple) and entry[0] > entry[1]:
                raise UserError(f"command has the range {list(entry)}; write it as [low,high]")
        if math.prod(map(len, self.grid.values())) > MAX_CASES:
            raise UserError(f"grid has over {MAX_CASES:,} combinations")

    @cached_property
    def description(self) -> Description:
        """What `file` and `set` say."""
        return read_description(self.file.expanduser(), self.set)

    @property
    def name(self) -> str:
        path = self.file.absolute()
        return f"Robot-{path.parent.name if path.stem.lower() in _PLAIN_NAMES else path.stem}"

    @property
    def runs_on_warp(self) -> bool:
        return True

    @property
    def runs_foreign_code(self) -> bool:
        return bool(self.function)

    @property
    def preferred_slots(self) -> int:
        return slots_for_mujoco()

    @property
    def min_envs_per_thread(self) -> int | None:
        return None if self.function else MIN_MUJOCO_ENVS_PER_THREAD

    @property
    def groups(self) -> tuple[str, ...]:
        return ("command",) if self.grid else ()

    def cases(self) -> Sequence[Case]:
        if not self.grid:
            return ()
        axes = [axis for axis in AXES if axis in self.grid]
        cases = []
        for values in itertools.product(*(self.grid[axis] for axis in axes)):
            options: dict[str, float] = dict(zip(axes, values, strict=True))
            label = " ".join(f"{axis}={value:g}" for axis, value in options.items())
            cases.append(Case(options, {"command": label}))
        return cases

    def command_ranges(self) -> list[tuple[float, float]]:
        """Return the lowest and the highest value of each entry of the command."""
        command = self.command or self.description.command or USUAL_COMMAND
        return [entry if isinstance(entry, tuple) else (entry, entry) for entry in command]

    def for_agent(self, provenance: Provenance) -> Self:
        """Make the paths whole, so that a stored run finds its files from any folder."""
        return replace(
            self,
            file=_whole(self.file),
            model=self.model and _whole(self.model),
            assets=tuple(map(_whole, self.assets)),
            command=self.command or self.description.command or USUAL_COMMAND,
            function=self.description.functions,
        )

    def files(self, trust: bool) -> Mapping[str, Path]:
        scene = self._scene(trust)
        others = {f"model/{name}": path for name, path in sorted(scene.files.items())}
        return {"file": _whole(self.file), "model": scene.path} | others

    def build(self, context: EnvContext) -> EnvBatch:
        from hrleval.envs.robot.batch import RobotBatch
        from hrleval.envs.robot.model import RobotModel

        robot = RobotModel(self._scene(context.trust), self.description)
        batch = RobotBatch(self, robot, context)
        return on_physics(batch, context, is_pure=not self.description.functions)

    def _scene(self, trust: bool) -> Scene:
        """Return the scene, unless it or the robot file needs a trust that was not given."""
        if self.description.functions and not trust:
            raise UserError(
                f"robot file '{self.file}' runs the function {self.description.functions[0]}; "
                "add trust=true to allow that"
            )
        return Scene(self.model or self._named_model(trust), list(map(_whole, self.assets)), trust)

    def _named_model(self, trust: bool) -> Path:
        named, folder = self.description.model, folder_of(_whole(self.file))
        if named is None:
            raise UserError(f"robot file '{self.file}' names no model; add env.model=SCENE.xml")
        path = folder / named
        if not (trust or path.resolve().is_relative_to(folder.resolve())):
            raise UserError(
                f"robot file '{self.file}' names the model '{named}', which is outside its "
                "folder; give it yourself as env.model=SCENE.xml, or add trust=true"
            )
        if not path.is_file():
            raise UserError(f"the file's model '{path}' does not exist; add env.model=SCENE.xml")
        return path


def _whole(path: Path) -> Path:
    return path.expanduser().absolute()
