"""A locomotion task, as a batch of MuJoCo simulations."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import gymnasium
import mujoco
import numpy as np
from gymnasium import spaces

from hrleval.envs.locomotion import mujoco_py
from hrleval.envs.locomotion.task import LocomotionTask, State, StepOutcome
from hrleval.envs.physics.batch import ControlStep, MujocoBatch, Scored
from hrleval.envs.physics.camera import Camera
from hrleval.envs.physics.cpu import CpuPhysics, silence_mujoco_log
from hrleval.envs.physics.pairs import list_pairs
from hrleval.envs.physics.stock import check_options
from hrleval.protocols import Columns, EnvContext, Episode, Step
from hrleval.trees import Array, Namespace

_ASSETS = Path(gymnasium.__file__).parent / "envs" / "mujoco" / "assets"
_PICTURE_SIZE = 480


class LocomotionBatch(MujocoBatch):
    """For the same seed and actions, a slot gives what Gymnasium's environment gives."""

    endings = ("fell",)

    def __init__(self, env_id: str, task: LocomotionTask, context: EnvContext) -> None:
        self.task, self.num_slots = task, context.num_slots
        self.max_steps = gymnasium.spec(mujoco_py.SUCCESSORS.get(env_id, env_id)).max_episode_steps
        model = load_model(task)
        if context.physics == "warp":
            # Warp lacks the Humanoid's PGS, which on that model converges to Newton's solution.
            model.opt.solver = mujoco.mjtSolver.mjSOL_NEWTON
        reads_forces = "cfrc_ext" in task.fields and context.physics == "cpu"
        self.physics = CpuPhysics(model, self.num_slots, context.threads, persistent=reads_forces)
        self.control_step = ControlStep(task.frame_skip, task.fields)
        bound = {"qpos", "qvel", *task.fields} - {"cfrc_ext", "body_mass"}
        self._bound = {name: self.physics.batch.bind(name) for name in bound}
        self._position = np.zeros((self.num_slots, task.ground_axes))
        self.kept = {"position": self._position}
        self._info = {name: task.info[name] for name in context.info_keys if name in task.info}
        self._dt = model.opt.timestep * task.frame_skip

        self.fps = 1 / self._dt
        self.action_space = spaces.Box(*model.actuator_ctrlrange.astype(np.float32).T)
        shape = task.observation(np, self._state(np.arange(1), stepped=False)).shape[1:]
        self.observation_space = spaces.Box(-np.inf, np.inf, shape, np.float64)
        if context.render:
            self.camera = Camera(load_model(task, for_show=True), _PICTURE_SIZE, _PICTURE_SIZE)

    def reset(self, slots: Array, episodes: Sequence[Episode]) -> Array:
        check_options(episodes)
        physics = self.physics
        noise = np.array([self._draw_noise(episode.seed) for episode in episodes])
        physics.reset(slots)
        physics.qpos[slots] = physics.model.qpos0 + noise[:, : physics.model.nq]
        physics.qvel[slots] = noise[:, physics.model.nq :]
        if self.task.fields:
            physics.batch.forward(slots)
        state = self._state(slots, stepped=False)
        self._position[slots] = self.task.position(np, state)
        return self.task.observation(np, state)

    def step(self, slots: Array, action: Array) -> Step:
        self.physics.ctrl[slots] = action = np.ascontiguousarray(action)
        self.physics.step(slots, self.task.frame_skip)
        state = self._state(slots, stepped=True)
        outcome = self.task.judge(np, state, action, self._position[slots], self._dt)
        self._position[slots] = outcome.position
        return self._step(np, state, outcome, self.physics.errors(slots))

    def score_batch(self, xp: Namespace, fields: Columns, kept: Columns, action: Array) -> Scored:
        outcome = self.task.judge(xp, fields, action, kept["position"], self._dt)
        return Scored(self._step(xp, fields, outcome, errors={}), {"position": outcome.position})

    def _step(
        self, xp: Namespace, state: State, outcome: StepOutcome, errors: dict[int, str]
    ) -> Step:
        return Step(
            self.task.observation(xp, state),
            outcome.reward,
            outcome.terminated,
            info={name: quantity(xp, outcome) for name, quantity in self._info.items()},
            errors=errors,
        )

    def _draw_noise(self, seed: int) -> Array:
        """What is added to `qpos` and then to `qvel`, drawn as Gymnasium draws it."""
        model, scale = self.physics.model, self.task.reset_noise_scale
        random = np.random.default_rng(seed)
        if self.task.velocity_noise == "uniform":
            return random.uniform(-scale, scale, model.nq + model.nv)
        pose = random.uniform(-scale, scale, model.nq)
        return np.concatenate([pose, scale * random.standard_normal(model.nv)])

    def _state(self, slots: Array, stepped: bool) -> State:
        state = {name: values[slots] for name, values in self._bound.items()}
        if "body_mass" in self.task.fields:
            state["body_mass"] = self.physics.body_mass(slots)
        if "cfrc_ext" in self.task.fields:
            none_yet = len(slots), self.physics.model.nbody, 6
            state["cfrc_ext"] = (
                self.physics.contact_forces(slots) if stepped else np.zeros(none_yet)
            )
        return state


def load_model(task: LocomotionTask, for_show: bool = False) -> mujoco.MjModel:
    """Gymnasium's model. Unless `for_show`, it is made faster in ways that change no result."""
    silence_mujoco_log()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "compiler attribute 'settotalmass'")
        spec = mujoco.MjSpec.from_file(str(_ASSETS / task.model_file))
        spec.option.timestep = task.timestep or spec.option.timestep
        if task.old_robot:
            mujoco_py.restore_robot(spec)
        if not for_show:
            _strip_looks(spec)
            list_pairs(spec)
        return spec.compile()


def _strip_looks(spec: mujoco.MjSpec) -> None:
    """Each step would move the cameras and lights, and most of compiling is painting textures."""
    for element in [*spec.cameras, *spec.lights]:
        spec.delete(element)
    for texture in spec.textures:
        texture.width = texture.height = 2
