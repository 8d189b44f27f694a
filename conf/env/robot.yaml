# A legged robot of your own, from its MuJoCo scene and a short file.
_target_: hrleval.envs.robot.Robot
file: ???  # A robot file, Unitree's deploy_mujoco config, or an mjlab or Isaac Lab export
model: null  # The MJCF scene, unless the file names it
command: null  # [forward, leftward, turning]; an entry may be a range [low, high]
