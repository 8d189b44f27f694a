"""The example robot, and a hand-written loop for it in plain MuJoCo to compare with."""

from pathlib import Path

import mujoco
import numpy as np

from hrleval.envs.robot import Robot
from hrleval.protocols import EnvContext, Episode

FOLDER = Path(__file__).parents[3] / "examples" / "robot"
FILE, SCENE, POLICY = FOLDER / "pup.yaml", FOLDER / "scene.xml", FOLDER / "policy.onnx"
COMMAND_LINE = f"agent.checkpoint={POLICY} env=robot env.file={FILE} logger=none"
LEGS = ("front_left", "front_right", "rear_left", "rear_right")
JOINTS = [f"{leg}_{joint}" for leg in LEGS for joint in ("roll", "hip", "knee")]
DEFAULT = np.tile([0, 0.7, -1.4], 4)
ONE = np.arange(1)
ACTIONS = np.random.default_rng(0).normal(0, 0.7, (12, 1, 12))


def started(keys=None, trust=False, dynamics=None, **settings):
    """A batch of one robot without noise, and its first observation."""
    settings = {"file": FILE, "reset_noise": 0, "set": keys or {}} | settings
    batch = Robot(**settings).build(EnvContext(1, threads=1, trust=trust))
    if dynamics:
        batch.set_dynamics(ONE, *({k: np.array([v]) for k, v in d.items()} for d in dynamics))
    return batch, batch.reset(ONE, [Episode(0, 0)])[0]


def copy_to(folder, **edits):
    """Copy the robot's files, with (old, new) replaced in `scene` or `pup`; return its file."""
    folder.mkdir(exist_ok=True)
    for path in (FILE, SCENE, FOLDER / "pup.xml"):
        old, new = edits.get(path.stem, ("", "")) if path.suffix == ".xml" else ("", "")
        assert old in path.read_text()
        (folder / path.name).write_text(path.read_text().replace(old, new, 1))
    return folder / FILE.name


class HandLoop:
    """Computes the PD torques in Python at every physics step, as robots' makers do."""

    def __init__(self, qpos, kp=20, kd=0.4, late_by=0, edit=None):
        spec = mujoco.MjSpec.from_file(str(SCENE))
        if edit:
            edit(spec)
        self.model = spec.compile()
        self.data = mujoco.MjData(self.model)
        self.data.qpos = qpos
        self.kp, self.kd, self.targets = kp, kd, [DEFAULT] * late_by
        self.torques, self.work = [], 0

    def step(self, action):
        data = self.data
        for _ in range(5):
            self.targets.append(DEFAULT + 0.25 * action)
            data.ctrl = self.kp * (self.targets.pop(0) - data.qpos[7:]) - self.kd * data.qvel[6:]
            before = data.qpos[7:].copy()
            mujoco.mj_step(self.model, data)
            self.torques.append(data.ctrl.clip(-6, 6))
            self.work += np.abs(self.torques[-1] * (data.qpos[7:] - before)).sum()
        mujoco.mj_forward(self.model, data)

    def velocity(self, kind, name):
        """The angular and the linear velocity of an object, in its own frame."""
        velocity = np.zeros(6)
        index = mujoco.mj_name2id(self.model, kind, name)
        mujoco.mj_objectVelocity(self.model, self.data, kind, index, velocity, True)
        return velocity[:3], velocity[3:]
