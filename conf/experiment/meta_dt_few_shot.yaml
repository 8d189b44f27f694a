# @package _global_
# Three tries at each of 100 unseen goals, with each way of choosing a prompt and with none.
defaults:
  - override /agent: meta_dt
  - override /env: point_robot

env:
  rounds: 3
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      agent.prompt: largest,sampled,none
