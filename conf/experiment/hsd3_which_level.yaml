# @package _global_
# Does noise cost HSD-3 more at its high level or at its skill? Each kind of noise goes to neither,
# to each alone and to both, on the same courses.
defaults:
  - override /agent: hsd3
  - override /env: walker
  - override /perturbation: level_noise

episodes: 100
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      perturbation: level_noise,goal_noise
      perturbation.high: 0,0.2
      perturbation.low: 0,0.2
