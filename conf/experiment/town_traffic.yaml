# @package _global_
# How the autopilot's success falls as the test town fills with cars, and what foresight buys it.
defaults:
  - override /agent: autopilot
  - override /env: town

env:
  suite: borough-nocrash-dense
  options:
    vehicles: 40
metric: success
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      agent.foresight: 0,2
      env.options.vehicles: 0,10,20,40
