# @package _global_
# How the shipped HSD-3 agent holds up under action noise, beside random actions.
defaults:
  - override /agent: hsd3
  - override /env: walker
  - override /perturbation: action_noise

episodes: 200
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      agent: hsd3,random
      perturbation.std: 0,0.1,0.2,0.4
