"""Puts a robot where a test wants it."""

import mujoco
import numpy as np

from hrleval.envs.bipedal import Bipedal
from hrleval.protocols import EnvContext, Episode

SLOT = np.zeros(1, int)
CORRIDORS = ["hurdles", "limbo", "hurdles_limbo", "gaps", "stairs"]
TASKS = [*CORRIDORS, "goal_wall", "pole_balance"]


def started(task, robot="walker", seed=0, **options):
    env = Bipedal(robot=robot, task=task, **options).build(EnvContext(1, threads=1))
    restart(env, seed)
    return env


def restart(env, seed):
    return only(env.reset(SLOT, [Episode(0, seed)]))


def only(observation):
    return {key: values[0] for key, values in observation.items()}


def place(env, qpos, qvel=0.0, passed=None):
    """Gives the observation there."""
    env.physics.qpos[0], env.physics.qvel[0] = qpos, qvel
    env.physics.batch.qacc_warmstart[0] = 0
    if passed is not None:
        env.progress[0] = passed
    env.physics.batch.forward(SLOT, mujoco.mjtStage.mjSTAGE_VEL)
    return only(env.observe(SLOT))


def stand(env, x, z=1.3, speed=0.0):
    """Upright with straight limbs, and any ball out of the way. Gives the observation."""
    model, robot = env.physics.model, env.task.robot
    qpos, qvel = model.qpos0.copy(), np.zeros(model.nv)
    if env.task.prop == "ball":
        qpos[model.joint(model.body("ball").jntadr[0]).qposadr[0] :][:3] = [-5, 1, 1]
    qpos[[robot.x_index, robot.height_index]], qvel[robot.x_index] = (x, z), speed
    return place(env, qpos, qvel)


def idle(env):
    return env.step(SLOT, np.zeros((1, *env.action_space.shape)))
