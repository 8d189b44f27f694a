# @package _global_
# MULTIPOLAR's test protocol: other dynamics, both noises, and deterministic and sampled actions.
defaults:
  - /perturbation@also.action: action_random
  - /perturbation@also.dynamics: dynamics
  - override /agent: multipolar
  - override /env: gym
  - override /perturbation: obs_noise

env:
  id: Acrobot-v1
episodes: 100
video: 1
perturbation:
  units: agent
  std: 0
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      agent.deterministic: true,false
      perturbation.std: 0,0.3
      also.action.p: 0,0.3
      also.dynamics.set.LINK_MASS_2: 1,1.5
