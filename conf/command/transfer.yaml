# @package _global_
defaults:
  - /agent: multipolar
  - /env: gym
  - /logger: none
  - _self_

_target_: hrleval.commands.transfer.Transfer
instances: 10
k: [0, 1, 4]
source_sets: 3
repeats: 3
resume: false
agent:
  training:
    reports: 4
    validation_episodes: 0
hydra:
  mode: MULTIRUN
