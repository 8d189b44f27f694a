"""A batch of robots: their starts, the way from an action to the joints, and one control step."""

import dataclasses
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import mujoco
import numpy as np
from gymnasium import spaces

from hrleval.envs.physics.batch import ControlStep, MujocoBatch, Scored
from hrleval.envs.physics.cpu import CpuPhysics
from hrleval.envs.robot.description import AXES, for_each
from hrleval.envs.robot.model import RobotModel
from hrleval.envs.robot.observation import Observation, RobotState
from hrleval.envs.robot.pictures import camera_on
from hrleval.envs.robot.task import Tracking
from hrleval.errors import UserError, unknown
from hrleval.protocols import Columns, EnvContext, Episode, Step
from hrleval.streams import Streams
from hrleval.trees import Array, Namespace, take

if TYPE_CHECKING:
    from hrleval.envs.robot import Robot

LATENCY = "latency_ms"
MAX_LATENCY_MS = 500

_RECORDED = ("qfrc_actuator", "qvel")


class RobotBatch(MujocoBatch):
    """Robots that follow velocity commands. An action sets a target for each joint."""

    endings = ("fell",)

    def __init__(self, settings: "Robot", robot: RobotModel, context: EnvContext) -> None:
        self._settings, self._robot, self.num_slots = settings, robot, context.num_slots
        model, description = robot.model, robot.description
        self.fps = 1 / (robot.substeps * model.opt.timestep)
        self.max_steps = max(1, round(settings.seconds * self.fps))
        self.action_space = spaces.Box(-np.inf, np.inf, (len(robot.action_joints),), np.float32)
        self._targets = _Targets(robot)
        self._task = Tracking(settings, robot)
        self.metrics = self._task.metrics
        self._observation = Observation(robot, _example_state(robot))
        self.observation_space = self._observation.space

        # Only a model that puts bodies to sleep needs an `MjData` for each slot.
        sleeps = bool(model.opt.enableflags & mujoco.mjtEnableBit.mjENBL_SLEEP)
        self.physics = CpuPhysics(model, self.num_slots, context.threads, persistent=sleeps)
        self._sensordata = self.physics.batch.bind("sensordata")
        self.control_step = ControlStep(
            robot.substeps,
            fields=frozenset({"sensordata"}),
            current=self._observation.reads_sensors,
            recorded=frozenset(_RECORDED),
        )
        self._start_noise = Streams("robot start", self.num_slots)
        self._command_draws = Streams("robot command", self.num_slots)
        self._command_ranges = np.array(settings.command_ranges())
        self._warm_up = description.first_action_after

        self._latency = np.zeros(self.num_slots)
        self._queues_targets = context.physics != "cpu"
        everyone = np.arange(self.num_slots)
        self.kept: dict[str, Array] = {}
        self._keep(everyone, self._first_kept(everyone, np.zeros((self.num_slots, 3)))[0])
        self.camera = camera_on(robot) if context.render else None

    def reset(self, slots: Array, episodes: Sequence[Episode]) -> Array:
        physics, robot = self.physics, self._robot
        physics.reset(slots)
        self._start_noise.reset(slots, episodes)
        joints = len(robot.joints)
        noise = self._settings.reset_noise * (
            2 * self._start_noise.uniform(slots, (2 * joints + 6,)) - 1
        )
        moving = np.concatenate([np.arange(6), robot.velocities_of(robot.joints)])
        physics.qpos[slots], physics.qvel[slots], physics.ctrl[slots] = robot.start
        physics.qpos[np.ix_(slots, robot.positions_of(robot.joints))] += noise[:, :joints]
        physics.qvel[np.ix_(slots, moving)] += noise[:, joints:]
        if self._warm_up:
            physics.step(slots, self._warm_up, mujoco.mjtStage.mjSTAGE_VEL)
        else:
            physics.forward(slots, mujoco.mjtStage.mjSTAGE_ACC)
        kept, observation = self._first_kept(slots, self._commands(slots, episodes))
        self._keep(slots, kept)
        return observation

    def step(self, slots: Array, action: Array) -> Step:
        # `Batch` takes slots in rising order. With all of them, views spare a step 20 copies.
        rows = slice(None) if len(slots) == self.num_slots else slots
        physics, kept = self.physics, take(self.kept, rows)
        kept["command"] = kept["command"].copy()  # It is in `info`, which outlasts a reset.
        controls = self.controls(np, kept, action).reshape(len(slots), -1, physics.model.nu)
        recorded = physics.step_and_record(slots, self._robot.substeps, controls, _RECORDED)
        fields = self._fields(rows) | {f"recorded_{name}": recorded[name] for name in _RECORDED}
        if self.control_step.current:
            fields["sensordata"] = fields["sensordata"].copy()
            physics.forward(slots, mujoco.mjtStage.mjSTAGE_VEL)
            # The contacts stay those of the last substep, so that no column depends on the terms.
            own = slice(self._robot.ground_contacts.start)
            fields["sensordata"][:, own] = self._sensordata[slots, own]
        scored = self.score_batch(np, fields, kept, action)
        self._keep(rows, scored.kept)
        return dataclasses.replace(scored.step, errors=physics.errors(slots))

    def set_dynamics(self, slots: Array, scale: Columns, values: Columns) -> None:
        """Also take `latency_ms`, the time from an observation to the targets that answer it."""
        latency = np.asarray(values.get(LATENCY, 0.0), float)
        if LATENCY in scale:
            raise UserError(f"scaling '{LATENCY}' would change nothing, as it is 0; set it")
        if not ((latency >= 0) & (latency <= MAX_LATENCY_MS)).all():
            raise UserError(f"'{LATENCY}' must be from 0 to {MAX_LATENCY_MS}")
        super().set_dynamics(slots, scale, {k: v for k, v in values.items() if k != LATENCY})
        self._latency[slots] = np.round(latency / 1000 / self._robot.model.opt.timestep)
        if LATENCY in values and not self._queues_targets:  # Until now, it would only cost time.
            self._queues_targets = True
            everyone = np.arange(self.num_slots)
            self._keep(everyone, self._empty_queue(everyone) | {"latency": 0 * everyone})

    def controls(self, xp: Namespace, kept: Columns, action: Array) -> Array:
        """With latency, each physics step gets the newest targets that have arrived by then."""
        newest = self._targets.controls(xp, action)
        if "queue" not in kept:
            return newest
        queue, substeps = (
            xp.concatenate([newest[:, None], kept["queue"]], axis=1),
            self._robot.substeps,
        )
        age = (kept["latency"][:, None] - xp.arange(substeps) + substeps - 1) // substeps
        return queue[xp.arange(len(queue))[:, None], age]

    def score_batch(self, xp: Namespace, fields: Columns, kept: Columns, action: Array) -> Scored:
        steps, clipped = kept["steps"] + 1, self._targets.clipped(action)
        state = self._state(xp, fields, kept["command"], clipped, steps)
        torques, speeds = (fields[f"recorded_{name}"] for name in _RECORDED)
        judged = self._task.judge(state, kept, torques, speeds)
        observation, past = self._observation.stacked(
            xp, kept["past"], self._observation.frame(state)
        )
        changed = {"steps": steps, "last_action": clipped, "past": past, **judged.kept}
        if "queue" in kept:
            newest = self._targets.controls(xp, action)[:, None]
            changed["queue"] = xp.concatenate([newest, kept["queue"][:, :-1]], axis=1)
        return Scored(Step(observation, judged.reward, judged.fell_over, info=judged.info), changed)

    def _commands(self, slots: Array, episodes: Sequence[Episode]) -> Array:
        """Draw the commands (n, 3). The case of a grid fixes some of their entries."""
        self._command_draws.reset(slots, episodes)
        low, high = self._command_ranges.T
        commands = low + (high - low) * self._command_draws.uniform(slots, (3,))
        for command, episode in zip(commands, episodes, strict=True):
            for axis, value in episode.options.items():
                if axis not in AXES:
                    raise unknown("reset option", axis, AXES)
                command[AXES.index(axis)] = value
        return commands

    def _first_kept(self, slots: Array, commands: Array) -> tuple[Columns, Array]:
        """Return what is kept of episodes that have just begun, and their first observations."""
        fields, count = self._fields(slots), len(slots)
        steps, no_action = np.zeros(count), np.zeros((count, len(self._robot.action_joints)))
        frame = self._observation.frame(self._state(np, fields, commands, no_action, steps))
        observation, past = self._observation.stacked(
            np, self._observation.first_past(frame), frame
        )

        model = self._robot.model
        own_masses = self._parameter(slots, "body_mass", model.body_mass)
        mass = (own_masses * (model.body_rootid == self._robot.root)).sum(axis=1)
        gravity = np.linalg.norm(self._parameter(slots, "opt.gravity", model.opt.gravity), axis=1)
        force_range = self._parameter(slots, "actuator_forcerange", model.actuator_forcerange)
        kept = {"steps": steps, "command": commands, "last_action": no_action, "past": past}
        kept |= self._task.start(fields["qpos"], mass * gravity, force_range)
        if self._queues_targets:
            kept |= self._empty_queue(slots) | {"latency": self._latency[slots].astype(np.int64)}
        return kept, observation

    def _empty_queue(self, slots: Array) -> dict[str, Array]:
        """Until the first targets arrive, those of an action of zero hold. The newest is first."""
        length = math.ceil(MAX_LATENCY_MS / 1000 * self.fps) + 1
        rest = self._targets.controls(np, np.zeros((1, len(self._robot.action_joints))))
        return {"queue": np.tile(rest, (len(slots), length, 1))}

    def _keep(self, slots: Array | slice, arrays: Columns) -> None:
        for name, values in arrays.items():
            if name not in self.kept:
                self.kept[name] = np.zeros((self.num_slots, *values.shape[1:]), values.dtype)
            self.kept[name][slots] = values

    def _parameter(self, slots: Array, name: str, nominal: Array) -> Array:
        """Return the values that these slots have for a field of the model."""
        changed = self.physics.batch.expanded(name)
        return nominal[None].repeat(len(slots), axis=0) if changed is None else changed[slots]

    def _fields(self, slots: Array | slice) -> dict[str, Array]:
        physics = self.physics
        return take(
            {"qpos": physics.qpos, "qvel": physics.qvel, "sensordata": self._sensordata}, slots
        )

    def _state(
        self, xp: Namespace, fields: Columns, command: Array, action: Array, steps: Array
    ) -> RobotState:
        readings = fields["qpos"], fields["qvel"], fields["sensordata"]
        return RobotState(xp, self._robot.model, *readings, command, action, steps / self.fps)


class _Targets:
    """Turns actions into MuJoCo's controls."""

    def __init__(self, robot: RobotModel) -> None:
        description, joints = robot.description, robot.action_joints
        places = robot.places_of(joints)
        self._limit, moved = description.action_clip, robot.controls[places]
        # Every control is an offset plus a factor on one entry of the action. The factor is 0 for
        # those that the policy does not move.
        self._entry, self._factor = np.zeros(robot.model.nu, np.int64), np.zeros(robot.model.nu)
        self._entry[moved] = np.arange(len(joints))
        self._factor[moved] = for_each("action_scale", description.action_scale, joints)
        self._offset = robot.start.ctrl.copy()
        self._offset[robot.controls] = robot.default_angles
        if description.action_offset is not None:
            self._offset[moved] = for_each("action_offset", description.action_offset, joints)
        self._bounds = None
        if (ranges := description.target_clip) is not None:
            if len(ranges) != len(joints):
                raise UserError(f"target_clip has {len(ranges)} ranges for {len(joints)} joints")
            self._bounds = np.tile([[-np.inf], [np.inf]], robot.model.nu)
            self._bounds[:, moved] = np.transpose(ranges)

    def clipped(self, action: Array) -> Array:
        """Return the actions (n, actions) within the file's `action_clip`."""
        return action.clip(-self._limit, self._limit) if self._limit else action

    def controls(self, xp: Namespace, action: Array) -> Array:
        """Return the controls (n, nu) that these actions ask for."""
        spread = self.clipped(action)[:, xp.asarray(self._entry)]
        targets = xp.asarray(self._offset) + xp.asarray(self._factor) * spread
        return targets if self._bounds is None else targets.clip(*xp.asarray(self._bounds))


def _example_state(robot: RobotModel) -> RobotState:
    """Return robots at their start, on which the terms are tried to find their sizes."""
    model, count = robot.model, 2
    return RobotState(
        xp=np,
        model=model,
        qpos=np.tile(robot.start.qpos, (count, 1)),
        qvel=np.zeros((count, model.nv)),
        sensordata=np.zeros((count, model.nsensordata)),
        command=np.zeros((count, 3)),
        last_action=np.zeros((count, len(robot.action_joints))),
        time=np.zeros(count),
    )
