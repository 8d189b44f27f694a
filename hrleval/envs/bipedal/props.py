"""GoalWall and PoleBalance: an open floor, and a ball to kick or a pole to carry."""

from typing import Any

import mujoco
import numpy as np
from mujoco import mjtGeom, mjtJoint
from numpy.random import RandomState

from hrleval.envs.bipedal.robots import stack_columns, wrapped
from hrleval.envs.bipedal.tasks import (
    BipedalTask,
    Course,
    Courses,
    StepState,
    TaskStep,
    add_touch_sensor,
    add_wall,
)
from hrleval.trees import Array, Namespace


class GoalWall(BipedalTask):
    """Kick the ball at a target on the wall, from behind a line. It ends when the ball arrives."""

    prop = "ball"
    endings = "missed_target", "goal"
    eye, gaze = (-2.0, -4.2, 2.0), (2.4, 0.0, 0.7)
    _LINE_X, _WALL_X, _TARGET_RADIUS = 4.0, 6.5, 0.4
    _AT_WALL, _BY_ROBOT = 0, 1
    """The columns of `Touches`."""

    @property
    def _targets(self) -> list[tuple[float, float, int]]:
        """The y, z and points of each."""
        return [(0, 1, 1)] if self.robot.planar else [(-1, 0.65, 1), (1, 1.35, 2)]

    def add_to_model(self, spec: mujoco.MjSpec) -> None:
        super().add_to_model(spec)
        add_wall(spec, "wall", x=self._WALL_X)
        ball = spec.worldbody.add_body(name="ball")
        if self.robot.planar:
            ball.add_joint(name="ball_x", type=mjtJoint.mjJNT_SLIDE, axis=[1, 0, 0])
            ball.add_joint(name="ball_z", type=mjtJoint.mjJNT_SLIDE, axis=[0, 0, 1])
            ball.add_joint(name="ball_y", axis=[0, 1, 0])
        else:
            ball.add_freejoint(name="ball")
        ball.add_geom(
            name="ball",
            size=[0.15, 0, 0],
            mass=0.1,
            condim=6,
            friction=[0.7, 0.005, 0.005],
            solref=[-10000, -30],
            priority=1,
            material="ball",
        )
        add_touch_sensor(spec, "wall", by="ball")
        if self.settings.touch_ball_reward:
            add_touch_sensor(spec, "ball", by="torso")

    def add_visuals(self, spec: mujoco.MjSpec) -> None:
        def add(material: str, shape: mjtGeom, **placed: Any) -> None:
            spec.worldbody.add_geom(type=shape, material=material, **placed)

        add("obstacle", mjtGeom.mjGEOM_BOX, pos=[self._WALL_X + 0.05, 0, 1], size=[0.05, 3, 1])
        add("hazard", mjtGeom.mjGEOM_BOX, pos=[self._LINE_X, 0, 0], size=[0.04, 3, 0.005])
        for y, z, _ in self._targets:
            for ring, material in enumerate(["paint", "hazard", "paint"]):
                size = [self._TARGET_RADIUS * (1 - ring / 3), 0.005 * (ring + 1), 0]
                disc = {"pos": [self._WALL_X, y, z], "size": size, "quat": [1, 0, 1, 0]}
                add(material, mjtGeom.mjGEOM_CYLINDER, **disc)

    def draw_course(self, random: RandomState) -> Course:
        return {"touched": np.array(False), "obstacle_distance": np.array(np.nan)}

    def prop_pose(self, coarse: Array, fine: Array) -> Array:
        spot = [2.5, 0.25, 0] if self.robot.planar else [2.5, 0, 0.25]
        return np.concatenate([fine[:3] + spot, coarse[3:]])

    def score_step(self, xp: Namespace, courses: Courses, state: StepState) -> TaskStep:
        happened = state.touches.happened(xp)
        arrived = happened[:, self._AT_WALL]
        _, y, z = state.touches.last_point(xp, self._AT_WALL).T
        score = nearness = xp.zeros(len(arrived))
        for target_y, target_z, points in self._targets:
            miss = xp.hypot(y - target_y, z - target_z)
            score = xp.where(arrived & (miss <= self._TARGET_RADIUS), points, score)
            nearness = xp.maximum(nearness, arrived * (1 - miss))

        observation, reward = {"ball": self._ball(xp, state)}, score
        achieved = {"obstacle_distance": observation["ball"][:, 0]}
        if self.settings.touch_ball_reward:
            before = courses.whole("touched")
            achieved["touched"] = touched = before | happened[:, self._BY_ROBOT]
            observation["touched_ball"] = xp.asarray(touched[:, None], xp.float32)
            reward = score + self.settings.touch_ball_reward * (touched & ~before)
        past_line = state.robot.qpos[:, self.robot.x_index] > self._LINE_X
        reward, nearness = (xp.where(past_line, 0.0, pay) for pay in (reward, nearness))
        return TaskStep(observation, score, reward, arrived, achieved, {"nearness": nearness})

    def ending(self, xp: Namespace, state: StepState, outcome: TaskStep) -> Array:
        """A hit from beyond the line counts as a miss, since it is not paid."""
        behind_line = state.robot.qpos[:, self.robot.x_index] <= self._LINE_X
        return xp.where(state.fell_over, 0, xp.where((outcome.score > 0) & behind_line, 2, 1))

    def _ball(self, xp: Namespace, state: StepState) -> Array:
        """Its position, along the floor from the torso, and its velocities."""
        x, y, z = (state.prop.xpos[:, 0] - state.robot.xpos[:, 0] * xp.asarray([1, 1, 0])).T
        pose = [x, z, wrapped(state.prop.qpos[:, 2])] if self.robot.planar else [x, y, z]
        return stack_columns(xp, [*pose, *state.prop.qvel.T])


class PoleBalance(BipedalTask):
    """A point for each step with the robot standing and the pole on top of it upright."""

    prop = "pole"
    endings = ("dropped_pole",)
    eye, gaze = (0.0, -4.0, 1.8), (0.0, 0.0, 1.05)
    _LOWEST_COSINE = 0.8

    def add_to_model(self, spec: mujoco.MjSpec) -> None:
        """The pole has the robot's defaults: the Walker's passes through it, for instance."""
        super().add_to_model(spec)
        if self.robot.planar:
            pole, radius = spec.body("torso").add_body(name="pole", pos=[0, 0, 0.3]), 0.05
            pole.add_joint(name="pole", axis=[0, 1, 0], range=[-180, 180], damping=0.1)
        else:
            pole, radius = spec.body("head").add_body(name="pole", pos=[0, 0, 0.09]), 0.02
            pole.add_joint(name="pole", type=mjtJoint.mjJNT_BALL, range=[0, 90], damping=0.1)
        pole.add_geom(name="pole", fromto=[0, 0, 0, 0, 0, 0.5], size=[radius, 0, 0], mass=0.5)

    def add_visuals(self, spec: mujoco.MjSpec) -> None:
        spec.geom("pole").rgba = spec.material("obstacle").rgba

    def score_step(self, xp: Namespace, courses: Courses, state: StepState) -> TaskStep:
        _, x, y, _ = state.prop.xquat[:, 0].T
        cosine = 1 - 2 * (x * x + y * y)
        dropped = cosine < self._LOWEST_COSINE
        nearness = 1 - xp.sqrt((1 - cosine) / (1 - self._LOWEST_COSINE))
        score = xp.where(dropped | state.fell_over, 0.0, 1.0)
        seen = xp.concatenate([state.prop.qpos, *self._velocity(state)], axis=1, dtype=xp.float32)
        return TaskStep({"pole": seen}, score, score, dropped, info={"nearness": nearness})

    def _velocity(self, state: StepState) -> list[Array]:
        """The original reads `qpos` at the indices of the pole's velocity, and gets these."""
        if self.settings.pole_velocity:
            return [state.prop.qvel]
        if self.robot.planar:
            return [state.prop.qpos]
        return [state.robot.qpos[:, 6:7], state.prop.qpos[:, :2]]
