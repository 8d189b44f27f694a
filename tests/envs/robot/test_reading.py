"""Robot files, and the three foreign formats, each describing the example robot."""

import numpy as np
import onnx
import pytest
import yaml

from hrleval.envs.robot import Robot
from hrleval.errors import UserError
from tests.envs.robot.pup import (
    ACTIONS,
    DEFAULT,
    FILE,
    JOINTS,
    ONE,
    POLICY,
    SCENE,
    copy_to,
    started,
)

UNITREE = {
    "policy_path": "{LEGGED_GYM_ROOT_DIR}/deploy/pre_train/pup/motion.pt",
    "xml_path": "{LEGGED_GYM_ROOT_DIR}/resources/scene.xml",
    "simulation_dt": 0.002,
    "control_decimation": 10,
    "kps": [20] * 12,
    "kds": [0.4] * 12,
    "default_angles": DEFAULT.tolist(),
    "ang_vel_scale": 0.25,
    "dof_pos_scale": 1.0,
    "dof_vel_scale": 0.05,
    "action_scale": 0.25,
    "cmd_scale": [2.0, 2.0, 0.25],
    "num_actions": 12,
    "num_obs": 47,
    "cmd_init": [0.3, 0, 0],
}
MJLAB = {
    "joint_names": ",".join(JOINTS),
    "joint_stiffness": ",".join(["20.000"] * 12),
    "joint_damping": ",".join(["0.400"] * 12),
    "default_joint_pos": ",".join(f"{angle:.3f}" for angle in DEFAULT),
    "action_scale": "0.25",
    "observation_names": "base_ang_vel,joint_pos,command",
    "observation_terms_scale": "0.250,1.000,2.000;2.000;0.250",
    "observation_terms_clip": "-inf;inf,-0.100;0.100,-inf;inf",
    "observation_terms_history_length": "0.000,2.000,0.000",
}
BY_TERM = {"length": 1, "layout": "by_term", "order": "oldest_first", "fill": "repeat"}
THREE_TERMS = [
    {"term": "angular_velocity", "scale": 0.25},
    {"term": "joint_positions", "clip": [-0.1, 0.1], "history": 2},
    {"term": "command", "scale": [2, 2, 0.25]},
]


def saved(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(yaml.safe_dump(content))
    return path


def mjlab_export(path, metadata):
    model = onnx.load(POLICY)
    onnx.helper.set_model_props(model, metadata)
    onnx.save(model, path)
    return path


def isaac_lab(joints, stiffness=20.0):
    def term(name, module="isaaclab.envs.mdp.observations", scale=None, clip=None, history=0):
        overloads = {"scale": scale, "clip": clip, "history_length": history}
        return {"name": name, "full_path": f"{module}.{name}", "overloads": overloads}

    default = [float(DEFAULT[JOINTS.index(name)]) for name in joints]
    action = {"full_path": "isaaclab.envs.mdp.actions.joint_actions.JointPositionAction"}
    robot = {"joint_names": joints, "default_joint_pos": default}
    robot |= {"default_joint_stiffness": [stiffness] * 12, "default_joint_damping": [0.4] * 12}
    terms = [
        term("base_ang_vel", scale=0.25),
        term("joint_pos_rel", clip=[-0.1, 0.1], history=2) | {"joint_names": joints},
        term("my_command", "my_task.mdp", scale=[2, 2, 0.25]),
    ]
    return {
        "actions": [action | {"joint_names": joints, "offset": default, "scale": 0.25}],
        "articulations": {"robot": robot},
        "observations": {"policy": terms},
        "scene": {"decimation": 4, "dt": 0.02, "physics_dt": 0.005},
    }


def assert_plays_alike(ours, theirs):
    (first, seen), (second, also_seen) = ours, theirs
    np.testing.assert_array_equal(seen, also_seen)
    for action in ACTIONS[:4]:
        steps = first.step(ONE, action), second.step(ONE, action)
        np.testing.assert_array_equal(*(step.observation for step in steps))


def test_unitrees_config_finds_its_model_from_the_projects_root(tmp_path):
    copy_to(tmp_path / "resources")
    batch, seen = started(file=saved(tmp_path / "deploy/deploy_mujoco/configs/pup.yaml", UNITREE))
    assert (batch.fps, batch.max_steps, seen.shape) == (50, 1000, (47,))
    assert seen[6:9] == pytest.approx([0.6, 0, 0])


def test_an_mjlab_export(tmp_path):
    file = mjlab_export(tmp_path / "policy.onnx", MJLAB)
    with pytest.raises(UserError, match=r"env\.set\.terms\.base_ang_vel=\{sensor:imu_ang_vel\}"):
        started(file=file)
    answers = {"terms": {"base_ang_vel": {"sensor": "gyro"}}}
    with pytest.raises(UserError, match="does not say control_rate"):
        started(answers, file=file)
    assert_plays_alike(
        started({"observation": THREE_TERMS, "history": BY_TERM}),
        started(answers | {"control_rate": 50}, file=file, model=SCENE),
    )


def test_an_older_mjlab_export_is_asked_for_its_scales(tmp_path):
    older = {key: text for key, text in MJLAB.items() if "observation_terms" not in key}
    file = mjlab_export(tmp_path / "policy.onnx", older)
    answers = {"control_rate": 50, "terms": {"base_ang_vel": "angular_velocity"}}
    with pytest.raises(UserError, match="how its terms are scaled"):
        started(answers, file=file)
    assert started(answers | {"unscaled": True}, file=file, model=SCENE)[1].shape == (18,)


def test_isaac_labs_descriptors_with_joints_listed_breadth_first(tmp_path):
    joints = [*JOINTS[0::3], *JOINTS[1::3], *JOINTS[2::3]]
    file = saved(tmp_path / "IO_descriptors.yaml", isaac_lab(joints))
    with pytest.raises(UserError, match="how to compute my_command"):
        started(file=file)
    assert_plays_alike(
        started({"joints": joints, "observation": THREE_TERMS, "history": BY_TERM}),
        started({"terms": {"my_command": "command"}}, file=file, model=SCENE),
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (UNITREE | {"kps": [20] * 10}, "kps has 10 numbers, but num_actions is 12"),
        (UNITREE | {"num_obs": 45}, "num_obs is 45, but Unitree's script gives 47: angular"),
        (UNITREE | {"gait_period": 0.6}, r"reads no gait_period.*env\.set\.ignore=\[gait_period\]"),
        ({"kps": []}, "but lacks 'simulation_dt'"),
        (isaac_lab(JOINTS, stiffness=0.0), r"give the gains as env\.set\.kp"),
        ({"actions": 1, "observations": 2}, "not laid out like one"),
        ({"joints": "model"}, "does not say control_rate .*, default_angles .*, action_scale"),
        ([1, 2], "should be YAML with keys"),
    ],
)
def test_what_a_file_does_not_say_is_asked_for(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        Robot(file=saved(tmp_path / "robot.yaml", content)).files(trust=False)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("kp: 20", "kp: 20\nkp: 30", "gives kp twice"),
        ("kp: 20", "kp: 20, 30", "is not a number"),
        ("kp: 20", "kp: &a [*a]", "over 100,000 values"),
        ("kd: 0.4", "", "both kp and kd"),
        ("action_scale: 0.25", "action_scale: 0.25\naction_clips: 1", "did you mean 'action_clip'"),
        ("- gravity", "- gravty", "did you mean 'gravity'"),
        ("- gravity", "- {term: gravity, period: 1}", "gravity takes no period"),
        (", order: sin_cos", "", "phase needs its order"),
        ("kd: 0.4", "kd: 0.4\nhistory: {length: 3}", r"history\.layout must be set"),
        ("front_right_roll", "front_left_roll", "lists 'front_left_roll' twice"),
    ],
)
def test_mistakes_in_a_robot_file(tmp_path, old, new, message):
    (tmp_path / "robot.yaml").write_text(FILE.read_text().replace(old, new))
    with pytest.raises(UserError, match=message):
        Robot(file=tmp_path / "robot.yaml").files(trust=False)
