# @package _global_
# Trains UNREAL on the maze with and without its auxiliary tasks, three times each, and compares.
defaults:
  - unreal_maze

agent:
  training:
    steps: 48_000
    reports: 4
    # These bring each task's gradient in the encoder down to about the policy's.
    value_replay_weight: 0.06
    reward_prediction_weight: 0.005
evaluation:
  episodes: 32
  metric: success
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      train_seed: 1,2,3
      agent.training.auxiliary_tasks: true,false
