model: scene.xml
control_rate: 50

joints: [
  front_left_roll, front_left_hip, front_left_knee,
  front_right_roll, front_right_hip, front_right_knee,
  rear_left_roll, rear_left_hip, rear_left_knee,
  rear_right_roll, rear_right_hip, rear_right_knee,
]
default_angles: {"*_roll": 0, "*_hip": 0.7, "*_knee": -1.4}
action_scale: 0.25
kp: 20
kd: 0.4

observation:
  - linear_velocity
  - {sensor: gyro, scale: 0.25}
  - gravity
  - command
  - {term: phase, frequency: 3, order: sin_cos}
