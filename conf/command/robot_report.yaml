# @package _global_
defaults:
  - /agent: external
  - /env: robot
  - /perturbation: none
  - /observer: null
  - /logger: wandb
  - _self_

_target_: hrleval.commands.robot_report.RobotReport
repeats: 4
stress:
  parameters: []
  limits: {}
episodes: 24
video: worst
seed: 0
max_steps: null
num_envs: auto
device: auto
physics: cpu
resume: false
also: {}
