# @package _global_
# Meta-DT on PointRobot under the original's protocol: 45 training goals, 100 episodes of each, and
# no scripted probe in the data. All else is as for the shipped agent.
defaults:
  - meta_dt_point_robot
  - _self_

env:
  train_tasks: 45
agent:
  training:
    data:
      episodes: 100
      probe: 0
