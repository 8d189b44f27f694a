# @package _global_
defaults:
  - /agent: hsd3
  - /env: walker
  - /perturbation: none
  - /observer: null
  - /logger: wandb
  - _self_

_target_: hrleval.commands.stress.Stress
stress:
  parameters: []
  limits: {}
  share: 0.5
  floor: random
  resolution: 0.1
  joint: false
episodes: null  # 50, or the whole of the environment's own list
seed: 0
max_steps: null
num_envs: auto
device: auto
physics: cpu
resume: false
also: {}
