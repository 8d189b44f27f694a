# @package _global_
defaults:
  - /agent: hsd3
  - /env: walker
  - /logger: wandb
  - _self_

_target_: hrleval.commands.train.Train
train_seed: null
device: auto
evaluation:  # Of each run of a sweep, for the report at its end; null for none.
  episodes: null
  points: 10
resume: false
