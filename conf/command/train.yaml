# @package _global_
defaults:
  - /agent: hsd3
  - /env: walker
  - /logger: wandb
  - _self_

_target_: hrleval.commands.train.Train
train_seed: null
device: auto
resume: false
